//! Directives that affect safety or results, and that the server does not honour.
//!
//! Ignoring one would leave an operator believing in a password or a limit that is not there. So
//! each is accepted only with a value that asks for nothing, as stock configuration files have it.

use super::format::parse_bytes;

pub(super) struct Unsupported {
    /// The name, then its aliases.
    pub names: &'static [&'static str],
    /// The value that asks for nothing. `None` for the directives that are actions, not values,
    /// and that `CONFIG` therefore does not know.
    pub default: Option<&'static str>,
    /// What any other value would need.
    pub feature: &'static str,
}

pub(super) static UNSUPPORTED: &[Unsupported] = &[
    value(&["tls-key-file-pass"], "", "an encrypted private key"),
    value(&["tls-client-key-file-pass"], "", "an encrypted private key"),
    value(&["tls-dh-params-file"], "", "key exchange without elliptic curves"),
    value(&["tls-auto-reload-interval"], "0", "reloading certificates without CONFIG SET"),
    value(&["rdma-port"], "0", "RDMA"),
    value(&["bind-source-addr"], "", "choosing the source of outgoing connections"),
    value(&["socket-mark-id"], "0", "marking sockets"),
    value(&["replica-ignore-maxmemory", "slave-ignore-maxmemory"], "yes", "evicting on a replica"),
    value(&["hash-seed"], "", "a fixed scan order"),
    value(&["import-mode"], "no", "suspending expiry"),
    action(&["loadmodule"], "loading modules"),
    value(&["replica-read-only", "slave-read-only"], "yes", "writing to a replica"),
    value(
        &["replica-serve-stale-data", "slave-serve-stale-data"],
        "yes",
        "refusing reads on a disconnected replica",
    ),
    value(&["aof-load-truncated"], "yes", "refusing a log with a torn tail"),
    value(&["aof-timestamp-enabled"], "no", "writing timestamps to the log"),
    value(&["aof-disable-auto-gc"], "no", "keeping replaced log files"),
    value(&["shutdown-on-sigint"], "default", "choosing what a signal does"),
    value(&["shutdown-on-sigterm"], "default", "choosing what a signal does"),
];

const fn value(
    names: &'static [&'static str],
    default: &'static str,
    feature: &'static str,
) -> Unsupported {
    Unsupported { names, default: Some(default), feature }
}

const fn action(names: &'static [&'static str], feature: &'static str) -> Unsupported {
    Unsupported { names, default: None, feature }
}

impl Unsupported {
    /// Accepts only a harmless value. The complaint leaves the value out: it may be a password.
    pub fn check(&self, text: &str) -> Result<(), String> {
        if self.is_harmless(text) {
            return Ok(());
        }
        let (name, feature) = (self.names[0], self.feature);
        Err(match self.default {
            Some(default) => format!("{feature} is not supported, so {name} must be \"{default}\""),
            None => format!("{feature} is not supported, so {name} must be left out"),
        })
    }

    fn is_harmless(&self, text: &str) -> bool {
        match self.default {
            Some("0") => parse_bytes(text) == Some(0),
            Some(default) => text.eq_ignore_ascii_case(default),
            None => false,
        }
    }
}
