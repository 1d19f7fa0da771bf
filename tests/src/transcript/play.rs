//! Plays a transcript against a server that is started for the purpose, so that no file can leave
//! keys, settings or connections behind for the next.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::Path;
use std::time::Instant;
use std::{env, io, thread};

use super::parse::parse;
use super::{Expected, Failure, Peer, Protocol, Step, Transcript};
use crate::server::{PATIENCE, POLL_INTERVAL};
use crate::{Client, Server, Value};

/// Plays `text` against `program` in both protocols, and lists the replies that do not fit.
pub fn check(text: &str, peer: Peer, program: &Path) -> Vec<Failure> {
    let transcript = match parse(text) {
        Ok(transcript) => transcript,
        Err(failure) => return vec![failure],
    };
    if peer == Peer::Redis && !transcript.suits_local_redis() {
        return Vec::new();
    }
    // Most faults show in both protocols, and one report of them is enough.
    let failures = |protocol| match play(&transcript, peer, protocol, program) {
        Ok(replies) => {
            let steps = transcript.steps.iter().zip(replies);
            steps.filter_map(|(step, reply)| compare(step, &reply?, peer, protocol)).collect()
        }
        Err(failure) => vec![failure],
    };
    Protocol::BOTH.into_iter().map(failures).find(|found| !found.is_empty()).unwrap_or_default()
}

fn compare(step: &Step, reply: &Value, peer: Peer, protocol: Protocol) -> Option<Failure> {
    let (expected, got) = match step.expected(peer, protocol) {
        Some(expected) if expected.accepts(reply) => return None,
        Some(expected) => (expected.to_string(), expected.show(reply)),
        None => ("nothing yet; RECORD=1 fills it in".into(), reply.to_string()),
    };
    let context = format!("{peer:?} in {protocol:?}\n    {}", step.text);
    let message = format!("{context}\n    expected {expected}\n    received {got}");
    Some(Failure { line: step.line, message })
}

impl Transcript {
    pub(super) fn suits_local_redis(&self) -> bool {
        self.redis_arch.as_ref().is_none_or(|arch| arch == env::consts::ARCH)
    }
}

/// The reply to each step, or `None` for a step that reads none. Fails only if a connection does.
pub(super) fn play(
    transcript: &Transcript,
    peer: Peer,
    protocol: Protocol,
    program: &Path,
) -> Result<Vec<Option<Value>>, Failure> {
    let flags: Vec<_> = transcript.flags.iter().map(String::as_str).collect();
    let server = Server::start_program(program, &flags);
    let mut clients = HashMap::new();
    let mut replies = Vec::new();
    for step in &transcript.steps {
        let client = match clients.entry(&step.connection) {
            Entry::Occupied(entry) => Ok(entry.into_mut()),
            Entry::Vacant(entry) => connect(&server, protocol).map(|client| entry.insert(client)),
        };
        let reply =
            client.and_then(|client| take_step(client, step, step.expected(peer, protocol)));
        replies.push(reply.map_err(|error| Failure {
            line: step.line,
            message: format!("{peer:?} in {protocol:?}: {error}. Its log:\n{}", server.log()),
        })?);
    }
    Ok(replies)
}

fn connect(server: &Server, protocol: Protocol) -> io::Result<Client> {
    let mut client = Client::connect(server.port())?;
    if protocol == Protocol::Resp3
        && let Value::Error(refusal) = client.call(&["HELLO", "3"])?
    {
        return Err(io::Error::other(refusal));
    }
    Ok(client)
}

fn take_step(
    client: &mut Client,
    step: &Step,
    expected: Option<&Expected>,
) -> io::Result<Option<Value>> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if !step.command.is_empty() {
            client.send(&step.command)?;
        }
        if !step.reads {
            return Ok(None);
        }
        let reply = client.receive()?;
        let early =
            expected.is_some_and(|expected| expected.eventually && !expected.accepts(&reply));
        if !early || Instant::now() > deadline {
            return Ok(Some(reply));
        }
        thread::sleep(POLL_INTERVAL);
    }
}
