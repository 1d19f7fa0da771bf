//! The settings of a running server, shared between its threads.
//!
//! Readers see all of a change or none of it, and never wait for one to be applied or written.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, io};

use parking_lot::{Mutex, RwLock};
use slotraft_proto::glob;

use super::actions::{Actions, Arguments};
use super::directive::{Directive, Values};
use super::error::{ConfigError, Place, RewriteError, SetError};
use super::load::{existing_folder, has_wildcard, load};
use super::rewrite::rewrite;
use super::setting::Change;
use super::table::Config;

#[derive(Debug)]
pub struct Settings {
    values: RwLock<Values>,
    /// Held for the whole of a change or a rewrite, so that they happen one at a time.
    turn: Mutex<()>,
    file: Option<PathBuf>,
    /// As of start-up: the server may move to `dir` afterwards.
    working_dir: PathBuf,
}

impl Settings {
    /// Reads `[redis.conf | -] [--directive value ...]`, without the program's name.
    pub fn load(args: impl IntoIterator<Item = String>) -> Result<Self, ConfigError> {
        let working_dir = env::current_dir().map_err(|error| {
            Place::CommandLine.error(format!("cannot find the working directory: {error}"))
        })?;
        Self::load_from(args.into_iter().collect(), io::stdin(), working_dir)
    }

    pub(super) fn load_from(
        args: Vec<String>,
        stdin: impl io::Read,
        working_dir: PathBuf,
    ) -> Result<Self, ConfigError> {
        let (values, file) = load(args, stdin, &working_dir)?;
        Ok(Self { values: RwLock::new(values), turn: Mutex::new(()), file, working_dir })
    }

    /// The names of the directives that were given but have no effect, sorted.
    pub fn ignored(&self) -> Vec<String> {
        self.values.read().ignored.keys().map(|name| name.to_string()).collect()
    }

    pub(crate) fn actions(&self) -> Actions {
        self.values.read().actions.clone()
    }

    /// The absolute path of the configuration file.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// The values in force. This takes a shared lock, so a hot path should keep the result.
    pub fn current(&self) -> Arc<Config> {
        self.values.read().config.clone()
    }

    /// `CONFIG GET`: each name or alias that matches a pattern, once, with its value.
    pub fn get(&self, patterns: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<(String, String)> {
        let patterns: Vec<_> = patterns.into_iter().collect();
        let values = self.values.read().clone();
        let mut found = Vec::new();
        for directive in Directive::all() {
            for name in directive.names() {
                let spelling = patterns.iter().find_map(|pattern| select(pattern.as_ref(), name));
                found.extend(spelling.and_then(|name| Some((name, values.read(directive)?))));
            }
        }
        found
    }

    /// `CONFIG SET`: changes every name to its value, or changes nothing. Protected settings are refused
    /// unless `unprotected`.
    ///
    /// `apply` sees the outcome before anyone else and may refuse it. While it runs, `current`
    /// still gives the old values. It must not call `set` or `rewrite`.
    pub fn set(
        &self,
        pairs: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
        unprotected: bool,
        apply: impl FnOnce(&Config) -> Result<(), String>,
    ) -> Result<(), SetError> {
        // Redis complains about any name before it looks at a value.
        let mut changes = Vec::new();
        for (name, value) in pairs {
            let spelling = String::from_utf8_lossy(name.as_ref());
            let directive = changeable(&spelling, unprotected)?;
            let name = spelling.to_ascii_lowercase();
            if changes.iter().any(|(earlier, _, _)| *earlier == name) {
                return Err(refused(&spelling, "duplicate parameter"));
            }
            changes.push((name, directive, value));
        }
        let Some((first_name, ..)) = changes.first() else { return Ok(()) };

        let _turn = self.turn.lock();
        let mut values = self.values.read().clone();
        for (name, directive, value) in &changes {
            values.write(*directive, value.as_ref()).map_err(|cause| refused(name, cause))?;
        }
        if changes.iter().any(|(name, ..)| name == "dir") {
            let dir = existing_folder(&self.current().dir.join(&values.config.dir));
            values.config_mut().dir = dir.map_err(|cause| refused("dir", cause))?;
        }
        // The bus stays where it listens, and a rewrite must say so.
        let bus_port = self.current().bus_port();
        if values.config.has_peers() && values.config.bus_port() != bus_port {
            values.config_mut().cluster_port = bus_port;
        }
        apply(&values.config).map_err(|cause| refused(first_name, cause))?;
        *self.values.write() = values;
        Ok(())
    }

    /// Records what a command other than `CONFIG SET` has put in force.
    pub(crate) fn amend(&self, change: impl FnOnce(&mut Config)) {
        let _turn = self.turn.lock();
        change(self.values.write().config_mut());
    }

    /// `CONFIG REWRITE`: makes the file give the values in force, and the `user` directives that `users`
    /// lists. It waits for the disk.
    pub fn rewrite(
        &self,
        users: impl FnOnce(&Config) -> Vec<Arguments>,
    ) -> Result<(), RewriteError> {
        let file = self.file().ok_or(RewriteError::NoFile)?;
        let _turn = self.turn.lock();
        let values = self.values.read().clone();
        rewrite(file, &self.working_dir, &values, &users(&values.config))
    }
}

/// What to call `name` in the reply, if `pattern` selects it. Redis echoes an exact name's case.
fn select(pattern: &[u8], name: &str) -> Option<String> {
    if has_wildcard(pattern) {
        glob::matches_ignoring_case(pattern, name.as_bytes()).then(|| name.into())
    } else {
        let is_exact = pattern.eq_ignore_ascii_case(name.as_bytes());
        is_exact.then(|| String::from_utf8_lossy(pattern).into())
    }
}

fn changeable(name: &str, unprotected: bool) -> Result<Directive, SetError> {
    let found = Directive::find(name.as_bytes());
    match found.and_then(|directive| Some((directive, directive.change()?))) {
        Some((directive, Change::Live)) => Ok(directive),
        Some((directive, Change::Protected)) if unprotected => Ok(directive),
        Some((_, Change::Startup)) => Err(refused(name, "can't set immutable config")),
        Some((_, Change::Protected)) => Err(refused(name, "can't set protected config")),
        // An error reply is a single line.
        None => Err(SetError::Unknown(name.replace(['\r', '\n'], " "))),
    }
}

fn refused(name: &str, cause: impl Into<String>) -> SetError {
    SetError::Refused { name: name.into(), cause: cause.into() }
}
