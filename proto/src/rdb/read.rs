//! Reading RDB files as a stream. Memory follows the bytes that are there, not the lengths claimed.

use std::io::{self, Read};

use super::{
    CRC64, Checksum, LATEST_REDIS_VERSION, Record, VALKEY_VERSION, ValueType, lzf, opcode,
};
use crate::listpack::Listpack;
use crate::time::UnixMillis;

const BUFFER_SIZE: usize = 128 * 1024;
const FIRST_VERSION_WITH_CHECKSUM: u32 = 5;

#[derive(Debug, thiserror::Error)]
#[error("at offset {offset}: {cause}")]
pub struct ReadError {
    pub offset: u64,
    pub cause: String,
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
        Ok(Reader { source, version, db: 0, key: vec![], value: vec![] })
    }

    pub fn error(&self, cause: impl ToString) -> ReadError {
        self.source.error(cause)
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
                other @ opcode::FIRST.. => {
                    return Err(source.error(format!("unsupported item {other}")));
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

/// A length, or the number of a special string encoding.
enum Prefix {
    Length(u64),
    Special(u8),
}

/// Buffered input that checksums what it has handed out, a buffer at a time.
pub struct Source<'input> {
    input: &'input mut dyn Read,
    buffer: Vec<u8>,
    position: usize,
    buffer_offset: u64,
    checksum: Checksum,
}

impl<'input> Source<'input> {
    pub fn new(input: &'input mut dyn Read) -> Self {
        let buffer = Vec::with_capacity(BUFFER_SIZE);
        Source { input, buffer, position: 0, buffer_offset: 0, checksum: CRC64.digest() }
    }

    pub(super) fn offset(&self) -> u64 {
        self.buffer_offset + self.position as u64
    }

    pub fn error(&self, cause: impl ToString) -> ReadError {
        ReadError { offset: self.offset(), cause: cause.to_string() }
    }

    fn refill(&mut self) -> Result<(), ReadError> {
        self.checksum.update(&self.buffer[..self.position]);
        self.buffer.drain(..self.position);
        (self.buffer_offset, self.position) = (self.offset(), 0);
        let room = (BUFFER_SIZE - self.buffer.len()) as u64;
        match Read::take(&mut *self.input, room).read_to_end(&mut self.buffer) {
            Ok(0) => Err(self.error(io::ErrorKind::UnexpectedEof)),
            Ok(_) => Ok(()),
            Err(error) => Err(self.error(error)),
        }
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], ReadError> {
        loop {
            if let Some(&bytes) = self.buffer[self.position..].first_chunk() {
                self.position += N;
                return Ok(bytes);
            }
            self.refill()?;
        }
    }

    fn byte(&mut self) -> Result<u8, ReadError> {
        self.array().map(|[byte]| byte)
    }

    fn bytes(&mut self, len: usize, out: &mut Vec<u8>) -> Result<(), ReadError> {
        loop {
            let available = &self.buffer[self.position..];
            let piece = &available[..available.len().min(len - out.len())];
            out.extend_from_slice(piece);
            self.position += piece.len();
            if out.len() == len {
                return Ok(());
            }
            self.refill()?;
        }
    }

    fn prefix(&mut self) -> Result<Prefix, ReadError> {
        Ok(match self.byte()? {
            first @ 0..0x40 => Prefix::Length(first.into()),
            first @ 0x40..0x80 => {
                Prefix::Length(u16::from_be_bytes([first & 0x3F, self.byte()?]).into())
            }
            0x80 => Prefix::Length(u32::from_be_bytes(self.array()?).into()),
            0x81 => Prefix::Length(u64::from_be_bytes(self.array()?)),
            first => Prefix::Special(first),
        })
    }

    pub fn length(&mut self) -> Result<u64, ReadError> {
        match self.prefix()? {
            Prefix::Length(len) => Ok(len),
            Prefix::Special(_) => Err(self.error("invalid length")),
        }
    }

    pub fn skip_lengths(&mut self, count: usize) -> Result<(), ReadError> {
        (0..count).try_for_each(|_| self.length().map(drop))
    }

    pub fn string(&mut self, out: &mut Vec<u8>) -> Result<(), ReadError> {
        out.clear();
        let integer = match self.prefix()? {
            Prefix::Length(len) => return self.bytes(len as usize, out),
            Prefix::Special(0xC0) => i8::from_le_bytes(self.array()?).into(),
            Prefix::Special(0xC1) => i16::from_le_bytes(self.array()?).into(),
            Prefix::Special(0xC2) => i32::from_le_bytes(self.array()?),
            Prefix::Special(0xC3) => {
                let (compressed_len, len, mut compressed) =
                    (self.length()?, self.length()?, vec![]);
                self.bytes(compressed_len as usize, &mut compressed)?;
                return lzf::decompress(&compressed, len as usize, out)
                    .ok_or_else(|| self.error("invalid compressed string"));
            }
            Prefix::Special(_) => return Err(self.error("invalid string encoding")),
        };
        out.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes());
        Ok(())
    }

    pub fn owned_string(&mut self) -> Result<Vec<u8>, ReadError> {
        let mut bytes = vec![];
        self.string(&mut bytes).map(|()| bytes)
    }

    pub fn listpack(&mut self) -> Result<Vec<u8>, ReadError> {
        Listpack::rebuild(&self.owned_string()?).ok_or_else(|| self.error("invalid listpack"))
    }

    fn verify_checksum(&mut self) -> Result<(), ReadError> {
        let mut checksum = self.checksum.clone();
        checksum.update(&self.buffer[..self.position]);
        // Redis writes zero under `rdbchecksum no`.
        match u64::from_le_bytes(self.array()?) {
            stored if stored == 0 || stored == checksum.finalize() => Ok(()),
            _ => Err(self.error("wrong checksum")),
        }
    }
}
