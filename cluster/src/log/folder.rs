//! The AOF folder, laid out and named as Redis's: a manifest, a base snapshot and increments.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::PathBuf;

use slotraft_proto::aof::{Manifest, Part};

use super::Batch;
use crate::files::{self, about, damage};
use crate::options::Options;

const BASE_SUFFIX: &str = ".base.rdb";
const INCREMENT_SUFFIX: &str = ".incr.aof";
/// Exists until the first manifest does. It says that files without one are leftovers, not a log whose
/// manifest was lost.
const STARTING_MARK: &str = "starting";

#[derive(Clone)]
pub struct Folder {
    path: PathBuf,
    name: String,
    /// Without a base it exists only here, and any manifest on disk is still the valid one.
    pub(super) manifest: Manifest,
    last_sequence: u64,
}

/// The folder's files, opened, so that a rewrite cannot take them from a reader.
pub struct Parts {
    pub(super) base: (PathBuf, File),
    pub(super) increments: Vec<(u64, PathBuf, File)>,
    /// The end of the log, if a failed disk has not taken it.
    pub(super) unwritten: Vec<Batch>,
}

impl Folder {
    fn unlisted(options: &Options) -> Folder {
        let (path, name) = (options.dir.join(&options.aof_dir_name), options.aof_name.clone());
        Folder { path, name, manifest: Manifest::default(), last_sequence: 0 }
    }

    pub fn open(options: &Options) -> io::Result<Folder> {
        let mut folder = Folder::unlisted(options);
        let path = folder.manifest_path();
        if let Some(text) = files::read(&path)? {
            let manifest = Manifest::parse(&String::from_utf8_lossy(&text));
            folder.manifest = manifest.map_err(|error| damage(&path, error))?;
            if folder.manifest.base.is_none() || folder.manifest.increments.is_empty() {
                return Err(damage(&path, "lists no base file, or no increment"));
            }
        }
        folder.last_sequence = folder.manifest.parts().map(|part| part.sequence).max().unwrap_or(0);
        Ok(folder)
    }

    /// The same for a start, to which files without a manifest are damage.
    pub(super) fn open_whole(options: &Options) -> io::Result<Folder> {
        let folder = Folder::open(options)?;
        match folder.stray_log().filter(|_| !folder.has_log()) {
            Some(stray) => {
                let cause = format!("is missing, although there is {}", stray.display());
                Err(damage(&folder.manifest_path(), cause))
            }
            None => Ok(folder),
        }
    }

    /// Goes by the files' names alone. A base gets its name only once the log from there on is whole.
    pub(super) fn guess(options: &Options) -> Folder {
        let mut folder = Folder::unlisted(options);
        let entries = folder.path.read_dir().into_iter().flatten().flatten();
        let names = Vec::from_iter(entries.filter_map(|it| it.file_name().into_string().ok()));
        let sequences = |suffix| {
            BTreeSet::from_iter(names.iter().filter_map(|name| folder.sequence_of(name, suffix)))
        };
        let (base, increments) = (sequences(BASE_SUFFIX).pop_last(), sequences(INCREMENT_SUFFIX));
        let later = increments.range(base.unwrap_or(0)..);
        folder.manifest = Manifest {
            base: base.map(|sequence| folder.base_for(sequence)),
            increments: later.map(|&sequence| folder.part(sequence, INCREMENT_SUFFIX)).collect(),
        };
        folder.last_sequence = base.max(increments.last().copied()).unwrap_or(0);
        folder
    }

    fn sequence_of(&self, name: &str, suffix: &str) -> Option<u64> {
        name.strip_prefix(&self.name)?.strip_prefix('.')?.strip_suffix(suffix)?.parse().ok()
    }

    pub fn has_log(&self) -> bool {
        self.manifest.base.is_some()
    }

    /// A log file that may hold data although no manifest lists it.
    fn stray_log(&self) -> Option<PathBuf> {
        let paths = self.path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        paths.filter(|_| !self.path.join(STARTING_MARK).exists()).find(|path| {
            let name = path.to_string_lossy();
            name.ends_with(BASE_SUFFIX) || name.ends_with(INCREMENT_SUFFIX)
        })
    }

    pub(super) fn manifest_path(&self) -> PathBuf {
        self.path.join(format!("{}.manifest", self.name))
    }

    pub(super) fn path_of(&self, part: &Part) -> PathBuf {
        self.path.join(&part.name)
    }

    pub(super) fn last_increment(&self) -> PathBuf {
        self.path_of(self.manifest.increments.last().expect("a log has an increment"))
    }

    pub(super) fn open_parts(&self) -> io::Result<Parts> {
        let open = |part: &Part| {
            let path = self.path_of(part);
            let file = File::open(&path).map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => damage(&path, "is missing"),
                _ => about(&path)(error),
            })?;
            io::Result::Ok((part.sequence, path, file))
        };
        let (_, path, file) = open(self.manifest.base.as_ref().ok_or(io::ErrorKind::NotFound)?)?;
        let increments = self.manifest.increments.iter().map(open).collect::<io::Result<_>>()?;
        Ok(Parts { base: (path, file), increments, unwritten: vec![] })
    }

    pub(super) fn new_increment(&mut self) -> io::Result<Part> {
        files::create_dir(&self.path)?;
        if !self.manifest_path().exists() {
            files::replace(&self.path.join(STARTING_MARK), b"")?;
        }
        self.last_sequence += 1;
        Ok(self.part(self.last_sequence, INCREMENT_SUFFIX))
    }

    /// A base takes the number of the increment that follows it.
    pub(super) fn base_for(&self, sequence: u64) -> Part {
        self.part(sequence, BASE_SUFFIX)
    }

    fn part(&self, sequence: u64, suffix: &str) -> Part {
        Part { name: format!("{}.{sequence}{suffix}", self.name), sequence }
    }

    /// Stores the manifest, if it describes a whole log, and deletes the parts that it does not list.
    pub(super) fn commit(&self) -> io::Result<()> {
        if !self.has_log() {
            return Ok(());
        }
        files::replace(&self.manifest_path(), self.manifest.to_string().as_bytes())?;
        files::sweep(&self.path, |name| {
            let is_part = |suffix| self.sequence_of(name, suffix).is_some();
            name == STARTING_MARK
                || (is_part(BASE_SUFFIX) || is_part(INCREMENT_SUFFIX))
                    && self.manifest.parts().all(|part| part.name != name)
        })
    }

    /// The size of the base, and of all parts but the last.
    pub(super) fn sizes(&self) -> (u64, u64) {
        let size = |part| self.path_of(part).metadata().map_or(0, |metadata| metadata.len());
        let closed = self.manifest.parts().count().saturating_sub(1);
        (
            self.manifest.base.as_ref().map_or(0, size),
            self.manifest.parts().take(closed).map(size).sum(),
        )
    }
}
