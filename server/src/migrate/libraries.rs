//! Giving a shard the function libraries of the one whose slots it is about to serve.

use std::sync::Arc;

use bytes::Bytes;
use slotraft_cluster::Access;
use slotraft_cluster::moves::Fault;

use super::Data;
use crate::command::CommandError;
use crate::keyspace::{Context, Db, Journal, Mode, now};
use crate::scripting::{Libraries, Library, Patience, library_name};

/// A library that this shard has under the same name stays as it is.
pub fn add_missing(data: &Data, sources: &[Bytes]) -> Result<(), Fault> {
    let (Data { keyspace, shard, .. }, config) = (data, data.settings.current());
    let refuse = |cause: CommandError| {
        Fault::Refused(format!("the source's functions cannot be loaded at the target: {cause}"))
    };
    let (known, mut missing) = (keyspace.libraries(), vec![]);
    for source in sources {
        if !known.contains(&library_name(source).map_err(refuse)?) {
            missing.push(Arc::new(Library::new(source, Patience::AMPLE).map_err(refuse)?));
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    let (locks, mut journal) = (keyspace.lock_all(), Journal::default());
    if !matches!(locks.access(), Access::Primary(_)) {
        return Err(Fault::Outdated);
    }
    let context = Context { keyspace, config: &config, mode: Mode::Primary(shard), now: now() };
    let mut db = Db::new(context, locks, 0, &mut journal);
    let mut libraries = Libraries::clone(&db.libraries());
    missing.retain(|library| !libraries.contains(&library.name));
    missing.iter().try_for_each(|library| libraries.add(library.clone())).map_err(refuse)?;
    missing.iter().for_each(|library| db.log_as(&[b"FUNCTION", b"LOAD", &library.source]));
    db.replace_libraries(libraries);
    db.finish(b"");
    drop(db);
    shard.seal();
    data.meter.absorb(&mut journal.tally);
    Ok(())
}
