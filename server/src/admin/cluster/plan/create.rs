//! Forming a cluster, with the layout that `cluster-nodes` would give it.
//!
//! The same list gives the same layout on every run. Slots are given out last, so nothing is served before
//! it has its copies.

use anyhow::{bail, ensure};
use slotraft_cluster::deal;

use super::add::admit;
use super::{Plan, Step};
use crate::admin::cluster::findings::{FEW_VOTERS, shared_site};
use crate::admin::cluster::session::Candidate;
use crate::admin::cluster::view::{Node, Slots, View};
use crate::admin::console::{count, list, table};

/// `view` is that of the first of `nodes`, which the others join.
pub fn create(view: &View, nodes: &[Candidate], replicas: usize) -> anyhow::Result<Plan> {
    check_list(view, nodes, replicas)?;
    let is_formed = nodes.iter().all(|it| view.node(&it.name.id).is_some())
        && view.shards.iter().all(|shard| shard.has_slots())
        && view.unowned().0.is_empty();
    if is_formed {
        return Ok(Plan::nothing("These nodes are a cluster already.".into()));
    }
    let mut plan = Plan::default();
    for node in nodes.iter().filter(|it| view.node(&it.name.id).is_none()) {
        admit(view, node, &mut plan)?;
    }

    let selves = nodes.iter().map(|it| it.view.locate(&it.name).map(|(_, node)| node));
    let selves = selves.collect::<anyhow::Result<Vec<&Node>>>()?;
    let hands = deal(&Vec::from_iter(selves.iter().map(|it| it.site())), replicas);
    let (mut assignments, mut rows, mut foreseen) = (vec![], vec![], 0);
    let describe = |&at: &usize| match selves[at].zone.as_str() {
        "" => nodes[at].name.to_string(),
        zone => format!("{} ({zone})", nodes[at].name),
    };
    for hand in &hands {
        let (primary, slots) = (&nodes[hand.primary].name, Slots(hand.slots.clone()));
        let shard = view.locate(primary).ok().map(|(shard, _)| shard);
        let others = Vec::from_iter(hand.members.iter().filter(|&&at| at != hand.primary));
        for node in others.iter().map(|&&at| &nodes[at].name) {
            if !shard.and_then(|it| it.member(node)).is_some_and(|it| it.in_sync) {
                plan.steps.push(Step::Replicate { node: node.clone(), of: primary.clone() });
            }
        }
        rows.push([
            slots.to_string(),
            describe(&hand.primary),
            list(others.into_iter().map(describe)),
        ]);
        let copies = Vec::from_iter(hand.members.iter().map(|&at| selves[at]));
        let crowded = shared_site(&copies, selves.iter().copied());
        plan.warnings.extend(crowded.map(|it| format!("All copies of {slots} will be {it}.")));
        match shard.is_some_and(|shard| shard.slots == slots) {
            true => foreseen += 1,
            false => assignments.push(Step::Assign { slots, to: primary.clone() }),
        }
    }
    ensure!(
        view.shards.iter().filter(|it| it.has_slots()).count() == foreseen,
        "{} is in a cluster that has other slots than this layout: grow that with `slotraft \
         cluster add`, or reset its nodes",
        nodes[0].name
    );
    plan.steps.extend(assignments);

    if hands.iter().any(|hand| hand.members.len() == 1) {
        plan.warnings.push("A shard without a replica is down whenever its node is.".into());
    }
    if nodes.len() < 3 {
        plan.warnings.push(FEW_VOTERS.into());
    }
    plan.preview = Some(table(["SLOTS", "PRIMARY", "REPLICAS"], rows));
    plan.outcome = format!("The cluster serves all slots, on {}.", count(hands.len(), "shard"));
    Ok(plan)
}

fn check_list(view: &View, nodes: &[Candidate], replicas: usize) -> anyhow::Result<()> {
    view.require_majority()?;
    ensure!(
        nodes.len() > replicas,
        "a primary with {} takes more nodes than these: list more, or lower --replicas",
        count(replicas, "replica")
    );
    let place = |id: &str| nodes.iter().position(|it| it.name.id == id);
    for (at, node) in nodes.iter().enumerate() {
        if let Some(first) = place(&node.name.id).filter(|&first| first != at) {
            bail!("{} and {} are the same node", nodes[first].name, node.name);
        }
    }
    let first = &nodes[0];
    ensure!(
        !first.view.removed,
        "{} was removed from a cluster: send it CLUSTER RESET",
        first.name
    );
    match view.nodes().find(|it| place(&it.name.id).is_none()) {
        Some(other) => bail!(
            "{} is in a cluster with {}, which is not listed: grow that with `slotraft cluster add`",
            first.name,
            other.name
        ),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::*;
    use super::*;

    fn plan(state: &str, nodes: &str, replicas: usize) -> anyhow::Result<Plan> {
        create(&cluster(state), &Vec::from_iter(nodes.split(' ').map(fresh)), replicas)
    }

    #[test]
    fn copies_are_apart_and_each_run_goes_on_from_the_last() {
        let steps = [
            "Join a:2 to the cluster",
            "Join b:1 to the cluster",
            "Join b:2 to the cluster",
            "Make b:1 an in-sync replica of a:1",
            "Make a:2 an in-sync replica of b:2",
            "Give 8,192 slots (0-8191) to a:1",
            "Give 8,192 slots (8192-16383) to b:2",
        ];
        for (state, done) in [
            ("0 a:1", 0),
            ("0 a:1 | 0 a:2", 1),
            ("0 a:1 b:1? | 0 a:2 | 0 b:2", 3),
            ("0 b:1 a:1 | 0 a:2 | 0 b:2", 4),
            ("8192 a:1 b:1 | 0 b:2 a:2", 6),
            ("8192 a:1 b:1 | 8192 b:2 a:2", 7),
            ("16000 a:1 a:2 | 384 b:2 b:1", 7),
        ] {
            assert_eq!(lines(plan(state, "a:1 a:2 b:1 b:2", 1)), steps[done..], "{state}");
        }
    }

    #[test]
    fn a_list_that_cannot_work_is_refused() {
        assert_refused(plan("0 a", "a b", 2), "takes more nodes");
        assert_refused(plan("0 a", "a b a", 0), "the same node");
        assert_refused(plan("0 a | 0 z", "a b", 0), "z:1, which is not listed");
        assert_refused(plan("16384 a", "a b", 0), "other slots");
    }
}
