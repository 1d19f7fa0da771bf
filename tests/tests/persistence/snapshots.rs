//! A snapshot is exact as of one instant, although it is taken while clients write.
//!
//! One writer runs a fixed series of steps, and each step records its number with its writes. So the
//! number in a snapshot says exactly what else the snapshot must hold.

use std::path::Path;
use std::sync::atomic::AtomicU64;

use slotraft_tests::tools;

use super::*;

/// Enough keys, over enough slots, that the writer changes some ahead of the walker and some behind.
const KEYS: u64 = 2000;
const STEPS_PER_PIPELINE: u64 = 10;
/// The deadline of the keys that have one and outlive the test, in milliseconds.
const FAR_FUTURE: u64 = 9_000_000_000_000;

#[derive(Default)]
struct Series {
    /// The last step that was acknowledged.
    done: AtomicU64,
    /// Every this many steps, all is flushed. Never if 0.
    flush_interval: u64,
}

enum Change {
    Set([String; 3]),
    Delete(String),
    Expire(String),
    Flush,
}

impl Series {
    /// Each is one command, so a snapshot falls between two of them.
    fn changes(&self, step: u64) -> Vec<Change> {
        let mut random = fastrand::Rng::with_seed(step);
        let mut key = || format!("key:{}", random.u64(..KEYS));
        let mut changes =
            vec![Change::Set([key(), key(), key()]), Change::Delete(key()), Change::Expire(key())];
        if step.checked_rem(self.flush_interval) == Some(0) {
            changes.push(Change::Flush);
        }
        changes
    }

    fn write(&self, client: &mut Client) -> std::io::Result<()> {
        let (first, mut requests) = (self.done.load(Relaxed) + 1, vec![]);
        for step in first..first + STEPS_PER_PIPELINE {
            let (value, deadline) = (step.to_string(), (FAR_FUTURE + step).to_string());
            // Keys that expire by themselves meanwhile. They are left out of the comparison.
            requests.push(encode(&["SET", &format!("brief:{step}"), "", "PX", "5"]));
            requests.extend(self.changes(step).iter().map(|change| match change {
                Change::Set([a, b, c]) => {
                    encode(&["MSET", "step", &value, a, &value, b, &value, c, &value])
                }
                Change::Delete(key) => encode(&["DEL", key]),
                Change::Expire(key) => encode(&["PEXPIREAT", key, &deadline]),
                Change::Flush => encode(&["FLUSHALL"]),
            }));
        }
        client.send_raw(&requests.concat())?;
        for _ in &requests {
            assert_eq!(client.receive()?.error(), None);
        }
        self.done.fetch_add(STEPS_PER_PIPELINE, Relaxed);
        Ok(())
    }

    /// Checks that `server` holds what the series had made at some instant after step `least`.
    #[track_caller]
    fn check(&self, server: &Server, least: u64) {
        let mut found = contents(server);
        found.retain(|(_, key), _| !key.text().unwrap().starts_with("brief:"));
        let entry = |key: &str| (0, Value::bulk(key));
        let Some((last, _)) = found.get(&entry("step")) else {
            // Only just after a flush is there no number.
            return assert!(found.is_empty() && self.flush_interval > 0, "{found:?}");
        };
        let last: u64 = last.text().unwrap().parse().unwrap();
        assert!(last >= least, "it ends at step {last}, before {least}");

        let mut model = Contents::new();
        for step in 1..=last {
            for change in self.changes(step) {
                match change {
                    Change::Set(keys) => {
                        for key in keys.iter().map(String::as_str).chain(["step"]) {
                            model.insert(
                                entry(key),
                                (Value::bulk(step.to_string()), Value::Integer(-1)),
                            );
                        }
                    }
                    Change::Delete(key) => drop(model.remove(&entry(&key))),
                    Change::Expire(key) => {
                        if let Some((_, deadline)) = model.get_mut(&entry(&key)) {
                            *deadline = Value::Integer((FAR_FUTURE + step) as i64);
                        }
                    }
                    Change::Flush => model.clear(),
                }
                if step == last && model == found {
                    return;
                }
            }
        }
        let wrong = model.keys().chain(found.keys()).find(|key| model.get(key) != found.get(key));
        panic!("it matches no instant of step {last}; see {wrong:?}");
    }

