//! The targets of `scripts/fuzz`, which `tests/bad_input.rs` also runs on altered seeds.
//!
//! Each takes any bytes, and panics only on a fault of ours. All seeds are made from the commands of a
//! transcript, by running them and saving the result in the target's format.

mod sandbox;

use std::collections::BTreeSet;
use std::fs;

use slotraft_proto::aof::{self, Chunk, Commands, Manifest, Mark};
use slotraft_proto::rdb::{self, Item, Reader, payload};
use slotraft_proto::request::{self, Parser};
use slotraft_proto::words;

use crate::access::AccessControl;
use crate::config::Settings;
use crate::types;
use sandbox::Sandbox;

const TRANSCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/transcripts");
const LONGEST_SEED: usize = 2000;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    seeds: fn(&[Words]) -> Vec<Vec<u8>>,
}

type Words = Vec<Vec<u8>>;

pub static TARGETS: [Target; 7] = [
    Target { name: "resp", run: resp, seeds: |it| vec![as_requests(it), as_lines(it)] },
    Target { name: "rdb", run: rdb_file, seeds: rdb_seeds },
    Target { name: "restore", run: restore, seeds: values },
    Target { name: "aof", run: aof_files, seeds: aof_seeds },
    Target { name: "bus", run: slotraft_cluster::fuzzing::bus_message, seeds: bus_seeds },
    Target { name: "settings", run: settings, seeds: settings_seeds },
    Target { name: "commands", run: commands, seeds: |it| it.chunks(12).map(as_lines).collect() },
];

impl Target {
    /// Needs the source tree that it was built in.
    pub fn seeds(&self) -> BTreeSet<Vec<u8>> {
        let paths =
            |folder| fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
        let transcripts = paths(TRANSCRIPTS.into()).flat_map(paths).flat_map(fs::read_to_string);
        let seeds = transcripts.flat_map(|text| (self.seeds)(&commands_of(&text)));
        seeds.filter(|seed| (1..=LONGEST_SEED).contains(&seed.len())).collect()
    }
}

fn commands_of(transcript: &str) -> Vec<Words> {
    let lines = transcript.lines().filter_map(|line| line.strip_prefix("> "));
    lines.flat_map(|line| split_lines(line.as_bytes())).collect()
}

fn split_lines(text: &[u8]) -> impl Iterator<Item = Words> {
    let lines = text.split(|&byte| byte == b'\n');
    lines.filter_map(|line| words::split(line).ok()).filter(|words| !words.is_empty())
}

fn as_lines(commands: &[Words]) -> Vec<u8> {
    let word = |word: &Vec<u8>| match str::from_utf8(word) {
        Ok(plain) if words::split(word).is_ok_and(|it| it == [&word[..]]) => plain.to_owned(),
        _ => words::quote(word),
    };
    let line = |words: &Words| Vec::from_iter(words.iter().map(word)).join(" ") + "\n";
    String::from_iter(commands.iter().map(line)).into()
}

fn as_requests(commands: &[Words]) -> Vec<u8> {
    let mut bytes = vec![];
    commands.iter().for_each(|words| request::encode(&mut bytes, words));
    bytes
}

/// The requests do not depend on how the bytes arrive.
fn resp(input: &[u8]) {
    let parse = |step: usize| {
        let (mut parser, mut requests) = (Parser::new(1 << 20), Vec::<Words>::new());
        let (mut taken, mut arrived) = (0, 0);
        loop {
            let window = &input[taken..arrived];
            let Ok(size) = parser.parse(window, 3) else { return (requests, false) };
            let found = (0..parser.count()).map(|index| parser.request(index, window));
            requests.extend(found.map(|request| request.args().map(Vec::from).collect()));
            if size == 0 && arrived == input.len() {
                return (requests, true);
            }
            (taken, arrived) = (taken + size, input.len().min(arrived + step));
        }
    };
    assert_eq!(parse(input.len()), parse(1 + input.len() % 13));
}

/// A value that can be built can also be skipped, and both end in the same place.
fn rdb_file(input: &[u8]) {
    let read = |builds: bool| {
        let (mut input, mut copy) = (input, vec![]);
        let mut reader = Reader::new(&mut input).ok()?;
        while let Some(item) = reader.next_item().ok()? {
            match item {
                Item::Record(record, source) if builds => {
                    Sandbox::with(|it| types::load(record.value_type, source, &it.config)).ok()?;
                }
                Item::Record(it, source) => payload::copy(it.value_type, source, &mut copy).ok()?,
                _ => {}
            }
        }
        Some(reader.offset())
    };
    let (built, skipped) = (read(true), read(false));
    assert!(built.is_none() || built == skipped);
}

