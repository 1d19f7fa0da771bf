//! The data folders in `tests/fixtures`, one for each version of the formats, must keep opening.

use super::*;

/// The folder for the formats that this program writes.
const CURRENT: &str = "mark-1-state-2";
const KINDS: [(&str, &[&str]); 2] = [("lone", &[]), ("cluster", &["--cluster-enabled", "yes"])];
const LIBRARY: &str = "#!lua name=lib\nredis.register_function('f', function() return 1 end)";
/// Each runs twice, with `@` replaced: once into the base, and once into the increment.
const WRITES: [&str; 13] = [
    "SET string@ text PXAT 32503680000000",
    "INCRBY counter@ 42",
    "SETBIT bitmap@ 100 1",
    "RPUSH list@ a b 3",
    "SADD set@ a b",
    "SADD integers@ 1 2",
    "HSET hash@ kept 1 brief 2",
    "HPEXPIREAT hash@ 32503680000000 FIELDS 1 brief",
    "ZADD ranks@ 1.5 a -2 b",
    "GEOADD places@ 13.36 38.11 here",
    "PFADD visitors@ a b c",
    "XADD stream@ 1-1 field value",
    "XGROUP CREATE stream@ readers 0",
];
const READS: [&str; 14] = [
    "GET string@",
    "PEXPIRETIME string@",
    "GET counter@",
    "BITPOS bitmap@ 1",
    "LRANGE list@ 0 -1",
    "SMISMEMBER set@ a b c",
    "SMEMBERS integers@",
    "HMGET hash@ kept brief",
    "HPEXPIRETIME hash@ FIELDS 2 kept brief",
    "ZRANGE ranks@ 0 -1 WITHSCORES",
    "GEOHASH places@ here",
    "PFCOUNT visitors@",
    "XRANGE stream@ - +",
    "XINFO GROUPS stream@",
];

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures")
}

fn play(server: &Server, commands: &[&str], part: &str) -> Vec<Value> {
    let run = |command: &&str| ask(server, &Vec::from_iter(command.replace('@', part).split(' ')));
    commands.iter().map(run).collect()
}

fn filled(flags: &[&str]) -> Server {
    let server = Server::start(flags);
    if !flags.is_empty() {
        ask(&server, &["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    }
    ask(&server, &["FUNCTION", "LOAD", LIBRARY]);
    play(&server, &WRITES, "-base");
    run_job(&server, "BGREWRITEAOF").unwrap();
    play(&server, &WRITES, "-log");
    server
}

fn contents(server: &Server) -> Vec<Value> {
    Ledger::default().check(server);
    let whole = ["DBSIZE", "FCALL f 0"];
    [play(server, &READS, "-base"), play(server, &READS, "-log"), play(server, &whole, "")].concat()
}

fn copy(from: &Path, to: &Path) {
    for (path, bytes) in files_under(from) {
        write_file(&to.join(path.strip_prefix(from).unwrap()), &bytes);
    }
}

#[test]
fn every_version_opens_with_all_its_data() {
    let expected = contents(&filled(&[]));
    assert!(root().join(CURRENT).exists());
    for version in root().read_dir().unwrap() {
        let version = version.unwrap().path();
        // The last has only the snapshot file to go by.
        for (kind, flags) in KINDS.into_iter().chain([("lone", &["--appendonly", "no"][..])]) {
            let mut server = Server::prepare(tools::slotraft(), flags);
            copy(&version.join(kind), server.dir());
            let (is_sound, said) = run_check(server.dir(), &[]);
            assert!(is_sound, "{said}");
            server.restart();
            assert_eq!(contents(&server), expected, "{} {flags:?}", version.display());
            ask(&server, &["SET", "later", "1"]);
        }
    }
}

/// After a change of format, name a new [`CURRENT`] and run this with `--ignored`.
#[test]
#[ignore = "it writes to the repository"]
fn record() {
    for (kind, flags) in KINDS {
        let mut server = filled(flags);
        let has_raft_snapshot = || {
            files_under(server.dir()).keys().any(|it| it.extension() == Some("snapshot".as_ref()))
        };
        while !flags.is_empty() && !has_raft_snapshot() {
            play(&server, &["CLUSTER DELSLOTS 0", "CLUSTER ADDSLOTS 0"], "");
        }
        assert!(server.terminate().success());
        let folder = root().join(CURRENT).join(kind);
        assert!(!folder.exists(), "a recorded folder is never replaced");
        if !flags.is_empty() {
            // Most of the reserve, which is only zeros.
            edit(&server, ".log", |log| {
                log.truncate(log.iter().rposition(|&byte| byte != 0).unwrap() + 1024);
            });
        }
        copy(server.dir(), &folder);
    }
}
