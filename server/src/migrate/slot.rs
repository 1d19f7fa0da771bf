//! One slot, locked for a step of a move.
//!
//! Changes are made as in replay, where no deadline counts, and are then appended to the log by hand.

use bytes::Bytes;
use slotraft_cluster::Shard;
use slotraft_cluster::moves::{Contents, Door, Fault};
use slotraft_proto::reply::{Protocol, Reply};
use slotraft_proto::slot::Slot;

use super::Data;
use super::entries::{Words, for_each_effect, unsound};
use crate::client::Commit;
use crate::command::{Args, Flag, Handler};
use crate::keyspace::{Context, Db, Event, Journal, Locks, Mode, now};
use crate::pubsub::Origin;

const KEYS_PER_PAGE: usize = 256;

struct Opened<'a> {
    db: Db<'a>,
    slot: Slot,
    shard: &'a Shard,
}

pub fn open<T>(data: &Data, slot: Slot, visit: impl FnOnce(&mut dyn Contents) -> T) -> T {
    let (Data { keyspace, shard, .. }, config) = (data, data.settings.current());
    let (context, mut journal) =
        (Context { keyspace, config: &config, mode: Mode::Replay, now: now() }, Journal::default());
    let db = Db::new(context, Locks::One(keyspace.lock(slot)), 0, &mut journal);
    let mut opened = Opened { db, slot, shard };
    let result = visit(&mut opened);
    opened.db.follow_door(slot);
    let last_write = opened.db.slot(slot).last_write;
    drop(opened);
    if !journal.posts.is_empty() {
        let commit = Commit::pending(&shard.tenure(), last_write);
        keyspace.hub.deliver(&mut journal.posts, Origin::Executed(commit.as_ref()));
    }
    data.meter.absorb(&mut journal.tally);
    result
}

impl Opened<'_> {
    fn log(&mut self, entries: &[u8]) {
        if !entries.is_empty() {
            self.db.slot(self.slot).last_write = self.shard.append(entries);
        }
    }
}

impl Contents for Opened<'_> {
    fn door(&mut self) -> &mut Door {
        &mut self.db.slot(self.slot).door
    }

    fn contains(&mut self, key: &[u8]) -> bool {
        self.db.slot(self.slot).entry(0, key).is_some()
    }

    fn is_empty(&mut self) -> bool {
        self.db.slot(self.slot).shelves().next().is_none()
    }

    fn page(&mut self, cursor: u64) -> (Vec<Bytes>, Option<u64>) {
        let (mut keys, mut budget) = (vec![], KEYS_PER_PAGE);
        let table = &self.db.slot(self.slot).shelf_mut(0).table;
        let next =
            table.scan(cursor, &mut budget, |it| keys.push(Bytes::copy_from_slice(it.key())));
        (keys, next)
    }

    fn discard(&mut self, keys: &[Bytes]) {
        self.db.go_unseen();
        self.remove(keys);
    }

    fn remove(&mut self, keys: &[Bytes]) {
        let (mut removed, mut entry) = (Words::default(), vec![]);
        for key in keys.iter().filter(|key| Slot::of_key(key) == self.slot) {
            if self.db.remove(key, Event::Del) {
                removed.push(key);
            }
        }
        removed.finish(&[b"UNLINK"], &mut entry);
        self.log(&entry);
    }

    fn apply(&mut self, entries: &[u8]) -> Result<(), Fault> {
        self.db.go_unseen();
        crate::memory::count_in_steps();
        let (mut done, mut discarded) = (0, vec![]);
        let outcome = for_each_effect(entries, |effect| {
            let mut slots = effect.keys().map(Slot::of_key).peekable();
            let is_sound = effect.command.has(Flag::Write)
                && slots.peek().is_some()
                && slots.all(|slot| slot == self.slot)
                && !effect.roams()
                && entries[done..].starts_with(b"*");
            let (Handler::Data(handler), true) = (effect.command.handler, is_sound) else {
                return Err(unsound("it is not a write to its slot"));
            };
            if effect.command.name == "mset" {
                let table = &mut self.db.slot(self.slot).shelf_mut(0).table;
                table.reserve(effect.request.arg_count() / 2);
            }
            discarded.clear();
            let args = Args::new(effect.request, effect.first_arg);
            handler(&mut self.db, args, Reply::new(&mut discarded, Protocol::Resp2))
                .map_err(unsound)?;
            done += effect.request.encoded().len();
            Ok(())
        });
        self.log(&entries[..done]);
        outcome
    }
}
