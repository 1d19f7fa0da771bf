//! Writing RDB files.

use std::io::{self, Write};

use super::{CRC64, Checksum, Record, opcode};
use crate::listpack::Listpack;

/// Writes the pieces that values are made of.
#[derive(Default)]
pub struct Encoder {
    pub(super) bytes: Vec<u8>,
    /// Whether listpacks are written for servers that need [`Listpack::padded`].
    pub pads_listpacks: bool,
}

impl From<Vec<u8>> for Encoder {
    fn from(bytes: Vec<u8>) -> Encoder {
        Encoder { bytes, pads_listpacks: false }
    }
}

impl Encoder {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    pub fn length(&mut self, len: u64) {
        match len {
            0..0x40 => self.bytes.push(len as u8),
            0x40..0x4000 => self.raw(&(len as u16 | 0x4000).to_be_bytes()),
            0x4000..=0xFFFF_FFFF => {
                self.bytes.push(0x80);
                self.raw(&(len as u32).to_be_bytes());
            }
            _ => {
                self.bytes.push(0x81);
                self.raw(&len.to_be_bytes());
            }
        }
    }

    pub fn string(&mut self, bytes: &[u8]) {
        self.length(bytes.len() as u64);
        self.raw(bytes);
    }

    pub fn listpack(&mut self, bytes: &[u8]) {
        match self.pads_listpacks {
            true => self.string(&Listpack::new(bytes).padded()),
            false => self.string(bytes),
        }
    }

    pub(super) fn library(&mut self, source: &[u8]) {
        self.raw(&[opcode::LIBRARY]);
        self.string(source);
    }
}

/// Encoded records. Each run selects its own database, so runs can be written in any order.
#[derive(Default)]
pub struct Records {
    out: Encoder,
    db: Option<usize>,
}

impl Records {
    /// Starts a record, whose value must be written next.
    pub fn push(&mut self, record: &Record<'_>) -> &mut Encoder {
        let out = &mut self.out;
        if self.db.replace(record.db) != Some(record.db) {
            out.raw(&[opcode::SELECT_DB]);
            out.length(record.db as u64);
        }
        if let Some(deadline) = record.deadline {
            out.raw(&[opcode::DEADLINE_MILLIS]);
            out.raw(&deadline.0.to_le_bytes());
        }
        out.raw(&[record.value_type.0]);
        out.string(record.key);
        out
    }

    pub fn push_library(&mut self, source: &[u8]) {
        self.out.library(source);
    }

    pub fn size(&self) -> usize {
        self.out.bytes.len()
    }

    pub fn clear(&mut self) {
        self.out.bytes.clear();
        self.db = None;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    /// Redis 7.0's.
    #[default]
    Ten = 10,
    /// Adds when a stream's consumer was last active.
    Eleven = 11,
    /// Adds the deadlines of hash fields. Valkey does not read it.
    Twelve = 12,
    /// Adds idempotent producers to streams.
    Thirteen = 13,
    /// Adds released entries to streams. It is Redis 8.8's.
    Fourteen = 14,
    /// Valkey 9's, which adds the deadlines of hash fields to version 11. Redis does not read it.
    Valkey = 80,
}

/// Puts the header before records and the checksum after them.
pub struct FileWriter<W> {
    out: W,
    checksum: Checksum,
}

impl<W: Write> FileWriter<W> {
    pub fn new(out: W, version: Version, aux: &[(&str, &str)]) -> io::Result<Self> {
        let mut header = Encoder::from(match version {
            Version::Valkey => format!("VALKEY{:03}", version as u8).into_bytes(),
            _ => format!("REDIS{:04}", version as u8).into_bytes(),
        });
        for (name, value) in aux {
            header.raw(&[opcode::AUX]);
            header.string(name.as_bytes());
            header.string(value.as_bytes());
        }
        let mut writer = FileWriter { out, checksum: CRC64.digest() };
        writer.write_bytes(&header.bytes)?;
        Ok(writer)
    }

    pub fn write(&mut self, records: &Records) -> io::Result<()> {
        self.write_bytes(&records.out.bytes)
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.write_bytes(&[opcode::END])?;
        self.out.write_all(&self.checksum.finalize().to_le_bytes())?;
        Ok(self.out)
    }

    fn write_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.checksum.update(bytes);
        self.out.write_all(bytes)
    }
}
