//! Reading the data back from the AOF or, failing that, from the snapshot file.
//!
//! Only what a mark shows to be committed is applied; the rest stays in the log until a primary
//! decides on it. A fault past everything known to be synced is a torn tail and is dropped. Any other
//! is damage: it is reported with file and offset, and no file is changed.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use slotraft_proto::rdb;

use super::increment::{Increment, READ_SIZE, Scan, rewrite_unsynced};
use super::writer::end_at;
use super::{Backlog, Boundary, Folder, Parts, Stamp, Writer};
use crate::files::{self, about};
use crate::ids::Offset;
use crate::options::{Options, Tuning};
use crate::store::Store;

pub struct Recovered {
    pub log: Backlog,
    /// `None` under `appendonly no`.
    pub writer: Option<Writer>,
    pub from_aof: bool,
    pub dropped_tail: bool,
}

pub fn recover(options: &Options, tuning: Tuning, store: &dyn Store) -> io::Result<Recovered> {
    let folder = tuning.fsync.map(|_| Folder::open_whole(options)).transpose()?;
    let single_file = options.dir.join(&options.aof_name);
    match folder {
        Some(folder) if folder.has_log() => {
            let recovered = recover_aof(folder, tuning.backlog_size, store)?;
            return files::sweep(&options.dir, |_| false).map(|()| recovered);
        }
        Some(_) if single_file.exists() => {
            let unlisted = io::Error::other("this log is not listed in any AOF manifest");
            return Err(about(&single_file)(unlisted));
        }
        _ => {}
    }
    let saved = load_snapshot(&options.dir.join(&options.snapshot_name), store)?.flatten();
    files::sweep(&options.dir, |_| false)?;
    let stamp = saved.filter(|_| folder.is_none()).unwrap_or_else(Stamp::new_history);
    let writer = folder.map(|folder| start_log(folder, stamp, options, store)).transpose()?;
    Ok(Recovered { log: Backlog::after(stamp), writer, from_aof: false, dropped_tail: false })
}

/// Replaces the folder's log with one that starts at what the store holds.
pub(super) fn start_log(
    folder: Folder,
    stamp: Stamp,
    options: &Options,
    store: &dyn Store,
) -> io::Result<Writer> {
    let mut base = files::temporary(&options.dir)?;
    store.snapshot(&mut || {}).write(Some(&stamp.to_string()), &mut base)?;
    let mut writer = Writer::start(folder, stamp, &[])?;
    writer.publish(base)?;
    Ok(writer)
}

/// `None` if there is no such file. Otherwise its stamp, if it has one.
pub fn load_snapshot(path: &Path, store: &dyn Store) -> io::Result<Option<Option<Stamp>>> {
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => load(path, &opened.map_err(about(path))?, store).map(Some),
    }
}

fn load(path: &Path, mut file: &File, store: &dyn Store) -> io::Result<Option<Stamp>> {
    let error = match store.load(&mut file) {
        Ok(label) => return Ok(label.as_deref().and_then(Stamp::parse)),
        Err(error) => error,
    };
    // A whole file may be refused too: for its version, a module's data or this server's settings.
    let verdict = file.rewind().and_then(|()| rdb::is_damaged(file, file.metadata()?.len()));
    let is_damaged = verdict.map_err(about(path))?;
    Err(if is_damaged { files::damage(path, error) } else { about(path)(error) })
}

