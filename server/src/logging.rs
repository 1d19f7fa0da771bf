//! The log: `tracing` events, written to standard output or to `logfile`.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, fmt, reload};

use crate::config::{Config, LogLevel};

pub struct Logging(reload::Handle<Targets, Registry>);

impl Logging {
    pub fn start(config: &Config) -> anyhow::Result<Logging> {
        let (writer, colours) = if config.logfile.is_empty() {
            (BoxMakeWriter::new(std::io::stdout), std::io::stdout().is_terminal())
        } else {
            let file = LogFile::open(config.dir.join(&config.logfile))?;
            (BoxMakeWriter::new(move || file.reopen()), false)
        };
        let (filter, handle) = reload::Layer::new(filter(config.loglevel));
        let format = fmt::layer().with_target(false).with_ansi(colours).with_writer(writer);
        tracing_subscriber::registry().with(filter).with(format).try_init()?;
        Ok(Logging(handle))
    }

    pub fn set_level(&self, level: LogLevel) {
        self.0.reload(filter(level)).expect("the subscriber lasts as long as the process");
    }
}

/// Opened anew for each line, as Redis does, so that rotating it takes no signal.
struct LogFile {
    path: PathBuf,
    last: Mutex<Arc<File>>,
}

impl LogFile {
    fn open(path: PathBuf) -> anyhow::Result<LogFile> {
        let file = append_to(&path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(LogFile { path, last: Mutex::new(file) })
    }

    /// Falls back on the last file, since running out of file descriptors is itself worth a line.
    fn reopen(&self) -> Arc<File> {
        let (opened, mut last) = (append_to(&self.path), self.last.lock());
        if let Ok(file) = opened {
            *last = file;
        }
        last.clone()
    }
}

fn append_to(path: &Path) -> io::Result<Arc<File>> {
    File::options().create(true).append(true).open(path).map(Arc::new)
}

/// openraft reports every unreachable peer as an error, many times a second, so it is heard only at `debug`.
fn filter(level: LogLevel) -> Targets {
    let ours = |level: Level| Targets::new().with_target("slotraft", level);
    match level {
        LogLevel::Debug => ours(Level::TRACE).with_default(Level::INFO),
        LogLevel::Verbose => ours(Level::DEBUG),
        LogLevel::Notice => ours(Level::INFO),
        LogLevel::Warning => ours(Level::WARN),
        LogLevel::Nothing => Targets::new().with_default(LevelFilter::OFF),
    }
}
