use std::collections::VecDeque;

use super::*;

fn text(rng: &mut fastrand::Rng) -> Vec<u8> {
    match rng.u8(..40) {
        0 => vec![b'x'; 9000],
        1..8 => vec![b'y'; 700],
        8..24 => (rng.i64(-2..3) << 20).to_string().into_bytes(),
        _ => vec![b'a'; rng.usize(..4)],
    }
}

fn change(list: &mut Edit<'_, List>, model: &mut VecDeque<Vec<u8>>, rng: &mut fastrand::Rng) {
    let (text, index, count) = (text(rng), rng.usize(..=model.len()), rng.usize(..9));
    let end = if rng.bool() { End::Left } else { End::Right };
    match rng.u8(..if model.len() < 80 { 7 } else { 12 }) {
        0..3 => {
            list.push(end, [&text[..]].into_iter());
            model.insert(end.index_of(0, model.len()), text);
        }
        3 | 4 => {
            list.insert(index, &text);
            model.insert(index, text);
        }
        5 if index < model.len() => {
            list.set(index, &text);
            model[index] = text;
        }
        6 if rng.bool() => {
            let mut copies = Vec::from_iter((0..model.len()).filter(|&it| model[it] == text));
            let count = count.min(copies.len());
            copies = copies[end.index_of(count, copies.len())..][..count].to_vec();
            assert_eq!(list.remove(&text, end, count), count);
            copies.into_iter().rev().for_each(|index| drop(model.remove(index)));
        }
        choice => {
            let count = if choice == 11 { index } else { count / 4 };
            let outermost = if end == End::Left { model.front() } else { model.back() };
            assert_eq!(list.view().outermost(end), outermost.map(|text| Element::of(text)));
            list.discard(end, count);
            let count = count.min(model.len());
            let start = end.index_of(count, model.len());
            model.drain(start..start + count);
        }
    }
}

#[test]
fn agrees_with_a_deque_and_keeps_its_nodes_within_the_limit() {
    let mut rng = fastrand::Rng::with_seed(7);
    for list_max_listpack_size in [-2, -1, 0, 2, 5, 100] {
        let config = Config { list_max_listpack_size, ..Config::default() };
        let (mut value, mut model) = (List::empty(), VecDeque::new());
        let mut list = Edit::<List>::new(&mut value, &config);
        for _ in 0..3000 {
            change(&mut list, &mut model, &mut rng);
            let (view, start) = (list.view(), rng.usize(..=model.len()));
            let expected = model.iter().map(|text| Element::of(text));
            assert_eq!(view.len(), model.len());
            assert!(view.starting_at(start).eq(expected.clone().skip(start)));
            assert!(view.walk(End::Right).eq(expected.rev()));
            let View::Large(large) = view else { continue };
            for node in large.nodes() {
                // Framing is not counted when a packed list grows, so its node may be a little over.
                let fits = Limit::of(&config).allows(node.size().saturating_sub(8), node.len());
                assert!(node.len() == 1 || node.len() > 1 && fits);
            }
        }
    }
}

#[test]
fn insertions_at_one_place_leave_nodes_at_least_half_full() {
    let (mut list, limit) = (List::default(), Limit { size: 8192, len: 10 });
    (0..1000).for_each(|len| list.insert(len / 3, b"a", limit));
    assert!(list.nodes().len() <= 200, "{} nodes", list.nodes().len());
}

#[test]
fn a_damaged_list_is_refused_or_made_sound() {
    let (config, mut saved) =
        (Config { list_max_listpack_size: 2, ..Config::default() }, Encoder::default());
    let mut value = List::empty();
    Edit::<List>::new(&mut value, &config).push(End::Right, [&b"ab"[..], b"300", b""].into_iter());
    value.borrow().save(&mut saved);
    let read = |mut bytes: &[u8]| load(RDB_TYPES[0], &mut Source::new(&mut bytes), &config);
    assert!(read(saved.bytes()).is_ok());
    for index in 0..saved.bytes().len() {
        assert!(read(&saved.bytes()[..index]).is_err());
        for byte in [0, 1, 3, 0x7F, 0x80, 0x81, 0xC3, 0xF0, 0xFF] {
            let mut damaged = saved.bytes().to_vec();
            damaged[index] = byte;
            let Ok(value) = read(&damaged) else { continue };
            let list = View::<List>::of(value.borrow()).unwrap();
            assert_eq!(list.walk(End::Right).count(), list.len());
        }
    }
}
