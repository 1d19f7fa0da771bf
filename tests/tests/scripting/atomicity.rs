//! Scripts on different workers never show each other half done, and never deadlock.

use std::thread;

use super::*;

/// Writes its key, waits for [`Stage::open`] while calling `ARGV[2]`, and then writes the key `ARGV[1]`.
const MIDWAY: &str = "
    local first = redis.call('incr', KEYS[1])
    while ARGV[2] and redis.call('pubsub', 'numpat') == 0 do redis.call(ARGV[2], 'x') end
    return {first, redis.call('incr', ARGV[1])}";

/// A server with a worker for each connection, on which scripts can be held midway.
struct Stage {
    server: Server,
    actors: [Client; 2],
    director: Client,
}

impl Stage {
    fn new(flags: &[&str]) -> Stage {
        let server =
            Server::start(&[&["--io-threads", "8", "--busy-reply-threshold", "0"], flags].concat());
        let (actors, director) = ([server.client(), server.client()], server.client());
        Stage { server, actors, director }
    }

    fn wait_until_called(&mut self, command: &str) {
        wait_until("the script is midway", || {
            let stats = run(&mut self.director, &["INFO", "commandstats"]);
            stats.field(&format!("cmdstat_{command}")).is_some()
        });
    }

    /// Lets the scripts go on, and returns their replies.
    fn open(&mut self) -> [Value; 2] {
        let mut subscriber = self.server.client();
        run(&mut subscriber, &["PSUBSCRIBE", "*"]);
        self.actors.each_mut().map(|actor| actor.receive().unwrap())
    }
}

fn pair(first: i64, second: i64) -> Value {
    Value::Array(vec![Value::Integer(first), Value::Integer(second)])
}

#[test]
fn scripts_that_each_want_the_others_key_run_in_turn() {
    let mut stage = Stage::new(&[]);
    // However long a script has kept to its keys, it may leave them the next time.
    (0..2000).for_each(|_| stage.director.send(&["EVAL", MIDWAY, "1", "c", "c"]).unwrap());
    (0..2000).for_each(|_| _ = stage.director.receive().unwrap());
    stage.actors[0].send(&["EVAL", MIDWAY, "1", "a", "b", "echo"]).unwrap();
    stage.wait_until_called("echo");
    stage.actors[1].send(&["EVAL", MIDWAY, "1", "b", "a", "ping"]).unwrap();
    assert_eq!(run(&mut stage.director, &["SET", "bystander", "served"]), Value::ok());
    assert_eq!(stage.open(), [pair(1, 1), pair(2, 2)]);
}

#[test]
fn trusted_scripts_run_side_by_side() {
    let mut stage = Stage::new(&["--lua-trust-after", "1"]);
    run(&mut stage.director, &["EVAL", MIDWAY, "1", "{c}1", "{c}2"]);
    stage.actors[0].send(&["EVAL", MIDWAY, "1", "{a}1", "{a}2", "echo"]).unwrap();
    stage.actors[1].send(&["EVAL", MIDWAY, "1", "{b}1", "{b}2", "ping"]).unwrap();
    stage.wait_until_called("echo");
    stage.wait_until_called("ping");
    assert_eq!(stage.open(), [pair(1, 1), pair(1, 1)]);
}

#[test]
fn of_two_trusted_scripts_that_cross_one_gives_way_and_trust_is_lost() {
    let mut stage = Stage::new(&["--lua-trust-after", "1"]);
    run(&mut stage.director, &["EVAL", MIDWAY, "1", "c", "c"]);
    stage.actors[0].send(&["EVAL", MIDWAY, "1", "a", "b", "echo"]).unwrap();
    stage.actors[1].send(&["EVAL", MIDWAY, "1", "b", "a", "ping"]).unwrap();
    stage.wait_until_called("echo");
    stage.wait_until_called("ping");
    let mut replies = stage.open();
    replies.sort_by_key(|reply| reply.error().is_some());
    assert_eq!(replies[0], pair(1, 2));
    assert!(replies[1].error().unwrap().contains("could not lock a key"), "{}", replies[1]);

    wait_until("the gate is shut", || {
        run(&mut stage.director, &["PUBSUB", "NUMPAT"]) == Value::Integer(0)
    });
    stage.actors[0].send(&["EVAL", MIDWAY, "1", "d", "e", "type"]).unwrap();
    stage.wait_until_called("type");
    stage.actors[1].send(&["EVAL", MIDWAY, "1", "e", "d", "ping"]).unwrap();
    assert_eq!(stage.open(), [pair(1, 1), pair(2, 2)]);
}

