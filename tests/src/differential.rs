//! Sends the same random commands to slotraft and to Redis, and expects the same replies and events.
//!
//! Transcripts hold the cases that someone thought of. This finds the rest: odd combinations of
//! options, the order of errors, the last digit of a float. Afterwards, the data must survive each
//! way of copying it: our AOF and RDB file, read by either server, Redis's RDB file and a replica.
//!
//! Commands come in *episodes*, each on three fresh keys. That keeps values and a failure's history
//! short, and leaves many values to copy. `SEED=n` tries another sequence.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;

use fastrand::Rng;

use crate::client::encode;
use crate::following::{catch_up, follow, info};
use crate::{Client, Cluster, Server, Value, tools, wait_until};

type Words = Vec<String>;
/// The replies to each reading of each key.
type Contents = BTreeMap<Words, Value>;

/// What is read of every key, whatever its family.
const COMMON_READS: &[&str] = &["TYPE key", "PEXPIRETIME key", "GET key"];

/// Every class of events but `expired`, whose moment is each server's own choice.
const EVENTS: &str = "ETg$lshztmnoc";
/// Published after each command, so that a subscriber can tell whose events are whose.
const END_OF_COMMAND: [&str; 3] = ["PUBLISH", "__end", ""];

/// One family's random commands. Start from [`Suite::DEFAULT`].
pub struct Suite {
    /// A word in lower case stands for a random argument of that kind. After ` | ` come the options, of
    /// which any few are added in any order, and after a second ` | ` the words that end the command.
    pub shapes: &'static [&'static str],
    /// Shapes whose effect rests on chance or the clock. They run last, and are not compared with
    /// Redis: only our copies must agree on what they did.
    pub unpredictable: &'static [&'static str],
    /// Whether a follower of Redis can agree on those too. It cannot where Redis sends it the command and
    /// not the effect.
    pub follows_unpredictable: bool,
    /// Makes an argument of one of the family's own kinds, or several with tabs between them. The kinds
    /// `key`, `text`, `integer`, `time`, `float` and `noise` have defaults.
    pub argument: fn(&mut Rng, &str) -> Option<String>,
    /// Takes out of a command's reply what may rightly differ, such as the order of a set.
    pub settle: fn(&[String], Value) -> Value,
    /// Commands that together show all that `key` holds. Their replies are settled too.
    pub reads: &'static [&'static str],
    /// Whether a command's events must come in Redis's order. Misses in the order of a set need not.
    pub orders_events: bool,
    /// For all the servers, such as low thresholds.
    pub flags: &'static [&'static str],
    pub episodes: usize,
    pub commands_per_episode: usize,
}

impl Suite {
    pub const DEFAULT: Suite = Suite {
        shapes: &[],
        unpredictable: &[],
        follows_unpredictable: true,
        argument: |_, _| None,
        settle: |_, reply| reply,
        reads: &[],
        orders_events: true,
        flags: &[],
        episodes: 400,
        commands_per_episode: 25,
    };

    pub fn run(&self) {
        let Some(redis) = tools::redis_server() else { return };
        let seed = env::var("SEED").map_or(0, |seed| seed.parse().expect("SEED is not a number"));
        println!("SEED={seed}");
        let mut random = Rng::with_seed(seed);
        let [compared, unpredictable] = [self.shapes, self.unpredictable].map(|shapes| {
            let count = if shapes.is_empty() { 0 } else { self.episodes };
            Vec::from_iter((0..count).map(|number| self.episode(&mut random, shapes, number)))
        });

        let mut ours = Server::start(&self.flags_with_aof("yes"));
        let mut theirs = Server::start_program(&redis, &self.flags_with_aof("no"));
        let mut our_follower = Server::start(&self.flags_with_aof("yes"));
        let [their_follower, their_replica] =
            [(); 2].map(|()| Server::start_program(&redis, &self.flags_with_aof("no")));
        follow(&their_replica, &theirs);
        follow(&our_follower, &theirs);
        follow(&their_follower, &ours);
        self.compare_replies(&ours, &theirs, &compared);
        let held = self.contents(&theirs);
        assert_same("slotraft", &self.contents(&ours), &held);
        if self.follows_unpredictable {
            play(&theirs, &unpredictable);
        }
        // Redis keeps a few changes from its replicas, so its own replica is the measure.
        catch_up(&their_replica, &theirs);
        let copied = self.contents(&their_replica);
        self.check_follower("slotraft following Redis", &our_follower, &theirs, &copied);
        self.check_start("its restart", &mut our_follower, &tools::slotraft(), "yes", &copied);
        drop((our_follower, their_replica));
        let held = self.contents(&theirs);
        save(&theirs);
        self.check_start("slotraft on Redis's RDB", &mut theirs, &tools::slotraft(), "no", &held);

        play(&ours, &unpredictable);
        let held = self.contents(&ours);
        self.check_follower("Redis following slotraft", &their_follower, &ours, &held);
        drop(their_follower);
        self.check_start("a restart from the AOF", &mut ours, &tools::slotraft(), "yes", &held);
        save(&ours);
        assert!(ours.terminate().success());
        self.check_start("Redis on our AOF", &mut ours, &redis, "yes", &held);
        self.check_start("a restart from the RDB", &mut ours, &tools::slotraft(), "no", &held);
        self.check_start("Redis on our RDB", &mut ours, &redis, "no", &held);
        self.check_replica(&[compared, unpredictable].concat());
    }

