//! Reading a set from an RDB file, into the form that this node's settings call for.

use ahash::AHashSet;
use slotraft_proto::listpack::{Element, Listpack};
use slotraft_proto::rdb::{ReadError, Source, ValueType};

use super::intset::IntSet;
use super::{Set, build, build_large, fits_intset, fits_listpack};
use crate::config::Config;
use crate::value::{Packing, Value};

const REPEATED: &str = "repeated member in a set";

pub const RDB_TYPES: &[ValueType] =
    &[ValueType::SET, ValueType::SET_INTSET, ValueType::SET_LISTPACK];

pub fn load(
    layout: ValueType,
    source: &mut Source<'_>,
    config: &Config,
) -> Result<Value, ReadError> {
    match layout {
        ValueType::SET_INTSET => load_intset(source, config),
        ValueType::SET_LISTPACK => load_listpack(source, config),
        _ => load_members(source, config),
    }
}

fn load_intset(source: &mut Source<'_>, config: &Config) -> Result<Value, ReadError> {
    let bytes = source.owned_string()?;
    let set = IntSet::check(&bytes).ok_or_else(|| source.error("invalid intset"))?;
    Ok(if fits_intset(set.len(), config) {
        Value::Packed(Packing::IntSet, bytes)
    } else {
        build_large(set.iter().map(Element::Integer))
    })
}

fn load_listpack(source: &mut Source<'_>, config: &Config) -> Result<Value, ReadError> {
    let bytes = source.listpack()?;
    let (members, len) = (Listpack::new(&bytes).iter(), Listpack::new(&bytes).len());
    if AHashSet::from_iter(members.clone()).len() < len {
        Err(source.error(REPEATED))
    } else if fits_listpack(len, 0, bytes.len(), config) {
        Ok(Value::Packed(Packing::Set, bytes))
    } else {
        Ok(build_large(members))
    }
}

fn load_members(source: &mut Source<'_>, config: &Config) -> Result<Value, ReadError> {
    let len = source.length()? as usize;
    if fits_intset(len, config) || fits_listpack(len, 0, 0, config) {
        return load_few_members(len, source, config);
    }
    let (mut set, mut member) = (Set::default(), vec![]);
    for _ in 0..len {
        source.string(&mut member)?;
        if !set.add(&member) {
            return Err(source.error(REPEATED));
        }
    }
    Ok(Value::Large(Box::new(set)))
}

/// Keeps their order, which a listpack shows.
fn load_few_members(
    len: usize,
    source: &mut Source<'_>,
    config: &Config,
) -> Result<Value, ReadError> {
    let texts = (0..len).map(|_| source.owned_string()).collect::<Result<Vec<_>, _>>()?;
    if AHashSet::from_iter(&texts).len() < len {
        return Err(source.error(REPEATED));
    }
    Ok(build(texts.iter().map(|text| Element::of(text)).collect(), config))
}
