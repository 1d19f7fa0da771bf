use slotraft_proto::rdb::{FileWriter, Item, Reader, Record, Records, Version};
use slotraft_proto::time::UnixMillis;

use super::*;
use crate::config::{Config, Settings};
use crate::types::View;

type Model = BTreeMap<Id, Vec<Vec<u8>>>;

fn config(node_entries: usize) -> Config {
    let flags = ["--stream-node-max-entries".into(), node_entries.to_string()];
    (*Settings::load(flags).unwrap().current()).clone()
}

fn contents<'a>(entries: impl Iterator<Item = Entry<'a>>) -> Vec<(Id, Vec<Vec<u8>>)> {
    Vec::from_iter(entries.map(|entry| {
        let (id, mut fields) = (entry.id, vec![]);
        entry.for_each(|element| fields.push(element.to_vec()));
        (id, fields)
    }))
}

fn file_of(stream: &Stream) -> Vec<u8> {
    let (mut records, value_type) = (Records::default(), stream.rdb_type());
    stream.save(records.push(&Record { db: 0, key: b"k", deadline: None, value_type }));
    let mut file = FileWriter::new(vec![], Version::Eleven, &[]).unwrap();
    file.write(&records).unwrap();
    file.finish().unwrap()
}

/// It stops before the checksum, so damage reaches the loader.
fn loaded(mut file: &[u8], config: &Config) -> Option<Stream> {
    let mut reader = Reader::new(&mut file).ok()?;
    let Item::Record(record, source) = reader.next_item().ok()?? else { return None };
    let value = load(record.value_type, source, config).ok()?;
    let View::<Stream>::Large(stream) = View::of(value.borrow())? else { return None };
    Some(stream.clone())
}

fn push(stream: &mut Stream, model: &mut Model, config: &Config, rng: &mut fastrand::Rng) {
    let step = [1, 200, 1 << 64, (1 << 64) - 1, 1 << 110][rng.usize(..5)];
    let id = Id::from(u128::from(stream.entries.last_id) + step);
    let words: [&[u8]; 5] = [b"a", b"a", b"-70000", b"", &[b'x'; 130]];
    let fields = Vec::from_iter((0..2 * rng.usize(1..3)).map(|_| words[rng.usize(..5)].to_vec()));
    stream.entries.push(id, fields.iter().map(Vec::as_slice), config);
    model.insert(id, fields);
}

#[test]
fn entries_agree_with_an_ordered_map() {
    for node_entries in [1, 4, 0] {
        let (config, mut rng) = (config(node_entries), fastrand::Rng::with_seed(7));
        let (mut stream, mut model) = (Stream::default(), Model::new());
        for _ in 0..1000 {
            let [id, other] = [(); 2].map(|()| {
                let known = model.keys().nth(rng.usize(..=model.len())).map_or(1, |&id| id.into());
                Id::from(known + [0, 0, 2, 1][rng.usize(..4)] - u128::from(rng.u8(..4) == 0))
            });
            match rng.u8(..40) {
                0 => {
                    let (threshold, references) = (Threshold::MinId(id), References::Keep);
                    let trim =
                        Trim { threshold, references, approximate: false, limit: usize::MAX };
                    assert_eq!(stream.trim(trim).count, model.range(..id).count());
                    model = model.split_off(&id);
                }
                1 => stream = loaded(&file_of(&stream), &config).unwrap(),
                2..12 => assert_eq!(stream.entries.delete(id), model.remove(&id).is_some()),
                _ => push(&mut stream, &mut model, &config, &mut rng),
            }
            let within = model.iter().filter(|it| (id..=other).contains(it.0));
            let within = within.map(|(&id, fields)| (id, fields.clone()));
            assert_eq!(contents(stream.entries.range(id, other)), Vec::from_iter(within.clone()));
            assert_eq!(
                contents(stream.entries.range_back(id, other)),
                Vec::from_iter(within.rev())
            );
            assert_eq!(stream.entries.get(id).is_some(), model.contains_key(&id));
            assert_eq!(stream.entries.len(), model.len());
        }
    }
}

#[test]
fn a_group_keeps_its_three_views_of_pending_entries_alike() {
    let (mut group, mut rng) = (Group::default(), fastrand::Rng::with_seed(8));
    // In the order of delivery.
    let mut model: Vec<(Id, [u8; 1], Delivery)> = vec![];
    for turn in 0..2000 {
        let (id, name) = (Id::from(rng.u128(..40)), [rng.u8(..4)]);
        let before = model.len();
        if rng.u8(..30) == 0 {
            model.retain(|it| it.1 != name);
            assert_eq!(group.remove_consumer(&name).unwrap_or(0), before - model.len());
            continue;
        }
        model.retain(|it| it.0 != id);
        if rng.u8(..4) == 0 {
            assert_eq!(group.acknowledge(id), model.len() < before);
        } else {
            let delivery = Delivery { time: UnixMillis(rng.i64(..5)), count: turn };
            group.see(&name, delivery.time);
            group.deliver(id, &name, delivery);
            model.push((id, name, delivery));
        }
        for consumer in group.consumers() {
            let own = model.iter().filter(|it| it.1 == consumer.name()).map(|it| it.0);
            assert_eq!(*consumer.pending(), own.collect());
        }
        // The index by time is first built from a group that is already in use.
        if turn > 100 {
            model.sort_by_key(|it| it.2.time);
            assert!(group.by_idleness().eq(model.iter().map(|it| (it.0, it.2))));
        }
    }
}

#[test]
fn a_damaged_stream_is_refused_or_sound() {
    let (config, mut rng) = (config(3), fastrand::Rng::with_seed(9));
    let (mut stream, mut model, mut group) = (Stream::default(), Model::new(), Group::default());
    (0..5).for_each(|_| push(&mut stream, &mut model, &config, &mut rng));
    stream.entries.delete(*model.keys().nth(1).unwrap());
    for (&id, name) in model.keys().zip([b"a", b"b", b"a"]) {
        group.see(name, UnixMillis(1));
        group.deliver(id, name, Delivery { time: UnixMillis(1), count: 1 });
    }
    stream.groups.insert(b"g"[..].into(), group);

    let (file, mut refused) = (file_of(&stream), 0);
    for (index, flip) in (0..file.len()).flat_map(|it| [1, 2, 0x40, 0xFF].map(|flip| (it, flip))) {
        let mut changed = file.clone();
        changed[index] ^= flip;
        let Some(mut stream) = loaded(&changed, &config) else {
            refused += 1;
            continue;
        };
        let mut all = contents(stream.entries.range_back(Id::MIN, Id::MAX));
        all.reverse();
        assert_eq!(all, contents(stream.entries.range(Id::MIN, Id::MAX)));
        assert!(all.iter().all(|it| stream.entries.delete(it.0)) && stream.entries.is_empty());
    }
    assert!(refused > 0 && loaded(&file, &config).is_some());
}
