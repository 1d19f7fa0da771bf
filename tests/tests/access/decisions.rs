//! Random rules and calls, put to slotraft and to Redis, which must answer alike.

use std::collections::BTreeSet;

use fastrand::Rng;
use slotraft_tests::{Client, Server, Value, tools};

use crate::{call, logged_in, order};

const USERS: u64 = 60;
const KEYS: &str = "a:1 a:2 b:1 b:22 c";
const CHANNELS: &str = "news news.* news.uk sport";
const SELECTOR_RULES: &str = "~a:* ~b:? ~[ab]:1 %R~a:* %W~a:* %R~b:* %w~b:* %RW~c %R~* allkeys \
    resetkeys &news &news.* &s* allchannels resetchannels +@all +@all allcommands nocommands \
    +select|1 +GET|A:1 +config|get -config|set +client -client|id -psync %~a +nosuch";
const USER_RULES: &str = "on off nopass resetpass >one >two <one clearselectors reset \
    skip-sanitize-payload";
/// `K` stands for a key and `C` for a channel. They cover each way of finding keys and of using them.
const CALLS: &str = "GET K;SET K v;SET K v GET;SET K v IFEQ v;GETDEL K;GETEX K;STRLEN K;APPEND K v;\
    MSET K v K v;MGET K K;DEL K K;EXISTS K;TYPE K;COPY K K;RENAME K K;EXPIRE K 999;LPUSH K v;LPOP K;\
    LMOVE K K LEFT LEFT;LMPOP 2 K K LEFT;SADD K v;SINTERSTORE K K K;ZUNIONSTORE K 2 K K;HSET K f v;\
    BITFIELD K GET u8 0;BITFIELD K SET u8 0 1;BITOP AND K K;XREAD STREAMS K K 0 0;XINFO GROUPS K;\
    SORT K ALPHA;SORT K ALPHA STORE K;SORT K BY a:* ALPHA;SORT_RO K GET # ALPHA;PFCOUNT K;\
    GEORADIUS K 0 0 1 m STORE K;MSETEX 2 K v K v;DELEX K;DELEX K IFEQ v;PUBLISH C m;SPUBLISH C m;\
    EVAL return(redis.pcall('get',ARGV[1])) 1 K K;EVAL_RO return(1) 1 K;\
    EVAL return(redis.acl_check_cmd('set',ARGV[1],1)) 0 K;SELECT 0;CONFIG GET maxclients;CLIENT GETNAME;PING;ACL WHOAMI";
/// Their replies would put a connection out of step, so they are only tried.
const DRY_CALLS: &str = "SUBSCRIBE C C;PSUBSCRIBE C C;SSUBSCRIBE C;UNSUBSCRIBE C;SUNSUBSCRIBE C;\
    BLPOP K K 0;WATCH K;SELECT 1;CLIENT ID;HELLO;FLUSHALL";

/// A connection to each server.
struct Both([Client; 2]);

impl Both {
    #[track_caller]
    fn agree(&mut self, line: &str, story: &str) -> Value {
        let [ours, theirs] = self.0.each_mut().map(|client| call(client, line));
        assert!(ours == theirs, "{line}\nslotraft: {ours}\nRedis: {theirs}\nafter {story}");
        ours
    }

    /// The names that both list.
    fn common(&mut self, line: &str) -> Vec<String> {
        let [ours, theirs] = self.0.each_mut().map(|client| {
            let names = call(client, line).items().unwrap().to_vec();
            BTreeSet::from_iter(names.iter().map(|name| name.text().unwrap().to_owned()))
        });
        ours.intersection(&theirs).cloned().collect()
    }
}

fn pick<'a>(rng: &mut Rng, choices: &'a str, separator: char) -> &'a str {
    rng.choice(Vec::from_iter(choices.split(separator))).unwrap()
}

fn random_call(rng: &mut Rng, calls: &str) -> String {
    let words = pick(rng, calls, ';').split(' ').map(|word| match word {
        "K" => pick(rng, KEYS, ' '),
        "C" => pick(rng, CHANNELS, ' '),
        _ => word,
    });
    Vec::from_iter(words).join(" ")
}

fn selector_rules(rng: &mut Rng, categories: &[String]) -> String {
    let rules = (0..rng.usize(1..6)).map(|_| {
        let sign = if rng.u8(..3) == 0 { '-' } else { '+' };
        match rng.u8(..10) {
            0..2 => format!("{sign}@{}", rng.choice(categories).unwrap()),
            2 => format!("{sign}{}", pick(rng, CALLS, ';').split(' ').next().unwrap()),
            _ => pick(rng, SELECTOR_RULES, ' ').to_owned(),
        }
    });
    Vec::from_iter(rules).join(" ")
}

