//! Filling the keyspace from an RDB file.

use std::io::{self, Read};

use slotraft_proto::rdb::{Item, ReadError, Reader, Record, ValueType};
use slotraft_proto::slot::Slot;

use super::LABEL_FIELD;
use crate::config::Config;
use crate::keyspace::{Context, Db, Event, Expiry, Journal, Keyspace, Locks, Mode, now};
use crate::scripting::{Libraries, Library, Patience};
use crate::types;

const MAX_SHOWN_KEY: usize = 200;

/// Replaces all data, and returns the file's label. Keys past their deadline are loaded too: the log
/// that follows a snapshot may still refer to them.
pub fn load(
    keyspace: &Keyspace,
    config: &Config,
    input: &mut dyn Read,
) -> io::Result<Option<String>> {
    let context = Context { keyspace, config, mode: Mode::Replay, now: now() };
    let label = Reader::new(input).and_then(|mut reader| read(context, &mut reader));
    label.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

pub fn read(context: Context<'_>, reader: &mut Reader<'_>) -> Result<Option<String>, ReadError> {
    let keyspace = context.keyspace;
    let (mut journal, mut label, mut string) = (Journal::default(), None, vec![]);
    journal.is_loading = true;
    Db::new(context, keyspace.lock_all(), 0, &mut journal).flush_all();
    let (mut libraries, mut run) = (Libraries::default(), Run::default());
    crate::memory::count_in_steps();
    while let Some(item) = reader.next_item()? {
        let (Record { db, key, deadline, value_type }, source) = match item {
            Item::Record(record, source) => (record, source),
            Item::Library(code) => {
                let added =
                    Library::new(code, Patience::AMPLE).and_then(|it| libraries.add(it.into()));
                added.map_err(|error| {
                    reader.error(format!("a function library is invalid: {error}"))
                })?;
                continue;
            }
            Item::Aux { name, value } => {
                if name == LABEL_FIELD.as_bytes() {
                    label = Some(String::from_utf8_lossy(value).into_owned());
                }
                continue;
            }
        };
        if db >= keyspace.databases() {
            return Err(source.error(format!(
                "database {db} is beyond the {} configured",
                keyspace.databases()
            )));
        }
        let expiry = deadline.map_or(Expiry::Never, Expiry::At);
        let slot = Slot::of_key(key);
        let mut data = keyspace.lock(slot);
        if let Some(expected) = run.note((slot, db)) {
            data.shelf_mut(db).table.reserve(expected);
        }
        let mut db = Db::new(context, Locks::One(data), db, &mut journal);
        db.silence();
        let about_key = |error: ReadError| {
            let key = key[..key.len().min(MAX_SHOWN_KEY)].escape_ascii();
            ReadError { cause: format!("in the key \"{key}\": {}", error.cause), ..error }
        };
        if value_type == ValueType::STRING {
            source.string(&mut string).map_err(about_key)?;
            db.set(key, &string, expiry, Event::Restore);
        } else {
            let value = types::load(value_type, source, context.config).map_err(about_key)?;
            db.put(key, value, expiry, Event::Restore);
        }
    }
    let _locks = keyspace.lock_all();
    keyspace.replace_libraries(libraries);
    Ok(label)
}

/// Keys of one table in a row. Our own files have each table's together, and tables are about equal in size.
#[derive(Default)]
struct Run {
    table: Option<(Slot, usize)>,
    len: usize,
}

impl Run {
    /// At the start of a run, returns how many keys it will probably exceed.
    fn note(&mut self, table: (Slot, usize)) -> Option<usize> {
        self.len += 1;
        (self.table.replace(table) != Some(table)).then(|| std::mem::take(&mut self.len) * 7 / 8)
    }
}
