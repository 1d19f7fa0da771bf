use std::thread;
use std::time::Duration;

use slotraft_proto::aof::Fsync;

use super::{from_flags, get, set};
use crate::config::Config;

#[test]
fn get_lists_each_matching_name_once() {
    let settings = from_flags(&["--min-slaves-to-write", "2"]);
    let found = settings.get(["MIN-*-to-write", "TIMEOUT", "timeou?", "user", "nothing"]);
    let expected = [("TIMEOUT", "0"), ("min-replicas-to-write", "2"), ("min-slaves-to-write", "2")];
    assert_eq!(found, expected.map(|(name, value)| (name.to_string(), value.to_string())));
    assert_eq!(get(&settings, "proto-max-bulk-len"), "536870912");
    assert_eq!(get(&settings, "maxmemory-policy"), "noeviction");
    assert_eq!(get(&settings, "maxmemory"), "0");
}

#[test]
fn set_replaces_values_and_leaves_earlier_snapshots_alone() {
    let settings = from_flags(&["--save", "1 1"]);
    let before = settings.current();
    set(&settings, &[("APPENDFSYNC", "EverySec"), ("save", "5 6"), ("hz", "50")]).unwrap();
    assert_eq!(settings.current().appendfsync, Fsync::EverySecond);
    assert_eq!((get(&settings, "save"), get(&settings, "hz")), ("5 6".into(), "50".into()));
    assert_eq!(before.appendfsync, Fsync::Always);
}

#[test]
fn a_refused_pair_changes_nothing() {
    let settings = from_flags(&[]);
    let before = settings.get(["*"]);
    for (name, value, cause) in [
        ("databases", "2", "can't set immutable config"),
        ("logfile", "x", "can't set immutable config"),
        ("dir", "/", "can't set protected config"),
        ("dbfilename", "x", "can't set protected config"),
        ("TIMEOUT", "2", "duplicate parameter"),
        ("appendonly", "1", "argument must be 'yes' or 'no'"),
        ("appendfsync", "x", "argument(s) must be one of the following: everysec, always, no"),
        ("maxclients", "1k", "argument couldn't be parsed into an integer"),
        ("maxclients", "0", "argument must be between 1 and 4294967295 inclusive"),
        ("repl-backlog-size", "1.5mb", "argument must be a memory value"),
        ("save", "1", "Invalid save parameters"),
        ("save", "0 1", "Invalid save parameters"),
        ("rdma-port", "1", "RDMA is not supported, so rdma-port must be \"0\""),
    ] {
        assert_eq!(
            set(&settings, &[("timeout", "9"), ("hz", "9"), (name, value)]).unwrap_err(),
            format!("CONFIG SET failed (possibly related to argument '{name}') - {cause}")
        );
    }
    assert_eq!(
        set(&settings, &[("timeout", "x"), ("loadmodule", "1")]).unwrap_err(),
        "Unknown option or number of arguments for CONFIG SET - 'loadmodule'"
    );
    assert_eq!(settings.get(["*"]), before);
}

#[test]
fn a_change_is_published_only_if_it_can_be_applied() {
    let settings = from_flags(&["--appendonly", "no"]);
    let outcome = settings.set([("appendonly", "yes")], false, |new| {
        assert!(new.appendonly && !settings.current().appendonly);
        Err("the disk is full".into())
    });
    assert!(outcome.unwrap_err().to_string().ends_with("'appendonly') - the disk is full"));
    assert!(!settings.current().appendonly);
}

#[test]
fn concurrent_changes_do_not_undo_each_other() {
    let settings = &from_flags(&[]);
    thread::scope(|scope| {
        for name in ["timeout", "maxclients", "hz"] {
            scope.spawn(move || {
                for value in (1..200).map(|number| number.to_string()) {
                    let slow_apply = |_: &Config| {
                        thread::yield_now();
                        Ok(())
                    };
                    settings.set([(name, &value)], false, slow_apply).unwrap();
                    assert_eq!(get(settings, name), value);
                }
            });
        }
    });
}

#[test]
fn guarantees_follow_the_settings_and_fit_in_info() {
    for (cluster_enabled, appendonly, appendfsync, claim) in [
        (false, true, Fsync::Always, "survives a power cut"),
        (true, true, Fsync::Always, "survives a power cut on every node"),
        (false, true, Fsync::EverySecond, "a power cut can lose the last second"),
        (true, true, Fsync::No, "on all copies can lose what the OS had not flushed"),
        (false, false, Fsync::Always, "only while the process stays up"),
        (true, false, Fsync::Always, "only while one in-sync copy stays up"),
    ] {
        let config = Config { cluster_enabled, appendonly, appendfsync, ..Config::default() };
        let guarantees = config.guarantees();
        assert!(guarantees.durability.contains(claim), "{guarantees:?}");
        assert_eq!(guarantees.failover.is_some(), cluster_enabled);
        let text = guarantees.durability + &guarantees.failover.unwrap_or_default();
        assert!(!text.contains([',', ':', '\n']), "{text}");
    }
    let cluster_node_timeout = Duration::from_secs(15);
    let slow = Config { cluster_enabled: true, cluster_node_timeout, ..Config::default() };
    assert!(slow.guarantees().failover.unwrap().ends_with("about 15.5 s"));
}

#[test]
fn the_bus_keeps_its_port_when_it_turns_to_tls() {
    let settings =
        from_flags(&["--cluster-enabled", "yes", "--port", "7000", "--tls-port", "8000"]);
    set(&settings, &[("tls-cluster", "yes")]).unwrap();
    assert_eq!(get(&settings, "cluster-port"), "17000");
}
