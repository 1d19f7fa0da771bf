//! Rewrites a transcript's expected replies with those that Redis gives.
//!
//! Only those lines change. Comments, markers and slotraft's side of a deliberate difference stay.

use std::path::Path;

use super::parse::parse;
use super::play::play;
use super::{Failure, Peer, Protocol, Step};
use crate::Value;

/// Plays `text` against `redis` in both protocols, and returns the new text.
pub fn record(text: &str, redis: &Path) -> Result<String, Failure> {
    let transcript = parse(text)?;
    if !transcript.suits_local_redis() {
        return Ok(text.into());
    }
    let resp2 = play(&transcript, Peer::Redis, Protocol::Resp2, redis)?;
    let resp3 = play(&transcript, Peer::Redis, Protocol::Resp3, redis)?;

    let mut lines: Vec<_> = text.lines().map(|line| format!("{line}\n")).collect();
    for (step, replies) in transcript.steps.iter().zip(resp2.into_iter().zip(resp3)) {
        let (Some(resp2), Some(resp3)) = replies else { continue };
        for answer in step.answers.iter().filter(|answer| answer.peer != Some(Peer::Slotraft)) {
            lines[answer.line - 1].clear();
        }
        lines[step.line - 1] += &answer_lines(step, &resp2, &resp3);
    }
    Ok(lines.concat())
}

fn answer_lines(step: &Step, resp2: &Value, resp3: &Value) -> String {
    let recorded = |protocol, reply| {
        step.expected(Peer::Redis, protocol).cloned().unwrap_or_default().recorded(reply)
    };
    let (resp2, resp3) = (recorded(Protocol::Resp2, resp2), recorded(Protocol::Resp3, resp3));
    match (step.explained, resp2 == resp3) {
        (false, true) => format!("{resp2}\n"),
        (false, false) => format!("resp2: {resp2}\nresp3: {resp3}\n"),
        (true, true) => format!("redis: {resp2}\n"),
        (true, false) => format!("redis resp2: {resp2}\nredis resp3: {resp3}\n"),
    }
}