#[test]
fn a_trusted_script_that_strays_has_its_effects_once() {
    let server = Server::start(&["--lua-trust-after", "1"]);
    let mut client = server.client();
    let before_writing = "pcall(redis.call, 'get', ARGV[1]) return redis.call('incr', KEYS[1])";
    let after_writing = "local n = redis.call('incr', KEYS[1]) redis.call('get', ARGV[1]) return n";
    let everywhere = "local n = redis.call('incr', KEYS[1]) if ARGV[1] == 'far' then redis.call('keys', '*') end return n";
    for (key, script) in [("a", before_writing), ("b", after_writing), ("c", everywhere)] {
        assert_eq!(run(&mut client, &["EVAL", script, "1", key, key]), Value::Integer(1));
        assert_eq!(run(&mut client, &["EVAL", script, "1", key, "far"]), Value::Integer(2));
    }
}

#[test]
fn transfers_between_declared_and_undeclared_keys_keep_the_total() {
    const ACCOUNTS: [&str; 5] = ["a", "b", "c", "d", "e"];
    let server =
        Server::start(&["--io-threads", "4", "--appendfsync", "no", "--lua-trust-after", "5"]);
    let transfer =
        |to: &str| format!("redis.call('decr', KEYS[1]) return redis.call('incr', {to})");
    let (declared, undeclared) = (transfer("KEYS[2]"), transfer("ARGV[1]"));
    run(&mut server.client(), &["MSET", "a", "0", "b", "0", "c", "0", "d", "0", "e", "0"]);
    thread::scope(|scope| {
        for seed in 0..6 {
            let (mut client, mut random) = (server.client(), fastrand::Rng::with_seed(seed));
            let (declared, undeclared) = (&declared, &undeclared);
            scope.spawn(move || {
                for _ in 0..300 {
                    let mut accounts = ACCOUNTS;
                    random.shuffle(&mut accounts);
                    let [from, to, ..] = accounts;
                    match random.u8(..20) {
                        0..6 => drop(run(&mut client, &["EVAL", declared, "2", from, to])),
                        6..12 => drop(run(&mut client, &["EVAL", undeclared, "1", from, to])),
                        12..15 => {
                            run(&mut client, &["MULTI"]);
                            run(&mut client, &["EVAL", undeclared, "1", from, to]);
                            let replies = run(&mut client, &["EXEC"]);
                            assert!(replies.items().unwrap()[0].integer().is_some(), "{replies}");
                        }
                        15 => assert_eq!(run(&mut client, &["DBSIZE"]), Value::Integer(5)),
                        _ => {
                            let balances = run(&mut client, &[&["MGET"][..], &ACCOUNTS].concat());
                            let balances = balances.items().unwrap().iter();
                            let total: i64 =
                                balances.map(|it| it.text().unwrap().parse::<i64>().unwrap()).sum();
                            assert_eq!(total, 0);
                        }
                    }
                }
            });
        }
    });
}

#[test]
fn every_worker_sees_a_flush_and_a_replaced_function() {
    let server = Server::start(&["--io-threads", "3"]);
    let mut clients = [(); 3].map(|()| server.client());
    for version in 1..=2 {
        let digest = load(&mut clients[0], "return 1");
        run(
            &mut clients[0],
            &["FUNCTION", "LOAD", "REPLACE", &library("f", &format!("return {version}"))],
        );
        for client in &mut clients {
            assert_eq!(run(client, &["EVALSHA", &digest, "0"]), Value::Integer(1));
            assert_eq!(run(client, &["FCALL", "f", "0"]), Value::Integer(version));
        }
        run(&mut clients[0], &["SCRIPT", "FLUSH"]);
        clients
            .iter_mut()
            .for_each(|client| refused(client, &["EVALSHA", &digest, "0"], "NOSCRIPT"));
    }
}
