//! Turning a folder into what a power cut would leave of it.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use fastrand::Rng;

use super::platter::{Platter, remove};

const SECTOR: usize = 512;

/// What becomes of the changes that no sync has covered.
#[derive(Clone, Copy, Debug)]
pub enum Unsynced {
    Dropped,
    /// Each sector, each file's length and each name in a folder is old or new, as this seed decides.
    Torn(u64),
}

struct Cut<'a> {
    platter: &'a Platter,
    luck: Option<Rng>,
}

pub(super) fn cut(platter: &Platter, dir: &Path, unsynced: Unsynced) -> io::Result<()> {
    let luck = if let Unsynced::Torn(seed) = unsynced { Some(Rng::with_seed(seed)) } else { None };
    if platter.exists() { Cut { platter, luck }.folder(dir) } else { Ok(()) }
}

impl Cut<'_> {
    fn survives(&mut self) -> bool {
        self.luck.as_mut().is_some_and(Rng::bool)
    }

    fn folder(&mut self, dir: &Path) -> io::Result<()> {
        let copy = self.platter.copy_of(&dir.metadata()?);
        let entries = dir.read_dir()?.chain(copy.read_dir().into_iter().flatten());
        let names = entries.map(|entry| Ok(entry?.file_name()));
        for name in names.collect::<io::Result<BTreeSet<_>>>()? {
            let (path, synced) = (dir.join(&name), copy.join(&name));
            let current = path.metadata().ok().map(|inode| self.platter.copy_of(&inode));
            let unchanged = current.as_ref().is_some_and(|current| is_same(current, &synced));
            match current {
                _ if !unchanged && !self.survives() => restore(&synced, &path)?,
                Some(_) if path.is_dir() => self.folder(&path)?,
                Some(current) => self.file(&path, fs::read(current).unwrap_or_default())?,
                None => {}
            }
        }
        Ok(())
    }

    fn file(&mut self, path: &Path, mut left: Vec<u8>) -> io::Result<()> {
        let written = fs::read(path)?;
        if self.survives() {
            left.resize(written.len(), 0);
        }
        for (old, new) in left.chunks_mut(SECTOR).zip(written.chunks(SECTOR)) {
            if self.survives() {
                let len = old.len().min(new.len());
                old[..len].copy_from_slice(&new[..len]);
            }
        }
        fs::write(path, left)
    }
}

fn is_same(one: &Path, other: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let number = |path: &Path| path.metadata().ok().map(|inode| inode.ino());
    number(one).is_some() && number(one) == number(other)
}

/// Makes `path` a copy of `synced`, or absent if that is.
fn restore(synced: &Path, path: &Path) -> io::Result<()> {
    remove(path)?;
    if synced.is_dir() {
        fs::create_dir(path)?;
        for entry in synced.read_dir()? {
            let entry = entry?;
            restore(&entry.path(), &path.join(entry.file_name()))?;
        }
    } else if synced.exists() {
        fs::copy(synced, path)?;
    }
    Ok(())
}