    fn flags_with_aof(&self, appendonly: &'static str) -> Vec<&'static str> {
        [&["--appendonly", appendonly, "--appendfsync", "no", "--save", ""], self.flags].concat()
    }

    /// Every other episode is in RESP3.
    fn compare_replies(&self, ours: &Server, theirs: &Server, episodes: &[Vec<Words>]) {
        let mut pairs = ["2", "3"].map(|protocol| {
            [ours, theirs].map(|server| {
                let mut client = server.client();
                client.call(&["HELLO", protocol]).expect("HELLO is answered");
                client
            })
        });
        let mut subscribers = [ours, theirs].map(subscriber);
        for (number, episode) in episodes.iter().enumerate() {
            let [ours, theirs] = [0, 1].map(|side| {
                self.outcomes(&mut pairs[number % 2][side], &mut subscribers[side], episode)
            });
            if let Some(last) = (0..episode.len()).find(|&index| ours[index] != theirs[index]) {
                let history = Vec::from_iter(episode[..=last].iter().map(|it| format!("{it:?}")));
                let [ours, theirs] = [&ours[last], &theirs[last]]
                    .map(|(reply, events)| format!("{reply}, with the events {events:?}"));
                panic!("after\n{}\nslotraft: {ours}\n   Redis: {theirs}", history.join("\n"));
            }
        }
    }

    /// Each command's reply, and the events that it raised.
    fn outcomes(
        &self,
        client: &mut Client,
        subscriber: &mut Client,
        commands: &[Words],
    ) -> Vec<(Value, Vec<String>)> {
        let end = Words::from(END_OF_COMMAND.map(String::from));
        let marked = Vec::from_iter(commands.iter().flat_map(|it| [it.clone(), end.clone()]));
        let replies = self.replies(client, &marked).into_iter().step_by(2);
        let mut next_event = || match subscriber.receive().expect("a message arrives").items() {
            Some([.., channel, _]) if channel.text() == Some(END_OF_COMMAND[1]) => None,
            Some([.., channel, message]) => Some(format!("{channel} {message}").replace('"', "")),
            other => panic!("{other:?} is not a message"),
        };
        let with_events = |reply| {
            let mut events = Vec::from_iter(std::iter::from_fn(&mut next_event));
            if !self.orders_events {
                events.sort();
            }
            (reply, events)
        };
        replies.map(with_events).collect()
    }

    /// Kills the server, and starts `program` on its files.
    fn check_start(
        &self,
        name: &str,
        server: &mut Server,
        program: &Path,
        appendonly: &'static str,
        held: &Contents,
    ) {
        server.set_flags(&self.flags_with_aof(appendonly));
        server.set_program(program);
        server.restart();
        assert_same(name, &self.contents(server), held);
    }

    fn check_follower(&self, name: &str, follower: &Server, source: &Server, held: &Contents) {
        catch_up(follower, source);
        assert_eq!(info(source, "sync_partial_ok"), "0", "{name} lost its link");
        assert_same(name, &self.contents(follower), held);
    }

    fn check_replica(&self, episodes: &[Vec<Words>]) {
        let cluster = Cluster::form(1, 1, &self.flags_with_aof("yes"));
        let [primary, replica] = [&cluster.nodes[0], &cluster.nodes[1]];
        play(primary, episodes);
        primary.client().call(&["SET", "{t}end", "reached"]).expect("SET is answered");
        let mut reader = reader(replica);
        wait_until("the replica has applied everything", || {
            reader.call(&["GET", "{t}end"]).is_ok_and(|reply| reply == Value::bulk("reached"))
        });
        assert_same("the replica", &self.contents(replica), &self.contents(primary));
    }

    fn contents(&self, server: &Server) -> Contents {
        let (mut client, mut contents) = (reader(server), Contents::new());
        for episode in 0..self.episodes {
            let reads = keys(episode).map(|key| {
                let read = |shape: &&str| {
                    shape
                        .split(' ')
                        .map(|word| if word == "key" { &key } else { word }.into())
                        .collect()
                };
                Vec::<Words>::from_iter(COMMON_READS.iter().chain(self.reads).map(read))
            });
            let reads = reads.concat();
            let replies = self.replies(&mut client, &reads);
            contents.extend(reads.into_iter().zip(replies));
        }
        contents
    }

    fn replies(&self, client: &mut Client, commands: &[Words]) -> Vec<Value> {
        let replies = commands.iter().zip(pipeline(client, commands));
        replies.map(|(command, reply)| (self.settle)(command, reply)).collect()
    }

    fn episode(&self, random: &mut Rng, shapes: &[&str], number: usize) -> Vec<Words> {
        let keys = keys(number);
        (0..self.commands_per_episode).map(|_| self.command(random, shapes, &keys)).collect()
    }

    fn command(&self, random: &mut Rng, shapes: &[&str], keys: &[String]) -> Words {
        let mut sections = shapes[random.usize(..shapes.len())].split(" | ");
        let mut parts = Vec::from_iter(sections.next());
        let options = Vec::from_iter(sections.next().unwrap_or_default().split(", "));
        parts.extend((0..random.usize(0..=3)).map(|_| options[random.usize(..options.len())]));
        parts.extend(sections);
        let mut words = vec![];
        for word in parts.iter().flat_map(|part| part.split_whitespace()) {
            let argument = match word {
                "key" => keys[random.usize(..keys.len())].clone(),
                _ => (self.argument)(random, word).unwrap_or_else(|| argument(random, word)),
            };
            words.extend(argument.split('\t').map(String::from));
        }
        words
    }
}

/// They share a hash tag, so that a cluster takes any command on them.
fn keys(episode: usize) -> [String; 3] {
    ["a", "b", "c"].map(|name| format!("{{t}}{episode}{name}"))
}

/// A connection that a replica would serve too. A lone server refuses the command, which does no harm.
fn reader(server: &Server) -> Client {
    let mut client = server.client();
    client.call(&["READONLY"]).expect("READONLY is answered");
    client
}

fn subscriber(server: &Server) -> Client {
    let mut client = server.client();
    let set = client.call(&["CONFIG", "SET", "notify-keyspace-events", EVENTS]);
    assert_eq!(set.expect("CONFIG is answered"), Value::ok());
    client.call(&["PSUBSCRIBE", "__*"]).expect("PSUBSCRIBE is answered");
    client
}

fn save(server: &Server) {
    assert_eq!(server.client().call(&["SAVE"]).expect("SAVE is answered"), Value::ok());
}

fn play(server: &Server, episodes: &[Vec<Words>]) {
    let mut client = server.client();
    episodes.iter().for_each(|episode| drop(pipeline(&mut client, episode)));
}

fn pipeline(client: &mut Client, commands: &[Words]) -> Vec<Value> {
    let bytes = Vec::from_iter(commands.iter().flat_map(|command| encode(command)));
    let replies =
        client.send_raw(&bytes).and_then(|()| commands.iter().map(|_| client.receive()).collect());
    replies.unwrap_or_else(|error| panic!("{error}, somewhere in {commands:?}"))
}

fn assert_same(copy: &str, found: &Contents, expected: &Contents) {
    for (read, expected) in expected {
        assert_eq!(&found[read], expected, "{copy} is on the left, and differs in {read:?}");
    }
}

fn argument(random: &mut Rng, word: &str) -> String {
    match word {
        "text" => letters(random, "xyz", 5),
        "integer" if random.u8(..5) == 0 => {
            one_of(random, "9223372036854775807 -9223372036854775807 -9223372036854775808 01")
        }
        "integer" => random.i8(-9..=9).to_string(),
        // Deadlines are absolute, so that the servers' clocks do not show.
        "time" => one_of(random, "-1 0 1 4102444800000 4102444800500 9223372036854775807 soon"),
        "float" => float(random),
        "noise" => letters(random, "0019.+-expinf ", 6),
        keyword => keyword.into(),
    }
}

fn float(random: &mut Rng) -> String {
    let sign = if random.bool() { "-" } else { "" };
    let digits =
        format!("{}.{}", letters(random, "0123456789", 6), letters(random, "0123456789", 24));
    match random.u8(..20) {
        0 => format!("{sign}inf"),
        1 => format!("{sign}{digits}e{}", one_of(random, "4926 4931 -4940 -4953 99999999999")),
        2..=4 => format!("{sign}0x{digits}p{}", random.i8(..)),
        5..=9 => format!("{sign}{digits}e{}", random.i8(-30..30)),
        _ => format!("{sign}{digits}"),
    }
}

/// One of the words that spaces separate.
pub fn one_of(random: &mut Rng, words: &str) -> String {
    let words = Vec::from_iter(words.split(' '));
    words[random.usize(..words.len())].into()
}

/// Up to `most` letters from an ASCII alphabet.
pub fn letters(random: &mut Rng, alphabet: &str, most: usize) -> String {
    let len = random.usize(..=most);
    (0..len).map(|_| char::from(alphabet.as_bytes()[random.usize(..alphabet.len())])).collect()
}

/// Sorts a set, a map, or an array whose elements belong together in runs of `width`.
pub fn sorted(reply: Value, width: usize) -> Value {
    let sort = |items: Vec<Value>| {
        let mut runs = Vec::from_iter(items.chunks(width));
        runs.sort();
        runs.concat()
    };
    match reply {
        Value::Array(items) => Value::Array(sort(items)),
        Value::Set(items) => Value::Set(sort(items)),
        Value::Map(mut pairs) => {
            pairs.sort();
            Value::Map(pairs)
        }
        other => other,
    }
}
