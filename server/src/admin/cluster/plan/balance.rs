//! Sharing out slots. No slot moves that need not, and none moves twice.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::ensure;
use slotraft_proto::slot::SLOT_COUNT;

use super::{Plan, Step};
use crate::admin::cluster::view::{Name, Shard, Slots, View};
use crate::admin::console::table;

/// Slots that need a new shard, and the primary that has them now.
pub type Lot = (Option<Name>, Slots);

pub fn rebalance(view: &View) -> anyhow::Result<Plan> {
    view.require_majority()?;
    let (settled, mut steps) = finish_moves(view)?;
    let takes_part = |it: &&Shard| it.has_slots() || !it.primary().is_down();
    let mut shards = Vec::from_iter(settled.shards.iter().filter(takes_part).cloned());
    ensure!(!shards.is_empty(), "no primary is up");

    // The odd slots stay where they are: best with a shard that then has nothing to give.
    let (count, unowned) = (shards.len(), view.unowned());
    shards.sort_by_key(|it| (it.slots.0.len() <= SLOT_COUNT / count, it.slots.0.len()));
    let mut lots = vec![(None, unowned.clone())];
    for (rank, shard) in shards.iter_mut().enumerate() {
        let quota = SLOT_COUNT / count + usize::from(rank < SLOT_COUNT % count);
        let surplus = Slots::from_iter(shard.slots.0.iter().skip(quota));
        shard.slots = shard.slots.without(&surplus);
        lots.push((Some(shard.primary().name.clone()), surplus));
    }
    steps.extend(share_out(&lots, &Vec::from_iter(&shards)));
    require_primaries(view, &steps)?;

    let mut warnings = lone_takers(view, &steps);
    if !unowned.0.is_empty() {
        warnings.push(format!("No shard owns {}. They start out empty.", unowned.counted()));
    }
    let outcome = "The slots are evenly spread.".into();
    Ok(Plan { preview: preview(view, &steps), steps, warnings, outcome })
}

/// The cluster as it will be once its open moves are over, and the steps that see them through.
pub fn finish_moves(view: &View) -> anyhow::Result<(View, Vec<Step>)> {
    let (mut settled, mut steps) = (view.clone(), vec![]);
    for open in &view.moves {
        let primary = |id| view.shard(id).map(|it| it.primary().name.clone());
        let Some((from, to)) = primary(&open.source).zip(primary(&open.target)) else { continue };
        ensure!(
            open.atomic,
            "slot {} is moving key by key from {from} to {to}: finish that first, with \
             `redis-cli --cluster fix`",
            open.slots
        );
        for shard in &mut settled.shards {
            shard.slots = match shard.id == open.target {
                true => shard.slots.0.iter().chain(open.slots.0.iter()).collect(),
                false => shard.slots.without(&open.slots),
            };
        }
        steps.push(Step::Move { slots: open.slots.clone(), from, to });
    }
    Ok((settled, steps))
}

/// Fills up the emptiest of `takers`, of which there must be one, each with slots that are neighbours.
pub fn share_out(lots: &[Lot], takers: &[&Shard]) -> Vec<Step> {
    let sizes = takers.iter().enumerate().map(|(at, shard)| Reverse((shard.slots.0.len(), at)));
    let (mut emptiest, mut shares) = (BinaryHeap::from_iter(sizes), vec![0; takers.len()]);
    for _ in lots.iter().flat_map(|(_, slots)| slots.0.iter()) {
        let Reverse((size, at)) = emptiest.pop().expect("there is a taker");
        shares[at] += 1;
        emptiest.push(Reverse((size + 1, at)));
    }
    let mut steps = vec![];
    for (from, slots) in lots {
        let mut left = slots.0.iter();
        for (taker, share) in takers.iter().zip(&mut shares) {
            let slots = Slots::from_iter(left.by_ref().take(*share));
            *share -= slots.0.len();
            let to = taker.primary().name.clone();
            steps.extend((!slots.0.is_empty()).then(|| match from.clone() {
                Some(from) => Step::Move { slots, from, to },
                None => Step::Assign { slots, to },
            }));
        }
    }
    steps
}

/// Who gives and who takes in each step that concerns slots.
fn transfers(steps: &[Step]) -> impl Iterator<Item = (Option<&Name>, &Name, usize)> {
    steps.iter().filter_map(|step| match step {
        Step::Move { slots, from, to } => Some((Some(from), to, slots.0.len())),
        Step::Assign { slots, to } => Some((None, to, slots.0.len())),
        _ => None,
    })
}

