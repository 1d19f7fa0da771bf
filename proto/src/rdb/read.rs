//! Reading RDB files as a stream of items.

use std::io::Read;

use super::{LATEST_REDIS_VERSION, Record, Source, VALKEY_VERSION, ValueType, opcode};
use crate::time::UnixMillis;

const FIRST_VERSION_WITH_CHECKSUM: u32 = 5;

#[derive(Debug, thiserror::Error)]
#[error("at offset {offset}: {cause}")]
pub struct ReadError {
    pub offset: u64,
    pub cause: String,
    /// Whether the input is sound as far as we can tell, but holds a named type that we lack.
    pub is_unsupported: bool,
}

impl ReadError {
    pub fn new(offset: u64, cause: impl ToString) -> ReadError {
        ReadError { offset, cause: cause.to_string(), is_unsupported: false }
    }
}

pub enum Item<'a, 'input> {
    Aux {
        name: &'a [u8],
        value: &'a [u8],
    },
    /// The source of a function library.
    Library(&'a [u8]),
    /// Its value must be read from the source before the next item is.
    Record(Record<'a>, &'a mut Source<'input>),
}

/// Whether a file that starts with these bytes is an RDB file, or an AOF that starts with one.
pub fn is_start(bytes: &[u8]) -> bool {
    bytes.starts_with(b"REDIS") || bytes.starts_with(b"VALKEY")
}

pub struct Reader<'input> {
    source: Source<'input>,
    version: u32,
    db: usize,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl<'input> Reader<'input> {
    pub fn new(input: &'input mut dyn Read) -> Result<Self, ReadError> {
        let mut source = Source::new(input);
        let magic = source.array::<9>()?;
        let number = |digits| str::from_utf8(digits).ok()?.parse::<u32>().ok();
        let version = match (magic.strip_prefix(b"REDIS"), magic.strip_prefix(b"VALKEY")) {
            (Some(digits), _) => {
                number(digits).filter(|version| (1..=LATEST_REDIS_VERSION).contains(version))
            }
            (_, Some(digits)) => number(digits).filter(|&version| version == VALKEY_VERSION),
            _ => return Err(source.error("not an RDB file")),
        };
        let unknown = || source.error(format!("unknown RDB version {}", magic.escape_ascii()));
        let version = version.ok_or_else(unknown)?;
        source.is_valkey = version == VALKEY_VERSION;
        Ok(Reader { source, version, db: 0, key: vec![], value: vec![] })
    }

    pub fn error(&self, cause: impl ToString) -> ReadError {
        self.source.error(cause)
    }

    /// How many bytes have been read.
    pub fn offset(&self) -> u64 {
        self.source.offset()
    }

    /// What follows the file's end, such as the commands of an AOF.
    pub fn into_rest(self) -> impl Read + 'input {
        self.source.into_rest()
    }

    /// The next item, or `None` once the file has ended with the right checksum.
    pub fn next_item(&mut self) -> Result<Option<Item<'_, 'input>>, ReadError> {
        let source = &mut self.source;
        let mut deadline = None;
        loop {
            match source.byte()? {
                opcode::AUX => {
                    source.string(&mut self.key)?;
                    source.string(&mut self.value)?;
                    return Ok(Some(Item::Aux { name: &self.key, value: &self.value }));
                }
                opcode::LIBRARY => {
                    source.string(&mut self.value)?;
                    return Ok(Some(Item::Library(&self.value)));
                }
                opcode::SELECT_DB => self.db = source.length()? as usize,
                opcode::DEADLINE_MILLIS => {
                    deadline = Some(UnixMillis(i64::from_le_bytes(source.array()?)));
                }
                opcode::DEADLINE_SECONDS => {
                    let seconds = i32::from_le_bytes(source.array()?);
                    deadline = Some(UnixMillis(i64::from(seconds) * 1000));
                }
                opcode::FREQUENCY => drop(source.byte()?),
                opcode::IDLE => source.skip_lengths(1)?,
                opcode::RESIZE_DB => source.skip_lengths(2)?,
                opcode::SLOT_INFO => source.skip_lengths(3)?,
                opcode::END => {
                    if self.version >= FIRST_VERSION_WITH_CHECKSUM {
                        source.verify_checksum()?;
                    }
                    return Ok(None);
                }
                opcode::MODULE_AUX => return Err(source.unsupported_module("global data")),
                opcode::METADATA_OR_IMPORT if source.is_valkey() => {
                    return Err(source.error(
                        "Valkey was importing slots, so it had only some of their keys: \
                         save the file again once the move has ended",
                    ));
                }
                opcode::METADATA_OR_IMPORT => return Err(source.unsupported_metadata()),
                opcode::EARLY_FUNCTION => {
                    return Err(source.error("a function of a release candidate of Redis 7.0"));
                }
                other @ opcode::FIRST.. => {
                    return Err(source.error(format!("an item of unknown kind {other}")));
                }
                value_type => {
                    source.string(&mut self.key)?;
                    let (db, key, value_type) = (self.db, &self.key[..], ValueType(value_type));
                    return Ok(Some(Item::Record(
                        Record { db, key, deadline, value_type },
                        source,
                    )));
                }
            }
        }
    }
}
