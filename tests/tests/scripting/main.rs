//! Scripts and functions in real processes. Their replies are checked in `transcripts/scripting/`.

mod atomicity;
mod cluster;
mod copies;
mod every_command;
mod limits;
mod observed;
mod random;
mod runaways;

use slotraft_tests::{Client, Server, Value, wait_until};

/// Sends a command that must not be refused.
#[track_caller]
fn run(client: &mut Client, command: &[&str]) -> Value {
    let reply = client.call(command).unwrap();
    assert_eq!(reply.error(), None, "{command:?}");
    reply
}

/// Sends a command that must be refused with `words`.
#[track_caller]
fn refused(client: &mut Client, command: &[&str], words: &str) {
    let reply = client.call(command).unwrap();
    assert!(reply.error().is_some_and(|error| error.contains(words)), "{command:?}: {reply}");
}

/// Loads a script, and returns its digest.
#[track_caller]
fn load(client: &mut Client, script: &str) -> String {
    run(client, &["SCRIPT", "LOAD", script]).text().unwrap().into()
}

/// A library with one function of the same name, whose parameters are named as a script's globals.
fn library(name: &str, body: &str) -> String {
    format!("#!lua name={name}\nredis.register_function('{name}', function(KEYS, ARGV) {body} end)")
}

#[track_caller]
fn wait_until_busy(client: &mut Client) {
    wait_until("the server is busy", || {
        client.call(&["PING"]).unwrap().error().is_some_and(|error| error.starts_with("BUSY"))
    });
}
