//! One view of all three lists of directives, and the values that they hold.
//!
//! A name is in at most one list; a test checks that.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::actions::Actions;
use super::ignored::{IGNORED, Ignored};
use super::setting::{Change, Setting};
use super::table::{Config, SETTINGS};
use super::unsupported::{UNSUPPORTED, Unsupported};

#[derive(Clone, Copy)]
pub(super) enum Directive {
    Honoured(&'static Setting),
    Ignored(&'static Ignored),
    Unsupported(&'static Unsupported),
}

impl Directive {
    pub fn all() -> impl Iterator<Item = Self> {
        (SETTINGS.iter().map(Self::Honoured))
            .chain(IGNORED.iter().map(Self::Ignored))
            .chain(UNSUPPORTED.iter().map(Self::Unsupported))
    }

    /// Looks up a name or an alias, in any case.
    pub fn find(name: &[u8]) -> Option<Self> {
        let is_it = |known: &&str| known.as_bytes().eq_ignore_ascii_case(name);
        Self::all().find(|directive| directive.names().iter().any(is_it))
    }

    /// The name, then its aliases.
    pub fn names(self) -> &'static [&'static str] {
        match self {
            Self::Honoured(setting) => setting.names,
            Self::Ignored(ignored) => ignored.names,
            Self::Unsupported(unsupported) => unsupported.names,
        }
    }

    pub fn name(self) -> &'static str {
        self.names()[0]
    }

    /// `None` if `CONFIG` does not know the directive.
    pub fn change(self) -> Option<Change> {
        match self {
            Self::Honoured(setting) => Some(setting.change),
            Self::Ignored(ignored) => Some(ignored.change),
            Self::Unsupported(unsupported) => unsupported.default.map(|_| Change::Live),
        }
    }
}

/// What every directive is set to.
#[derive(Clone, Debug, Default)]
pub(super) struct Values {
    pub config: Arc<Config>,
    /// The ignored directives that were given, kept as text only to be read back.
    pub ignored: BTreeMap<&'static str, String>,
    pub actions: Actions,
}

impl Values {
    pub fn config_mut(&mut self) -> &mut Config {
        Arc::make_mut(&mut self.config)
    }

    /// `None` if `CONFIG` does not know the directive.
    pub fn read(&self, directive: Directive) -> Option<String> {
        match directive {
            Directive::Honoured(setting) => Some((setting.read)(&self.config)),
            Directive::Ignored(ignored) => {
                let given = self.ignored.get(directive.name());
                Some(given.map_or(ignored.default, String::as_str).into())
            }
            Directive::Unsupported(unsupported) => unsupported.default.map(String::from),
        }
    }

    pub fn write(&mut self, directive: Directive, value: &[u8]) -> Result<(), String> {
        let text = str::from_utf8(value).map_err(|_| "argument must be UTF-8 text")?;
        match directive {
            Directive::Honoured(setting) => (setting.write)(self.config_mut(), text),
            Directive::Ignored(_) => {
                self.ignored.insert(directive.name(), text.into());
                Ok(())
            }
            Directive::Unsupported(unsupported) => unsupported.check(text),
        }
    }
}
