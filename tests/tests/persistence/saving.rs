//! When files are written, which of them a restart reads, and what happens when saving fails.

use super::*;

const NO_AOF: &[&str] = &["--appendonly", "no"];

#[test]
fn every_database_comes_back_from_a_base_and_the_log_after_it() {
    let mut server = Server::start(&[]);
    write_samples(&server, 0);
    ask(&server, &["BGREWRITEAOF"]);
    finish_jobs(&server);
    write_samples(&server, 1);
    let mut client = server.client();
    run(&mut client, &["SELECT", "1"]);
    run(&mut client, &["FLUSHDB"]);
    let expected = contents(&server);
    server.restart();
    assert!(contents(&server) == expected);

    // Data is never dropped to fit the settings.
    server.set_flags(&["--databases", "4"]);
    assert!(server.fail_to_start().contains("database 15"));
}

#[test]
fn a_key_that_expires_while_the_server_is_down_is_gone() {
    let mut server = Server::start(&[]);
    let mut client = server.client();
    run(&mut client, &["SET", "renewed", "1", "PX", "300"]);
    let renewed = run(&mut client, &["PERSIST", "renewed"]);
    run(&mut client, &["SET", "brief", "1", "PX", "300"]);
    let deadline = run(&mut client, &["PEXPIRETIME", "brief"]).integer().unwrap();
    server.kill();
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    wait_until("both first deadlines have passed", || now() > deadline);
    server.restart();
    assert_eq!(ask(&server, &["GET", "brief"]), Value::Null);
    assert_eq!(ask(&server, &["EXISTS", "renewed"]), renewed);
}

#[test]
fn the_aof_is_rewritten_once_it_has_outgrown_its_base() {
    let mut server = Server::start(&["--auto-aof-rewrite-min-size", "100kb"]);
    let value = "v".repeat(10_000);
    let overwrite =
        |server: &Server, times| (0..times).for_each(|_| drop(ask(server, &["SET", "k", &value])));
    // CONFIG SET starts any job that is due, so none can be pending afterwards.
    let rewrites_after = |server: &Server, percentage| {
        ask(server, &["CONFIG", "SET", "auto-aof-rewrite-percentage", percentage]);
        finish_jobs(server);
        count(server, "aof_rewrites")
    };
    overwrite(&server, 5);
    assert_eq!(rewrites_after(&server, "100"), 0, "it is below the least size");
    overwrite(&server, 6);
    wait_until("the AOF is rewritten", || count(&server, "aof_rewrites") == 1);
    assert!(count(&server, "aof_current_size") < 30_000);
    assert_eq!(aof_files(&server, "").len(), 3, "a manifest, a base and one increment");

    rewrites_after(&server, "0");
    overwrite(&server, 11);
    assert_eq!(rewrites_after(&server, "0"), 1, "0 turns it off");
    server.restart();
    assert_eq!(ask(&server, &["GET", "k"]), Value::bulk(&value));
}

#[test]
fn a_save_rule_needs_both_its_time_and_its_changes() {
    let mut server = Server::start(&["--appendonly", "no", "--save", "1 3 100000 1"]);
    let started = ask(&server, &["LASTSAVE"]).integer().unwrap();
    ask(&server, &["MSET", "a", "1", "b", "2"]);
    wait_until("the rule's time has passed", || {
        ask(&server, &["INFO", "server"])
            .field("uptime_in_seconds")
            .unwrap()
            .parse::<u64>()
            .unwrap()
            >= 2
    });
    assert!(!server.dir().join("dump.rdb").exists());
    assert_eq!(ask(&server, &["LASTSAVE"]), Value::Integer(started));

    ask(&server, &["SET", "c", "3"]);
    wait_until("a snapshot is saved", || ask(&server, &["LASTSAVE"]).integer().unwrap() > started);
    assert_eq!(count(&server, "rdb_changes_since_last_save"), 0);
    server.restart();
    assert_eq!(ask(&server, &["DBSIZE"]), Value::Integer(3));
}

#[test]
fn without_an_aof_a_crash_goes_back_to_the_last_snapshot() {
    let mut server = Server::start(NO_AOF);
    write_samples(&server, 0);
    ask(&server, &["SAVE"]);
    let saved = contents(&server);
    write_samples(&server, 1);
    server.restart();
    assert!(contents(&server) == saved);
    assert!(!server.dir().join("appendonlydir").exists());
    assert_eq!(count(&server, "rdb_changes_since_last_save"), 0);
}

