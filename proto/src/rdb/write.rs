//! Writing RDB files.

use std::io::{self, Write};

use super::{CRC64, Checksum, Record, Value, opcode};

/// Encoded records. Each run selects its own database, so runs can be written in any order.
#[derive(Default)]
pub struct Records {
    bytes: Vec<u8>,
    db: Option<usize>,
}

impl Records {
    pub fn push(&mut self, record: &Record<'_>) {
        let out = &mut self.bytes;
        if self.db.replace(record.db) != Some(record.db) {
            out.push(opcode::SELECT_DB);
            write_length(out, record.db);
        }
        if let Some(deadline) = record.deadline {
            out.push(opcode::DEADLINE_MILLIS);
            out.extend(deadline.0.to_le_bytes());
        }
        let Value::String(string) = record.value;
        out.push(opcode::STRING);
        write_string(out, record.key);
        write_string(out, string);
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.db = None;
    }
}

/// Puts the header before records and the checksum after them.
pub struct FileWriter<W> {
    out: W,
    checksum: Checksum,
}

impl<W: Write> FileWriter<W> {
    pub fn new(out: W, aux: &[(&str, &str)]) -> io::Result<Self> {
        let mut header = b"REDIS0011".to_vec();
        for (name, value) in aux {
            header.push(opcode::AUX);
            write_string(&mut header, name.as_bytes());
            write_string(&mut header, value.as_bytes());
        }
        let mut writer = FileWriter { out, checksum: CRC64.digest() };
        writer.write_bytes(&header)?;
        Ok(writer)
    }

    pub fn write(&mut self, records: &Records) -> io::Result<()> {
        self.write_bytes(&records.bytes)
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

fn write_length(out: &mut Vec<u8>, len: usize) {
    match len as u64 {
        len @ 0..0x40 => out.push(len as u8),
        len @ 0x40..0x4000 => out.extend((len as u16 | 0x4000).to_be_bytes()),
        len @ 0x4000..=0xFFFF_FFFF => {
            out.push(0x80);
            out.extend((len as u32).to_be_bytes());
        }
        len => {
            out.push(0x81);
            out.extend(len.to_be_bytes());
        }
    }
}

fn write_string(out: &mut Vec<u8>, bytes: &[u8]) {
    write_length(out, bytes.len());
    out.extend_from_slice(bytes);
}
