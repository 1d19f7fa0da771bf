//! Telling a damaged RDB file from one that is whole but cannot be loaded.

use std::io::{self, Read};

use super::{CRC64, LATEST_REDIS_VERSION, VALKEY_VERSION, opcode};

const HEADER_SIZE: u64 = 9;
/// The end opcode, and the checksum.
const TRAILER_SIZE: usize = 9;

/// Whether the header or the checksum shows that a file of `size` bytes is not as it was written. Nothing
/// shows that of an unknown version, or of a file that was written without a checksum.
pub fn is_damaged(mut file: impl Read, size: u64) -> io::Result<bool> {
    let Some(mut left) = size.checked_sub(HEADER_SIZE + TRAILER_SIZE as u64) else {
        return Ok(true);
    };
    let mut header = [0; HEADER_SIZE as usize];
    file.read_exact(&mut header)?;
    let digits = header.strip_prefix(b"REDIS").or(header.strip_prefix(b"VALKEY"));
    match digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()) {
        None => return Ok(true),
        Some(5..=LATEST_REDIS_VERSION) => {}
        Some(VALKEY_VERSION) if header.starts_with(b"VALKEY") => {}
        Some(_) => return Ok(false),
    }
    let (mut checksum, mut buffer) = (CRC64.digest(), vec![0; 128 << 10]);
    checksum.update(&header);
    while left > 0 {
        let len = buffer.len().min(left as usize);
        file.read_exact(&mut buffer[..len])?;
        checksum.update(&buffer[..len]);
        left -= len as u64;
    }
    let mut trailer = [0; TRAILER_SIZE];
    file.read_exact(&mut trailer)?;
    let [end, stored @ ..] = trailer;
    checksum.update(&[end]);
    Ok(end != opcode::END || ![0, checksum.finalize()].contains(&u64::from_le_bytes(stored)))
}
