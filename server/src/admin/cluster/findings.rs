//! What is wrong with a cluster, and what to do about each thing. Nothing here does I/O.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use serde::Serialize;

use super::shared::Listing;
use super::view::{Health, Node, Shard, View};
use crate::admin::console::list;

pub const FEW_VOTERS: &str = "With fewer than three voters, the loss of one stops every failover.";
/// Deadlines are wall-clock times, so keys expire this much early or late after a failover or a move.
const MAX_SKEW_MS: i64 = 500;

/// What a node says of itself.
#[derive(Default)]
pub struct Reading {
    pub keys: u64,
    pub memory: u64,
    /// By how many milliseconds its clock is ahead of the tool's, given the time that asking took.
    pub clock: Option<RangeInclusive<i64>>,
    pub shared: Listing,
}

/// By id.
pub type Readings = HashMap<String, anyhow::Result<Reading>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Some keys are not served, or no failover can happen.
    Critical,
    Warning,
}

#[derive(Serialize)]
pub struct Finding {
    pub severity: Severity,
    /// For scripts.
    pub kind: &'static str,
    pub text: String,
}

fn critical(kind: &'static str, text: String) -> Finding {
    Finding { severity: Severity::Critical, kind, text }
}

fn warning(kind: &'static str, text: String) -> Finding {
    Finding { severity: Severity::Warning, kind, text }
}

/// The worst come first.
pub fn examine(view: &View, readings: &Readings) -> Vec<Finding> {
    let mut found = vec![];
    if !view.majority {
        let text = "Most voters are down, so nothing can fail over. Start them, or if they are lost \
                    for good run `slotraft cluster recover`.";
        found.push(critical("no-majority", text.into()));
    } else if view.nodes().filter(|it| it.voter).count() < 3 {
        found.push(warning("few-voters", format!("{FEW_VOTERS} Add nodes until there are three.")));
    }
    let unowned = view.unowned();
    if !unowned.0.is_empty() {
        let remedy = if view.shards.iter().any(Shard::has_slots) { "rebalance" } else { "create" };
        let text = format!("No shard owns {}. Run `slotraft cluster {remedy}`.", unowned.counted());
        found.push(critical("unowned-slots", text));
    }
    found.extend(view.shards.iter().filter_map(|shard| examine_shard(view, shard)));
    found.extend(view.nodes().filter_map(|node| examine_node(node, readings)));
    for open in &view.moves {
        let primary = |id| view.shard(id).map_or(id.to_owned(), |it| it.primary().name.to_string());
        let (from, to) = (primary(&open.source), primary(&open.target));
        let prospect = match (open.atomic, &*open.last_error) {
            (false, _) => {
                "It goes key by key: if its tool has died, run `redis-cli --cluster fix`."
            }
            (true, "") => "It ends by itself.",
            (true, error) => &format!("It is being tried again, after this: {error}"),
        };
        let text = format!("A move of {} from {from} to {to} is open.", open.slots.counted());
        found.push(warning("open-move", format!("{text} {prospect}")));
    }
    found.extend(clock_skew(view, readings));
    found.extend(drift(view, readings));
    found.sort_by_key(|finding| finding.severity);
    found
}

fn examine_shard(view: &View, shard: &Shard) -> Option<Finding> {
    let (primary, slots, sound) =
        (&shard.primary().name, &shard.slots, Vec::from_iter(shard.sound()));
    if !shard.has_slots() {
        let text =
            format!("{primary} leads no slots. Run `slotraft cluster rebalance`, or remove it.");
        let is_due = view.shards.iter().any(Shard::has_slots) && !shard.primary().is_down();
        return is_due.then(|| warning("no-slots", text));
    } else if shard.primary().is_down() {
        let remedy = match (sound.first(), shard.nodes.iter().find(|it| !it.is_down())) {
            _ if !view.majority => "Start it.".into(),
            (Some(heir), _) => format!("Run `slotraft cluster failover --to {}`.", heir.name),
            (None, Some(stale)) => format!(
                "Start it, or give up the latest writes with `slotraft cluster failover --to {} \
                 --takeover`.",
                stale.name
            ),
            (None, None) => format!(
                "Start it, or give up its keys with `slotraft cluster remove {primary} --shard \
                 --abandon-keys`."
            ),
        };
        let text = format!("Slots {slots} are not served, because {primary} is down. {remedy}");
        return Some(critical("unserved-slots", text));
    } else if sound.len() < 2 {
        let remedy = match shard.replicas() {
            [] => "Give it a replica with `slotraft cluster add`.",
            _ => "No replica is up and in sync.",
        };
        let text = format!("Slots {slots} have one copy, on {primary}. {remedy}");
        return Some(warning("one-copy", text));
    }
    let site = shared_site(&sound, view.nodes())?;
    let text =
        format!("All copies of slots {slots} are {site}. Give {primary} a replica elsewhere.");
    Some(warning("one-site", text))
}

