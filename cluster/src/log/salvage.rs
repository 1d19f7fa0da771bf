//! Reading as much of a log as is sound, and starting a new one from that.

use std::io;

use super::increment::Scan;
use super::recovery::start_log;
use super::{Folder, Stamp};
use crate::files::tolerate;
use crate::options::Options;
use crate::store::Store;

#[derive(Default)]
pub struct Salvage {
    /// Where the sound part ends. `None` if even the base is unsound, and then so is what the store holds.
    pub end: Option<Stamp>,
    pub batches: u64,
    /// The size of a torn tail.
    pub torn: usize,
    pub damage: Option<io::Error>,
}

/// Loads every sound batch, committed or not, and changes no file. `None` if there is no log.
pub fn salvage(options: &Options, store: &dyn Store) -> io::Result<Option<Salvage>> {
    let mut found = Salvage::default();
    let listed = Folder::open_whole(options)
        .and_then(|folder| folder.has_log().then(|| folder.open_parts()).transpose());
    let parts = match tolerate(listed, &mut found.damage)? {
        Some(None) => return Ok(None),
        Some(parts) => parts,
        None => Some(Folder::guess(options))
            .filter(Folder::has_log)
            .map(|it| it.open_parts())
            .transpose()?,
    };
    let base = parts.map(|parts| parts.load_base(store)).transpose();
    let Some((mut end, increments)) = tolerate(base, &mut found.damage)?.flatten() else {
        return Ok(Some(found));
    };
    let opened = increments.map_while(|it| tolerate(it, &mut found.damage).transpose());
    let mut scan = Scan { files: opened.collect::<io::Result<_>>()?, index: 0 };
    if !scan.files.is_empty() {
        while let Some((batch, ..)) = tolerate(scan.next_batch(), &mut found.damage)?.flatten() {
            store.apply(&batch.entries).map_err(|error| scan.current().refused(error))?;
            end.position = batch.end;
            found.batches += u64::from(batch.size() > 0);
        }
        found.torn = tolerate(scan.current().check_tail(), &mut found.damage)?.unwrap_or(0);
    }
    Ok(Some(Salvage { end: Some(end), ..found }))
}

/// Whatever state the log is in, it is replaced in one step by what the store holds.
pub fn replace_log(options: &Options, stamp: Stamp, store: &dyn Store) -> io::Result<()> {
    start_log(Folder::guess(options), stamp, options, store)?.close()
}