fn start() -> Option<[Server; 2]> {
    let flags = ["--appendonly", "no", "--save", ""];
    Some([Server::start(&flags), Server::start_program(tools::redis_server()?, &flags)])
}

#[test]
fn random_users_are_described_and_judged_as_by_redis() {
    let Some(servers) = start() else { return };
    let mut admin = Both(servers.each_ref().map(Server::client));
    let (categories, mut verdicts) = (admin.common("ACL CAT"), BTreeSet::new());
    for seed in 0..USERS {
        let (rng, mut story) = (&mut Rng::with_seed(seed), format!("seed {seed}"));
        admin.agree("ACL SETUSER ada reset on nopass", &story);
        let mut ada = Both(servers.each_ref().map(|server| logged_in(server, "ada any")));
        for _ in 0..6 {
            let rules = match rng.u8(..8) {
                0 => pick(rng, USER_RULES, ' ').to_owned(),
                1 | 2 => format!("({})", selector_rules(rng, &categories)),
                _ => selector_rules(rng, &categories),
            };
            story += &format!("; {rules}");
            admin.agree(&format!("ACL SETUSER ada {rules}"), &story);
            admin.agree("ACL GETUSER ada", &story);
            admin.agree("ACL LIST", &story);
            for _ in 0..5 {
                let (line, dry) = (random_call(rng, CALLS), random_call(rng, DRY_CALLS));
                admin.agree(&format!("ACL DRYRUN ada {dry}"), &story);
                admin.agree(&format!("ACL DRYRUN ada {line}"), &story);
                let reply = ada.agree(&line, &story).to_string();
                verdicts.extend(
                    ["command", "key", "SORT", "OK"].map(|it| reply.contains(it).then_some(it)),
                );
            }
            ada.agree(&format!("AUTH ada {}", pick(rng, "one two", ' ')), &story);
        }
        admin.agree("FLUSHALL", &story);
    }
    assert_eq!(verdicts.iter().flatten().count(), 4, "only {verdicts:?} came up");
    let [ours, theirs] = admin.0.each_mut().map(|client| {
        let stats = call(client, "INFO stats");
        let counts = ["auth", "cmd", "key", "channel"]
            .map(|kind| stats.field(&format!("acl_access_denied_{kind}")).map(String::from));
        let fields = ["count", "reason", "context", "object", "username", "entry-id"];
        let log = call(client, "ACL LOG 200").items().unwrap().to_vec();
        (counts, Vec::from_iter(log.iter().map(|it| fields.map(|name| it.get(name).cloned()))))
    });
    assert_eq!(ours, theirs);
}

#[test]
fn each_category_opens_and_closes_the_commands_that_it_does_in_redis() {
    let Some(servers) = start() else { return };
    let mut admin = Both(servers.each_ref().map(Server::client));
    let calls = Vec::from_iter(admin.common("COMMAND LIST").iter().map(|name| {
        let info = call(&mut admin.0[0], &format!("COMMAND INFO {name}"));
        let arity = info.items().unwrap()[0].items().unwrap()[1].integer().unwrap();
        let words = name.split('|').chain(std::iter::repeat("1"));
        Vec::from_iter(words.take(arity.unsigned_abs() as usize)).join(" ")
    }));
    for category in admin.common("ACL CAT") {
        for rules in [format!("-@all +@{category}"), format!("+@all -@{category}")] {
            let change = format!("ACL SETUSER ada ~* &* {rules}");
            admin.0.iter_mut().for_each(|client| order(client, &change));
            calls
                .iter()
                .for_each(|line| drop(admin.agree(&format!("ACL DRYRUN ada {line}"), &rules)));
        }
    }
}

/// A file that was written for Redis may name any of its commands.
#[test]
fn every_command_of_redis_can_be_named_in_a_rule() {
    let Some([ours, theirs]) = start() else { return };
    let (names, mut client) = (call(&mut theirs.client(), "COMMAND LIST"), ours.client());
    let mut names = Vec::from_iter(names.items().unwrap().iter().filter_map(Value::text));
    names.retain(|name| !call(&mut client, &format!("ACL SETUSER ada -{name}")).is_ok());
    assert!(names.is_empty(), "{names:?}");
}