#[test]
fn shutdown_saves_if_there_are_rules_unless_it_is_told_otherwise() {
    let cases: [(&str, &[&str], bool); 5] = [
        ("3600 1", &[], true),
        ("3600 1", &["NOW", "FORCE"], true),
        ("3600 1", &["NOSAVE"], false),
        ("", &[], false),
        ("", &["save"], true),
    ];
    for (rules, options, saves) in cases {
        let mut server = Server::start(&["--appendonly", "no", "--save", rules]);
        ask(&server, &["SET", "k", "v"]);
        shut_down(&mut server, options);
        server.restart();
        let kept = ask(&server, &["EXISTS", "k"]);
        assert_eq!(kept, Value::Integer(saves.into()), "{options:?} under {rules:?}");
    }
}

#[test]
fn a_new_aof_starts_from_the_snapshot_and_then_prevails_over_it() {
    let mut server = Server::start(NO_AOF);
    write_samples(&server, 0);
    let saved = contents(&server);
    shut_down(&mut server, &[]);
    server.set_flags(&[]);
    server.restart();
    assert!(contents(&server) == saved);

    write_samples(&server, 1);
    let logged = contents(&server);
    server.restart();
    assert!(contents(&server) == logged);
}

#[test]
fn the_aof_can_be_turned_on_and_off_while_running() {
    let mut server = Server::start(NO_AOF);
    write_samples(&server, 0);
    let mut client = server.client();
    run(&mut client, &["CONFIG", "SET", "appendonly", "yes"]);
    run(&mut client, &["SET", "k", "v"]);
    let synced = run(&mut client, &["WAITAOF", "1", "0", "0"]);
    assert_eq!(synced.items().unwrap(), [Value::Integer(1), Value::Integer(0)]);
    let logged = contents(&server);
    server.set_flags(&[]);
    server.restart();
    assert!(contents(&server) == logged);

    ask(&server, &["CONFIG", "SET", "appendonly", "no"]);
    write_samples(&server, 1);
    server.restart();
    assert!(contents(&server) == logged, "the AOF ends where it was turned off");
}

#[test]
fn shutdown_finishes_an_aof_that_was_just_turned_on() {
    let mut server = Server::start(&["--appendonly", "no", "--save", ""]);
    write_samples(&server, 0);
    let expected = contents(&server);
    ask(&server, &["CONFIG", "SET", "appendonly", "yes"]);
    shut_down(&mut server, &[]);
    server.set_flags(&[]);
    server.restart();
    assert!(contents(&server) == expected);
}

/// Makes saving fail, even for root: a file cannot replace a folder.
fn obstruct_saving(server: &Server) -> PathBuf {
    let obstacle = server.dir().join("dump.rdb");
    fs::create_dir(&obstacle).unwrap();
    let reply = server.client().call(&["SAVE"]).unwrap();
    assert!(reply.error().is_some_and(|error| error.contains("dump.rdb")), "{reply}");
    assert_eq!(status(server, "rdb_last_bgsave_status"), "err");
    obstacle
}

#[test]
fn a_failing_save_refuses_writes_and_shutdown_until_it_succeeds() {
    let mut server = Server::start(NO_AOF);
    let mut client = server.client();
    run(&mut client, &["SET", "k", "before"]);
    let obstacle = obstruct_saving(&server);
    let refusal = client.call(&["SET", "k", "refused"]).unwrap();
    assert!(refusal.error().is_some_and(|error| error.starts_with("MISCONF ")), "{refusal}");

    let refusal = client.call(&["SHUTDOWN"]).unwrap();
    assert_eq!(refusal.error(), Some("ERR Errors trying to SHUTDOWN. Check logs."));
    assert_eq!(run(&mut client, &["GET", "k"]), Value::bulk("before"));

    // The server tries again by itself.
    fs::remove_dir(obstacle).unwrap();
    wait_until("writes are accepted", || client.call(&["SET", "k", "after"]).unwrap().is_ok());
    shut_down(&mut server, &[]);
    server.restart();
    assert_eq!(ask(&server, &["GET", "k"]), Value::bulk("after"));
}

#[test]
fn an_operator_can_overrule_a_failing_save() {
    let mut server = Server::start(&[]);
    obstruct_saving(&server);
    ask(&server, &["CONFIG", "SET", "stop-writes-on-bgsave-error", "no"]);
    ask(&server, &["SET", "k", "v"]);
    shut_down(&mut server, &["FORCE"]);
    assert_eq!(server.dir().read_dir().unwrap().count(), 2, "no temporary file is left");
    server.restart();
    assert_eq!(ask(&server, &["GET", "k"]), Value::bulk("v"));
}
