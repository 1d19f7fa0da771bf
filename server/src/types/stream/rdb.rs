//! Streams in RDB files: the nodes, the counters, and each group with its pending entries and consumers.
//!
//! Redis's later layouts add when consumers were active, idempotent producers and released entries. A
//! stream is saved in the earliest that holds it, so that Valkey and older versions of Redis can read it.

use std::collections::BTreeMap;

use slotraft_proto::rdb::{Encoder, ReadError, Source, ValueType};
use slotraft_proto::time::UnixMillis;

use super::node::Node;
use super::{Delivery, Entries, Group, Id, Limits, Producers, Stream};
use crate::config::Config;
use crate::value::Value;

const WITHOUT_COUNTERS: ValueType = ValueType::STREAM_LISTPACKS;
const WITHOUT_ACTIVITY: ValueType = ValueType::STREAM_LISTPACKS_2;
const USUAL: ValueType = ValueType::STREAM_LISTPACKS_3;
const WITH_PRODUCERS: ValueType = ValueType::STREAM_LISTPACKS_4;
const WITH_RELEASED: ValueType = ValueType::STREAM_LISTPACKS_5;
pub const RDB_TYPES: &[ValueType] =
    &[WITHOUT_COUNTERS, WITHOUT_ACTIVITY, USUAL, WITH_PRODUCERS, WITH_RELEASED];

/// Stands for a count or a time that there is none of.
const NONE: i64 = -1;

pub(super) fn layout(stream: &Stream) -> ValueType {
    let has_released = stream.groups.values().any(|group| group.released_count() > 0);
    if has_released || stream.producers.is_some() {
        WITH_RELEASED
    } else if stream.groups.values().any(|group| group.consumers().len() > 0) {
        USUAL
    } else {
        WITHOUT_ACTIVITY
    }
}

pub fn save_as(layout: ValueType, stream: &Stream, out: &mut Encoder) {
    let Stream { entries, groups, producers } = stream;
    let mut pack = vec![];
    out.length(entries.nodes.len() as u64);
    for (&base, node) in &entries.nodes {
        node.save(&mut pack);
        out.string(&raw(base));
        out.listpack(&pack);
    }
    out.length(entries.len() as u64);
    for id in [entries.last_id, entries.first_id(), entries.max_deleted] {
        save_id(id, out);
    }
    out.length(entries.added as u64);
    out.length(groups.len() as u64);
    for (name, group) in groups {
        out.string(name);
        save_group(layout, group, out);
        if layout == WITH_RELEASED {
            out.length(group.released_count() as u64);
            group.released().into_iter().for_each(|id| out.raw(&raw(id)));
        }
    }
    match producers {
        Some(producers) => save_producers(producers, out),
        None if layout == WITH_RELEASED => save_producers(&Producers::new(Limits::USUAL), out),
        None => {}
    }
}

fn save_producers(producers: &Producers, out: &mut Encoder) {
    out.length(producers.limits().duration);
    out.length(producers.limits().max_size);
    out.length(producers.iter().len() as u64);
    for (name, messages) in producers.iter() {
        out.string(name);
        out.length(messages.len() as u64);
        for (message, id) in messages {
            out.string(message);
            save_id(*id, out);
        }
    }
    out.length(producers.added);
    out.length(producers.duplicates);
}

fn save_group(layout: ValueType, group: &Group, out: &mut Encoder) {
    save_id(group.last_id, out);
    out.length(group.entries_read.unwrap_or(NONE) as u64);
    out.length(group.pending().len() as u64);
    for (&id, pending) in group.pending() {
        out.raw(&raw(id));
        out.raw(&pending.delivery.time.0.to_le_bytes());
        out.length(pending.delivery.count as u64);
    }
    out.length(group.consumers().len() as u64);
    for consumer in group.consumers() {
        out.string(consumer.name());
        out.raw(&consumer.seen.0.to_le_bytes());
        if layout != WITHOUT_ACTIVITY {
            out.raw(&consumer.active.map_or(NONE, |time| time.0).to_le_bytes());
        }
        out.length(consumer.pending().len() as u64);
        consumer.pending().iter().for_each(|&id| out.raw(&raw(id)));
    }
}

fn save_id(id: Id, out: &mut Encoder) {
    out.length(id.ms);
    out.length(id.seq);
}

fn raw(id: Id) -> [u8; 16] {
    u128::from(id).to_be_bytes()
}

pub fn load(layout: ValueType, source: &mut Source<'_>, _: &Config) -> Result<Value, ReadError> {
    let mut stream = Stream { entries: load_entries(layout, source)?, ..Stream::default() };
    for _ in 0..source.length()? {
        let (name, group) = (source.owned_string()?, load_group(layout, &stream.entries, source)?);
        let is_new = stream.groups.insert(name.into(), group).is_none();
        require(is_new, "two groups with one name", source)?;
    }
    if matches!(layout, WITH_PRODUCERS | WITH_RELEASED) {
        stream.producers = load_producers(source)?;
    }
    Ok(Value::Large(Box::new(stream)))
}

