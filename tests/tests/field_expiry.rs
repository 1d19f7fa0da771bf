//! Hash fields expire on time, once, and the same on every copy.

use std::fs;
use std::time::{Duration, SystemTime};

use slotraft_tests::{Client, Cluster, Server, Value, tools, wait_until};

/// The flags under which hashes are packed, and those under which they are tables.
const FORMS: [&[&str]; 2] = [&[], &["--hash-max-listpack-entries", "0"]];
/// Long enough for a test to do what it must before the deadline.
const LIFE: Duration = Duration::from_secs(2);

/// Returns the last reply, as a transcript would show it.
#[track_caller]
fn run(client: &mut Client, commands: &str) -> String {
    let mut last = Value::Null;
    for command in commands.split("; ") {
        last = client.call(&Vec::from_iter(command.split(' '))).unwrap();
        assert_eq!(last.error(), None, "{command}");
    }
    last.to_string()
}

fn info(client: &mut Client, field: &str) -> String {
    client.call(&["INFO"]).unwrap().field(field).unwrap_or_default().into()
}

fn outlive(life: Duration) {
    let deadline = SystemTime::now() + life;
    wait_until("the deadline passes", || SystemTime::now() > deadline);
}

#[test]
fn fields_expire_without_being_looked_up() {
    for flags in FORMS {
        let mut server = Server::start(flags);
        let mut client = server.client();
        let many = String::from_iter((0..300).map(|number| format!(" {number} v")));
        run(&mut client, &format!("HSET part kept v; HSETEX part PX 50 FIELDS 300{many}"));
        run(&mut client, "HSETEX whole PX 60 FIELDS 1 a v");
        run(&mut client, "HSETEX later EX 1000 FIELDS 2 a v b v; HPEXPIRE later 1 FIELDS 1 b");
        wait_until("they expire", || info(&mut client, "expired_subkeys") == "302");
        assert_eq!(info(&mut client, "db0"), "keys=2,expires=0,avg_ttl=0,subexpiry=1");

        // Were an expiry not logged, replay would count on from the old value.
        run(&mut client, "HINCRBY part 7 1");
        server.restart();
        assert_eq!(run(&mut server.client(), "HMGET part kept 7 8"), r#"["v", "1", (nil)]"#);
    }
}

/// The expiry thread comes by every few milliseconds, so most of these commands are there first.
#[test]
fn no_command_meets_a_field_that_is_due() {
    for flags in FORMS {
        let mut server = Server::start(&[flags, &["--appendfsync", "no"]].concat());
        let (mut client, mut replies) = (server.client(), vec![]);
        for (key, (command, expected)) in [
            ("HGET key due", "(nil)"),
            ("HLEN key", "(integer) 1"),
            ("HKEYS key", r#"["kept"]"#),
            ("HRANDFIELD key 5", r#"["kept"]"#),
            ("HSET key due 1", "(integer) 1"),
            ("HSETNX key due 1", "(integer) 1"),
            ("HDEL key due", "(integer) 0"),
            ("HINCRBY key due 1", "(integer) 1"),
            ("HINCRBYFLOAT key due 1", r#""1""#),
            ("HEXPIRE key 1000 FIELDS 1 due", "[-2]"),
            ("HPERSIST key FIELDS 1 due", "[-2]"),
            ("HGETDEL key FIELDS 1 due", "[(nil)]"),
            ("HGETEX key PERSIST FIELDS 1 due", "[(nil)]"),
            ("HSETEX key FXX FIELDS 1 due 1", "(integer) 0"),
        ]
        .repeat(3)
        .into_iter()
        .enumerate()
        {
            run(&mut client, &format!("HSET {key} kept v; HSETEX {key} PX 1 FIELDS 2 due 5 too 5"));
            outlive(Duration::from_millis(2));
            assert_eq!(
                run(&mut client, &command.replace("key", &key.to_string())),
                expected,
                "{command}"
            );
            replies.push(run(&mut client, &format!("HGET {key} due")));
        }
        assert!(server.terminate().success());
        server.restart();
        let mut client = server.client();
        for (key, reply) in replies.into_iter().enumerate() {
            assert_eq!(run(&mut client, &format!("HGET {key} due")), reply);
        }
    }
}

#[test]
fn a_hash_leaves_the_index_with_its_last_deadline() {
    for flags in FORMS {
        let server = Server::start(flags);
        let mut client = server.client();
        for ending in [
            "DEL h",
            "SET h v",
            "PEXPIREAT h 1",
            "FLUSHDB",
            "HSET h a w",
            "HDEL h a",
            "HPERSIST h FIELDS 1 a",
        ] {
            run(&mut client, "DEL h; HSET h b v; HSETEX h EX 1000 FIELDS 1 a v; EXPIRE h 2000");
            assert!(info(&mut client, "db0").ends_with("subexpiry=1"));
            run(&mut client, &format!("{ending}; SET other v"));
            assert!(info(&mut client, "db0").ends_with("subexpiry=0"), "{ending}");
        }
    }
}

#[test]
fn deadlines_that_pass_while_the_server_is_down_do_not_change_history() {
    let mut servers = FORMS.map(Server::start);
    for server in &mut servers {
        let mut client = server.client();
        run(&mut client, &format!("HSETEX h PX {} FIELDS 3 a 1 b 1 c 1", LIFE.as_millis()));
        run(&mut client, "HINCRBY h a 1; HPERSIST h FIELDS 1 a; HEXPIRE h 1000 GT FIELDS 1 b");
        run(&mut client, "HINCRBYFLOAT h c 1");
        server.kill();
    }
    outlive(LIFE);
    for server in &mut servers {
        server.restart();
        assert_eq!(run(&mut server.client(), "HMGET h a b c"), r#"["2", "1", (nil)]"#);
    }
}

#[test]
fn a_replica_hides_a_field_until_its_primary_deletes_it() {
    let cluster = Cluster::form(1, 1, &["--hash-max-listpack-value", "5"]);
    let (mut primary, mut replica) = (cluster.nodes[0].client(), cluster.nodes[1].client());
    for (key, value) in [("packed", "v"), ("table", "too-long")] {
        run(&mut primary, &format!("HSET {key} kept v"));
        run(&mut primary, &format!("HSETEX {key} PX {} FIELDS 1 due {value}", LIFE.as_millis()));
    }
    wait_until("the replica has both", || {
        run(&mut replica, "READONLY; HLEN table") == "(integer) 2"
    });
    cluster.nodes[0].freeze();
    outlive(LIFE);
    for key in ["packed", "table"] {
        for (command, expected) in [
            ("HGET key due", "(nil)"),
            ("HLEN key", "(integer) 1"),
            ("HGETALL key", r#"["kept", "v"]"#),
            ("HRANDFIELD key 5", r#"["kept"]"#),
            ("HSCAN key 0 NOVALUES", r#"["0", ["kept"]]"#),
            ("HTTL key FIELDS 2 due kept", "[-2, -1]"),
        ] {
            assert_eq!(run(&mut replica, &command.replace("key", key)), expected, "{command}");
        }
    }
    assert!(info(&mut replica, "db0").ends_with("subexpiry=2"));
    cluster.nodes[0].wake();
    wait_until("the deletions arrive", || info(&mut replica, "db0").ends_with("subexpiry=0"));
}

#[test]
fn a_snapshot_is_version_12_only_while_it_holds_field_deadlines() {
    for flags in FORMS {
        let mut server = Server::start(&[flags, &["--appendonly", "no"]].concat());
        let version_after = |server: &Server, commands| {
            run(&mut server.client(), &format!("{commands}; SAVE"));
            fs::read(server.dir().join("dump.rdb")).unwrap()[..9].to_vec()
        };
        assert_eq!(version_after(&server, "HSETEX h EX 1000 FIELDS 1 a v"), b"REDIS0012");
        server.restart();
        assert!(info(&mut server.client(), "db0").ends_with("subexpiry=1"));
        assert_eq!(version_after(&server, "HPERSIST h FIELDS 1 a"), b"REDIS0010");

        let Some(valkey) = tools::valkey_server() else { continue };
        server.set_program(valkey);
        server.restart();
        assert_eq!(run(&mut server.client(), "HGETALL h"), r#"["a", "v"]"#);
    }
}

#[test]
fn we_load_the_field_deadlines_of_valkey() {
    let Some(valkey) = tools::valkey_server() else { return };
    let mut server = Server::start_program(valkey, &["--appendonly", "no"]);
    run(&mut server.client(), "HSET h a 1 b 2; HPEXPIREAT h 4102444800123 FIELDS 1 b; SAVE");
    server.set_program(tools::slotraft());
    server.restart();
    let mut client = server.client();
    assert_eq!(run(&mut client, "HMGET h a b"), r#"["1", "2"]"#);
    assert_eq!(run(&mut client, "HPEXPIRETIME h FIELDS 2 a b"), "[-1, 4102444800123]");
}
