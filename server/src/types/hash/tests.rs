use std::collections::BTreeMap;

use slotraft_proto::rdb::{FileWriter, Item, ReadError, Reader, Record, Records, ValueType};

use super::*;
use crate::config::{Config, Settings};

type Model = BTreeMap<Vec<u8>, (Vec<u8>, Option<UnixMillis>)>;

fn config(max_entries: usize) -> std::sync::Arc<Config> {
    let flags = ["--hash-max-listpack-entries".into(), max_entries.to_string()];
    Settings::load(flags).unwrap().current()
}

fn contents(value: &Value) -> Model {
    let mut model = Model::new();
    View::<Hash>::of(value.borrow()).unwrap().for_each(|field| {
        assert_eq!(model.insert(field.name.to_vec(), (field.value.to_vec(), field.deadline)), None);
    });
    model
}

fn read_back(
    value_type: ValueType,
    write: impl FnOnce(&mut slotraft_proto::rdb::Encoder),
    config: &Config,
) -> Result<Value, ReadError> {
    let mut records = Records::default();
    write(records.push(&Record { db: 0, key: b"k", deadline: None, value_type }));
    let mut file = FileWriter::new(vec![], slotraft_proto::rdb::Version::Twelve, &[]).unwrap();
    file.write(&records).unwrap();
    let file = file.finish().unwrap();
    let mut input = &file[..];
    let mut reader = Reader::new(&mut input)?;
    let Some(Item::Record(_, source)) = reader.next_item()? else { panic!("no record") };
    load(value_type, source, config)
}

#[test]
fn every_form_agrees_with_a_map_and_reads_back() {
    let (mut rng, configs) = (fastrand::Rng::with_seed(7), [0, 15, 512].map(config));
    for round in 0..30 {
        let (mut value, mut model) = (Hash::empty(), Model::new());
        for step in 0..300 {
            let mut hash = Edit::<Hash>::new(&mut value, &configs[round % 3]);
            let [name, text] = [(); 2]
                .map(|()| format!("{}{}", ["", "x"][rng.usize(..2)], rng.u8(..15)).into_bytes());
            let deadline = (step > 50 && rng.bool()).then(|| UnixMillis(rng.i64(1..9)));
            match rng.u8(..if step > 50 { 4 } else { 3 }) {
                0 => assert_eq!(hash.remove(&name), model.remove(&name).is_some()),
                3 => {
                    hash.expect_deadlines();
                    hash.set_deadline(hash.view().find(&name), deadline);
                    model.entry(name).and_modify(|field| field.1 = deadline);
                }
                choice => {
                    let otherwise = if choice == 1 { Expiry::Keep } else { Expiry::Never };
                    let expiry = deadline.map_or(otherwise, Expiry::At);
                    let is_new = hash.set(&name, &text, expiry);
                    let deadline = expiry.applied_to(model.get(&name).and_then(|field| field.1));
                    assert_eq!(is_new, model.insert(name, (text, deadline)).is_none());
                }
            }
            let (view, deadlines) = (hash.view(), model.values().filter_map(|field| field.1));
            let earliest = deadlines.clone().min();
            assert_eq!(view.len(), model.len());
            assert_eq!(view.at(view.first_to_expire()).and_then(|field| field.deadline), earliest);
            assert_eq!(view.count_due(UnixMillis(5)), deadlines.filter(|it| it.0 < 5).count());
            assert_eq!(value.borrow().field_deadline(), earliest);
            assert_eq!(contents(&value), model);
            if step % 20 == 0 {
                let (value, config) = (value.borrow(), &configs[rng.usize(..3)]);
                let copy = read_back(value.rdb_type(), |out| value.save(out), config).unwrap();
                assert_eq!(
                    (contents(&copy), copy.borrow().field_deadline()),
                    (model.clone(), earliest)
                );
            }
        }
    }
}

#[test]
fn an_unsound_hash_is_refused() {
    let config = config(512);
    let cause = |result: Result<Value, ReadError>| result.err().expect("it was loaded").cause;
    for (value_type, words, complaint) in [
        (ValueType::HASH_LISTPACK, "a 1 b", "incomplete"),
        (ValueType::HASH_LISTPACK, "7 1 7 2", "twice"),
        (ValueType::HASH_LISTPACK_EX, "a 1 soon", "invalid deadline"),
        (ValueType::HASH_LISTPACK_EX, "a 1 -5", "invalid deadline"),
        (ValueType::HASH_LISTPACK_EX, "a 1 0 b 2 5", "out of order"),
    ] {
        let bytes = listpack::build(words.split(' ').map(|word| Element::of(word.as_bytes())));
        let earliest: &[u8] = if value_type == ValueType::HASH_LISTPACK { &[] } else { &[0; 8] };
        let result =
            read_back(value_type, |out| (out.raw(earliest), out.string(&bytes)).1, &config);
        assert!(cause(result).contains(complaint), "{words}");
    }
    for (value_type, bytes, complaint) in [
        (ValueType::HASH, &b"\x02\x01a\x01x\x01a\x01y"[..], "twice"),
        (ValueType::HASH, b"\x81\x7f\xff\xff\xff\xff\xff\xff\xff\x01a\x01x", "encoding"),
        (
            ValueType::HASH_METADATA,
            b"\xff\xff\xff\xff\xff\xff\xff\x7f\x01\x02\x01a\x01x",
            "deadline",
        ),
    ] {
        assert!(cause(read_back(value_type, |out| out.raw(bytes), &config)).contains(complaint));
    }
}
