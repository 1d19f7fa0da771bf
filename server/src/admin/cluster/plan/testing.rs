//! Clusters in a few words, for the planners' tests.

use slotraft_proto::slot::Slot;

use super::Plan;
use crate::admin::cluster::session::Candidate;
use crate::admin::cluster::view::{Health, Move, Name, Node, Shard, Slots, View};

/// From `zone/host:port`, of which only the host is needed. With `!` it is down, and with `?` behind.
fn node(text: &str) -> Node {
    let (zone, place) = text.split_once('/').unwrap_or(("", text));
    let place = place.trim_end_matches(['!', '?']);
    let id = if place.contains(':') { place.to_owned() } else { format!("{place}:1") };
    Node {
        name: Name { endpoint: id.parse().unwrap(), id },
        bus_host: place.split(':').next().unwrap().into(),
        bus_port: 1,
        zone: zone.into(),
        voter: true,
        in_sync: !text.contains('?'),
        health: if text.contains('!') { Health::Failed } else { Health::Up },
    }
}

pub fn name(text: &str) -> Name {
    node(text).name
}

/// Shards between bars, each as its number of slots, its primary and its replicas: `9 a b | 0 c`.
pub fn cluster(text: &str) -> View {
    let mut free = Slot::all();
    let shards = Vec::from_iter(text.split(" | ").map(|shard| {
        let (size, nodes) = shard.split_once(' ').unwrap();
        let nodes = Vec::from_iter(nodes.split(' ').map(node));
        let slots = free.by_ref().take(size.parse().unwrap()).collect();
        Shard { id: nodes[0].name.id.clone(), slots, nodes }
    }));
    let (myself, cluster) = (shards[0].id.clone(), String::new());
    View { myself, cluster, leader: None, majority: true, removed: false, shards, moves: vec![] }
}

pub fn fresh(text: &str) -> Candidate {
    Candidate { name: name(text), view: cluster(&format!("0 {text}")), holds_keys: false }
}

/// Of the first `count` slots.
pub fn open_move(view: &mut View, count: usize, from: &str, to: &str) {
    let (slots, source, target) = (Slot::all().take(count).collect(), name(from).id, name(to).id);
    view.moves.push(Move { atomic: true, slots, source, target, last_error: String::new() });
}

pub fn give(view: &mut View, slots: &Slots, to: &Name) {
    for shard in &mut view.shards {
        shard.slots = match shard.is_led_by(to) {
            true => shard.slots.0.iter().chain(slots.0.iter()).collect(),
            false => shard.slots.without(slots),
        };
    }
}

/// The steps, and then each warning after a `!`.
#[track_caller]
pub fn lines(plan: anyhow::Result<Plan>) -> Vec<String> {
    let plan = plan.unwrap();
    let warnings = plan.warnings.iter().map(|warning| format!("! {warning}"));
    plan.steps.iter().map(ToString::to_string).chain(warnings).collect()
}

#[track_caller]
pub fn assert_refused(plan: anyhow::Result<Plan>, cause: &str) {
    let error = plan.unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}
