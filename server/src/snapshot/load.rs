//! Filling the keyspace from an RDB file.

use std::io::{self, Read};

use slotraft_proto::rdb::{Item, ReadError, Reader, Record};
use slotraft_proto::slot::Slot;

use super::LABEL_FIELD;
use crate::keyspace::{Db, Expiry, Journal, Keyspace, Locks, Mode, now};
use crate::value::ValueRef;

/// Replaces all data, and returns the file's label. Keys past their deadline are loaded too: the log
/// that follows a snapshot may still refer to them.
pub fn load(keyspace: &Keyspace, input: &mut dyn Read) -> io::Result<Option<String>> {
    let invalid = |error: ReadError| io::Error::new(io::ErrorKind::InvalidData, error);
    let (mut journal, mut label, now) = (Journal::default(), None, now());
    let mut reader = Reader::new(input).map_err(invalid)?;
    Db::new(keyspace, keyspace.lock_all(), 0, Mode::Replay, now, &mut journal).flush_all();
    while let Some(item) = reader.next_item().map_err(invalid)? {
        match item {
            Item::Aux { name, value } if name == LABEL_FIELD.as_bytes() => {
                label = Some(String::from_utf8_lossy(value).into_owned());
            }
            Item::Aux { .. } => {}
            Item::Record(Record { db, .. }) if db >= keyspace.databases() => {
                let cause =
                    format!("database {db} is beyond the {} configured", keyspace.databases());
                return Err(invalid(ReadError { offset: reader.offset(), cause }));
            }
            Item::Record(Record { db, key, deadline, value }) => {
                let locks = Locks::One(keyspace.lock(Slot::of_key(key)));
                let mut db = Db::new(keyspace, locks, db, Mode::Replay, now, &mut journal);
                db.set(key, ValueRef::from_rdb(value), deadline.map_or(Expiry::Never, Expiry::At));
            }
        }
    }
    Ok(label)
}