    /// Runs `job` while the writer writes, until one run has overlapped with writes. Returns the step
    /// that had been reached before that run.
    fn overlap(&self, server: &Server, job: &str) -> u64 {
        let mut before = 0;
        wait_until("a job overlaps with writes", || {
            before = self.done.load(Relaxed);
            ask(server, &[job]);
            let started = self.done.load(Relaxed);
            finish_jobs(server);
            self.done.load(Relaxed) > started + STEPS_PER_PIPELINE
        });
        before
    }
}

/// A server that holds just what an RDB file does.
pub fn open(snapshot: &Path) -> Server {
    let mut server = Server::prepare(tools::slotraft(), &["--appendonly", "no"]);
    fs::copy(snapshot, server.dir().join("dump.rdb")).unwrap();
    server.restart();
    server
}

/// Takes snapshots with `job`, which leaves them at `file`, and then crashes the server.
fn check_snapshots(flags: &[&str], job: &str, file: fn(&Server) -> PathBuf, flush_interval: u64) {
    let (mut server, series) =
        (Server::start(flags), Series { flush_interval, ..Series::default() });
    let folder = tempfile::tempdir().unwrap();
    let copies = with_writers(
        server.port(),
        1,
        |_, client| series.write(client),
        || {
            wait_until("the keyspace fills", || series.done.load(Relaxed) >= KEYS / 2);
            let copies = ["first", "second", "third"].map(|name| {
                let (least, copy) = (series.overlap(&server, job), folder.path().join(name));
                fs::copy(file(&server), &copy).unwrap();
                (least, copy)
            });
            server.kill();
            copies
        },
    );
    for (least, copy) in &copies {
        series.check(&open(copy), *least);
    }
    server.restart();
    let has_aof = status(&server, "aof_enabled") == "1";
    series.check(&server, if has_aof { series.done.load(Relaxed) } else { copies[2].0 });
}

fn dump(server: &Server) -> PathBuf {
    server.dir().join("dump.rdb")
}

fn base(server: &Server) -> PathBuf {
    aof_file(server, ".base.rdb")
}

#[test]
fn bgsave_under_writes() {
    check_snapshots(&["--appendonly", "no"], "BGSAVE", dump, 0);
}

#[test]
fn bgsave_under_flushes() {
    check_snapshots(&["--appendfsync", "no"], "BGSAVE", dump, 97);
}

#[test]
fn bgrewriteaof_under_writes() {
    check_snapshots(&[], "BGREWRITEAOF", base, 0);
}

#[test]
fn bgrewriteaof_under_flushes() {
    check_snapshots(&["--appendfsync", "everysec"], "BGREWRITEAOF", base, 97);
}

/// The walker comes to its slot last, so a writer nearly always has to save it.
#[test]
fn a_huge_value_that_is_written_to_is_saved_as_it_was() {
    const KEY: &str = "{39296}huge";
    let mut server = Server::start(&["--appendonly", "no", "--save", ""]);
    let mut client = server.client();
    let members = Vec::from_iter((0..100_000).map(|number| format!("member:{number}")));
    let words = ["SADD", KEY].into_iter().chain(members.iter().map(String::as_str));
    run(&mut client, &Vec::from_iter(words));
    let mut added = 0;
    run(&mut client, &["BGSAVE"]);
    while added == 0 || status(&server, "rdb_bgsave_in_progress") == "1" {
        added += 1;
        let script = "redis.call('SADD', KEYS[1], ARGV[1]) redis.call('SET', KEYS[2], ARGV[1])";
        run(&mut client, &["EVAL", script, "2", KEY, "added", &added.to_string()]);
    }
    server.restart();
    let saved = ask(&server, &["GET", "added"]).text().map_or(0, |it| it.parse().unwrap());
    assert_eq!(ask(&server, &["SCARD", KEY]), Value::Integer(100_000 + saved));
}
