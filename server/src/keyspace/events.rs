//! Keyspace events, with Redis's names, classes and order.
//!
//! Each way to change a key takes an [`Event`], so a handler cannot forget to name one, and it is raised
//! only if something changed. [`Db`] adds those that follow from the change: `new`, `overwritten`,
//! `type_changed`, the `del` of an emptied collection, expiries and misses. Their messages wait in the
//! journal until the command is committed. With events off, all this costs a change one branch.
//!
//! The random tests compare each command's messages with those of Redis.

use super::Db;
use super::db::Found;
use crate::value::Kind;

macro_rules! events {
    ($($class:literal: $($event:ident $name:literal),+;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Event {
            /// For a change that Redis has no event for. Those that follow from it are still raised.
            Unnamed,
            $($($event,)+)+
        }

        impl Event {
            /// Its letter in `notify-keyspace-events`, and its name.
            fn class_and_name(self) -> Option<(char, &'static str)> {
                match self {
                    Event::Unnamed => None,
                    $($(Event::$event => Some(($class, $name)),)+)+
                }
            }
        }
    };
}

events! {
    'g': Del "del", Expire "expire", Persist "persist", Restore "restore", CopyTo "copy_to",
        RenameFrom "rename_from", RenameTo "rename_to", MoveFrom "move_from", MoveTo "move_to";
    '$': Set "set", SetRange "setrange", Append "append", IncrBy "incrby",
        IncrByFloat "incrbyfloat", SetBit "setbit", PfAdd "pfadd";
    'l': LPush "lpush", RPush "rpush", LPop "lpop", RPop "rpop", LInsert "linsert", LSet "lset",
        LRem "lrem", LTrim "ltrim", SortStore "sortstore";
    's': SAdd "sadd", SRem "srem", SPop "spop", SInterStore "sinterstore",
        SUnionStore "sunionstore", SDiffStore "sdiffstore";
    'h': HSet "hset", HDel "hdel", HIncrBy "hincrby", HIncrByFloat "hincrbyfloat",
        HExpire "hexpire", HPersist "hpersist", HExpired "hexpired";
    'z': ZAdd "zadd", ZIncr "zincr", ZRem "zrem", ZPopMin "zpopmin", ZPopMax "zpopmax",
        ZRemRangeByRank "zremrangebyrank", ZRemRangeByScore "zremrangebyscore",
        ZRemRangeByLex "zremrangebylex", ZInterStore "zinterstore", ZUnionStore "zunionstore",
        ZDiffStore "zdiffstore", ZRangeStore "zrangestore", GeoSearchStore "geosearchstore",
        GeoRadiusStore "georadiusstore";
    't': XAdd "xadd", XTrim "xtrim", XDel "xdel", XSetId "xsetid", XGroupCreate "xgroup-create",
        XGroupSetId "xgroup-setid", XGroupDestroy "xgroup-destroy",
        XGroupCreateConsumer "xgroup-createconsumer", XGroupDelConsumer "xgroup-delconsumer";
    'x': Expired "expired";
    'e': Evicted "evicted";
    'm': KeyMiss "keymiss";
    'n': New "new";
    'o': Overwritten "overwritten";
    'c': TypeChanged "type_changed";
}

/// What an edit did to its key.
#[derive(Clone, Copy)]
pub(super) struct Edited {
    /// The key before the edit.
    pub found: Found,
    pub emptied: bool,
}

impl Db<'_> {
    /// Raises an event that no change has named, such as a command's second.
    #[inline]
    pub fn raise(&mut self, event: Event, key: &[u8]) {
        if self.raises_events() {
            self.publish(event, key, &[]);
        }
    }

    /// For a command that writes, but whose lookup is a read in Redis.
    #[inline]
    pub fn raise_if_missing(&mut self, key: &[u8]) {
        if self.raises_events() && self.peek(key).is_none() {
            self.publish(Event::KeyMiss, key, &[]);
        }
    }

    /// Call before a value of this kind is stored.
    #[cold]
    pub(super) fn announce_store(&mut self, found: Found, key: &[u8], kind: Kind, event: Event) {
        let old = self.entry(found).map(|entry| entry.value().kind());
        let arrives = matches!(event, Event::CopyTo | Event::Restore);
        if old.is_none() || arrives {
            self.publish(Event::New, key, &[]);
        }
        // To Redis a counter changes in place.
        if !arrives && !matches!(event, Event::IncrBy | Event::IncrByFloat) {
            self.announce_replacement(key, old, kind);
        }
        self.publish(event, key, &[]);
        if arrives {
            self.announce_replacement(key, old, kind);
        }
    }

    pub(super) fn announce_replacement(&mut self, key: &[u8], old: Option<Kind>, new: Kind) {
        if let Some(old) = old {
            self.raise(Event::Overwritten, key);
            if old != new {
                self.raise(Event::TypeChanged, key);
            }
        }
    }

    /// `fields` are those of a hash that the events are about.
    #[cold]
    pub(super) fn announce_edit(
        &mut self,
        edited: Edited,
        key: &[u8],
        events: &[Event],
        fields: &[&[u8]],
    ) {
        if edited.found.place.is_none() {
            self.publish(Event::New, key, &[]);
        }
        events.iter().for_each(|&event| self.publish(event, key, fields));
        if edited.emptied {
            self.publish(Event::Del, key, &[]);
        }
    }

    #[cold]
    fn publish(&mut self, event: Event, key: &[u8], fields: &[&[u8]]) {
        let flags = self.config().notify_keyspace_events;
        let Some((_, name)) = event
            .class_and_name()
            .filter(|&(class, _)| flags.has(class) && self.keyspace.hub.wants_events())
        else {
            return;
        };
        let (name, mut digits) = (name.as_bytes(), itoa::Buffer::new());
        let index = digits.format(self.index).as_bytes();
        let limit = self.config().client_query_buffer_limit;
        let mut post = |family: &str, subject: &[u8], message: &[u8]| {
            let channel = [b"__", family.as_bytes(), b"@", index, b"__:", subject];
            self.journal.posts.push_event(&channel, message, limit)
        };
        if flags.has('K') {
            post("keyspace", key, name);
        }
        if flags.has('E') {
            post("keyevent", name, key);
        }
        if fields.is_empty() {
            return;
        }
        if flags.has('S') {
            post("subkeyspace", key, &[name, &counted(fields)].join(&b'|'));
        }
        if flags.has('T') {
            post("subkeyevent", name, &[counted(&[key]), counted(fields)].join(&b'|'));
        }
        // A subscriber could not tell where such a key ends.
        if flags.has('I') && !key.contains(&b'\n') {
            for field in fields {
                if !post("subkeyspaceitem", &[key, field].join(&b'\n'), name) {
                    break;
                }
            }
        }
        if flags.has('V') {
            post("subkeyspaceevent", &[name, key].join(&b'|'), &counted(fields));
        }
    }
}

/// Each name after its length, as in `3:age,4:name`.
fn counted(names: &[&[u8]]) -> Vec<u8> {
    let (mut list, mut digits) = (vec![], itoa::Buffer::new());
    for name in names {
        for part in [digits.format(name.len()).as_bytes(), b":", name, b","] {
            list.extend_from_slice(part);
        }
    }
    list.pop();
    list
}
