//! Writing and reading the commands that slots travel as.

use slotraft_cluster::moves::Fault;
use slotraft_proto::rdb::Encoder;
use slotraft_proto::reply::{Protocol, Reply};
use slotraft_proto::request::{self, Parser, Request};

use crate::command::{self, Command};
use crate::config::Compatibility;
use crate::table::Entry;

const REQUESTS_PER_PARSE: usize = 64;

/// A command whose number of words is known only at its end.
#[derive(Default)]
pub struct Words {
    count: usize,
    bytes: Vec<u8>,
}

impl Words {
    #[inline]
    pub fn push(&mut self, word: &[u8]) {
        Reply::new(&mut self.bytes, Protocol::Resp2).bulk(word);
        self.count += 1;
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Writes the command that starts with `head`, unless it has no other words, and starts anew.
    pub fn finish(&mut self, head: &[&[u8]], out: &mut Vec<u8>) {
        if self.count > 0 {
            Reply::new(out, Protocol::Resp2).array_header(head.len() + self.count);
            for word in head {
                Reply::new(out, Protocol::Resp2).bulk(word);
            }
            out.append(&mut self.bytes);
            self.count = 0;
        }
    }
}

pub fn dump(entry: &Entry, compatibility: Compatibility) -> Encoder {
    entry.value().payload(compatibility)
}

pub fn write_restore(entry: &Entry, out: &mut Vec<u8>) {
    let (mut time, payload) = (itoa::Buffer::new(), dump(entry, Compatibility::Redis));
    let time = time.format(entry.deadline().map_or(0, |deadline| deadline.0)).as_bytes();
    request::encode(out, &[b"RESTORE", entry.key(), time, payload.bytes(), b"REPLACE", b"ABSTTL"]);
}

/// One command of a log entry.
#[derive(Clone, Copy)]
pub struct Effect<'a> {
    pub command: &'static Command,
    pub request: Request<'a>,
    pub first_arg: usize,
}

impl<'a> Effect<'a> {
    pub fn keys(self) -> impl Iterator<Item = &'a [u8]> {
        let positions = self.command.keys.iter().flat_map(move |spec| spec.named(self.request));
        positions.filter_map(move |position| self.request.arg(position))
    }

    /// Whether it may also touch keys that it does not name.
    pub fn roams(self) -> bool {
        self.command.keys.iter().any(|spec| spec.roams.is_some_and(|roams| roams(self.request)))
    }
}

pub fn for_each_effect(
    mut entries: &[u8],
    mut visit: impl FnMut(Effect<'_>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut parser = Parser::new(usize::MAX);
    while !entries.is_empty() {
        let size = parser.parse(entries, REQUESTS_PER_PARSE).map_err(unsound)?;
        if size == 0 {
            return Err(unsound("it is incomplete"));
        }
        for index in 0..parser.count() {
            let request = parser.request(index, entries);
            let (command, first_arg) = command::resolve(request).map_err(unsound)?;
            visit(Effect { command, request, first_arg })?;
        }
        entries = &entries[size..];
    }
    Ok(())
}

pub fn unsound(cause: impl std::fmt::Display) -> Fault {
    Fault::Refused(format!("a command that carries the slots' data failed: {cause}"))
}
