//! Which settings a cluster may keep for all its nodes.
//!
//! A node learns of them over the bus, and only after it has loaded its data. So nothing may be shared that
//! decides who gets onto the bus, or what is loaded.

use super::directive::Directive;
use super::setting::{Change, Setting};
use super::table::Config;

const SECRET: &str = "guards the bus, so a node that missed the change could never learn of it. \
    Change it node by node, with cluster-previous-secret. The clients' password can be shared as \
    that of the user 'default'";
const BUS: &str = "can shut nodes out of the bus, and then they could never learn of a change \
    back. Use CONFIG SET and the file on each node";
const OWN: &str = "describes one node. Use CONFIG SET and the file there";
const STARTUP: &str = "is needed before a node can read what is shared. Put it in each one's file";

/// The setting's own name, if it may be shared.
pub fn shareable_name(name: &[u8]) -> Result<&'static str, String> {
    find(name).map(|setting| setting.names[0])
}

fn find(name: &[u8]) -> Result<&'static Setting, String> {
    let setting = match Directive::find(name) {
        Some(Directive::Honoured(setting)) => setting,
        Some(other) => return Err(format!("'{}' has no effect on slotraft", other.name())),
        // It is not quoted, since it may be a password in the wrong place.
        None => return Err("There is no such setting".into()),
    };
    let objection = match setting.names[0] {
        _ if setting.change != Change::Live => STARTUP,
        "appendonly" => STARTUP,
        "requirepass" | "masterauth" | "cluster-previous-secret" => SECRET,
        name if name == "protected-mode" || name.starts_with("tls-") => BUS,
        "availability-zone" | "cluster-replica-no-failover" => OWN,
        name if name.contains("-announce-") || name.starts_with("published-") => OWN,
        name if name.contains("pass") || name.contains("secret") => "is a secret",
        _ => return Ok(setting),
    };
    Err(format!("'{}' cannot be shared: it {objection}", setting.names[0]))
}

impl Config {
    /// The value of a setting that may be shared.
    pub fn shareable(&self, name: &str) -> Result<String, String> {
        find(name.as_bytes()).map(|setting| (setting.read)(self))
    }

    /// What that would be after `CONFIG SET`, which is the same on every node however it was written.
    pub fn shareable_after(&self, name: &str, value: &[u8]) -> Result<String, String> {
        let (setting, mut config) = (find(name.as_bytes())?, self.clone());
        let text = str::from_utf8(value).map_err(|_| "argument must be UTF-8 text".to_owned());
        let written = text.and_then(|text| (setting.write)(&mut config, text));
        written.map(|()| (setting.read)(&config)).map_err(|cause| format!("'{name}': {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::super::table::SETTINGS;
    use super::*;

    #[test]
    fn what_is_read_from_one_node_gives_the_same_on_another() {
        let config = Config::default();
        for name in SETTINGS.iter().filter_map(|it| shareable_name(it.names[0].as_bytes()).ok()) {
            let value = config.shareable(name).unwrap();
            assert_eq!(config.shareable_after(name, value.as_bytes()), Ok(value));
        }
        assert_eq!(config.shareable_after("maxmemory", b"1kb").unwrap(), "1024");
    }

    #[test]
    fn aliases_are_judged_by_their_settings() {
        assert_eq!(shareable_name(b"LUA-time-limit"), Ok("busy-reply-threshold"));
        for name in ["primaryauth", "cluster-slave-no-failover", "dir", "port", "appendonly", "hz"]
        {
            assert!(shareable_name(name.as_bytes()).is_err(), "{name}");
        }
    }
}
