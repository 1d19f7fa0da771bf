//! Both forms against a sorted vector. Under test the tree's nodes are small, so that it grows deep.

use std::collections::HashSet;

use fastrand::Rng;
use slotraft_proto::rdb::{self, Encoder, FileWriter, Reader, Record, Records, ValueType};

use super::*;
use crate::config::Config;

type Model = Vec<(f64, Vec<u8>)>;

fn owned(items: Items<'_>) -> Model {
    items.map(|item| (item.score(), item.with_member(<[u8]>::to_vec))).collect()
}

/// Some spell integers, and a few fill a page each.
fn member(number: usize) -> Vec<u8> {
    number.to_string().repeat(if number % 211 == 210 { 1500 } else { number % 3 + 1 }).into_bytes()
}

fn change(
    set: &mut Edit<'_, SortedSet>,
    model: &mut Model,
    rng: &mut Rng,
    names: usize,
    add: bool,
) {
    let member = member(rng.usize(..names));
    let old = model.iter().position(|(_, it)| *it == member);
    let old = old.map(|rank| (rank, model.remove(rank).0));
    assert_eq!(set.view().rank(&member), old);
    if add {
        let score = [f64::INFINITY, 0.0, f64::from(rng.i8(..)), rng.f64()][rng.usize(..4)];
        let expected =
            old.map_or(Some(Change::Added), |it| (it.1 != score).then_some(Change::Moved));
        assert_eq!(set.update(&member, |_| Some(score)), expected);
        let new = (score, member);
        model.insert(model.partition_point(|it| *it < new), new);
    } else {
        assert_eq!(set.remove(&member), old.is_some());
    }
}

#[test]
fn agrees_with_a_model_while_growing_and_shrinking() {
    let (config, mut rng) = (Config::default(), Rng::with_seed(1));
    let (mut value, mut model) = (SortedSet::empty(), Model::new());
    let mut set = Edit::<SortedSet>::new(&mut value, &config);
    for (names, adding) in [(40, 0.6), (1500, 0.9), (1500, 0.0), (600, 0.6)] {
        for _ in 0..60 {
            for _ in 0..60 {
                let add = rng.f32() < adding;
                change(&mut set, &mut model, &mut rng, names, add);
            }
            let (view, bound) = (set.view(), f64::from(rng.i8(-1..3)));
            let below = model.partition_point(|it| it.0 < bound);
            assert_eq!(view.count_by_score(|score| score < bound), below);
            let ranks = End::Min.take(0..model.len(), rng.usize(..=model.len()), rng.usize(..30));
            assert!(
                owned(view.items(ranks.clone(), End::Max)).iter().rev().eq(&model[ranks.clone()])
            );
            set.remove_ranks(ranks.clone());
            model.drain(ranks);
            assert!(owned(set.view().iter()) == model);
        }
        assert_eq!(matches!(set.view(), View::Packed(..)), names == 40);
    }
    set.remove_ranks(0..model.len());
    assert!(matches!(set.view(), View::Large(set) if set.members().page_count() == 0));
}

#[test]
fn a_scan_visits_every_member_that_stays() {
    let (config, mut value) = (Config::default(), SortedSet::empty());
    let mut set = Edit::<SortedSet>::new(&mut value, &config);
    let mut unseen = HashSet::<Vec<u8>>::from_iter((0..300).map(|n| format!("k{n}").into_bytes()));
    unseen.iter().for_each(|member| _ = set.update(member, |_| Some(0.0)));
    let mut cursor = 0;
    for step in 0.. {
        cursor = set.view().scan(cursor, 10, |member, _| _ = unseen.remove(member));
        if cursor == 0 {
            break;
        } else if step % 10 == 9 {
            set.remove_ranks(300..set.view().len());
        } else {
            (0..200).for_each(|n| _ = set.update(&member(step * 200 + n), |_| Some(1.0)));
        }
    }
    assert!(unseen.is_empty());
}

fn loaded(value_type: ValueType, write: impl FnOnce(&mut Encoder)) -> Option<Model> {
    let (mut records, mut file) =
        (Records::default(), FileWriter::new(vec![], rdb::Version::Eleven, &[]).unwrap());
    write(records.push(&Record { db: 0, key: b"k", deadline: None, value_type }));
    file.write(&records).unwrap();
    let mut bytes = &file.finish().unwrap()[..];
    let mut reader = Reader::new(&mut bytes).unwrap();
    let Ok(Some(rdb::Item::Record(_, source))) = reader.next_item() else { panic!("no record") };
    let value = load(value_type, source, &Config::default()).ok()?;
    Some(owned(View::<SortedSet>::of(value.borrow())?.iter()))
}

#[test]
fn loading_sorts_what_is_out_of_order_and_refuses_what_is_unsound() {
    let packed = |words: &str| {
        let bytes = listpack::build(words.split(' ').map(|word| Element::of(word.as_bytes())));
        loaded(ValueType::SORTED_SET_LISTPACK, |out| out.string(&bytes))
    };
    assert_eq!(packed("a 2 b 1.5"), Some(vec![(1.5, b"b".into()), (2.0, b"a".into())]));
    assert_eq!(["a 1 b", "a 1 a 2", "a nan", "a b"].map(packed), [const { None }; 4]);

    let large = |claimed, score: f64| {
        loaded(ValueType::SORTED_SET_2, |out| {
            out.length(claimed);
            out.string(b"a");
            out.raw(&score.to_le_bytes());
        })
    };
    assert_eq!(large(1, 0.5), Some(vec![(0.5, b"a".into())]));
    assert_eq!([large(1, f64::NAN), large(u64::MAX, 0.5)], [None, None]);
}
