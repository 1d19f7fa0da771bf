//! The RDB snapshot format. We write version 11, which Redis and Valkey both read.

mod lzf;
mod read;
mod write;

pub use read::{Item, ReadError, Reader};
pub use write::{FileWriter, Records};

use crate::time::UnixMillis;

/// A key with everything that a snapshot stores about it.
#[derive(Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub db: usize,
    pub key: &'a [u8],
    pub deadline: Option<UnixMillis>,
    pub value: Value<'a>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Value<'a> {
    String(&'a [u8]),
}

static CRC64: crc::Crc<u64, crc::Table<16>> =
    crc::Crc::<u64, crc::Table<16>>::new(&crc::CRC_64_REDIS);
type Checksum = crc::Digest<'static, u64, crc::Table<16>>;

/// The byte that starts each item of a file.
mod opcode {
    pub const STRING: u8 = 0;
    pub const SLOT_INFO: u8 = 244;
    pub const IDLE: u8 = 248;
    pub const FREQUENCY: u8 = 249;
    pub const AUX: u8 = 250;
    pub const RESIZE_DB: u8 = 251;
    pub const DEADLINE_MILLIS: u8 = 252;
    pub const DEADLINE_SECONDS: u8 = 253;
    pub const SELECT_DB: u8 = 254;
    pub const END: u8 = 255;
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(records: &[Record<'_>]) -> Vec<u8> {
        let mut body = Records::default();
        records.iter().for_each(|record| body.push(record));
        let mut file = FileWriter::new(vec![], &[("name", "value")]).unwrap();
        file.write(&body).unwrap();
        file.finish().unwrap()
    }

    fn read_all(file: &[u8]) -> Result<(), ReadError> {
        let mut reader = Reader::new(file)?;
        while reader.next_item()?.is_some() {}
        Ok(())
    }

    #[test]
    fn records_of_every_length_encoding_read_back() {
        let long = vec![b'x'; 300_000];
        let records = [0, 63, 64, 16383, 16384, 300_000].map(|len| Record {
            db: len % 3,
            key: &long[..len.min(70)],
            deadline: (len % 2 == 0).then_some(UnixMillis(1 << 41)),
            value: Value::String(&long[..len]),
        });
        let file = sample(&records);
        let mut reader = Reader::new(&file[..]).unwrap();
        assert_eq!(reader.next_item().unwrap(), Some(Item::Aux { name: b"name", value: b"value" }));
        for record in records {
            assert_eq!(reader.next_item().unwrap(), Some(Item::Record(record)));
        }
        assert_eq!(reader.next_item().unwrap(), None);
    }

    #[test]
    fn any_cut_or_changed_byte_is_an_error() {
        let file =
            sample(&[Record { db: 1, key: b"k", deadline: None, value: Value::String(b"v") }]);
        for index in 0..file.len() {
            let mut changed = file.clone();
            changed[index] ^= 0x81;
            assert!(read_all(&changed).is_err(), "byte {index} changed");
            assert!(read_all(&file[..index]).is_err(), "cut at {index}");
        }
    }
}