fn recover_aof(folder: Folder, backlog_size: u64, store: &dyn Store) -> io::Result<Recovered> {
    let (stamp, mut scan) = folder.open_parts()?.scan(store)?;
    let (mut log, mut boundaries) = (Backlog::after(stamp), VecDeque::<Boundary>::new());
    let mut unsynced = Unsynced::default();
    while let Some((batch, mark, boundary)) = scan.next_batch()? {
        unsynced.note(boundary, Offset(mark.synced));
        let applied = log.committed();
        if batch.size() > 0 {
            log.push(batch);
        }
        log.commit(Offset(mark.committed));
        for batch in log.batches_after(applied).take_while(|it| it.end.offset <= log.committed()) {
            store.apply(&batch.entries).map_err(|error| scan.current().refused(error))?;
        }
        log.trim(log.committed(), backlog_size);
        boundaries.push_back(boundary);
        while boundaries.get(1).is_some_and(|next| next.position.offset <= log.committed()) {
            boundaries.pop_front();
        }
    }
    let torn = scan.current().check_tail()?;

    // All is sound, so now files may change, in ways that need no room. A crash during a rotation leaves
    // an increment too long.
    files::sync_entry(&folder.manifest_path())?;
    for finished in &scan.files[..scan.index] {
        end_at(&finished.path, finished.end.byte)?;
    }
    let Increment { path, end, .. } = scan.current();
    if torn > 0 {
        let (path, offset) = (path.display(), end.byte);
        tracing::warn!("Dropping a torn tail of {torn} bytes at offset {offset} of {path}");
    }
    rewrite_unsynced(path, stamp.salt(), unsynced.0[0], *end)?;
    end_at(path, path.metadata()?.len())?;
    let writer = Some(Writer::resume(folder, stamp, boundaries)?);
    Ok(Recovered { log, writer, from_aof: true, dropped_tail: torn > 0 })
}

/// A few places in the last increment, of which the first is known to be synced. The last process may have
/// ended because a sync of the rest had failed.
#[derive(Default)]
struct Unsynced(VecDeque<Boundary>);

impl Unsynced {
    fn note(&mut self, boundary: Boundary, synced: Offset) {
        if self.0.front().is_some_and(|first| first.sequence < boundary.sequence) {
            self.0.clear();
        }
        while self.0.get(1).is_some_and(|next| next.position.offset < synced) {
            self.0.pop_front();
        }
        if self.0.back().is_none_or(|last| boundary.byte >= last.byte + READ_SIZE as u64) {
            self.0.push_back(boundary);
        }
    }
}

impl Parts {
    /// Rebuilds the data as it was at `offset`.
    pub fn reload(mut self, offset: Offset, store: &dyn Store) -> io::Result<()> {
        let unwritten = std::mem::take(&mut self.unwritten);
        let written = unwritten.first().map_or(offset, |it| Offset(it.end.offset.0 - it.size()));
        let (stamp, mut scan) = self.scan(store)?;
        let mut applied = stamp.position.offset;
        while applied < offset.min(written) {
            let (batch, ..) =
                scan.next_batch()?.ok_or_else(|| scan.current().damaged("ends early"))?;
            store.apply(&batch.entries)?;
            applied = batch.end.offset;
        }
        let mut rest = unwritten.iter().take_while(|batch| batch.end.offset <= offset);
        rest.try_for_each(|batch| store.apply(&batch.entries))
    }

    fn scan(self, store: &dyn Store) -> io::Result<(Stamp, Scan)> {
        let (stamp, increments) = self.load_base(store)?;
        Ok((stamp, Scan { files: increments.collect::<io::Result<_>>()?, index: 0 }))
    }

    pub(super) fn load_base(
        self,
        store: &dyn Store,
    ) -> io::Result<(Stamp, impl Iterator<Item = io::Result<Increment>> + use<>)> {
        let (path, base) = self.base;
        let foreign = || about(&path)(io::Error::other("this AOF was not written by slotraft"));
        let stamp = load(&path, &base, store)?.ok_or_else(foreign)?;
        let open = move |(index, (sequence, path, file))| {
            let increment = Increment::open(sequence, path, file, stamp.salt())?;
            if index == 0 && increment.end.position != stamp.position {
                return Err(increment.damaged("does not start where the base file ends"));
            }
            Ok(increment)
        };
        Ok((stamp, self.increments.into_iter().enumerate().map(open)))
    }
}
