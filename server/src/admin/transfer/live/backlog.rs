//! What the target still lacks of a live source. It decides, and does no I/O.
//!
//! The source's stream is used to learn *which* keys changed. Each is then read again and written whole.
//! That is harmless to repeat, and is right whatever the command was, whichever slots it spanned, wherever
//! the key has moved since, and even if it has expired at the target meanwhile.
//!
//! Reading a large value for each small change would cost the source too much. So once the target has a
//! large key as of a known point in the stream, the plain commands that follow are passed on, each at most
//! once. Any doubt about one of them makes the key stale again.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use slotraft_proto::number::parse_i64;
use slotraft_proto::request::{OwnedRequest, Request};
use slotraft_proto::time::UnixMillis;

use crate::admin::transfer::content::{Content, Key};
use crate::admin::transfer::layout::Mark;
use crate::command;

pub const LARGE: usize = 16 << 10;
/// Further large keys are read whole each time.
pub const MAX_LARGE_KEYS: usize = 500_000;
/// Past this, the stale keys are forgotten and everything is swept.
const MAX_STALE_BYTES: usize = 256 << 20;
const BYTES_PER_ENTRY: usize = 128;
/// A key that changes all the time is read again at no more than this many bytes a second.
const REREAD_RATE: f64 = 10e6;
/// A key that is due sooner might expire at the target before a command reaches it.
const SAFE_LIFETIME: i64 = 5 * 60 * 1000;

/// These change one key in a way that depends only on what it holds.
const PLAIN: &str = "append bitfield geoadd hdel hincrby hmset hset hsetnx linsert lpop lpush lpushx lrem \
    lset ltrim persist pexpireat rpop rpush rpushx sadd setbit setrange srem xack xadd xclaim xdel xgroup \
    xsetid xtrim zadd zincrby zpopmax zpopmin zrem zremrangebylex zremrangebyrank zremrangebyscore";

/// What a command calls for besides its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Keys,
    Libraries,
    /// It may have changed any key of its node.
    Node,
}

#[derive(Default)]
pub struct Backlog {
    stale: HashSet<Key>,
    /// The same keys, oldest first, each with the time since when.
    queue: VecDeque<(Key, Instant)>,
    stale_bytes: usize,
    /// It gave up keeping track.
    pub has_overflowed: bool,
    large: HashMap<Key, Large>,
    /// To be sent in this order, before anything else is written.
    pub commands: Vec<(Key, OwnedRequest)>,
}

struct Large {
    /// The target has every change up to the first mark, and none after the second that was not passed on.
    between: Option<[Mark; 2]>,
    deadline: Option<UnixMillis>,
    rests_until: Instant,
}

impl Backlog {
    /// Takes in a command that ends at `offset` in `history`.
    pub fn note(
        &mut self,
        db: usize,
        request: Request<'_>,
        (history, offset): (&str, u64),
        now: UnixMillis,
    ) -> Reach {
        let Ok((command, _)) = command::resolve(request) else { return Reach::Node };
        let name = command.name.split('|').next().unwrap_or_default();
        let places = command.keys.iter().flat_map(|spec| spec.named(request));
        let mut keys = Vec::from_iter(
            places.filter_map(|at| request.arg(at)).map(|name| Key { db, name: name.into() }),
        );
        match name {
            "publish" | "spublish" | "script" => return Reach::Keys,
            "function" => return Reach::Libraries,
            // Before version 7, Redis may pass on a script instead of its effects.
            _ if keys.is_empty() || name.starts_with("eval") => return Reach::Node,
            "move" | "copy" => keys.extend(in_other_database(request, name)),
            _ => {}
        }
        let is_plain = || keys.len() == 1 && PLAIN.split(' ').any(|it| it == name);
        if let Some(large) = self.large.get_mut(&keys[0])
            && let Some([first, last]) = &large.between
            && [first, last].iter().all(|mark| mark.history == history)
            && is_plain()
        {
            if offset <= first.offset {
                return Reach::Keys;
            }
            let lasts = |deadline: Option<UnixMillis>| {
                deadline.is_none_or(|deadline| deadline.0.saturating_sub(now.0) > SAFE_LIFETIME)
            };
            if offset > last.offset && lasts(large.deadline) {
                if name == "pexpireat" {
                    let time = UnixMillis(request.arg(2).and_then(parse_i64).unwrap_or(0));
                    large.deadline = Some(time);
                }
                self.commands.push((keys.remove(0), request.into()));
                return Reach::Keys;
            }
        }
        keys.into_iter().for_each(|key| self.mark_stale(key));
        Reach::Keys
    }

    pub fn mark_stale(&mut self, key: Key) {
        if let Some(large) = self.large.get_mut(&key) {
            large.between = None;
        }
        if self.stale_bytes > MAX_STALE_BYTES {
            (self.stale, self.queue, self.stale_bytes) = Default::default();
            self.has_overflowed = true;
        }
        if !self.stale.contains(&key) {
            self.stale_bytes += weight(&key);
            self.stale.insert(key.clone());
            self.queue.push_back((key, Instant::now()));
        }
    }

