//! Layouts that only earlier versions of Redis wrote. The tests build them, and Redis 8.8, which still
//! reads them, confirms that they are built right.

use slotraft_proto::listpack::{self, Element};
use slotraft_proto::rdb::{Encoder, ValueType, payload};
use slotraft_tests::tools;

use super::every_type::{Peer, assert_same, words};
use super::*;

/// One of each size that a ziplist has for an integer.
const INTEGERS: [i64; 10] = [0, 12, 13, -128, 128, -32_768, 32_768, 1 << 23, 1 << 31, i64::MIN];
const DEADLINE: i64 = 9_000_000_000_000;

/// A length as both the ziplist and the zipmap write it.
fn length(len: usize) -> Vec<u8> {
    if len < 254 { vec![len as u8] } else { [&[254], &(len as u32).to_le_bytes()[..]].concat() }
}

fn ziplist(items: &[String]) -> Vec<u8> {
    let (mut entries, mut last) = (vec![], 0);
    for item in items {
        let previous = entries.len() - last;
        last = entries.len();
        entries.extend(length(previous));
        match (item.parse::<i64>(), item.len()) {
            (Ok(small @ 0..=12), _) => entries.push(0xF1 + small as u8),
            (Ok(number), _) => {
                let sizes = [(0xFE, 1), (0xC0, 2), (0xF0, 3), (0xD0, 4), (0xE0, 8)];
                let fits = |&(_, size): &(u8, usize)| matches!(number >> (8 * size - 1), 0 | -1);
                let (encoding, size) = sizes.into_iter().find(fits).unwrap();
                entries.extend([&[encoding], &number.to_le_bytes()[..size]].concat());
            }
            // A text's length is written as in the file itself.
            _ => entries.extend(body(|out| out.string(item.as_bytes()))),
        }
    }
    let [size, tail] = [entries.len() + 11, last + 10].map(|it| (it as u32).to_le_bytes());
    [&size[..], &tail, &(items.len() as u16).to_le_bytes(), &entries, &[0xFF]].concat()
}

fn zipmap(items: &[String]) -> Vec<u8> {
    let mut bytes = vec![(items.len() / 2).min(254) as u8];
    for (pair, spare) in items.chunks(2).zip((0..4).cycle()) {
        bytes.extend(
            [length(pair[0].len()), pair[0].clone().into(), length(pair[1].len())].concat(),
        );
        bytes.extend([vec![spare], pair[1].clone().into(), vec![b'?'; spare.into()]].concat());
    }
    [bytes, vec![0xFF]].concat()
}

fn body(write: impl FnOnce(&mut Encoder)) -> Vec<u8> {
    let mut out = Encoder::default();
    write(&mut out);
    out.bytes().into()
}

fn counted<T>(items: &[T], mut write: impl FnMut(&mut Encoder, &T)) -> Vec<u8> {
    body(|out| {
        out.length(items.len() as u64);
        items.iter().for_each(|item| write(out, item));
    })
}

/// A key, its value in an old layout, and the commands that build the same value.
struct Sample(String, ValueType, Vec<u8>, Vec<String>);

fn samples(name: &str, items: &[String]) -> Vec<Sample> {
    let string = |bytes: Vec<u8>| body(|out| out.string(&bytes));
    let scores = ["1.5", "-3", "inf", "-inf", "0.10000000000000001"].map(String::from);
    let scored = Vec::from_iter(items.iter().zip(scores.iter().cycle()));
    let mut ranked = scored.clone();
    ranked.sort_by(|a, b| {
        (a.1.parse::<f64>().ok(), a.0).partial_cmp(&(b.1.parse().ok(), b.0)).unwrap()
    });
    let ranked = Vec::from_iter(ranked.iter().flat_map(|it| [it.0.clone(), it.1.clone()]));
    let pairs = Vec::from_iter(items.iter().flat_map(|item| [item.clone(), item.clone()]));
    let text_scores = counted(&scored, |out, (member, score)| {
        out.string(member.as_bytes());
        match score.as_str() {
            "inf" => out.raw(&[254]),
            "-inf" => out.raw(&[255]),
            text => out.string(text.as_bytes()),
        }
    });
    let timed = Vec::from_iter(items.iter().flat_map(|it| {
        [Element::of(it.as_bytes()), Element::of(it.as_bytes()), Element::Integer(DEADLINE)]
    }));
    let timed_fields = counted(items, |out, item| {
        out.length(DEADLINE as u64);
        (0..2).for_each(|_| out.string(item.as_bytes()));
    });
    let nodes = Vec::from_iter(items.chunks(7).map(ziplist));

    let all = items.join(" ");
    let scored = Vec::from_iter(scored.iter().map(|(member, score)| format!("{score} {member}")));
    let (push, add) = (format!("RPUSH # {all}"), format!("ZADD # {}", scored.join(" ")));
    let set = format!("HSET # {}", pairs.join(" "));
    let expire = format!("{set};HPEXPIREAT # {DEADLINE} FIELDS {} {all}", items.len());
    let layouts = [
        ("list", ValueType::LIST, counted(items, |out, it| out.string(it.as_bytes())), &push),
        ("list", ValueType::LIST_ZIPLIST, string(ziplist(items)), &push),
        ("list", ValueType::LIST_QUICKLIST, counted(&nodes, |out, node| out.string(node)), &push),
        ("zset", ValueType::SORTED_SET, text_scores, &add),
        ("zset", ValueType::SORTED_SET_ZIPLIST, string(ziplist(&ranked)), &add),
        ("hash", ValueType::HASH_ZIPLIST, string(ziplist(&pairs)), &set),
        ("hash", ValueType::HASH_ZIPMAP, string(zipmap(&pairs)), &set),
        ("timed", ValueType::HASH_2, timed_fields, &expire),
        ("timed", ValueType::EARLY_HASH_LISTPACK_EX, string(listpack::build(timed)), &expire),
    ];
    Vec::from(layouts.map(|(kind, layout, bytes, lines)| {
        let key = format!("{kind}:{}:{name}", layout.0);
        let lines = lines.split(';').map(|line| line.replace('#', &key)).collect();
        Sample(key, layout, bytes, lines)
    }))
}

