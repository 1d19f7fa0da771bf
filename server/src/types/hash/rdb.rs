//! Hashes in RDB files. One without deadlines is always saved in a layout of version 10.
//!
//! | Type | Layout |
//! |---|---|
//! | `HASH` | The count, then each name and value |
//! | `HASH_LISTPACK` | The listpack |
//! | `HASH_METADATA` | The earliest deadline, the count, then for each field 0 or one more than its deadline's distance from the earliest, its name and its value |
//! | `HASH_LISTPACK_EX` | The earliest deadline, then the timed listpack |
//! | `HASH_2`, in Valkey | The count, then each name, value and deadline or -1 |
//! | `HASH_2`, in Redis | The count, then each deadline or 0, name and value |
//! | `EARLY_HASH_LISTPACK_EX` | The timed listpack |
//! | `HASH_ZIPLIST`, `HASH_ZIPMAP` | The ziplist or zipmap |

use slotraft_proto::listpack::{Element, Listpack};
use slotraft_proto::rdb::{Encoder, ReadError, Source, ValueType};
use slotraft_proto::time::UnixMillis;

use super::packed::{self, Packed};
use super::{Field, Hash, MAX_PACKED_SIZE, first_deadline};
use crate::config::Config;
use crate::table::Table;
use crate::types::View;
use crate::value::{Packing, Value};

pub const RDB_TYPES: &[ValueType] = &[
    ValueType::HASH,
    ValueType::HASH_LISTPACK,
    ValueType::HASH_METADATA,
    ValueType::HASH_LISTPACK_EX,
    ValueType::HASH_2,
    ValueType::EARLY_HASH_LISTPACK_EX,
    ValueType::HASH_ZIPLIST,
    ValueType::HASH_ZIPMAP,
];

const REPEATED: &str = "a hash has a field twice";
const BAD_DEADLINE: &str = "a hash field has an invalid deadline";

pub fn save_timed(bytes: &[u8], out: &mut Encoder) {
    let Some(earliest) = first_deadline(bytes) else {
        return out.listpack(&Packed::new(Packing::TimedHash, bytes).repacked(Packing::Hash));
    };
    out.raw(&earliest.0.to_le_bytes());
    out.listpack(bytes);
}

pub fn save_large(table: &Table, earliest: Option<UnixMillis>, out: &mut Encoder) {
    if let Some(earliest) = earliest {
        out.raw(&earliest.0.to_le_bytes());
    }
    out.length(table.len() as u64);
    for field in table.iter().map(Field::of) {
        if let Some(earliest) = earliest {
            out.length(field.deadline.map_or(0, |deadline| deadline.0.abs_diff(earliest.0) + 1));
        }
        field.name.with_bytes(|name| out.string(name));
        field.value.with_bytes(|value| out.string(value));
    }
}

pub fn save_for_valkey(hash: View<'_, Hash>, out: &mut Encoder) {
    out.length(hash.len() as u64);
    hash.for_each(|field| {
        field.name.with_bytes(|name| out.string(name));
        field.value.with_bytes(|value| out.string(value));
        out.raw(&field.deadline.map_or(-1, |deadline| deadline.0).to_le_bytes());
    });
}

pub fn load(
    value_type: ValueType,
    source: &mut Source<'_>,
    config: &Config,
) -> Result<Value, ReadError> {
    let earliest = match value_type {
        ValueType::HASH_METADATA | ValueType::HASH_LISTPACK_EX => {
            i64::from_le_bytes(source.array()?)
        }
        // So that a deadline is its own distance.
        _ => 1,
    };
    let (packing, bytes) = match value_type {
        ValueType::HASH_LISTPACK => (Packing::Hash, source.listpack()?),
        ValueType::HASH_ZIPLIST => (Packing::Hash, source.ziplist()?),
        ValueType::HASH_ZIPMAP => (Packing::Hash, source.zipmap()?),
        ValueType::HASH_LISTPACK_EX | ValueType::EARLY_HASH_LISTPACK_EX => {
            (Packing::TimedHash, source.listpack()?)
        }
        _ => return Ok(in_best_form(load_fields(value_type, earliest, source)?, config)),
    };
    from_listpack(packing, bytes, source, config)
}

