//! Users as text: the `user` directives of a configuration file, and `aclfile`.
//!
//! A file is applied whole or not at all. Errors name the file, the line and the cause, and quote a rule
//! only if it cannot be a password.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::DEFAULT_USER;
use super::accounts::{Edits, check_name};
use super::user::{BadRule, User, words};
use crate::config::{Config, Line, RewriteError, lines_of, replace_file};
use crate::server::Server;

const NO_FILE: &str = "This Redis instance is not configured to use an ACL file. You may want to \
    specify users via the ACL SETUSER command and then issue a CONFIG REWRITE (assuming you have a \
    Redis configuration file set) in order to store users in the Redis configuration.";

type Users = BTreeMap<Vec<u8>, User>;

/// The users that a node starts with.
pub(super) fn initial_users(config: &Config, directives: &[Line]) -> Result<Users, String> {
    let users = match (path(config), directives.first()) {
        (Err(_), _) => define(directives, config)?,
        (Ok(_), None) => read(config)?,
        (Ok(_), Some(line)) => {
            return Err(line.error("define users here or in 'aclfile', but not in both"));
        }
    };
    if !config.requirepass.is_empty() && !users[DEFAULT_USER].accepts(config.requirepass.as_bytes())
    {
        tracing::warn!("'requirepass' has no effect on clients: the rules of user default prevail");
    }
    Ok(users)
}

fn path(config: &Config) -> Result<PathBuf, &'static str> {
    if config.aclfile.is_empty() { Err(NO_FILE) } else { Ok(config.dir.join(&config.aclfile)) }
}

fn read(config: &Config) -> Result<Users, String> {
    let path = path(config)?;
    let text = std::fs::read(&path);
    let text = text.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let mut lines = vec![];
    for line in lines_of(&text, &path) {
        let (place, text) = line.map_err(|error| error.to_string())?;
        // As in Redis there is no quoting here, so a password may hold quotes.
        let mut words = words(text).map(Vec::from);
        let Some(keyword) = words.next().filter(|word| !word.starts_with(b"#")) else { continue };
        let line = Line { place, args: words.collect() };
        if !keyword.eq_ignore_ascii_case(b"user") {
            return Err(line.error("a line must start with 'user' and the user's name"));
        }
        lines.push(line);
    }
    define(&lines, config)
}

/// A later file may replace a user, as it may any setting. Within one file that is a mistake.
fn define(lines: &[Line], config: &Config) -> Result<Users, String> {
    let (mut users, mut sources) = (Users::new(), BTreeMap::new());
    for line in lines {
        let (name, rules) =
            line.args.split_first().ok_or_else(|| line.error("'user' needs a name"))?;
        check_name(name).map_err(|cause| line.error(cause))?;
        let fail = |cause| line.error(format!("user '{}': {cause}", String::from_utf8_lossy(name)));
        if sources.insert(name, line.place.file()) == Some(line.place.file()) {
            return Err(fail("defined twice".into()));
        }
        let mut user = User::new(config.acl_pubsub_default);
        user.apply_all(rules, config.acl_pubsub_default).map_err(|bad| fail(explain(bad)))?;
        users.insert(name.clone(), user);
    }
    users.entry(DEFAULT_USER.into()).or_insert_with(|| User::default_with(&config.requirepass));
    Ok(users)
}

pub fn explain(BadRule { rule, cause }: BadRule) -> String {
    match rule[..] {
        [b'#'] => "a comment needs a line of its own".into(),
        [b'+' | b'-' | b'~' | b'%' | b'&', ..] => {
            format!("'{}': {cause}", String::from_utf8_lossy(&rule))
        }
        _ if rule == b"resetdbs" || rule.starts_with(b"db=") => {
            "limiting a user to some databases is not supported".into()
        }
        _ => cause.to_string(),
    }
}

impl Server {
    /// `ACL LOAD`. It waits for the disk.
    pub fn load_users(&self, caller: Option<u64>) -> Result<(), String> {
        let _turn = self.access.file_turn.lock();
        let users = read(&self.settings.current())?;
        let replaced = self.edit_users(caller, |accounts| {
            let mut edits = Edits::from_iter(accounts.keys().map(|name| (name.clone(), None)));
            edits.extend(users.into_iter().map(|(name, user)| (name, Some(user))));
            Ok(edits)
        });
        replaced.map(drop)
    }

    /// `ACL SAVE`. It waits for the disk.
    pub fn save_users(&self) -> Result<(), String> {
        let _turn = self.access.file_turn.lock();
        let path = path(&self.settings.current())?;
        let mut text = self.access.describe_users().join(&b'\n');
        text.push(b'\n');
        // Replace what a symbolic link points to, not the link.
        let written = replace_file(&path.canonicalize().unwrap_or(path.clone()), &text);
        written.map_err(|error| format!("cannot write {}: {error}", path.display()))
    }

    /// `CONFIG REWRITE`. It waits for the disk.
    pub fn rewrite_config(&self) -> Result<(), RewriteError> {
        self.settings.rewrite(|config| {
            let mut lines = self.access.describe_users();
            // Adding this line would only overrule a later edit of `requirepass`.
            let implied = User::default_with(&config.requirepass).describe(DEFAULT_USER);
            let has_line =
                self.settings.actions().users.iter().any(|it| it.args[0] == DEFAULT_USER);
            lines.retain(|line| config.aclfile.is_empty() && (has_line || *line != implied));
            lines.iter().map(|line| words(line).skip(1).map(Vec::from).collect()).collect()
        })
    }
}
