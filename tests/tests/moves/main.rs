//! Moving slots between real processes, while clients use them and nodes die.

mod atomic;
mod clients;
mod copies;
mod faults;
mod keyed;
mod migrate;
mod scan;
mod tools;

use slotraft_tests::{Client, Cluster, Server, Value, wait_until};

const DEBUG: &[&str] = &["--enable-debug-command", "yes"];
/// The slot of the tag `{b}`, which the first primary owns at the start.
const SLOT: &str = "3300";

/// Sends a command whose arguments are separated by spaces.
#[track_caller]
fn call(client: &mut Client, command: &str) -> Value {
    client.call(&Vec::from_iter(command.split(' '))).unwrap()
}

#[track_caller]
fn ask(node: &Server, command: &str) -> Value {
    call(&mut node.client(), command)
}

#[track_caller]
fn order(node: &Server, command: &str) {
    assert_eq!(ask(node, command), Value::ok(), "{command}");
}

/// Asserts that a reply prints as this, or starts to.
#[track_caller]
fn expect(reply: Value, start: &str) {
    let shown = reply.error().map_or_else(|| reply.to_string(), str::to_owned);
    assert!(shown.starts_with(start), "expected {start}, but got {shown}");
}

fn redirect(kind: &str, to: &Server) -> String {
    format!("{kind} {SLOT} 127.0.0.1:{}", to.port())
}

fn id(node: &Server) -> String {
    ask(node, "CLUSTER MYID").text().unwrap().to_owned()
}

/// Two primaries without replicas.
fn pair() -> Cluster {
    Cluster::form(2, 0, DEBUG)
}

/// Starts an atomic move, and returns its id.
#[track_caller]
fn import(target: &Server, ranges: &str) -> String {
    let reply = ask(target, &format!("CLUSTER MIGRATION IMPORT {ranges}"));
    assert_eq!(reply.error(), None);
    reply.text().unwrap().to_owned()
}

/// A field of the first record in a list of moves.
fn first_move(node: &Server, command: &str, field: &str) -> Option<Value> {
    let list = ask(node, command);
    let fields = list.items()?.first()?.items()?;
    fields.chunks(2).find(|pair| pair[0].text() == Some(field)).map(|pair| pair[1].clone())
}

#[track_caller]
fn wait_for_state(node: &Server, id: &str, state: &str) {
    let command = format!("CLUSTER MIGRATION STATUS ID {id}");
    wait_until(&format!("the move is {state}"), || {
        first_move(node, &command, "state") == Some(Value::bulk(state))
    });
}

/// Has a node's part in moves wait at a step, calls `start`, and returns once one waits there.
#[track_caller]
fn pause_at<T>(node: &Server, step: &str, start: impl FnOnce() -> T) -> T {
    let pauses = || node.log().matches("A move is paused").count();
    order(node, &format!("DEBUG PAUSE-MOVES {step}"));
    let (before, started) = (pauses(), start());
    wait_until(&format!("a move reaches {step}"), || pauses() > before);
    started
}

fn resume(node: &Server) {
    order(node, "DEBUG PAUSE-MOVES NONE");
}

/// Opens [`SLOT`] as the tools do.
#[track_caller]
fn open_slot(source: &Server, target: &Server) {
    order(target, &format!("CLUSTER SETSLOT {SLOT} IMPORTING {}", id(source)));
    order(source, &format!("CLUSTER SETSLOT {SLOT} MIGRATING {}", id(target)));
}

fn migrate(target: &Server, rest: &str) -> String {
    format!("MIGRATE 127.0.0.1 {} {rest}", target.port())
}

/// Every key that a node stores, hidden or not: those of its snapshot, as a lone server loads them.
#[track_caller]
fn stored_keys(node: &Server) -> i64 {
    order(node, "SAVE");
    let mut reader = Server::prepare(slotraft_tests::tools::slotraft(), &["--appendonly", "no"]);
    std::fs::copy(node.dir().join("dump.rdb"), reader.dir().join("dump.rdb")).unwrap();
    reader.restart();
    ask(&reader, "DBSIZE").integer().unwrap()
}

#[track_caller]
fn wait_until_swept(node: &Server) {
    wait_until("no hidden key is left", || {
        Some(stored_keys(node)) == ask(node, "DBSIZE").integer()
    });
}
