//! Settings as an operator meets them: the file, flags, `CONFIG`, and what start-up says and refuses.

use std::fs;
use std::path::PathBuf;

use slotraft_tests::{Server, Value, tools};

/// A server that is not started yet, and its configuration file.
fn with_file(text: &str, flags: &[&str]) -> (Server, PathBuf) {
    let mut server = Server::prepare(tools::slotraft(), &[]);
    let path = server.dir().join("redis.conf");
    fs::write(&path, text).unwrap();
    server.set_flags(&[&[path.to_str().unwrap()], flags].concat());
    (server, path)
}

fn setting(server: &Server, name: &str) -> String {
    let reply = server.client().call(&["CONFIG", "GET", name]).unwrap();
    reply.get(name).and_then(Value::text).unwrap().into()
}

#[track_caller]
fn config(server: &Server, args: &[&str]) {
    assert_eq!(server.client().call(&[&["CONFIG"], args].concat()).unwrap(), Value::ok());
}

fn info(server: &Server, field: &str) -> Option<String> {
    server.client().call(&["INFO"]).unwrap().field(field).map(String::from)
}

#[test]
fn flags_prevail_over_the_file_and_both_take_effect() {
    let text = "# Ours.\nmaxclients 100\ndatabases 2\ndbfilename \"my data.rdb\"\nio-threads 3\n";
    let (mut server, path) = with_file(text, &["--maxclients", "200", "--save", "60", "5"]);
    server.restart();
    assert_eq!(setting(&server, "maxclients"), "200");
    assert_eq!(setting(&server, "save"), "60 5");
    assert_eq!(info(&server, "slotraft_workers").unwrap(), "3");
    assert_eq!(info(&server, "config_file").as_deref(), path.to_str());
    assert_eq!(info(&server, "process_id").unwrap(), server.pid().to_string());
    assert_eq!(info(&server, "tcp_port").unwrap(), server.port().to_string());

    let mut client = server.client();
    assert!(client.call(&["SELECT", "1"]).unwrap().is_ok());
    assert!(client.call(&["SELECT", "2"]).unwrap().error().is_some());
    assert!(client.call(&["SAVE"]).unwrap().is_ok());
    assert!(server.dir().join("my data.rdb").exists());
}

#[test]
fn a_change_outlives_a_restart_only_once_it_is_rewritten() {
    let (mut server, path) = with_file("# Keep this.\nmaxclients 100\n", &[]);
    let change = ["SET", "maxclients", "50", "appendfsync", "everysec", "save", ""];
    let settings =
        |server: &Server| ["maxclients", "appendfsync", "save"].map(|it| setting(server, it));
    server.restart();
    let (original, first_run) = (settings(&server), info(&server, "run_id"));
    config(&server, &change);
    server.restart();
    assert_eq!(settings(&server), original);
    assert_ne!(info(&server, "run_id"), first_run);

    config(&server, &change);
    config(&server, &["REWRITE"]);
    server.restart();
    assert_eq!(settings(&server), ["50", "everysec", ""]);
    let text = fs::read_to_string(path).unwrap();
    assert!(text.starts_with("# Keep this.\nmaxclients 50\n"), "{text}");
}

#[test]
fn a_directive_that_cannot_be_honoured_stops_start_up() {
    for line in ["colour blue", "maxclients many", "hash-seed secret", "rdma-port 1"] {
        let (mut server, path) = with_file(&format!("timeout 0\n{line}\n"), &[]);
        let (complaint, (name, _)) = (server.fail_to_start(), line.split_once(' ').unwrap());
        assert!(complaint.contains(&format!("{}, line 2", path.display())), "{complaint}");
        assert!(complaint.contains(name), "{complaint}");
        assert_eq!(server.dir().read_dir().unwrap().count(), 1, "nothing is written");
    }
    let complaint = Server::prepare(tools::slotraft(), &["--colour", "blue"]).fail_to_start();
    assert!(complaint.contains("command line") && complaint.contains("colour"), "{complaint}");
}

#[test]
fn config_set_refuses_what_it_cannot_honour() {
    let server = Server::start(&[]);
    for (name, value) in [("hash-seed", "secret"), ("rdma-port", "1"), ("dir", ".."), ("port", "1")]
    {
        let before = setting(&server, name);
        let reply = server.client().call(&["CONFIG", "SET", name, value]).unwrap();
        assert!(reply.error().is_some_and(|error| error.contains(name)), "{reply}");
        assert_eq!(setting(&server, name), before);
    }
}

#[test]
fn a_directive_without_meaning_is_accepted_and_reported() {
    let (mut server, _) = with_file("hz 50\n", &["--repl-diskless-sync-delay", "0"]);
    server.restart();
    assert!(server.log().contains("no meaning here: hz, repl-diskless-sync-delay"));
    assert_eq!(setting(&server, "hz"), "50");
}

#[test]
fn two_servers_cannot_share_a_folder() {
    let mut first = Server::start(&[]);
    let mut second = Server::prepare(tools::slotraft(), &["--dir", first.dir().to_str().unwrap()]);
    let complaint = second.fail_to_start();
    assert!(complaint.contains("another server is using"), "{complaint}");
    assert!(first.client().call(&["SET", "k", "v"]).unwrap().is_ok());

    // No lock is left behind, even by a crash.
    first.kill();
    second.restart();
    assert_eq!(second.client().call(&["GET", "k"]).unwrap(), Value::bulk("v"));
}

#[test]
fn the_log_and_info_say_what_the_settings_guarantee() {
    let cases: [(&[&str], &str); 4] = [
        (&[], "survives a power cut"),
        (&["--appendfsync", "everysec"], "a power cut can lose the last second"),
        (&["--appendonly", "no"], "goes back to the last snapshot if there is one"),
        (&["--cluster-enabled", "yes"], "survives a power cut on every node"),
    ];
    for (flags, ending) in cases {
        let server = Server::start(flags);
        let durability = info(&server, "slotraft_durability").unwrap();
        assert!(durability.ends_with(ending), "{durability}");
        assert!(server.log().contains(&format!("Durability: {durability}\n")));
        let failover = info(&server, "slotraft_failover");
        assert_eq!(failover.is_some(), flags.contains(&"--cluster-enabled"));
        assert!(failover.is_none_or(|it| server.log().contains(&format!("Failover: {it}\n"))));
    }
}

#[test]
fn the_guarantees_in_info_follow_config_set() {
    let server = Server::start(&["--cluster-enabled", "yes"]);
    config(&server, &["SET", "appendfsync", "no", "cluster-node-timeout", "15000"]);
    assert!(info(&server, "slotraft_durability").unwrap().ends_with("the OS had not flushed"));
    assert!(info(&server, "slotraft_failover").unwrap().ends_with("15.5 s"));
}

#[test]
fn a_keepalive_longer_than_the_system_allows_shuts_no_client_out() {
    let server = Server::start(&[]);
    config(&server, &["SET", "tcp-keepalive", "86400"]);
    assert_eq!(setting(&server, "tcp-keepalive"), "86400");
}