pub fn require_primaries(view: &View, steps: &[Step]) -> anyhow::Result<()> {
    for node in transfers(steps).flat_map(|(from, to, _)| from.into_iter().chain([to])) {
        ensure!(
            !view.locate(node)?.1.is_down(),
            "the primary {node} is down: start it, fail over, or remove it first"
        );
    }
    Ok(())
}

/// Warns of slots that go from several copies to one.
pub fn lone_takers(view: &View, steps: &[Step]) -> Vec<String> {
    let is_copied = |node: &Name| view.locate(node).is_ok_and(|(it, _)| it.sound().count() > 1);
    let loses_copies = |node: &&Name| {
        !is_copied(node)
            && transfers(steps).any(|(from, to, _)| to == *node && from.is_some_and(is_copied))
    };
    let primaries = view.shards.iter().map(|shard| &shard.primary().name);
    let warn = |node| format!("{node} has no replica in sync, so its slots will have one copy.");
    primaries.filter(loses_copies).map(warn).collect()
}

/// Each shard's number of slots, before and after.
pub fn preview(view: &View, steps: &[Step]) -> Option<String> {
    let row = |shard: &Shard| {
        let (name, before) = (&shard.primary().name, shard.slots.0.len());
        let gained = transfers(steps).filter(|it| it.1 == name).map(|it| it.2).sum::<usize>();
        let lost = transfers(steps).filter(|it| it.0 == Some(name)).map(|it| it.2).sum::<usize>();
        [name.to_string(), before.to_string(), (before + gained - lost).to_string()]
    };
    let rows = view.shards.iter().map(row).collect();
    transfers(steps).next().map(|_| table(["PRIMARY", "SLOTS NOW", "AFTER"], rows))
}

#[cfg(test)]
mod tests {
    use super::super::testing::*;
    use super::*;

    fn sizes(view: &View) -> Vec<usize> {
        view.shards.iter().map(|shard| shard.slots.0.len()).collect()
    }

    #[test]
    fn any_spread_is_evened_out_with_the_fewest_moves_wherever_a_run_is_cut_short() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..20 {
            let (count, mut left) = (rng.usize(1..8), SLOT_COUNT);
            let (floor, odd) = (SLOT_COUNT / count, SLOT_COUNT % count);
            let shards = (0..count).map(|number| {
                let size = left.min([0, floor, floor + 1, rng.usize(..2 * floor)][rng.usize(..4)]);
                left -= size;
                format!("{size} n{number}")
            });
            let mut view = cluster(&Vec::from_iter(shards).join(" | "));
            let over = sizes(&view).into_iter().filter(|&size| size > floor);
            let least = over.clone().map(|it| it - floor).sum::<usize>() - over.count().min(odd);

            let mut moved = 0;
            while let Some(step) = rebalance(&view).unwrap().steps.first() {
                let (Step::Move { slots, to, .. } | Step::Assign { slots, to }) = step else {
                    panic!("{step}")
                };
                let part = Slots::from_iter(slots.0.iter().take(rng.usize(1..6000)));
                moved += part.without(&view.unowned()).0.len();
                give(&mut view, &part, to);
            }
            assert_eq!((moved, view.unowned()), (least, Slots::default()));
            assert!(sizes(&view).iter().all(|size| (floor..=floor + 1).contains(size)));
        }
    }

    #[test]
    fn an_open_move_counts_as_made_and_one_by_keys_is_in_the_way() {
        let mut view = cluster("16384 a b | 0 c");
        open_move(&mut view, 100, "a", "c");
        let expected = [
            "Move 100 slots (0-99) from a:1 to c:1",
            "Move 8,092 slots (8292-16383) from a:1 to c:1",
            "! c:1 has no replica in sync, so its slots will have one copy.",
        ];
        assert_eq!(lines(rebalance(&view)), expected);
        view.moves[0].atomic = false;
        assert_refused(rebalance(&view), "--cluster fix");
    }

    #[test]
    fn a_dead_primary_gets_no_slots_and_blocks_only_its_own() {
        assert!(lines(rebalance(&cluster("8192 a | 8192 b! | 0 c!"))).is_empty());
        assert_refused(rebalance(&cluster("8192 a | 8192 b! | 0 c")), "the primary b:1 is down");
    }
}