fn from_listpack(
    packing: Packing,
    bytes: Vec<u8>,
    source: &Source<'_>,
    config: &Config,
) -> Result<Value, ReadError> {
    let (elements, width) = (Listpack::new(&bytes), packed::width(packing));
    let is_deadline = |element| matches!(element, Element::Integer(0..));
    if !elements.len().is_multiple_of(width) {
        return Err(source.error("a hash's last field is incomplete"));
    } else if width == 3 && !elements.iter().skip(2).step_by(3).all(is_deadline) {
        return Err(source.error(BAD_DEADLINE));
    }
    let fields = Packed::new(packing, &bytes);
    let mut names = ahash::AHashSet::with_capacity(fields.len());
    if !fields.iter().all(|field| names.insert(field.name)) {
        return Err(source.error(REPEATED));
    }
    if !fields.iter().is_sorted_by_key(expiry_order) {
        return Err(source.error("a hash's deadlines are out of order"));
    }
    if fields.len() <= config.hash_max_listpack_entries && bytes.len() <= MAX_PACKED_SIZE {
        drop(names);
        return Ok(Value::Packed(packing, bytes));
    }
    let mut hash = Hash::default();
    fields.iter().for_each(|field| _ = hash.add(field));
    Ok(Value::Large(Box::new(hash)))
}

fn expiry_order(field: Field<'_>) -> (bool, Option<UnixMillis>) {
    (field.deadline.is_none(), field.deadline)
}

fn load_fields(
    value_type: ValueType,
    earliest: i64,
    source: &mut Source<'_>,
) -> Result<Hash, ReadError> {
    let ends_in_deadline = value_type == ValueType::HASH_2 && source.is_valkey();
    let (mut hash, mut name, mut value) = (Hash::default(), vec![], vec![]);
    for _ in 0..source.length()? {
        let mut deadline = None;
        if value_type != ValueType::HASH && !ends_in_deadline {
            let distance = source.length()?.checked_sub(1);
            deadline = distance.map(|it| earliest.checked_add_unsigned(it).unwrap_or(i64::MIN));
        }
        source.string(&mut name)?;
        source.string(&mut value)?;
        if ends_in_deadline {
            deadline = Some(i64::from_le_bytes(source.array()?)).filter(|&time| time != -1);
        }
        if deadline.is_some_and(i64::is_negative) {
            return Err(source.error(BAD_DEADLINE));
        }
        // Valkey takes later deadlines than Redis would load from our files.
        let deadline = deadline.map(|time| UnixMillis(time).min(super::MAX_DEADLINE));
        if !hash.add(Field { name: Element::Text(&name), value: Element::Text(&value), deadline }) {
            return Err(source.error(REPEATED));
        }
    }
    Ok(hash)
}

fn in_best_form(hash: Hash, config: &Config) -> Value {
    let (table, mut size) = (hash.table(), 0);
    let is_short = |element: Element<'_>| {
        let len = element.with_bytes(<[u8]>::len);
        size += len;
        len <= config.hash_max_listpack_value && size <= MAX_PACKED_SIZE
    };
    let mut texts = table.iter().map(Field::of).flat_map(|field| [field.name, field.value]);
    if table.len() > config.hash_max_listpack_entries || !texts.all(is_short) {
        drop(texts);
        return Value::Large(Box::new(hash));
    }
    let canonical =
        |element| if let Element::Text(text) = element { Element::of(text) } else { element };
    let mut fields = Vec::from_iter(table.iter().map(Field::of).map(|field| Field {
        name: canonical(field.name),
        value: canonical(field.value),
        ..field
    }));
    fields.sort_by_key(|&field| expiry_order(field));
    let is_timed = fields.first().is_some_and(|field| field.deadline.is_some());
    let packing = if is_timed { Packing::TimedHash } else { Packing::Hash };
    Value::Packed(packing, packed::build(packing, fields.into_iter()))
}
