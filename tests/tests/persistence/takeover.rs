//! Starting in a folder that Redis or Valkey has used.

use std::path::Path;

use slotraft_tests::tools;

use super::every_type::{Peer, assert_same, words};
use super::*;

const MANIFEST: &str = "appendonlydir/appendonly.aof.manifest";

/// Every file under a folder, by its path within it.
fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        match fs::read(entry.path()) {
            Ok(bytes) => found.extend([(name, bytes)]),
            Err(_) => {
                found.extend(files(&entry.path()).into_iter().map(|it| (name.join(it.0), it.1)))
            }
        }
    }
    found
}

fn commands(lines: &str) -> Vec<u8> {
    lines.split(';').flat_map(|line| encode(&words(line.trim()))).collect()
}

fn with_files(files: &[(&str, &[u8])]) -> Server {
    let server = Server::prepare(tools::slotraft(), &[]);
    for (name, bytes) in files {
        let path = server.dir().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
    }
    server
}

#[track_caller]
fn assert_refused(server: &mut Server, cause: &str) {
    let (before, complaint) = (files(server.dir()), server.fail_to_start());
    assert!(complaint.contains(cause), "{complaint}");
    assert!(files(server.dir()) == before);
}

#[test]
fn a_multi_part_aof_is_taken_over_and_its_files_are_kept() {
    for peer in Peer::all() {
        let flags = ["--appendonly", "yes", "--aof-timestamp-enabled", "yes"];
        let mut server = Server::start_program(&peer.program, &flags);
        write_samples(&server, 0);
        ask(&server, &["SAVE"]);
        peer.fill(&server);
        ask(&server, &["BGREWRITEAOF"]);
        finish_jobs(&server);
        ask(
            &server,
            &["EVAL", "redis.call('INCR', 'a'); redis.call('SPOP', 'set:texts-100')", "0"],
        );
        let expected = peer.everything(&server);
        shut_down(&mut server, &["NOSAVE"]);
        let originals = files(server.dir());

        server.set_program(tools::slotraft());
        server.set_flags(&[]);
        server.restart();
        ask(&server, &["DEL", "a"]);
        ask(&server, &["INCR", "a"]);
        server.restart();
        assert_same(&peer.everything(&server), &expected);
        assert!(files(&server.dir().join("redis-originals")) == originals);
    }
}

#[test]
fn a_single_file_loads_with_or_without_a_preamble() {
    let old = commands(
        "SELECT 0; SETEX brief 5000 v; HMSET hash a 1; EXPIRE hash 5000; RPUSH list a b; \
         MULTI; RPOPLPUSH list other; SELECT 1; SET far 1; EXEC; SELECT 0; SET gone 1; EXPIREAT gone 1; \
         EVAL redis.call('INCRBY',KEYS[1],ARGV[1])redis.call('PUBLISH','c','m') 1 n 5",
    );
    let failing = "redis.call('INCR','n') redis.call('SELECT',1) redis.call('LPOP','far')";
    let old =
        [b"#TS:1\r\n".into(), old, encode(&["EVAL", failing, "0"]), commands("INCR n")].concat();
    let preamble = b"REDIS0009\x00\x01n\x0210\xFF\0\0\0\0\0\0\0\0";
    for (start, n) in [(&b""[..], "7"), (preamble, "17")] {
        let mut server = with_files(&[("appendonly.aof", &[start, &old].concat())]);
        server.restart();
        assert_eq!(ask(&server, &["GET", "n"]), Value::bulk(n));
        assert_eq!(
            ask(&server, &words("EXISTS brief hash list other gone far")),
            Value::Integer(4)
        );
        assert!((4000..=5000).contains(&ask(&server, &["TTL", "hash"]).integer().unwrap()));
        assert!(!server.dir().join("appendonly.aof").exists());
    }
}

#[test]
fn an_unfinished_command_or_transaction_at_the_end_is_left_out() {
    for tail in [&commands("INCR n")[..15], &commands("MULTI; INCR n"), &[0; 100]] {
        let mut server = with_files(&[("appendonly.aof", &[&commands("INCR n"), tail].concat())]);
        server.restart();
        assert_eq!(ask(&server, &["GET", "n"]), Value::bulk("1"));
        assert!(server.log().contains(&format!("ends in {} bytes", tail.len())));
    }
}

#[test]
fn each_part_starts_in_database_zero_and_only_the_last_may_be_cut() {
    let manifest = b"file one seq 1 type i\nfile two seq 2 type i\n";
    let with_first = |first: &[u8]| {
        let second = ("appendonlydir/two", &commands("INCR n")[..]);
        let stale = ("appendonly.aof", &commands("SET n 100")[..]);
        with_files(&[(MANIFEST, manifest), ("appendonlydir/one", first), second, stale])
    };
    let first = commands("INCR n; SELECT 5");
    let mut server = with_first(&first);
    server.restart();
    assert_eq!(ask(&server, &["GET", "n"]), Value::bulk("2"));
    assert_refused(&mut with_first(&first[..first.len() - 1]), "is not the last file");
}

#[test]
fn an_aof_that_cannot_be_loaded_whole_is_left_untouched() {
    for (tail, cause) in [
        (b"junk\r\n".into(), "at offset 21: not the start of a command"),
        (commands("JSON.SET k $ 1"), "JSON.SET"),
        (commands("EVAL redis.pcall('BF.ADD','k',1) 0"), "BF.ADD"),
        (commands("SET k v NEWOPTION"), "at offset 21: SET failed"),
        (commands("SELECT 16"), "beyond `databases`"),
    ] {
        let log = [commands("INCR n"), tail, commands("INCR n")].concat();
        assert_refused(&mut with_files(&[("appendonly.aof", &log)]), cause);
    }
}

#[test]
fn the_folder_of_a_redis_cluster_node_is_left_untouched() {
    let Some(redis) = tools::redis_server() else { return };
    let cluster = ["--cluster-enabled", "yes"];
    for (name, is_told) in [("nodes.conf", false), ("nodes-7000.conf", false), ("state", true)] {
        let named = ["--cluster-config-file", name];
        let mut server = Server::start_program(&redis, &[cluster, named].concat());
        shut_down(&mut server, &["SAVE"]);
        server.set_program(tools::slotraft());
        for flags in [&[][..], &cluster] {
            server.set_flags(&[flags, if is_told { &named } else { &[] }].concat());
            let command = format!("slotraft import {} --to", server.dir().display());
            assert_refused(&mut server, &command);
        }
    }
}

#[test]
fn the_settings_and_users_that_a_peer_has_rewritten_load() {
    for peer in Peer::all() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("redis.conf");
        fs::write(&path, "").unwrap();
        let mut server = Server::start_program(&peer.program, &[path.to_str().unwrap()]);
        ask(&server, &["ACL", "SETUSER", "ada", "on", ">pw", "%R~a*", "+get", "(~b* +set)"]);
        ask(&server, &words("CONFIG SET maxmemory 1gb"));
        ask(&server, &words("CONFIG REWRITE"));
        server.set_program(tools::slotraft());
        server.restart();
        assert_eq!(ask(&server, &words("ACL DRYRUN ada SET b 1")), Value::ok());
        assert_ne!(ask(&server, &words("ACL DRYRUN ada SET a 1")), Value::ok());
        let limit = ask(&server, &words("CONFIG GET maxmemory"));
        assert_eq!(limit.get("maxmemory"), Some(&Value::bulk("1073741824")));
    }
}
