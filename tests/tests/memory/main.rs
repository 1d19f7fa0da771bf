//! `maxmemory`, eviction and the reports on memory, on real processes.

mod copies;
mod policies;
mod pressure;
mod reports;

use slotraft_tests::client::encode;
use slotraft_tests::{Client, Server, Value, wait_until};

const NO_PERSISTENCE: [&str; 4] = ["--appendonly", "no", "--save", ""];
const KB: usize = 1 << 10;
const MB: usize = 1 << 20;

fn start(policy: &str) -> Server {
    Server::start(&[&NO_PERSISTENCE[..], &["--maxmemory-policy", policy]].concat())
}

/// Sends a command that must not be refused.
#[track_caller]
fn run(client: &mut Client, command: &[&str]) -> Value {
    let reply = client.call(command).unwrap();
    assert_eq!(reply.error(), None, "{command:?}");
    reply
}

/// Sends such commands in short pipelines, which keep the connection's buffers small.
#[track_caller]
fn run_all<A: AsRef<[u8]>>(client: &mut Client, commands: impl Iterator<Item = Vec<A>>) {
    for pipeline in Vec::from_iter(commands.map(|command| encode(&command))).chunks(32) {
        client.send_raw(&pipeline.concat()).unwrap();
        pipeline.iter().for_each(|_| assert_eq!(client.receive().unwrap().error(), None));
    }
}

/// Stores `count` strings of a kilobyte.
#[track_caller]
fn fill(client: &mut Client, prefix: &str, count: usize) {
    let set = |number| vec!["SET".into(), format!("{prefix}:{number}"), "v".repeat(KB)];
    run_all(client, (0..count).map(set));
}

#[track_caller]
fn figure(client: &mut Client, name: &str) -> usize {
    run(client, &["INFO", "memory", "stats"]).field(name).unwrap().parse().unwrap()
}

/// The memory that counts against the limit.
#[track_caller]
fn counted(client: &mut Client) -> usize {
    let info = run(client, &["INFO", "memory"]);
    let read = |name| info.field(name).unwrap().parse::<usize>().unwrap();
    read("used_memory") - read("mem_not_counted_for_evict")
}

/// Sets the limit, and waits until it is kept.
#[track_caller]
fn limit_to(client: &mut Client, limit: usize) {
    run(client, &["CONFIG", "SET", "maxmemory", &limit.to_string()]);
    wait_until("memory is within the limit", || counted(client) <= limit + 64 * KB);
}

#[track_caller]
fn count_keys(client: &mut Client, prefix: &str) -> usize {
    run(client, &["KEYS", &format!("{prefix}:*")]).items().unwrap().len()
}
