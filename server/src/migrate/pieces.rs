//! A value as commands of a bounded size, so that copying a huge one never holds its slot for long.

use slotraft_proto::double::Text;
use slotraft_proto::rdb::payload;
use slotraft_proto::request;

use super::entries::Words;
use crate::table::{Entry, Table};
use crate::types::View;
use crate::types::hash::{Field, Hash};
use crate::types::list::List;
use crate::types::set::Set;
use crate::types::sorted_set::{End, SortedSet};
use crate::types::stream::{Entries, Id, Stream};
use crate::value::{Large, ValueRef};

/// A piece ends with the element that takes it past this size.
pub const PIECE_SIZE: usize = 32 << 10;
/// How many elements of a table are looked at between two checks of the size.
const SCAN_STEP: usize = 16;

/// Where the next piece starts: an index, a cursor or a stream's id. The first starts at zero.
pub type Place = u128;

/// Writes one piece, and returns the place of the next. The value must not change between pieces.
pub fn write_piece(entry: &Entry, from: Place, out: &mut Vec<u8>) -> Option<Place> {
    let (key, value) = (entry.key(), entry.value());
    if from == 0 {
        request::encode(out, &[b"UNLINK", key]);
    }
    let next = if let ValueRef::String(bytes) = value {
        let end = bytes.len().min(from as usize + PIECE_SIZE);
        request::encode(out, &[b"APPEND", key, &bytes[from as usize..end]]);
        (end < bytes.len()).then_some(end as Place)
    } else if let Some(list) = View::<List>::of(value) {
        let elements = list.starting_at(from as usize);
        write_counted([b"RPUSH", key], elements, from, out, |element, words| {
            element.with_bytes(|bytes| words.push(bytes));
        })
    } else if let Some(set) = View::<SortedSet>::of(value) {
        write_counted(
            [b"ZADD", key],
            set.items(from as usize..set.len(), End::Min),
            from,
            out,
            |item, words| {
                words.push(Text::of(item.score()).as_bytes());
                item.with_member(|member| words.push(member));
            },
        )
    } else if let Some(View::Large(set)) = View::<Set>::of(value) {
        write_scanned([b"SADD", key], set.table(), from, out, |it, words| words.push(it.key()))
    } else if let Some(table) = View::<Hash>::of(value).and_then(View::table) {
        write_fields(key, table, from, out)
    } else if let Some(View::Large(stream)) = View::<Stream>::of(value) {
        write_stream(key, stream, from, out)
    } else {
        unreachable!("a packed value is copied whole")
    };
    if let Some(deadline) = entry.deadline().filter(|_| next.is_none()) {
        request::encode(out, &[b"PEXPIREAT", key, deadline.0.to_string().as_bytes()]);
    }
    next
}

fn write_counted<T>(
    head: [&[u8]; 2],
    items: impl Iterator<Item = T>,
    from: Place,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Words),
) -> Option<Place> {
    let (mut words, mut next) = (Words::default(), None);
    for (place, item) in (from..).zip(items) {
        if words.size() >= PIECE_SIZE {
            next = Some(place);
            break;
        }
        write(item, &mut words);
    }
    words.finish(&head, out);
    next
}

fn write_scanned(
    head: [&[u8]; 2],
    table: &Table,
    from: Place,
    out: &mut Vec<u8>,
    mut write: impl FnMut(&Entry, &mut Words),
) -> Option<Place> {
    let (mut words, mut next) = (Words::default(), Some(from as u64));
    while let Some(cursor) = next.filter(|_| words.size() < PIECE_SIZE) {
        next = table.scan(cursor, &mut { SCAN_STEP }, |entry| write(entry, &mut words));
    }
    words.finish(&head, out);
    next.map(Place::from)
}

fn write_fields(key: &[u8], table: &Table, from: Place, out: &mut Vec<u8>) -> Option<Place> {
    let mut deadlines = vec![];
    let next = write_scanned([b"HSET", key], table, from, out, |entry, words| {
        let field = Field::of(entry);
        field.value.with_bytes(|value| [entry.key(), value].iter().for_each(|it| words.push(it)));
        if let Some(time) = field.deadline.map(|deadline| deadline.0.to_string()) {
            let command = [b"HPEXPIREAT", key, time.as_bytes(), b"FIELDS", b"1", entry.key()];
            request::encode(&mut deadlines, &command);
        }
    });
    out.append(&mut deadlines);
    next
}

/// The groups go first, in a stream without entries: no command could give them their exact state.
fn write_stream(key: &[u8], stream: &Stream, from: Place, out: &mut Vec<u8>) -> Option<Place> {
    let (entries, mut words) = (&stream.entries, Words::default());
    if from == 0 {
        let (groups, producers) = (stream.groups.clone(), stream.producers.clone());
        let mut bare = Stream { entries: Entries::default(), groups, producers };
        bare.entries.added = entries.added;
        let payload = payload::seal(bare.rdb_type(), |out| bare.save(out));
        request::encode(out, &[b"RESTORE", key, b"0", payload.bytes()]);
    }
    let full = out.len() + PIECE_SIZE;
    for entry in entries.range(Id::from(from), Id::MAX) {
        if out.len() >= full {
            return Some(entry.id.into());
        }
        let id = entry.id.text();
        entry.for_each(|element| element.with_bytes(|bytes| words.push(bytes)));
        words.finish(&[b"XADD", key, id.as_ref()], out);
    }
    let (last, deleted) = (entries.last_id.text(), entries.max_deleted.text());
    let added = entries.added.max(entries.len() as i64).to_string();
    let counters = [b"ENTRIESADDED", added.as_bytes(), b"MAXDELETEDID", deleted.as_ref()];
    request::encode(out, &[&[b"XSETID", key, last.as_ref()][..], &counters].concat());
    None
}
