//! What can go wrong with settings.
//!
//! The errors that reach clients read as Redis's do, less the leading `ERR`.

use std::fmt;
use std::io;
use std::path::PathBuf;

/// Why the settings could not be loaded.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct ConfigError {
    pub(super) place: Place,
    pub(super) cause: String,
}

/// Where the operator should look.
#[derive(Clone, Debug)]
pub enum Place {
    CommandLine,
    Line(PathBuf, usize),
    /// No one directive is at fault.
    Combination,
}

impl Place {
    pub fn file(&self) -> Option<&PathBuf> {
        if let Place::Line(file, _) = self { Some(file) } else { None }
    }

    pub fn error(&self, cause: impl Into<String>) -> ConfigError {
        ConfigError { place: self.clone(), cause: cause.into() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Place::CommandLine => f.write_str("command line"),
            Place::Line(file, number) => write!(f, "{}, line {number}", file.display()),
            Place::Combination => f.write_str("settings"),
        }
    }
}

/// Why `CONFIG SET` changed nothing.
#[derive(Debug, thiserror::Error)]
pub enum SetError {
    #[error("Unknown option or number of arguments for CONFIG SET - '{0}'")]
    Unknown(String),
    #[error("CONFIG SET failed (possibly related to argument '{name}') - {cause}")]
    Refused { name: String, cause: String },
}

/// Why `CONFIG REWRITE` failed.
#[derive(Debug, thiserror::Error)]
pub enum RewriteError {
    #[error("The server is running without a config file")]
    NoFile,
    #[error("Rewriting config file: {0}")]
    Io(#[from] io::Error),
    /// The file was edited since start-up, and would not load now.
    #[error("Rewriting config file: {0}")]
    Invalid(#[from] ConfigError),
}
