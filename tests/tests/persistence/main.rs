//! What a lone server's files hold after a crash, a clean stop or damage, and who else can read them.

mod crashes;
mod damage;
mod every_type;
mod old_layouts;
mod payloads;
mod peers;
mod saving;
mod snapshots;
mod streams;
mod swaps;
mod takeover;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, thread};

use slotraft_tests::client::encode;
use slotraft_tests::{Client, Server, Value, wait_until};

const DATABASES: usize = 16;

/// Sends a command that must not be refused.
#[track_caller]
fn run(client: &mut Client, command: &[&str]) -> Value {
    let reply = client.call(command).unwrap();
    assert_eq!(reply.error(), None, "{command:?}");
    reply
}

#[track_caller]
fn ask(server: &Server, command: &[&str]) -> Value {
    run(&mut server.client(), command)
}

#[track_caller]
fn status(server: &Server, field: &str) -> String {
    ask(server, &["INFO", "persistence"]).field(field).unwrap().into()
}

#[track_caller]
fn count(server: &Server, field: &str) -> u64 {
    status(server, field).parse().unwrap()
}

/// Waits until no snapshot or rewrite is under way or due, and checks that the last ones succeeded.
#[track_caller]
fn finish_jobs(server: &Server) {
    let busy = ["rdb_bgsave_in_progress", "aof_rewrite_in_progress", "aof_rewrite_scheduled"];
    wait_until("the server's jobs are done", || {
        let info = ask(server, &["INFO", "persistence"]);
        busy.iter().all(|field| info.field(field) == Some("0"))
    });
    assert_eq!(status(server, "rdb_last_bgsave_status"), "ok");
    assert_eq!(status(server, "aof_last_bgrewrite_status"), "ok");
}

#[track_caller]
fn shut_down(server: &mut Server, options: &[&str]) {
    let reply = server.client().call(&[&["SHUTDOWN"], options].concat());
    assert!(reply.is_err(), "SHUTDOWN answered {reply:?}");
    assert!(server.wait_for_exit().success());
}

/// Each database's keys, with their values and deadlines.
type Contents = BTreeMap<(usize, Value), (Value, Value)>;

fn contents(server: &Server) -> Contents {
    let (mut client, mut contents) = (server.client(), Contents::new());
    for db in 0..DATABASES {
        run(&mut client, &["SELECT", &db.to_string()]);
        for keys in run(&mut client, &["KEYS", "*"]).items().unwrap().chunks(500) {
            let names = keys.iter().map(|key| key.bytes().unwrap());
            let reads =
                names.flat_map(|key| [encode(&[b"GET", key]), encode(&[b"PEXPIRETIME", key])]);
            client.send_raw(&Vec::from_iter(reads).concat()).unwrap();
            for key in keys {
                let entry = (client.receive().unwrap(), client.receive().unwrap());
                contents.insert((db, key.clone()), entry);
            }
        }
    }
    contents
}

/// Writes strings of every shape that an RDB file has a form for, over three databases. Each `round`
/// adds keys, and changes and deletes some of the last one's.
fn write_samples(server: &Server, round: u32) {
    let mut client = server.client();
    let mut random = fastrand::Rng::with_seed(round.into());
    let integers = ["0", "-1", "127", "128", "-32769", "2147483647", "9223372036854775807", "007"];
    let mut values = Vec::from(integers.map(Vec::from));
    values.extend([0, 63, 64, 16_384].map(|len| Vec::from_iter((0..len).map(|_| random.u8(..)))));
    values.push("compressible ".repeat(2000).into());
    for db in ["0", "1", "15"] {
        run(&mut client, &["SELECT", db]);
        for (number, value) in values.iter().enumerate() {
            let key = format!("{round}:{number}\r\n\0");
            assert!(client.call(&[b"SET", key.as_bytes(), value]).unwrap().is_ok());
        }
        run(&mut client, &["SET", &round.to_string(), db, "EX", "100000"]);
        run(&mut client, &["INCRBYFLOAT", "sum", "1.5"]);
        run(&mut client, &["APPEND", "history", &format!("{round} in {db};")]);
        run(&mut client, &["PEXPIRE", "history", "200000000"]);
        run(&mut client, &["DEL", &format!("{}:0\r\n\0", round.wrapping_sub(1))]);
    }
}

/// The files in the AOF folder whose names end in `suffix`.
fn aof_files(server: &Server, suffix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(server.dir().join("appendonlydir")).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_str().unwrap().ends_with(suffix)).collect()
}

#[track_caller]
fn aof_file(server: &Server, suffix: &str) -> PathBuf {
    let [path] = aof_files(server, suffix).try_into().unwrap();
    path
}

/// Runs `count` writers, each on a thread and a connection of its own, for as long as `meanwhile` runs.
/// `write` gets a writer's number and returns an error once its connection is lost.
fn with_writers<T>(
    port: u16,
    count: usize,
    write: impl Fn(usize, &mut Client) -> std::io::Result<()> + Sync,
    meanwhile: impl FnOnce() -> T,
) -> T {
    /// Stops the writers also when the test fails.
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (stopped, write) = (&AtomicBool::new(false), &write);
    thread::scope(|scope| {
        let _stop = Stop(stopped);
        for number in 0..count {
            let mut client = Client::connect(port).unwrap();
            scope.spawn(
                move || while !stopped.load(Relaxed) && write(number, &mut client).is_ok() {},
            );
        }
        meanwhile()
    })
}
