//! Replacing files so that a crash leaves the old or the new, and small state files that check themselves.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use crate::codec;

const TEMP_PREFIX: &str = "temp-slotraft-";
/// Starts each state file. The digit is the format's version.
const MAGIC: &[u8] = b"slotraft state 2\n";

/// Names the file in an error.
pub fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

pub fn damaged(path: &Path, offset: u64, cause: impl Display) -> io::Error {
    about(path)(io::Error::new(io::ErrorKind::InvalidData, format!("at offset {offset}: {cause}")))
}

pub fn temporary(dir: &Path) -> io::Result<NamedTempFile> {
    NamedTempFile::with_prefix_in(TEMP_PREFIX, dir).map_err(about(dir))
}

/// Deletes the files in `dir` whose names `unwanted` picks, and any temporary ones that a crash left.
pub fn sweep(dir: &Path, unwanted: impl Fn(&str) -> bool) -> io::Result<()> {
    for entry in fs::read_dir(dir).map_err(about(dir))? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with(TEMP_PREFIX) || unwanted(&name) {
            fs::remove_file(&path).map_err(about(&path))?;
        }
    }
    Ok(())
}

/// Makes the creation, renaming or removal of `path` durable.
pub fn sync_entry(path: &Path) -> io::Result<()> {
    let dir = path.parent().unwrap_or(path);
    File::open(dir).and_then(|dir| dir.sync_all()).map_err(about(dir))
}

pub fn create_dir(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path).map_err(about(path))?;
    sync_entry(path)
}

/// Puts a finished file in its place: sync, rename, sync the folder.
pub fn publish(file: NamedTempFile, path: &Path) -> io::Result<File> {
    file.as_file().sync_all().map_err(about(path))?;
    // Not `persist`, which bypasses the C library and so the tests' faulty disk.
    fs::rename(file.path(), path).map_err(about(path))?;
    let (file, _) = file.keep()?;
    sync_entry(path)?;
    Ok(file)
}

pub fn replace(path: &Path, contents: &[u8]) -> io::Result<File> {
    let mut file = temporary(path.parent().unwrap_or(path))?;
    file.write_all(contents).map_err(about(path))?;
    publish(file, path)
}

/// A file's contents, or `None` if there is no such file.
pub fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(about(path)),
    }
}

pub fn save_state(path: &Path, state: &impl Serialize) -> io::Result<()> {
    let mut contents = MAGIC.to_vec();
    codec::encode_into(state, &mut contents);
    contents.extend(crc32fast::hash(&contents).to_le_bytes());
    replace(path, &contents).map(drop)
}

pub fn load_state<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    let Some(contents) = read(path)? else { return Ok(None) };
    if !contents.starts_with(MAGIC) {
        return Err(damaged(path, 0, "not a state file of this version"));
    }
    match contents.split_last_chunk() {
        Some((body, &sum)) if crc32fast::hash(body) == u32::from_le_bytes(sum) => {
            codec::decode(&body[MAGIC.len()..]).map(Some).map_err(about(path))
        }
        _ => Err(damaged(path, MAGIC.len() as u64, "wrong checksum")),
    }
}

/// Ends the process over a failed write. Going on could acknowledge what the disk does not hold, and
/// a second fsync may report success although the data is gone.
pub fn stop_on_failure<T>(doing: &str, result: io::Result<T>) -> T {
    result.unwrap_or_else(|error| {
        tracing::error!("Stopping, because {doing} failed: {error}");
        std::process::exit(1)
    })
}
