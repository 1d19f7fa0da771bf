//! Taking out a node or a shard. What it has goes to others first: its office to a replica, or else its
//! slots to the other shards.

use anyhow::{bail, ensure};

use super::balance::{finish_moves, lone_takers, preview, require_primaries, share_out};
use super::failover::heir;
use super::{Plan, Step};
use crate::admin::cluster::findings::FEW_VOTERS;
use crate::admin::cluster::view::{Name, Shard, View};
use crate::admin::console::list;

#[derive(clap::Args, Clone, Copy, Default)]
pub struct Extent {
    /// Remove the node's whole shard, once its slots have moved to the others
    #[arg(long)]
    pub shard: bool,
    /// If every node of the shard is down, give up its keys and share out its slots empty
    #[arg(long)]
    pub abandon_keys: bool,
}

pub fn remove(view: &View, name: &Name, extent: Extent) -> anyhow::Result<Plan> {
    view.require_majority()?;
    let (shard, _) = view.locate(name)?;
    let (mut plan, leaving) = match extent.shard || shard.nodes.len() == 1 {
        true => {
            (remove_shard(view, shard, name, extent.abandon_keys)?, shard.nodes.iter().collect())
        }
        false => (remove_copy(view, shard, name)?, Vec::from_iter(shard.member(name))),
    };
    if view.nodes().count() - leaving.len() < 3 {
        plan.warnings.push(FEW_VOTERS.into());
    }
    plan.outcome = format!(
        "Removed {}. A removed node only redirects clients: stop it once they have moved on.",
        list(leaving.iter().map(|it| &it.name))
    );
    Ok(plan)
}

fn remove_copy(view: &View, shard: &Shard, name: &Name) -> anyhow::Result<Plan> {
    let mut plan = Plan { warnings: Vec::from_iter(check_spare(shard, name)?), ..Plan::default() };
    if shard.is_led_by(name) {
        let Some(heir) = heir(view, shard) else {
            bail!("no replica of {name} is up and in sync: remove them all, with --shard");
        };
        plan.steps.push(Step::Promote { node: heir.clone(), takeover: false });
    }
    plan.steps.push(Step::Forget { node: name.clone(), abandon: false });
    Ok(plan)
}

/// Refuses to take a node from a shard that has no other sound copy, and warns if it leaves just one.
pub fn check_spare(shard: &Shard, name: &Name) -> anyhow::Result<Option<String>> {
    let others = Vec::from_iter(shard.sound().filter(|it| it.name.id != name.id));
    match others[..] {
        _ if !shard.has_slots() => Ok(None),
        [] if shard.nodes.iter().all(|it| it.is_down()) => bail!(
            "every node of {name}'s shard is down: start one, or give up its keys with `remove \
             --shard --abandon-keys`"
        ),
        [] if shard.sound().next().is_none() => bail!(
            "no node of {name}'s shard is up and in sync: start {}, or give up the latest writes \
             with `slotraft cluster failover --to REPLICA --takeover`",
            shard.primary().name
        ),
        [] => bail!(
            "no other copy of {name}'s slots is up and in sync: wait for one, or move the slots \
             away with `remove --shard`"
        ),
        [last] => Ok(Some(format!("Slots {} will have one copy, on {}.", shard.slots, last.name))),
        _ => Ok(None),
    }
}

