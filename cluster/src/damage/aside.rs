//! Where damaged files are kept. Nothing ever deletes them.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::files::{self, about};

/// A new folder within the data folder.
pub(super) struct Aside(pub PathBuf);

impl Aside {
    pub fn new(dir: &Path) -> io::Result<Aside> {
        let mut paths = (1..).map(|number| dir.join(format!("damaged-{number}")));
        let path = paths.find(|path| !path.exists()).expect("there is a free number");
        files::create_dir(&path).map(|()| Aside(path))
    }

    fn place_for(&self, path: &Path) -> PathBuf {
        self.0.join(path.file_name().unwrap_or_default())
    }

    /// Moves a file or a folder here, if it exists.
    pub fn take(&self, path: &Path) -> io::Result<()> {
        if path.exists() {
            fs::rename(path, self.place_for(path)).map_err(about(path))?;
            files::sync_entry(&self.place_for(path))?;
            files::sync_entry(path)?;
        }
        Ok(())
    }

    /// The same for one that must stay until it is replaced. Where there are hard links it needs no room.
    pub fn keep_copy(&self, path: &Path) -> io::Result<()> {
        let copy = self.place_for(path);
        if path.is_dir() {
            files::create_dir(&copy)?;
            let inner = Aside(copy);
            return path.read_dir()?.try_for_each(|entry| inner.keep_copy(&entry?.path()));
        } else if path.exists() && fs::hard_link(path, &copy).is_err() {
            fs::copy(path, &copy)
                .and_then(|_| fs::File::open(&copy)?.sync_all())
                .map_err(about(path))?;
        }
        files::sync_entry(&copy)
    }
}