fn load_entries(layout: ValueType, source: &mut Source<'_>) -> Result<Entries, ReadError> {
    let (mut entries, mut newest) = (Entries::default(), None);
    for _ in 0..source.length()? {
        let (base, pack) = (source.owned_string()?, source.listpack()?);
        let base = base.try_into().ok().map(|raw| Id::from(u128::from_be_bytes(raw)));
        let node = base.and_then(|base| Some((base, Node::load(base, pack)?)));
        let (base, node) = node.ok_or_else(|| source.error("a stream has an invalid node"))?;
        let Some(last) = node.entries().next_back() else { continue };
        require(newest.replace(last.id) < Some(base), "nodes out of order", source)?;
        entries.len += node.live();
        entries.nodes.insert(base, node);
    }
    let (len, last_id) = (source.length()?, load_id(source)?);
    require(len == entries.len as u64, "the wrong length", source)?;
    require(newest <= Some(last_id), "an entry past its last id", source)?;
    let (_first_id, max_deleted, added) = match layout {
        WITHOUT_COUNTERS => (Id::MIN, Id::MIN, len as i64),
        _ => (load_id(source)?, load_id(source)?, source.length()? as i64),
    };
    Ok(Entries { last_id, max_deleted, added, ..entries })
}

fn load_group(
    layout: ValueType,
    entries: &Entries,
    source: &mut Source<'_>,
) -> Result<Group, ReadError> {
    let last_id = load_id(source)?;
    let entries_read = match layout {
        WITHOUT_COUNTERS => entries.added_up_to(last_id, entries.first_id()),
        _ => Some(source.length()? as i64),
    };
    let mut group = Group::new(last_id, entries_read.filter(|&read| read >= 0));
    let mut unowned = BTreeMap::new();
    for _ in 0..source.length()? {
        let (id, time) = (load_raw_id(source)?, load_time(source)?);
        let count = source.length()?.try_into().unwrap_or(i64::MAX);
        let is_new = unowned.insert(id, Delivery { time, count }).is_none();
        require(is_new, "an id that is pending twice", source)?;
    }
    for _ in 0..source.length()? {
        let (name, seen) = (source.owned_string()?, load_time(source)?);
        let active = match layout {
            WITHOUT_COUNTERS | WITHOUT_ACTIVITY => seen,
            _ => load_time(source)?,
        };
        require(group.see(&name, seen), "two consumers with one name", source)?;
        group.consumer_mut(&name).expect("it was seen").active =
            (active.0 != NONE).then_some(active);
        take_listed(&mut unowned, source, |id, delivery| group.deliver(id, &name, delivery))?;
    }
    if layout == WITH_RELEASED {
        take_listed(&mut unowned, source, |id, delivery| group.release(id, delivery.count))?;
    }
    require(unowned.is_empty(), "a pending id without a consumer", source)?;
    Ok(group)
}

/// Reads a list of ids, and moves each from `unowned` to `place`.
fn take_listed(
    unowned: &mut BTreeMap<Id, Delivery>,
    source: &mut Source<'_>,
    mut place: impl FnMut(Id, Delivery),
) -> Result<(), ReadError> {
    for _ in 0..source.length()? {
        let id = load_raw_id(source)?;
        let Some(delivery) = unowned.remove(&id) else {
            return require(
                false,
                "a consumer or group that lists an id which is not its own",
                source,
            );
        };
        place(id, delivery);
    }
    Ok(())
}

/// `None` if the usual layout could say the same.
fn load_producers(source: &mut Source<'_>) -> Result<Option<Box<Producers>>, ReadError> {
    let limits = Limits { duration: source.length()?, max_size: source.length()? };
    let is_sound =
        Limits::DURATIONS.contains(&limits.duration) && Limits::SIZES.contains(&limits.max_size);
    require(is_sound, "limits on producers that are out of range", source)?;
    let mut producers = Producers::new(limits);
    for _ in 0..source.length()? {
        let name = source.owned_string()?;
        for _ in 0..source.length()? {
            producers.remember(&name, &source.owned_string()?, load_id(source)?);
        }
    }
    (producers.added, producers.duplicates) = (source.length()?, source.length()?);
    let is_unused =
        producers.iter().len() == 0 && (producers.added, producers.duplicates) == (0, 0);
    Ok((!is_unused || limits != Limits::USUAL).then_some(producers))
}

fn load_id(source: &mut Source<'_>) -> Result<Id, ReadError> {
    Ok(Id { ms: source.length()?, seq: source.length()? })
}

fn load_raw_id(source: &mut Source<'_>) -> Result<Id, ReadError> {
    Ok(u128::from_be_bytes(source.array()?).into())
}

fn load_time(source: &mut Source<'_>) -> Result<UnixMillis, ReadError> {
    Ok(UnixMillis(i64::from_le_bytes(source.array()?)))
}

fn require(sound: bool, fault: &str, source: &Source<'_>) -> Result<(), ReadError> {
    if sound { Ok(()) } else { Err(source.error(format_args!("a stream has {fault}"))) }
}
