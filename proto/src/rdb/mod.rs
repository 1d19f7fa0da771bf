//! The RDB snapshot format. We read Redis's versions 1 to 14 and Valkey's 80, and write 10 and later.

mod lzf;
pub mod payload;
mod read;
mod skip;
mod source;
mod value_type;
mod verify;
mod write;
mod ziplist;

pub use read::{Item, ReadError, Reader, is_start};
pub use source::Source;
pub use value_type::ValueType;
pub use verify::is_damaged;
pub use write::{Encoder, FileWriter, Records, Version};

use crate::time::UnixMillis;

/// What a snapshot stores about a key, ahead of its value.
#[derive(Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub db: usize,
    pub key: &'a [u8],
    pub deadline: Option<UnixMillis>,
    pub value_type: ValueType,
}

/// Marks a node of a list as a listpack, rather than one large element.
pub const PACKED_LIST_NODE: u64 = 2;

const LATEST_REDIS_VERSION: u32 = 14;
const VALKEY_VERSION: u32 = 80;

static CRC64: crc::Crc<u64, crc::Table<16>> =
    crc::Crc::<u64, crc::Table<16>>::new(&crc::CRC_64_REDIS);
type Checksum = crc::Digest<'static, u64, crc::Table<16>>;

/// The byte that starts each item of a file.
mod opcode {
    /// Lower bytes are value types.
    pub const FIRST: u8 = 240;
    /// In Redis, what modules attach to a key. In Valkey, a slot move that was under way.
    pub const METADATA_OR_IMPORT: u8 = 243;
    pub const SLOT_INFO: u8 = 244;
    pub const LIBRARY: u8 = 245;
    /// Only release candidates of Redis 7 wrote this.
    pub const EARLY_FUNCTION: u8 = 246;
    pub const MODULE_AUX: u8 = 247;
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

    fn sample(records: &[(Record<'_>, &[u8])]) -> Vec<u8> {
        let mut body = Records::default();
        records.iter().for_each(|(record, value)| body.push(record).string(value));
        let mut file = FileWriter::new(vec![], Version::Eleven, &[("name", "value")]).unwrap();
        file.write(&body).unwrap();
        file.finish().unwrap()
    }

    /// Each item, with its string, as text.
    fn read_all(mut file: &[u8]) -> Result<Vec<String>, ReadError> {
        let (mut reader, mut items) = (Reader::new(&mut file)?, vec![]);
        while let Some(item) = reader.next_item()? {
            items.push(match item {
                Item::Aux { name, value } => format!("{:?}", (name, value)),
                Item::Library(source) => format!("{source:?}"),
                Item::Record(record, source) => format!("{:?}", (record, source.owned_string()?)),
            });
        }
        Ok(items)
    }

    #[test]
    fn records_of_every_length_encoding_read_back() {
        let long = vec![b'x'; 300_000];
        let records = [0, 63, 64, 16383, 16384, 300_000].map(|len| {
            let (key, deadline) =
                (&long[..len.min(70)], (len % 2 == 0).then_some(UnixMillis(1 << 41)));
            (Record { db: len % 3, key, deadline, value_type: ValueType::STRING }, &long[..len])
        });
        let items = read_all(&sample(&records)).unwrap();
        assert_eq!(items[0], format!("{:?}", (b"name", b"value")));
        assert!(items[1..] == records.map(|record| format!("{record:?}")));
    }

    #[test]
    fn any_cut_or_changed_byte_is_an_error() {
        let file = sample(&[(
            Record { db: 1, key: b"k", deadline: None, value_type: ValueType::STRING },
            b"v",
        )]);
        for index in 0..file.len() {
            let mut changed = file.clone();
            changed[index] ^= 0x81;
            assert!(read_all(&changed).is_err(), "byte {index} changed");
            assert!(read_all(&file[..index]).is_err(), "cut at {index}");
        }
    }
}
