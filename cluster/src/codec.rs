//! The one bincode configuration that the bus and the state files use.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most that one message or record may take. Log entries and snapshots travel outside messages.
pub const MAX_SIZE: usize = 16 << 20;

pub fn encode_into(value: &impl Serialize, out: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, out, bincode::config::standard())
        .expect("our types encode, and a Vec takes any bytes");
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let config = bincode::config::standard().with_limit::<MAX_SIZE>();
    let decoded = bincode::serde::decode_from_slice(bytes, config);
    decoded
        .map(|(value, _)| value)
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}