/// The host or zone that holds all of several copies, if the cluster has others.
pub fn shared_site<'a>(
    copies: &[&Node],
    mut all: impl Iterator<Item = &'a Node> + Clone,
) -> Option<String> {
    let [first, _, ..] = copies else { return None };
    let (zone, host) = first.site();
    if copies.iter().all(|it| it.site().1 == host) && all.clone().any(|it| it.site().1 != host) {
        return Some(format!("on the host {host}"));
    }
    let is_shared = !zone.is_empty() && copies.iter().all(|it| it.zone == zone);
    (is_shared && all.any(|it| it.zone != zone)).then(|| format!("in the zone {zone}"))
}

fn examine_node(node: &Node, readings: &Readings) -> Option<Finding> {
    let (name, id) = (&node.name, node.name.short_id());
    Some(match (node.health, readings.get(&name.id)) {
        (Health::Failed, _) => warning(
            "node-down",
            format!("{name} is down. Start it, or run `slotraft cluster remove {id}`."),
        ),
        (Health::Suspected, _) => warning(
            "node-suspected",
            format!("{name} is late with its heartbeats. Check its load and its network."),
        ),
        (_, Some(Err(error))) => warning(
            "node-unchecked",
            format!("A node that is up could not be checked from here: {error:#}"),
        ),
        _ if node.in_sync => return None,
        _ => warning("replica-behind", format!("{name} is catching up, and cannot take over yet.")),
    })
}

/// One finding for each shared item that some node has something else for.
fn drift(view: &View, readings: &Readings) -> Vec<Finding> {
    let mut drifters = BTreeMap::<_, Vec<_>>::new();
    for node in view.nodes() {
        let Some(Ok(reading)) = readings.get(&node.name.id) else { continue };
        for item in reading.shared.items.iter().filter(|item| item.differs) {
            drifters.entry((item.to_string(), item.command())).or_default().push(&node.name);
        }
    }
    let describe = |((item, command), nodes)| {
        let text = format!("The shared {item} differs on {}.", list(nodes));
        warning("drift", format!("{text} Restore it with `slotraft cluster {command}`."))
    };
    drifters.into_iter().map(describe).collect()
}

/// Counts only what the time spent asking cannot explain.
fn clock_skew(view: &View, readings: &Readings) -> Option<Finding> {
    let clock = |node: &Node| readings.get(&node.name.id)?.as_ref().ok()?.clock.clone();
    let clocks = view.nodes().filter_map(|node| Some((&node.name, clock(node)?)));
    let (fast, ahead) = clocks.clone().max_by_key(|(_, clock)| *clock.start())?;
    let (slow, behind) = clocks.min_by_key(|(_, clock)| *clock.end())?;
    let skew = ahead.start().saturating_sub(*behind.end());
    let text = format!(
        "The clock of {fast} is {:.1} s ahead of that of {slow}, so keys may expire early or late. \
         Synchronise them.",
        skew as f64 / 1000.0
    );
    (skew > MAX_SKEW_MS).then(|| warning("clock-skew", text))
}

#[cfg(test)]
mod tests {
    use super::super::plan::testing::*;
    use super::*;

    fn kinds(view: &View, readings: &Readings) -> Vec<&'static str> {
        examine(view, readings).iter().map(|finding| finding.kind).collect()
    }

    #[test]
    fn each_flaw_is_found_and_the_worst_comes_first() {
        let found = |shards| kinds(&cluster(shards), &Readings::new());
        assert!(found("8192 a b | 8192 c d").is_empty());
        assert!(found("8192 a:1 a:2 | 8192 a:3 a:4").is_empty());
        assert_eq!(found("16384 a b"), ["few-voters"]);
        assert_eq!(found("8192 a b | 8192 c"), ["one-copy"]);
        assert_eq!(found("8192 a b | 8192 c d?"), ["one-copy", "replica-behind"]);
        assert_eq!(
            found("8192 a b! | 8192 c! d"),
            ["unserved-slots", "one-copy", "node-down", "node-down"]
        );
        assert_eq!(found("8192 a b | 0 c d"), ["unowned-slots", "no-slots"]);
        assert_eq!(found("8192 a:1 a:2 | 8192 c d"), ["one-site"]);
        assert_eq!(found("8192 x/a x/b | 8192 x/c y/d"), ["one-site"]);

        let mut view = cluster("8192 a b | 8192 c d");
        open_move(&mut view, 1, "a", "c");
        view.majority = false;
        let readings = Readings::from([(name("d").id, Err(anyhow::anyhow!("no answer")))]);
        assert_eq!(kinds(&view, &readings), ["no-majority", "node-unchecked", "open-move"]);
    }

    #[test]
    fn a_slow_answer_is_not_taken_for_skew() {
        let found = |clocks: [RangeInclusive<i64>; 2]| {
            let readings = clocks.map(|it| Ok(Reading { clock: Some(it), ..Reading::default() }));
            let readings = [name("a").id, name("b").id].into_iter().zip(readings).collect();
            kinds(&cluster("16384 a b c"), &readings)
        };
        assert!(found([9000..=9001, 9400..=9401]).is_empty());
        assert!(found([0..=1, -2000..=2000]).is_empty());
        assert_eq!(found([0..=1, -900..=-700]), ["clock-skew"]);
    }
}
