//! What each change to the watched folder does. Each method returns `None` for a path outside it.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::process::{Signal, getpid, kill_process};
use slotraft_tests::disk::{DIR_VARIABLE, HOME_VARIABLE, Platter, Switch, Switches};

const ACCOUNT: &str = "the fault shim cannot keep its account of the disk";

pub struct Faults {
    dir: PathBuf,
    switches: Switches,
    /// Changes take turns, so that the platter sees them in the order that they happen.
    platter: Mutex<Platter>,
}

type Outcome = Option<io::Result<i64>>;

fn checked(result: i64) -> io::Result<i64> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn size_of_tree(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| size_of_tree(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |inode| inode.len()),
    }
}

impl Faults {
    pub fn from_environment() -> Option<Faults> {
        let dir = PathBuf::from(std::env::var_os(DIR_VARIABLE)?);
        let home = PathBuf::from(std::env::var_os(HOME_VARIABLE)?);
        let platter = Platter::at(&home);
        platter.adopt(&dir).expect(ACCOUNT);
        Some(Faults { dir, switches: Switches::open(&home), platter: Mutex::new(platter) })
    }

    pub fn clock_shift_millis(&self) -> i64 {
        self.switches.get(Switch::ClockMillis).cast_signed()
    }

    fn watched(&self, path: &Path) -> Option<PathBuf> {
        let path = path.read_link().or_else(|_| std::path::absolute(path)).ok()?;
        path.starts_with(&self.dir).then_some(path)
    }

    /// Counts a change, and makes it unless it is the one to crash or fail at.
    fn change(
        &self,
        what: &str,
        path: &Path,
        make: impl FnOnce(&Platter) -> io::Result<i64>,
    ) -> Outcome {
        let (name, platter) = (self.watched(path)?, self.platter.lock().expect(ACCOUNT));
        if self.switches.count_down(Switch::CrashIn) == 1 {
            eprintln!("fault shim: crashing before the {what} {}", name.display());
            kill_process(getpid(), Signal::KILL).expect("a process may kill itself");
        }
        if self.switches.count_down(Switch::FailIn) == 1 {
            eprintln!("fault shim: failing the {what} {}", name.display());
            if what == SYNC {
                return Some(fail_sync(&platter, path));
            }
            return Some(Err(io::Error::from_raw_os_error(libc::EIO)));
        }
        Some(make(&platter))
    }

    pub fn create(&self, path: &Path, real: impl FnOnce() -> i64) -> Outcome {
        self.change("creation of", path, |platter| {
            let result = checked(real())?;
            platter.release(&path.metadata()?).expect(ACCOUNT);
            Ok(result)
        })
    }

    /// A change that takes the name from whatever has it.
    pub fn displace(&self, what: &str, path: &Path, real: impl FnOnce() -> i64) -> Outcome {
        self.change(what, path, |platter| {
            let (old, result) = (path.metadata(), checked(real())?);
            let mut gone = old.iter().filter(|old| old.nlink() == 1 || old.is_dir());
            gone.try_for_each(|old| platter.release(old)).expect(ACCOUNT);
            Ok(result)
        })
    }

    pub fn write(
        &self,
        file: &Path,
        offset: impl FnOnce() -> u64,
        len: usize,
        real: impl FnOnce(usize) -> i64,
    ) -> Outcome {
        self.change("write to", file, |platter| {
            let (inode, offset) = (file.metadata()?, offset());
            let fits = (len as u64).min(self.longest(&inode).saturating_sub(offset));
            if fits == 0 && len > 0 {
                return Err(io::Error::from_raw_os_error(libc::ENOSPC));
            }
            if inode.nlink() > 0 {
                platter.note_write(&inode, offset, fits).expect(ACCOUNT);
            }
            checked(real(fits as usize))
        })
    }

    /// The length that a file has room to grow to.
    fn longest(&self, file: &Metadata) -> u64 {
        match self.switches.get(Switch::Capacity) {
            0 => u64::MAX,
            capacity => file.len() + (capacity - 1).saturating_sub(size_of_tree(&self.dir)),
        }
    }

    pub fn truncate(&self, file: &Path, len: u64, real: impl FnOnce() -> i64) -> Outcome {
        self.change("truncation of", file, |platter| {
            let inode = file.metadata()?;
            platter.note_write(&inode, len, inode.len().saturating_sub(len)).expect(ACCOUNT);
            checked(real())
        })
    }

    /// The real disk is spared the sync, since only the platter is asked what survives.
    pub fn sync(&self, file: &Path) -> Outcome {
        self.watched(file)?;
        let started = Instant::now();
        while started.elapsed() < Duration::from_millis(self.switches.get(Switch::SyncMillis)) {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.change(SYNC, file, |platter| {
            let inode = file.metadata()?;
            if self.switches.count_down(Switch::FailingSyncs) > 0 {
                return fail_sync(platter, file);
            } else if inode.is_dir() {
                platter.sync_folder(file).expect(ACCOUNT);
            } else if inode.nlink() > 0 {
                platter.sync_file(file).expect(ACCOUNT);
            }
            Ok(0)
        })
    }
}

const SYNC: &str = "sync of";

fn fail_sync(platter: &Platter, file: &Path) -> io::Result<i64> {
    platter.lose_writes(&file.metadata()?).expect(ACCOUNT);
    Err(io::Error::from_raw_os_error(libc::EIO))
}
