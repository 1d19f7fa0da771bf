//! What has reached the disk, kept beside the real folder, which plays the page cache.
//!
//! For each inode there is a copy, named by its number. A file's copy has its synced bytes, and
//! `<inode>.dirty` lists the ranges written since. A folder's copy has its synced entries: hard links
//! to the copies of files, and symbolic links to those of folders. All of it outlasts the process, so
//! a crash and a restart leave unsynced data unsynced.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

pub struct Platter(PathBuf);

impl Platter {
    pub fn at(home: &Path) -> Platter {
        Platter(home.join("platter"))
    }

    pub(super) fn exists(&self) -> bool {
        self.0.join("whole").exists()
    }

    pub(super) fn forget(&self) -> io::Result<()> {
        remove(&self.0)
    }

    /// Takes all of `dir` as synced, unless an earlier process has left its account of it.
    pub fn adopt(&self, dir: &Path) -> io::Result<()> {
        if !self.exists() {
            self.forget()?;
            fs::create_dir(&self.0)?;
            self.copy_tree(dir)?;
            fs::write(self.0.join("whole"), "")?;
        }
        Ok(())
    }

    fn copy_tree(&self, path: &Path) -> io::Result<()> {
        let inode = path.metadata()?;
        if !inode.is_dir() {
            return fs::copy(path, self.copy_of(&inode)).map(drop);
        }
        path.read_dir()?.try_for_each(|entry| self.copy_tree(&entry?.path()))?;
        self.sync_folder(path)
    }

    pub(super) fn copy_of(&self, inode: &Metadata) -> PathBuf {
        self.0.join(inode.ino().to_string())
    }

    fn dirty_list(&self, inode: &Metadata) -> PathBuf {
        self.copy_of(inode).with_extension("dirty")
    }

    /// The inode is new, or gone. Folders that list an earlier one of this number keep its bytes.
    pub fn release(&self, inode: &Metadata) -> io::Result<()> {
        remove(&self.copy_of(inode))?;
        self.lose_writes(inode)
    }

    pub fn note_write(&self, inode: &Metadata, offset: u64, len: u64) -> io::Result<()> {
        let mut list = File::options().create(true).append(true).open(self.dirty_list(inode))?;
        list.write_all(&[offset.to_le_bytes(), len.to_le_bytes()].concat())
    }

    pub fn lose_writes(&self, inode: &Metadata) -> io::Result<()> {
        remove(&self.dirty_list(inode))
    }

    fn open_copy(&self, inode: &Metadata) -> io::Result<File> {
        File::options().write(true).create(true).truncate(false).open(self.copy_of(inode))
    }

    pub fn sync_file(&self, path: &Path) -> io::Result<()> {
        let file = File::open(path)?;
        let inode = file.metadata()?;
        let copy = self.open_copy(&inode)?;
        let list = fs::read(self.dirty_list(&inode)).unwrap_or_default();
        for &[offset, len] in list.as_chunks::<8>().0.as_chunks::<2>().0 {
            let (offset, len) = (u64::from_le_bytes(offset), u64::from_le_bytes(len));
            let mut bytes = vec![0; len.min(inode.len().saturating_sub(offset)) as usize];
            file.read_exact_at(&mut bytes, offset)?;
            copy.write_all_at(&bytes, offset)?;
        }
        copy.set_len(inode.len())?;
        self.lose_writes(&inode)
    }

    pub fn sync_folder(&self, path: &Path) -> io::Result<()> {
        let (copy, link) = (self.copy_of(&path.metadata()?), self.0.join("link"));
        fs::create_dir_all(&copy)?;
        for entry in path.read_dir()? {
            let entry = entry?;
            let inode = entry.metadata()?;
            remove(&link)?;
            if inode.is_dir() {
                fs::create_dir_all(self.copy_of(&inode))?;
                symlink(self.copy_of(&inode), &link)?;
            } else {
                self.open_copy(&inode)?;
                fs::hard_link(self.copy_of(&inode), &link)?;
            }
            fs::rename(&link, copy.join(entry.file_name()))?;
        }
        for entry in copy.read_dir()? {
            let entry = entry?;
            if !path.join(entry.file_name()).exists() {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}

/// Removes whatever is at `path`, if anything is.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(inode) if inode.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}
