//! The ledger's rules. The simulator checks the steps of a move.

use slotraft_proto::slot::{Slot, SlotSet};
use slotraft_proto::time::UnixMillis;

use super::*;
use crate::ids::{MoveId, NodeId, ShardId};
use crate::topology::{ShardRecord, Topology};

const AT: UnixMillis = UnixMillis(1);

fn slots(numbers: &[i64]) -> SlotSet {
    numbers.iter().filter_map(|&number| Slot::new(number)).collect()
}

/// Shard 1 owns slots 1 and 2, shard 2 slot 3, and shard 3 none.
fn three_shards() -> Topology {
    let mut topology = Topology::default();
    for (number, owned) in [(1, &[1, 2][..]), (2, &[3]), (3, &[])] {
        let record = ShardRecord::vacant(ShardId([number; 20]), NodeId([number; 20]));
        topology.shards.insert(record.id, ShardRecord { slots: slots(owned), ..record });
    }
    topology
}

fn start(orders: &[(u8, &[i64], u8)]) -> MoveChange {
    let order = |&(id, moved, target): &(u8, &[i64], u8)| Order {
        id: MoveId([id; 20]),
        slots: slots(moved),
        target: ShardId([target; 20]),
    };
    MoveChange::Start { orders: orders.iter().map(order).collect(), at: AT }
}

fn apply(topology: &mut Topology, change: &MoveChange) -> Result<(), MoveRefusal> {
    topology.moves.apply(change, &mut topology.shards)?;
    topology.moves.review(&topology.shards);
    Ok(())
}

#[test]
fn a_refused_start_opens_none_of_its_moves() {
    let mut topology = three_shards();
    let (before, slot) = (topology.clone(), |number| Slot::new(number).unwrap());
    for (second, refusal) in [
        ((2, &[2, 4][..], 3), MoveRefusal::NoOwner(slot(4))),
        ((2, &[2, 3], 3), MoveRefusal::SeveralOwners),
        ((2, &[3], 2), MoveRefusal::AlreadyOwner),
        ((2, &[3], 9), MoveRefusal::NoTarget),
        ((2, &[1, 2], 2), MoveRefusal::Moving(slot(1))),
    ] {
        assert_eq!(apply(&mut topology, &start(&[(1, &[1], 3), second])), Err(refusal));
        assert_eq!(topology, before);
    }
}

#[test]
fn a_late_repeat_does_not_start_a_move_again() {
    let (mut topology, change) = (three_shards(), start(&[(1, &[1], 3)]));
    apply(&mut topology, &change).unwrap();
    apply(&mut topology, &MoveChange::Cancel { ids: vec![MoveId([1; 20])], at: AT }).unwrap();
    let sweep = topology.moves.active()[0].ticket;
    apply(&mut topology, &MoveChange::Close(sweep)).unwrap();
    apply(&mut topology, &change).unwrap();
    assert_eq!(topology.moves.active(), []);
}

#[test]
fn a_move_fails_after_its_last_retry_or_when_its_target_leaves() {
    let mut topology = three_shards();
    apply(&mut topology, &start(&[(1, &[1], 2), (2, &[2], 3)])).unwrap();
    let mut tries = 0;
    while let Some(ticket) = topology.moves.open_on(Slot::new(1).unwrap()).map(|it| it.ticket) {
        let retry = MoveChange::Retry { ticket, error: "no".into(), for_good: false, at: AT };
        apply(&mut topology, &retry).unwrap();
        tries += 1;
    }
    topology.shards.remove(&ShardId([3; 20]));
    topology.moves.review(&topology.shards);
    let outcomes = Vec::from_iter(topology.moves.atomic().map(|it| it.outcome));
    assert_eq!((tries, outcomes), (11, vec![Some(Outcome::Failed); 2]));
    assert_eq!(topology.moves.active().len(), 1, "only a shard that is left has keys to sweep");
}
