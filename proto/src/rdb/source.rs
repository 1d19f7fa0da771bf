//! Reading the pieces that values are made of. Memory follows the bytes that are there, not the lengths claimed.

use std::io::{self, Read};

use super::{CRC64, Checksum, ReadError, lzf, ziplist};
use crate::double;
use crate::listpack::Listpack;

const BUFFER_SIZE: usize = 128 * 1024;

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
    pub(super) is_valkey: bool,
    /// While a value is being copied: where its bytes in `buffer` start, and those before.
    copy: Option<(usize, Vec<u8>)>,
}

impl<'input> Source<'input> {
    pub fn new(input: &'input mut dyn Read) -> Self {
        let buffer = Vec::with_capacity(BUFFER_SIZE);
        let (checksum, is_valkey) = (CRC64.digest(), false);
        Source { input, buffer, position: 0, buffer_offset: 0, checksum, is_valkey, copy: None }
    }

    /// Whether the input has a version of Valkey's own, which gives some numbers another meaning.
    pub fn is_valkey(&self) -> bool {
        self.is_valkey
    }

    pub(super) fn into_rest(mut self) -> impl Read + 'input {
        self.buffer.drain(..self.position);
        io::Cursor::new(self.buffer).chain(self.input)
    }

    /// Appends to `out` the bytes that `read` passes over.
    pub(super) fn copy(
        &mut self,
        out: Vec<u8>,
        read: impl FnOnce(&mut Self) -> Result<(), ReadError>,
    ) -> Result<Vec<u8>, ReadError> {
        self.copy = Some((self.position, out));
        let outcome = read(self);
        let (start, mut out) = self.copy.take().expect("copies do not nest");
        out.extend_from_slice(&self.buffer[start..self.position]);
        outcome.map(|()| out)
    }

    /// How many bytes have been read.
    pub fn offset(&self) -> u64 {
        self.buffer_offset + self.position as u64
    }

    pub fn error(&self, cause: impl ToString) -> ReadError {
        ReadError::new(self.offset(), cause)
    }

    fn refill(&mut self) -> Result<(), ReadError> {
        self.checksum.update(&self.buffer[..self.position]);
        if let Some((start, out)) = &mut self.copy {
            out.extend_from_slice(&self.buffer[std::mem::take(start)..self.position]);
        }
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

    pub(super) fn byte(&mut self) -> Result<u8, ReadError> {
        self.array().map(|[byte]| byte)
    }

    /// Hands out the next `len` bytes, a piece at a time.
    fn pieces(&mut self, mut len: u64, mut take: impl FnMut(&[u8])) -> Result<(), ReadError> {
        loop {
            let available = &self.buffer[self.position..];
            let piece = &available[..len.min(available.len() as u64) as usize];
            take(piece);
            (self.position, len) = (self.position + piece.len(), len - piece.len() as u64);
            if len == 0 {
                return Ok(());
            }
            self.refill()?;
        }
    }

    fn bytes(&mut self, len: u64, out: &mut Vec<u8>) -> Result<(), ReadError> {
        self.pieces(len, |piece| out.extend_from_slice(piece))
    }

    pub(super) fn skip(&mut self, len: u64) -> Result<(), ReadError> {
        self.pieces(len, |_| {})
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
            Prefix::Length(len) => return self.bytes(len, out),
            Prefix::Special(0xC0) => i8::from_le_bytes(self.array()?).into(),
            Prefix::Special(0xC1) => i16::from_le_bytes(self.array()?).into(),
            Prefix::Special(0xC2) => i32::from_le_bytes(self.array()?),
            Prefix::Special(0xC3) => {
                let (compressed_len, len, mut compressed) =
                    (self.length()?, self.length()?, vec![]);
                self.bytes(compressed_len, &mut compressed)?;
                return lzf::decompress(&compressed, len as usize, out)
                    .ok_or_else(|| self.error("invalid compressed string"));
            }
            Prefix::Special(_) => return Err(self.error("invalid string encoding")),
        };
        out.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes());
        Ok(())
    }

    pub(super) fn skip_strings(&mut self, count: usize) -> Result<(), ReadError> {
        for _ in 0..count {
            let len = match self.prefix()? {
                Prefix::Length(len) => len,
                Prefix::Special(integer @ 0xC0..=0xC2) => 1 << (integer - 0xC0),
                Prefix::Special(0xC3) => (self.length()?, self.length()?).0,
                Prefix::Special(_) => return Err(self.error("invalid string encoding")),
            };
            self.skip(len)?;
        }
        Ok(())
    }

    /// A score as versions before 8 have it. `None` if it is not a number.
    pub fn text_score(&mut self) -> Result<Option<f64>, ReadError> {
        let mut text = vec![];
        Ok(match self.byte()? {
            253 => None,
            254 => Some(f64::INFINITY),
            255 => Some(f64::NEG_INFINITY),
            len => self.bytes(len.into(), &mut text).map(|()| double::parse(&text))?,
        })
    }

    pub fn owned_string(&mut self) -> Result<Vec<u8>, ReadError> {
        let mut bytes = vec![];
        self.string(&mut bytes).map(|()| bytes)
    }

    pub fn listpack(&mut self) -> Result<Vec<u8>, ReadError> {
        Listpack::rebuild(&self.owned_string()?).ok_or_else(|| self.error("invalid listpack"))
    }

    /// The elements of a ziplist, as a listpack.
    pub fn ziplist(&mut self) -> Result<Vec<u8>, ReadError> {
        ziplist::from_ziplist(&self.owned_string()?).ok_or_else(|| self.error("invalid ziplist"))
    }

    /// The names and values of a zipmap, as a listpack.
    pub fn zipmap(&mut self) -> Result<Vec<u8>, ReadError> {
        ziplist::from_zipmap(&self.owned_string()?).ok_or_else(|| self.error("invalid zipmap"))
    }

    pub(super) fn verify_checksum(&mut self) -> Result<(), ReadError> {
        let mut checksum = self.checksum.clone();
        checksum.update(&self.buffer[..self.position]);
        // Redis writes zero under `rdbchecksum no`.
        match u64::from_le_bytes(self.array()?) {
            stored if stored == 0 || stored == checksum.finalize() => Ok(()),
            _ => Err(self.error("wrong checksum")),
        }
    }
}