fn all_samples() -> Vec<Sample> {
    let lists = [
        ("integers", INTEGERS.map(|number| number.to_string()).into()),
        ("texts", [0, 1, 63, 64, 251, 253, 254, 16_383, 16_384].map(|it| "x".repeat(it)).into()),
        ("many", Vec::from_iter((0..600).map(|number| format!("item{number}")))),
    ];
    lists.iter().flat_map(|(name, items)| samples(name, items)).collect()
}

/// Zero stands for no checksum, and versions before 5 have no place for one.
fn file(magic: &str, items: &[u8]) -> Vec<u8> {
    let checksum = if magic < "REDIS0005" { 0 } else { 8 };
    [magic.as_bytes(), items, &[0xFF], &vec![0; checksum]].concat()
}

#[test]
fn old_layouts_load_from_a_file_and_through_restore() {
    let Some(redis) = Peer::all().next().filter(|peer| peer.name == "redis") else { return };
    let (model, mut records) = (Server::start(&["--appendonly", "no"]), Encoder::default());
    for Sample(key, layout, bytes, lines) in all_samples() {
        lines.iter().for_each(|line| drop(ask(&model, &words(line))));
        records.raw(&[layout.0]);
        records.string(key.as_bytes());
        records.raw(&bytes);
    }
    let expected = redis.values(&model);
    for program in [&redis.program, &tools::slotraft()] {
        let mut server = Server::prepare(program, &["--appendonly", "no"]);
        fs::write(server.dir().join("dump.rdb"), file("REDIS0012", records.bytes())).unwrap();
        server.restart();
        assert_same(&redis.values(&server), &expected);

        let mut client = server.client();
        run(&mut client, &["FLUSHALL"]);
        for Sample(key, layout, bytes, _) in all_samples() {
            let sealed = [&[layout.0], &bytes[..], &[12, 0], &[0; 8]].concat();
            let mut copy = vec![];
            let copied = payload::read(&sealed, |it, source| payload::copy(it, source, &mut copy));
            copied.unwrap().unwrap();
            assert!(super::payloads::restore(&mut client, &key, &copy).is_ok(), "{key}");
        }
        assert_same(&redis.values(&server), &expected);
    }
}

#[test]
fn every_version_and_every_hint_is_read() {
    let items = [
        &b"\xFA\x04name\xC0\x07\xFE\x02\xFB\x02\x01\xF4\x05\x02\x01"[..],
        b"\xFD\xFF\xFF\xFF\x7F\xF8\x40\xFF\x00\x07seconds\xC1\x00\x80",
        b"\xF9\x05\x00\x03lzf\xC3\x06\x0C\x01ab\xE0\x01\x01",
        b"\x02\x05empty\x00",
    ];
    let mut server = Server::prepare(tools::slotraft(), &["--appendonly", "no"]);
    for magic in (1..=14).map(|version| format!("REDIS{version:04}")).chain(["VALKEY080".into()]) {
        fs::write(server.dir().join("dump.rdb"), file(&magic, &items.concat())).unwrap();
        server.restart();
        let mut client = server.client();
        let lines = ["SELECT 2", "MGET seconds lzf", "EXPIRETIME seconds", "DBSIZE"];
        let replies = lines.map(|line| run(&mut client, &words(line)));
        let values = Value::Array(vec![Value::bulk("-32768"), Value::bulk("abababababab")]);
        assert_eq!(replies[1..], [values, Value::Integer(i32::MAX.into()), Value::Integer(2)]);
    }
}

#[test]
fn what_we_cannot_hold_stops_start_up_by_name() {
    let mut server = Server::prepare(tools::slotraft(), &[]);
    for (magic, item, name) in [
        ("REDIS0009", &b"\xF7\x81\x45\xE2\x52\x38\xDF\x91\x2C\x03"[..], "module type 'ReJSON-RL'"),
        ("REDIS0013", b"\xF3\x01\x00\x83\x10\x00", "metadata of the module type 'ABCD'"),
        ("VALKEY080", b"\xF3", "importing slots"),
        ("REDIS0010", b"\xF6", "release candidate"),
        ("REDIS0014", b"\x63\x01k", "unknown type 99"),
        ("REDIS0015", b"", "unknown RDB version REDIS0015"),
    ] {
        fs::write(server.dir().join("dump.rdb"), file(magic, item)).unwrap();
        let complaint = server.fail_to_start();
        assert!(complaint.contains(name), "{complaint}");
        assert_eq!(fs::read(server.dir().join("dump.rdb")).unwrap(), file(magic, item));
    }
}