fn rdb_seeds(commands: &[Words]) -> Vec<Vec<u8>> {
    let file = |value: Vec<u8>| {
        let (value_type, layout) = value.split_at(1);
        // With a deadline, and without a checksum, which would hide all else from the fuzzer.
        let start = b"REDIS0014\xFA\x01a\xC0\x01\xFE\x01\xFB\x01\x01\xFC\0\0\0\0\0\x02\0\0";
        [start, value_type, b"\x01k", layout, b"\xFF\0\0\0\0\0\0\0\0"].concat()
    };
    values(commands).into_iter().map(file).collect()
}

/// The bodies of the payloads that the commands hold, and of every value that they make.
fn values(commands: &[Words]) -> Vec<Vec<u8>> {
    let payloads = Sandbox::with(|sandbox| {
        let dumps = commands.iter().flat_map(|words| sandbox.run(words).map(|()| sandbox.dumps()));
        Vec::from_iter(dumps.flatten().chain(commands.iter().flatten().cloned()))
    });
    let bodies = payloads.iter().filter_map(|it| payload::open(it)).filter(|it| !it.is_empty());
    bodies.map(Vec::from).collect()
}

/// Whatever `RESTORE` accepts can be read, changed and saved. The input is a payload's body.
fn restore(body: &[u8]) {
    const USES: &str = include_str!("uses.txt");
    let version =
        if body.len().is_multiple_of(2) { rdb::Version::Fourteen } else { rdb::Version::Valkey };
    let payload = [body, &[version as u8, 0], &[0; 8]].concat();
    Sandbox::with(|sandbox| {
        if sandbox.run(&[b"RESTORE".into(), b"k".into(), b"0".into(), payload]).is_some() {
            let kind = format!("[{}]", sandbox.kind_of(b"k"));
            let uses = USES.split("\n\n").find_map(|part| part.strip_prefix(&kind));
            sandbox.run_all(split_lines(uses.unwrap_or_default().as_bytes()));
        }
    });
}

/// The input is commands, one a line.
fn commands(input: &[u8]) {
    Sandbox::with(|sandbox| sandbox.run_all(split_lines(input)));
}

/// The input is read as Redis's commands, as our log and as a manifest.
fn aof_files(input: &[u8]) {
    let mut commands = Commands::new(input, 0);
    while let Ok(command) = commands.next_command() {
        if command.is_none() {
            assert_eq!(commands.offset() + commands.dropped(), input.len() as u64);
            break;
        }
    }
    let mut rest = input;
    while let Chunk::Command(size) | Chunk::Mark(_, size) = aof::next_chunk(0, rest) {
        rest = &rest[size..];
    }
    Mark::search(0, rest).for_each(drop);
    if let Ok(manifest) = Manifest::parse(&String::from_utf8_lossy(input)) {
        assert_eq!(Manifest::parse(&manifest.to_string()), Ok(manifest));
    }
}

fn aof_seeds(commands: &[Words]) -> Vec<Vec<u8>> {
    let mut log = [b"#TS:1\r\n".into(), as_requests(commands)].concat();
    let mark = Mark { epoch: 1, end: 2, committed: 2, synced: 0, chain: 3, closes: false };
    mark.write(0, &mut log);
    vec![log[7..].into(), log, b"file a seq 1 type b\nfile \"b c\" seq 2 type i\n".into()]
}

/// Zeros are the first variant of each enum, and empty collections.
fn bus_seeds(_: &[Words]) -> Vec<Vec<u8>> {
    (0..6)
        .flat_map(|kind| (0..4).map(move |first| [&[kind, first], &[0; 200][..]].concat()))
        .collect()
}

/// The input is a configuration file.
fn settings(input: &[u8]) {
    // Left out, so that no input makes the target read a file or the environment.
    let reaches_out = |words: Words| {
        let name = String::from_utf8_lossy(&words[0]).to_lowercase();
        ["include", "aclfile", "tls", "-env", "dir"].iter().any(|part| name.contains(part))
    };
    if split_lines(input).any(reaches_out) {
        return;
    }
    if let Ok(settings) = Settings::of_text(input) {
        settings.get(["*"]);
        let _ = AccessControl::load(&settings);
    }
}

fn settings_seeds(commands: &[Words]) -> Vec<Vec<u8>> {
    let line = |words: &Words| match &words[..] {
        [_, verb, rest @ ..] if verb.eq_ignore_ascii_case(b"SET") => Some(rest.to_vec()),
        [_, verb, rest @ ..] if verb.eq_ignore_ascii_case(b"SETUSER") => {
            Some([&[b"user".into()], rest].concat())
        }
        _ => None,
    };
    let defaults = Settings::of_text(b"").expect("the defaults are valid").get(["*"]);
    let defaults = defaults.into_iter().map(|(name, value)| vec![name.into(), value.into()]);
    commands.iter().filter_map(line).chain(defaults).map(|words| as_lines(&[words])).collect()
}
