use std::collections::BTreeSet;

use slotraft_proto::rdb::{Source, ValueType};

use super::*;

fn contents(set: View<'_, Set>) -> BTreeSet<Vec<u8>> {
    let members = BTreeSet::from_iter(set.iter().map(Element::to_vec));
    assert_eq!(members.len(), set.len());
    members
}

#[test]
fn agrees_with_a_model_in_every_form() {
    let (mut rng, mut forms) = (fastrand::Rng::with_seed(3), BTreeSet::new());
    let config =
        Config { set_max_intset_entries: 24, set_max_listpack_entries: 12, ..Config::default() };
    for round in 0..60 {
        let (mut value, mut model) = (Set::empty(), BTreeSet::new());
        let mut set = Edit::<Set>::new(&mut value, &config);
        for _ in 0..150 {
            let member = match rng.u8(..20) {
                0 if round % 2 == 0 => format!("m{}", rng.u8(..4)),
                1 => (rng.i64(-2..2) << [14, 30, 62][rng.usize(..3)]).to_string(),
                _ => rng.i64(-3..round).to_string(),
            };
            let member = member.into_bytes();
            assert_eq!(set.view().contains(Element::Text(&member)), model.contains(&member));
            match rng.u8(..6) {
                0 => assert_eq!(set.remove(&member), model.remove(&member)),
                1 => assert!(set.pop().map_or(model.is_empty(), |it| model.remove(it.key()))),
                _ => assert_eq!(set.add([&member[..]].into_iter()) == 1, model.insert(member)),
            }
            assert_eq!(contents(set.view()), model);
            if let View::Packed(Packing::IntSet, bytes) = set.view() {
                assert!(IntSet::check(bytes).is_some());
            }
            forms.insert(set.value.borrow().rdb_type().0);
        }
    }
    assert_eq!(forms.len(), 3);
}

#[test]
fn a_set_that_shrinks_keeps_the_rest() {
    let (config, mut value) = (Config::default(), Set::empty());
    let mut model = BTreeSet::from_iter((0..5000).map(|it| format!("m{it}").into_bytes()));
    let mut set = Edit::<Set>::new(&mut value, &config);
    set.add(model.iter().map(Vec::as_slice));
    (0..4950).for_each(|_| assert!(model.remove(set.pop().unwrap().key())));
    assert_eq!(contents(set.view()), model);
}

#[test]
fn a_damaged_intset_is_refused() {
    let sound = intset::build([-5, 300].into_iter());
    assert_eq!(sound, b"\x02\0\0\0\x02\0\0\0\xfb\xff\x2c\x01");
    assert!((0..sound.len()).all(|len| IntSet::check(&sound[..len]).is_none()));
    for (index, byte) in [(0, 0), (0, 4), (1, 1), (4, 3), (7, 0x80), (9, 0x7F)] {
        let mut damaged = sound.clone();
        damaged[index] = byte;
        assert!(IntSet::check(&damaged).is_none(), "byte {index}");
    }
}

#[test]
fn a_saved_set_with_a_repeated_member_is_refused() {
    // Each holds 7 twice: as text and as a number.
    let members = b"\x02\x017\xC0\x07".to_vec();
    let pack = listpack::build([Element::Integer(7), Element::Text(b"7")]);
    let pack = [&[pack.len() as u8], &pack[..]].concat();
    for (layout, bytes) in [(ValueType::SET, members), (ValueType::SET_LISTPACK, pack)] {
        let loaded = load(layout, &mut Source::new(&mut &bytes[..]), &Config::default());
        assert_eq!(loaded.err().unwrap().cause, "repeated member in a set");
    }
}