fn remove_shard(view: &View, shard: &Shard, name: &Name, abandons: bool) -> anyhow::Result<Plan> {
    let is_involved = view.moves.iter().any(|it| it.source == shard.id || it.target == shard.id);
    let (settled, mut steps) = match shard.has_slots() || is_involved {
        true => finish_moves(view)?,
        false => (view.clone(), vec![]),
    };
    let (primary, slots) = (shard.primary(), settled.locate(name)?.0.slots.clone());
    let is_taker = |it: &&Shard| it.id != shard.id && !it.primary().is_down();
    let takers = Vec::from_iter(settled.shards.iter().filter(is_taker));
    ensure!(!takers.is_empty(), "no other shard is up to take over from {name}: add one first");

    let abandon = primary.is_down() && !slots.0.is_empty();
    let lot = ((!abandon).then(|| primary.name.clone()), slots.clone());
    let mut transfers = share_out(&[lot], &takers);
    // The node that was named goes last, so that it still names the shard on a second run.
    let mut leaving = Vec::from_iter(shard.nodes.iter().rev().map(|it| &it.name));
    let mut removals = vec![];
    if shard.member(name).is_some_and(|it| it.is_sound()) && !shard.is_led_by(name) {
        removals.push(Step::Promote { node: name.clone(), takeover: false });
        leaving.sort_by_key(|it| it.id == name.id);
    } else {
        leaving.sort_by_key(|it| (shard.is_led_by(it), it.id == name.id));
    }
    removals.extend(leaving.into_iter().map(|it| Step::Forget { node: it.clone(), abandon }));

    let mut warnings = lone_takers(view, &transfers);
    if abandon {
        if let Some(survivor) = shard.nodes.iter().find(|it| !it.is_down()) {
            bail!(
                "the primary {} is down, so its slots cannot move: start it, or run `slotraft \
                 cluster failover --to {}`",
                primary.name,
                survivor.name
            );
        }
        ensure!(
            abandons,
            "{name} is down, and no copy of its slots is up: start it, or give up its keys with \
             --abandon-keys"
        );
        warnings.push(format!("All keys in {} are lost.", slots.counted()));
        steps = removals.into_iter().chain(transfers).collect();
    } else {
        steps.append(&mut transfers);
        steps.extend(removals);
    }
    require_primaries(view, &steps)?;
    let preview = preview(view, &steps).filter(|_| !abandon);
    Ok(Plan { preview, steps, warnings, ..Plan::default() })
}

#[cfg(test)]
mod tests {
    use super::super::testing::*;
    use super::*;

    const NODE: Extent = Extent { shard: false, abandon_keys: false };
    const SHARD: Extent = Extent { shard: true, abandon_keys: false };
    const KEYS: Extent = Extent { shard: true, abandon_keys: true };
    const GONE: &str = "Remove a:1 from the cluster";

    fn plan(shard: &str, extent: Extent) -> anyhow::Result<Plan> {
        remove(&cluster(&format!("{shard} | 5 w x | 3 y z")), &name("a"), extent)
    }

    #[test]
    fn an_office_is_handed_over_whether_its_holder_is_up_or_not() {
        let last = "! Slots 0-3 will have one copy, on b:1.";
        assert_eq!(lines(plan("4 a b", NODE)), ["Make b:1 the primary", GONE, last]);
        assert_eq!(lines(plan("4 a! b", NODE)), ["Make b:1 the primary", GONE, last]);
        assert_eq!(lines(plan("4 b a! c", NODE)), [GONE]);
    }

    #[test]
    fn a_shard_is_drained_into_the_emptiest_others() {
        let moves = ["Move 1 slot (0) from a:1 to w:1", "Move 3 slots (1-3) from a:1 to y:1"];
        assert_eq!(lines(plan("4 a", NODE)), [moves[0], moves[1], GONE]);
        let replica = "Remove b:1 from the cluster";
        assert_eq!(lines(plan("4 a b", KEYS)), [moves[0], moves[1], replica, GONE]);
        assert_eq!(lines(plan("0 b a", SHARD)), ["Make a:1 the primary", replica, GONE]);
        assert_eq!(lines(plan("0 a!", NODE)), [GONE]);
    }

    #[test]
    fn slots_on_their_way_in_are_moved_on() {
        let mut view = cluster("4 w | 0 a | 4 x | 4 y");
        open_move(&mut view, 2, "w", "a");
        let moves = ["Move 2 slots (0-1) from w:1 to a:1", "Move 2 slots (0-1) from a:1 to w:1"];
        assert_eq!(lines(remove(&view, &name("a"), NODE)), [moves[0], moves[1], GONE]);
    }

    #[test]
    fn the_last_sound_copy_goes_only_on_the_operators_word() {
        assert_refused(plan("4 a b?", NODE), "no other copy");
        assert_refused(plan("4 a! b?", NODE), "--takeover");
        assert_refused(plan("4 b! a!", NODE), "--abandon-keys");
        assert_refused(plan("4 a!", NODE), "--abandon-keys");
        assert_refused(plan("4 a! b?", KEYS), "failover --to b:1");
        assert_refused(remove(&cluster("4 a"), &name("a"), KEYS), "no other shard");
        let lost = "! All keys in 4 slots (0-3) are lost.";
        let given = ["Give 1 slot (0) to w:1", "Give 3 slots (1-3) to y:1"];
        assert_eq!(lines(plan("4 a!", KEYS)), [GONE, given[0], given[1], lost]);
    }
}
