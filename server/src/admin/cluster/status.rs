//! `slotraft cluster status`: the nodes, what is wrong, and an exit status that says how badly.

use std::process::ExitCode;

use indicatif::{HumanBytes, HumanCount};
use serde_json::{Value as Json, json};

use super::findings::{Finding, Reading, Readings, Severity, examine};
use super::session::Session;
use super::shared::Listing;
use super::view::{Health, Node, Shard, View};
use crate::admin::client::Client;
use crate::admin::console::{count, say, table};
use crate::keyspace::now;

pub fn status(session: &mut Session, as_json: bool) -> ExitCode {
    let (readings, view) = (session.on_all(take_reading), &session.view);
    let findings = examine(view, &readings);
    // 1 is for a failure to find out, and 2 for a mistake in the arguments.
    let (state, code) = match findings.first().map(|worst| worst.severity) {
        None => ("ok", 0),
        Some(Severity::Warning) => ("warning", 3),
        Some(Severity::Critical) => ("critical", 4),
    };
    match as_json {
        true => say(format_args!("{:#}", to_json(view, &readings, state, &findings))),
        false => print(view, &readings, &findings),
    }
    ExitCode::from(code)
}

fn take_reading(client: &mut Client) -> anyhow::Result<Reading> {
    let (before, time, after) = (now().0, client.ask(&["TIME"])?, now().0);
    let [seconds, micros] = time.decode::<[String; 2]>()?.map(|it| it.parse::<u32>());
    let time = i64::from(seconds?) * 1000 + i64::from(micros?) / 1000;
    let (keys, memory) = client.usage()?;
    Ok(Reading {
        keys,
        memory,
        clock: Some(time - after..=time - before),
        shared: Listing::read(client)?,
    })
}

fn reading<'a>(readings: &'a Readings, node: &Node) -> Option<&'a Reading> {
    readings.get(&node.name.id)?.as_ref().ok()
}

fn role(shard: &Shard, node: &Node) -> &'static str {
    if shard.is_led_by(&node.name) { "primary" } else { "replica" }
}

fn print(view: &View, readings: &Readings, findings: &[Finding]) {
    let row = |(shard, node): (&Shard, &Node)| {
        let (leads, reading) = (shard.is_led_by(&node.name), reading(readings, node));
        let state = match node.health {
            Health::Failed => "DOWN",
            Health::Suspected => "suspected",
            Health::Up if leads => "up",
            Health::Up if node.in_sync => "in sync",
            Health::Up => "behind",
        };
        let vote = match view.majority && view.leader.as_ref() == Some(&node.name.id) {
            true => "leader",
            false if node.voter => "voter",
            false => "",
        };
        [
            format!("{}{}", if leads { "" } else { "  " }, node.name),
            node.name.short_id().into(),
            node.zone.clone(),
            role(shard, node).into(),
            state.into(),
            vote.into(),
            reading.map_or("-".into(), |it| HumanCount(it.keys).to_string()),
            reading.map_or("-".into(), |it| HumanBytes(it.memory).to_string()),
            match leads && shard.has_slots() {
                true => format!("{} ({})", shard.slots.0.len(), shard.slots),
                false => String::new(),
            },
        ]
    };
    let members = view.shards.iter().flat_map(|it| it.nodes.iter().map(move |node| (it, node)));
    let header = ["NODE", "ID", "ZONE", "ROLE", "STATE", "RAFT", "KEYS", "MEMORY", "SLOTS"];
    say(format_args!("{}\n", table(header, members.map(row).collect())));
    for Finding { severity, text, .. } in findings {
        say(format_args!("{severity:?}: {text}"));
    }
    if findings.is_empty() {
        let (nodes, shards) = (view.nodes().count(), view.shards.len());
        say(format_args!("All is well: {} in {}.", count(nodes, "node"), count(shards, "shard")));
    }
}

fn to_json(view: &View, readings: &Readings, state: &str, findings: &[Finding]) -> Json {
    let shards = view.shards.iter().map(|shard| {
        let nodes = shard.nodes.iter().map(|node| {
            let (mut fields, reading) = (json!(node), reading(readings, node));
            fields["role"] = json!(role(shard, node));
            fields["keys"] = json!(reading.map(|it| it.keys));
            fields["memory"] = json!(reading.map(|it| it.memory));
            fields
        });
        json!({ "id": shard.id, "slots": shard.slots, "nodes": Json::from_iter(nodes) })
    });
    json!({
        "state": state,
        "findings": findings,
        "leader": view.leader.as_ref().filter(|_| view.majority),
        "shards": Json::from_iter(shards),
        "moves": view.moves,
    })
}