    /// Gives stale keys, oldest first and each at most once. Those that rest are passed over, unless `all`.
    pub fn drain(&mut self, all: bool) -> impl FnMut() -> Option<Key> {
        let (now, mut unseen) = (Instant::now(), self.queue.len());
        move || {
            loop {
                unseen = unseen.checked_sub(1)?;
                let (key, since) = self.queue.pop_front()?;
                if all || self.large.get(&key).is_none_or(|large| large.rests_until <= now) {
                    self.stale.remove(&key);
                    self.stale_bytes -= weight(&key);
                    return Some(key);
                }
                self.queue.push_back((key, since));
            }
        }
    }

    /// Whether it pays to learn where in the stream this key is read.
    pub fn is_large(&self, key: &Key) -> bool {
        self.large.contains_key(key)
    }

    /// The target has been given this content, which was read `between` two marks if they are known.
    pub fn wrote(&mut self, key: &Key, content: Option<&Content>, between: Option<[Mark; 2]>) {
        match content.filter(|content| content.bytes.len() >= LARGE) {
            Some(content) => {
                // A field might expire at the target before a command reaches it.
                let between = between.filter(|_| !content.has_field_deadlines());
                let rest = Duration::from_secs_f64(content.bytes.len() as f64 / REREAD_RATE);
                self.track(key.clone(), between, content.deadline, rest);
            }
            None => _ = self.large.remove(key),
        }
    }

    pub fn track(
        &mut self,
        key: Key,
        between: Option<[Mark; 2]>,
        deadline: Option<UnixMillis>,
        rest: Duration,
    ) {
        if self.large.len() < MAX_LARGE_KEYS || self.is_large(&key) {
            let between = between.filter(|_| !self.stale.contains(&key));
            self.large.insert(key, Large { between, deadline, rests_until: Instant::now() + rest });
        }
    }

    /// The target may no longer hold what it was given, or the source changed keys without naming them.
    pub fn distrust_target(&mut self) {
        self.large.values_mut().for_each(|large| large.between = None);
    }

    pub fn stale_count(&self) -> usize {
        self.queue.len()
    }

    /// Since when the key that is next has been stale.
    pub fn oldest(&self) -> Option<Instant> {
        self.queue.front().map(|(_, since)| *since)
    }
}

fn weight(key: &Key) -> usize {
    2 * key.name.len() + BYTES_PER_ENTRY
}

/// The key that `MOVE key db` or `COPY from to DB db` writes.
fn in_other_database(request: Request<'_>, name: &str) -> Option<Key> {
    let is_option = |word: &[u8]| word.eq_ignore_ascii_case(b"db");
    let (key, db) = match name {
        "move" => (request.arg(1)?, request.arg(2)?),
        _ => (request.arg(2)?, request.args().skip(3).skip_while(|it| !is_option(it)).nth(1)?),
    };
    Some(Key { db: parse_i64(db)?.try_into().ok()?, name: key.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000;

    /// Says what becomes of commands that end at offsets 1, 2 and so on: passed on, then stale.
    fn outcome(marks: [u64; 2], deadline: Option<i64>, commands: &[&str]) -> (usize, Vec<String>) {
        let (mut backlog, key) = (Backlog::default(), Key { db: 0, name: b"big".into() });
        let between = marks.map(|offset| Mark { history: "h".into(), offset });
        backlog.track(key, Some(between), deadline.map(UnixMillis), Duration::ZERO);
        for (offset, command) in (1..).zip(commands) {
            let request = OwnedRequest::new(&Vec::from_iter(command.split(' ')));
            assert_eq!(
                backlog.note(0, request.borrow(), ("h", offset), UnixMillis(0)),
                Reach::Keys
            );
        }
        let passed_on = backlog.commands.len();
        (passed_on, std::iter::from_fn(backlog.drain(false)).map(|it| it.to_string()).collect())
    }

    #[test]
    fn a_command_is_passed_on_only_if_the_target_surely_lacks_it() {
        let (pushes, stale) = (["rpush big x"; 4], vec![r#""big""#.to_owned()]);
        assert_eq!(outcome([0, 0], None, &pushes), (4, vec![]));
        assert_eq!(outcome([3, 3], Some(HOUR), &pushes), (1, vec![]));
        assert_eq!(outcome([1, 2], None, &pushes), (0, stale.clone()));
        assert_eq!(outcome([0, 0], Some(1000), &pushes), (0, stale.clone()));
        assert_eq!(outcome([0, 0], None, &["pexpireat big 9", "persist big"]), (1, stale.clone()));
        assert_eq!(outcome([0, 0], None, &["del big", "rpush big x"]), (0, stale));
    }

    #[test]
    fn every_key_that_a_command_names_goes_stale_once() {
        let commands =
            ["lmove big b left left", "move b 2", "copy b db replace db 3", "publish c m"];
        let expected =
            [r#""big""#, r#""b""#, r#""b" in database 2"#, r#""db""#, r#""db" in database 3"#];
        assert_eq!(outcome([0, 0], None, &commands), (0, expected.map(String::from).into()));
    }

    #[test]
    fn a_command_whose_keys_are_unknown_reaches_its_whole_node() {
        for command in ["flushall", "swapdb 0 1", "json.set k . 1", "eval x 1 k"] {
            let request = OwnedRequest::new(&Vec::from_iter(command.split(' ')));
            let reach = Backlog::default().note(0, request.borrow(), ("h", 1), UnixMillis(0));
            assert_eq!(reach, Reach::Node, "{command}");
        }
    }
}
