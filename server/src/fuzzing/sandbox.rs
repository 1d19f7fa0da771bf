//! A keyspace without a server around it, which is empty again after each use.

use std::cell::RefCell;
use std::collections::BTreeSet;

use slotraft_proto::rdb::payload;
use slotraft_proto::reply::{Protocol, Reply};
use slotraft_proto::request;
use slotraft_proto::time::UnixMillis;

use super::Words;
use crate::batch::Batch;
use crate::command::{Flag, Handler};
use crate::config::{Compatibility, Config};
use crate::keyspace::{Context, Db, Event, Journal, Keyspace, Location, Mode};
use crate::types;

/// Fixed, so that an input always does the same.
const NOW: UnixMillis = UnixMillis(1_800_000_000_000);

pub(super) struct Sandbox {
    pub config: Config,
    keyspace: Keyspace,
    /// The keys that commands have named. Emptying every slot would take longer than all else.
    keys: BTreeSet<Vec<u8>>,
}

thread_local! {
    static SANDBOX: RefCell<Sandbox> = RefCell::new(Sandbox::new());
}

impl Sandbox {
    fn new() -> Sandbox {
        // Low limits, so that short inputs reach the large forms.
        let config = Config {
            proto_max_bulk_len: 1 << 20,
            list_max_listpack_size: 3,
            hash_max_listpack_entries: 4,
            set_max_intset_entries: 4,
            set_max_listpack_entries: 4,
            zset_max_listpack_entries: 4,
            stream_node_max_entries: 3,
            ..Config::default()
        };
        Sandbox { config, keyspace: Keyspace::new(1), keys: BTreeSet::new() }
    }

    pub fn with<T>(act: impl FnOnce(&mut Sandbox) -> T) -> T {
        SANDBOX.with_borrow_mut(|sandbox| {
            let result = act(sandbox);
            for key in std::mem::take(&mut sandbox.keys) {
                sandbox.lock(&[Location::of(&key)], |db| _ = db.remove(&key, Event::Del));
            }
            result
        })
    }

    fn lock<T>(&self, keys: &[Location], act: impl FnOnce(&mut Db<'_>) -> T) -> T {
        // A replica's mode has a primary's limits and deadlines, and needs no log.
        let Sandbox { keyspace, config, .. } = self;
        let context = Context { keyspace, config, mode: Mode::Replica, now: NOW };
        act(&mut Db::new(context, keyspace.lock_keys(keys), 0, &mut Journal::default()))
    }

    /// `None` if it fails, or is not a command on named keys.
    pub fn run(&mut self, words: &[Vec<u8>]) -> Option<()> {
        let (mut batch, mut bytes) = (Batch::new(usize::MAX), vec![]);
        request::encode(&mut bytes, words);
        batch.fill(&bytes).ok()?;
        let call = batch.call(0, &bytes).ok()?;
        let Handler::Data(handler) = call.command.handler else { return None };
        if call.roams() || call.command.has(Flag::Admin) {
            return None;
        }
        let positions = call.command.keys.iter().flat_map(|spec| spec.positions(call.request));
        self.keys.extend(positions.filter_map(|at| words.get(at).cloned()));
        let protocol = if bytes.len() % 2 == 0 { Protocol::Resp2 } else { Protocol::Resp3 };
        self.lock(call.keys, |db| {
            handler(db, call.args(), Reply::new(&mut vec![], protocol)).ok().map(drop)
        })
    }

    /// Also checks that every value that they leave can be saved and loaded again.
    pub fn run_all(&mut self, commands: impl Iterator<Item = Words>) {
        for words in commands {
            self.run(&words);
        }
        for dump in self.dumps() {
            let load = payload::read(&dump, |it, source| types::load(it, source, &self.config));
            assert_eq!(load.expect("it is sealed").err().map(|error| error.cause), None);
        }
    }

    pub fn dumps(&self) -> Vec<Vec<u8>> {
        let dump = |key: &Vec<u8>| {
            self.lock(&[Location::of(key)], |db| {
                Some(db.peek(key)?.value().payload(Compatibility::Redis).bytes().to_vec())
            })
        };
        self.keys.iter().filter_map(dump).collect()
    }

    pub fn kind_of(&self, key: &[u8]) -> &'static str {
        self.lock(&[Location::of(key)], |db| {
            db.peek(key).map_or("none", |it| it.value().kind().name())
        })
    }
}
