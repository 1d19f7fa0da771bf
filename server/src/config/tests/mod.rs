//! Tests through `Settings`, each in a folder of its own. Error texts are those of Redis 8.8.

mod loading;
mod rewriting;
mod running;

use std::fs;
use std::path::PathBuf;

use super::{ConfigError, Settings};

/// A working directory for the server.
struct Folder {
    path: PathBuf,
    _cleanup: tempfile::TempDir,
}

impl Folder {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { path: folder.path().canonicalize().unwrap(), _cleanup: folder }
    }

    fn with_conf(text: impl AsRef<[u8]>) -> Self {
        let folder = Self::new();
        folder.write("redis.conf", text);
        folder
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        let path = self.path.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// A file's text, with this folder's path shortened to `~`.
    fn read(&self, name: &str) -> String {
        self.shorten(&fs::read_to_string(self.path.join(name)).unwrap())
    }

    fn try_load(&self, args: &[&str], stdin: &str) -> Result<Settings, ConfigError> {
        let args = args.iter().map(|arg| arg.to_string()).collect();
        Settings::load_from(args, stdin.as_bytes(), self.path.clone())
    }

    fn load(&self, args: &[&str]) -> Settings {
        self.try_load(args, "").unwrap()
    }

    fn error(&self, args: &[&str]) -> String {
        self.shorten(&self.try_load(args, "").unwrap_err().to_string())
    }

    fn shorten(&self, text: &str) -> String {
        text.replace(self.path.to_str().unwrap(), "~")
    }
}

fn from_flags(args: &[&str]) -> Settings {
    Folder::new().load(args)
}

fn get(settings: &Settings, name: &str) -> String {
    settings.get([name]).remove(0).1
}

fn set(settings: &Settings, pairs: &[(&str, &str)]) -> Result<(), String> {
    settings.set(pairs.iter().copied(), false, |_| Ok(())).map_err(|error| error.to_string())
}
