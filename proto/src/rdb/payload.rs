//! One value on its own, as `DUMP` gives it and `RESTORE` takes it: its type, its layout from an RDB
//! file, the RDB version (2 bytes), and a checksum of all that (8 bytes). `FUNCTION DUMP` seals
//! libraries in the same way.

use super::{
    CRC64, Encoder, LATEST_REDIS_VERSION, ReadError, Source, VALKEY_VERSION, ValueType, Version,
    opcode,
};

/// States the oldest version that has the type, so that as many servers as possible accept it.
pub fn seal(value_type: ValueType, save: impl FnOnce(&mut Encoder)) -> Encoder {
    let mut out = Encoder::default();
    out.raw(&[value_type.0]);
    save(&mut out);
    close(out, value_type.version())
}

/// Replaces `out` with a payload of the value that comes next in a file, without building the value.
pub fn copy(
    value_type: ValueType,
    source: &mut Source<'_>,
    out: &mut Vec<u8>,
) -> Result<(), ReadError> {
    out.clear();
    out.push(value_type.0);
    let body = source.copy(std::mem::take(out), |source| source.skip_value(value_type))?;
    let version = match value_type {
        ValueType::HASH_2 if !source.is_valkey() => Version::Twelve,
        _ => value_type.version(),
    };
    *out = close(body.into(), version).bytes;
    Ok(())
}

pub fn seal_libraries<'a>(sources: impl Iterator<Item = &'a [u8]>) -> Encoder {
    let mut out = Encoder::default();
    sources.for_each(|source| out.library(source));
    close(out, Version::Ten)
}

fn close(mut out: Encoder, version: Version) -> Encoder {
    out.raw(&(version as u16).to_le_bytes());
    out.raw(&CRC64.checksum(out.bytes()).to_le_bytes());
    out
}

/// The type's byte and the layout, unless the version is unknown or the checksum is wrong.
pub fn open(payload: &[u8]) -> Option<&[u8]> {
    let (checked, &checksum) = payload.split_last_chunk()?;
    let (body, &version) = checked.split_last_chunk()?;
    let version = u32::from(u16::from_le_bytes(version));
    let is_known = version <= LATEST_REDIS_VERSION || version == VALKEY_VERSION;
    // As in a file, zero stands for no checksum.
    let is_intact = checksum == [0; 8] || checksum == CRC64.checksum(checked).to_le_bytes();
    (is_known && is_intact).then_some(body)
}

/// Gives `read` the value in a payload. `None` if [`open`] refuses it.
pub fn read<T>(
    payload: &[u8],
    read: impl FnOnce(ValueType, &mut Source<'_>) -> Result<T, ReadError>,
) -> Option<Result<T, ReadError>> {
    let mut body = open(payload)?;
    let is_valkey = payload[body.len()..].starts_with(&(Version::Valkey as u16).to_le_bytes());
    let mut source = Source::new(&mut body);
    source.is_valkey = is_valkey;
    Some(source.byte().and_then(|byte| match byte {
        opcode::METADATA_OR_IMPORT => Err(source.unsupported_metadata()),
        value_type => read(ValueType(value_type), &mut source),
    }))
}

/// The sources in an opened payload of libraries, or Redis's words for what is wrong with it.
pub fn libraries(mut body: &[u8]) -> Result<Vec<Vec<u8>>, &'static str> {
    let (len, mut source, mut libraries) = (body.len() as u64, Source::new(&mut body), vec![]);
    while source.offset() < len {
        match source.array() {
            Ok([opcode::LIBRARY]) => {
                libraries.push(source.owned_string().or(Err("Failed loading library payload"))?);
            }
            Ok([opcode::EARLY_FUNCTION]) => return Err("Pre-GA function format not supported"),
            _ => return Err("given type is not a function"),
        }
    }
    Ok(libraries)
}
