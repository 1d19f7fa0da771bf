//! Replacing files so that a crash leaves the old or the new, and small state files that check themselves.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use crate::codec;

/// How long a disk that has failed is left alone.
pub const RETRY_PAUSE: Duration = Duration::from_millis(500);
const TEMP_PREFIX: &str = "temp-slotraft-";
/// Starts each state file. The digit is the format's version.
const MAGIC: &[u8] = b"slotraft state 2\n";

/// Names the file in an error.
pub fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// A file is not as it was written. Other errors, such as a later version, are no reason to replace it.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
struct Damage {
    path: PathBuf,
    cause: String,
}

pub fn damage(path: &Path, cause: impl Display) -> io::Error {
    let damage = Damage { path: path.into(), cause: cause.to_string() };
    io::Error::new(io::ErrorKind::InvalidData, damage)
}

pub fn damaged_file(error: &io::Error) -> Option<&Path> {
    Some(&error.get_ref()?.downcast_ref::<Damage>()?.path)
}

pub fn is_damage(error: &io::Error) -> bool {
    damaged_file(error).is_some()
}

/// Lets the caller go on after damage, the first of which is kept in `found`.
pub fn tolerate<T>(read: io::Result<T>, found: &mut Option<io::Error>) -> io::Result<Option<T>> {
    match read {
        Err(error) if is_damage(&error) => {
            found.get_or_insert(error);
            Ok(None)
        }
        read => read.map(Some),
    }
}

pub fn invalid(path: &Path, offset: u64, cause: impl Display) -> io::Error {
    about(path)(io::Error::new(io::ErrorKind::InvalidData, format!("at offset {offset}: {cause}")))
}

pub fn damaged(path: &Path, offset: u64, cause: impl Display) -> io::Error {
    damage(path, format_args!("at offset {offset}: {cause}"))
}

pub fn unknown_version(version: impl Display) -> String {
    format!("its format has version {version}, which this slotraft does not know")
}

/// What follows `header`, which is a line that ends in the format's version.
pub fn strip_header<'a>(path: &Path, contents: &'a [u8], header: &[u8]) -> io::Result<&'a [u8]> {
    let name = &header[..header.iter().rposition(|&byte| byte == b' ').unwrap_or(0) + 1];
    let version = || {
        let digits = contents.strip_prefix(name)?.split(|&byte| byte == b'\n').next()?;
        str::from_utf8(digits).ok()?.parse::<u32>().ok().filter(|_| contents.contains(&b'\n'))
    };
    contents.strip_prefix(header).ok_or_else(|| match version() {
        Some(version) => invalid(path, 0, unknown_version(version)),
        None => damaged(path, 0, "wrong header"),
    })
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
    strip_header(path, &contents, MAGIC)?;
    match contents.split_last_chunk() {
        Some((body, &sum)) if crc32fast::hash(body) == u32::from_le_bytes(sum) => {
            codec::decode(body.get(MAGIC.len()..).unwrap_or_default())
                .map(Some)
                .map_err(about(path))
        }
        _ => Err(damaged(path, MAGIC.len() as u64, "wrong checksum")),
    }
}

/// Whether `dir` takes a file of `size` bytes, and syncs it.
pub fn try_out(dir: &Path, size: u64) -> io::Result<()> {
    let mut file = temporary(dir)?;
    io::copy(&mut io::repeat(0).take(size), &mut file)?;
    file.as_file().sync_data()
}

/// Blocks until `write` succeeds. It must write all its data anew each time: after a failed sync, a
/// second one may report success although the data is gone.
pub fn insist<T>(doing: &str, mut write: impl FnMut() -> io::Result<T>) -> T {
    let mut has_failed = false;
    loop {
        match write() {
            Ok(written) => return written,
            Err(error) if !has_failed => {
                tracing::error!("Will keep {doing}, which failed: {error}")
            }
            Err(_) => {}
        }
        has_failed = true;
        std::thread::sleep(RETRY_PAUSE);
    }
}

/// Ends the process over a failure that it cannot go on from.
pub fn stop_on_failure<T>(doing: &str, result: io::Result<T>) -> T {
    result.unwrap_or_else(|error| {
        tracing::error!("Stopping, because {doing} failed: {error}");
        std::process::exit(1)
    })
}
