//! An RDB, from a file or a socket, on its way to the target.
//!
//! One thread cuts it into parcels, and a few others each keep one pipeline in flight. So the target's
//! cores and its disk work while the next parcels are read, and memory is a few parcels, whatever the size
//! of the RDB. A key costs no allocation, and a collection is not decoded.

use std::io::Read;
use std::ops::Range;
use std::sync::mpsc;

use parking_lot::Mutex;
use slotraft_proto::rdb::{self, ReadError, Reader, Record, ValueType, payload};
use slotraft_proto::time::UnixMillis;

use super::content::{Content, Item};
use super::libraries::Libraries;
use super::target::Target;

const WORKERS: usize = 4;
/// A parcel ends with the key that takes it past either. The replies to it fit in a socket's buffer.
const PARCEL_BYTES: usize = 256 << 10;
const PARCEL_KEYS: usize = 4096;

#[derive(Default)]
struct Parcel {
    bytes: Vec<u8>,
    keys: Vec<Packed>,
}

struct Packed {
    db: usize,
    deadline: Option<UnixMillis>,
    value_type: ValueType,
    key: Range<usize>,
    value: Range<usize>,
}

impl Parcel {
    fn items(&self) -> Vec<Item<'_>> {
        let unpack = |&Packed { db, deadline, value_type, ref key, ref value }| {
            let bytes = self.bytes[value.clone()].into();
            let content = Some(Content { deadline, value_type, bytes });
            Item { db, key: &self.bytes[key.clone()], content }
        };
        self.keys.iter().map(unpack).collect()
    }
}

/// Shows every key to `admit`, and has those that it admits handled by `work`. An error in the input is a
/// [`ReadError`]. Nothing is still being written when this returns.
pub fn distribute(
    input: &mut dyn Read,
    target: &Target,
    admit: impl FnMut(&Item<'_>) -> bool,
    work: impl Fn(&mut Target, &[Item<'_>]) -> anyhow::Result<()> + Sync,
) -> anyhow::Result<Libraries> {
    let (sender, parcels) = mpsc::sync_channel::<Parcel>(1);
    let (parcels, failure) = (Mutex::new(parcels), Mutex::new(None));
    let read = std::thread::scope(|scope| {
        for _ in 0..WORKERS {
            let (mut target, parcels, failure, work) = (target.twin(), &parcels, &failure, &work);
            scope.spawn(move || {
                let next = || parcels.lock().recv().ok();
                for parcel in std::iter::from_fn(next).filter(|_| failure.lock().is_none()) {
                    if let Err(error) = work(&mut target, &parcel.items()) {
                        failure.lock().get_or_insert(error);
                    }
                }
            });
        }
        let failure = &failure;
        cut(input, admit, move |parcel| sender.send(parcel).is_ok() && failure.lock().is_none())
    });
    failure.into_inner().map_or_else(|| Ok(read?), Err)
}

/// Reads it to its end, and does no more.
pub fn inspect(
    input: &mut dyn Read,
    mut see: impl FnMut(&Item<'_>),
) -> Result<Libraries, ReadError> {
    let admit = |item: &Item<'_>| {
        see(item);
        false
    };
    cut(input, admit, |_| true)
}

/// Stops early if `deliver` says so.
fn cut(
    input: &mut dyn Read,
    mut admit: impl FnMut(&Item<'_>) -> bool,
    mut deliver: impl FnMut(Parcel) -> bool,
) -> Result<Libraries, ReadError> {
    let (mut reader, mut libraries) = (Reader::new(input)?, Libraries::new());
    let (mut parcel, mut value) = (Parcel::default(), vec![]);
    while let Some(item) = reader.next_item()? {
        let (Record { db, key, deadline, value_type }, source) = match item {
            rdb::Item::Record(record, source) => (record, source),
            rdb::Item::Library(code) => {
                libraries.insert(code.into());
                continue;
            }
            rdb::Item::Aux { .. } => continue,
        };
        match value_type {
            ValueType::STRING => source.string(&mut value)?,
            _ => payload::copy(value_type, source, &mut value)?,
        }
        let content = Some(Content { deadline, value_type, bytes: value.as_slice().into() });
        if !admit(&Item { db, key, content }) {
            continue;
        }
        let [key, value] = [key, &value].map(|bytes| {
            parcel.bytes.extend_from_slice(bytes);
            parcel.bytes.len() - bytes.len()..parcel.bytes.len()
        });
        parcel.keys.push(Packed { db, deadline, value_type, key, value });
        let is_full = parcel.bytes.len() >= PARCEL_BYTES || parcel.keys.len() >= PARCEL_KEYS;
        if is_full && !deliver(std::mem::take(&mut parcel)) {
            break;
        }
    }
    deliver(parcel);
    Ok(libraries)
}
