//! The source, the target, Raft's leader or the tool is killed at each step of a move, under load.
//!
//! One slot goes back and forth between two shards, and the clients check every reply throughout.

use slotraft_tests::tools::redis_cli;

use super::clients::Workload;
use super::tools::{Tool, address, run};
use super::*;

/// Keys that no client touches, so that each move has several steps' worth.
const BALLAST: i64 = 30;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Source,
    Target,
    RaftLeader,
    Tool,
}

struct Trial {
    cluster: Cluster,
    workload: Workload,
}

impl Trial {
    fn start() -> Trial {
        let cluster = Cluster::form(2, 1, DEBUG);
        order(&cluster.nodes[0], &format!("DEBUG POPULATE {BALLAST} {{b}}ballast"));
        Trial { workload: Workload::start(&cluster, &["{b}"]), cluster }
    }

    /// The primaries of the slot's shard and of the other. Even nodes are one shard, and odd ones the other.
    fn sides(&self) -> (usize, usize) {
        let source = self.cluster.copies("{b}")[0];
        (source, self.cluster.copies(if source.is_multiple_of(2) { "{a}" } else { "{c}" })[0])
    }

    /// Kills a node and lets the others go on. It is back once they have replaced it.
    fn strike(&mut self, victim: Victim, (source, target): (usize, usize)) {
        let dead = match victim {
            Victim::Source => Some(source),
            Victim::Target => Some(target),
            Victim::RaftLeader => Some(self.cluster.raft_leader()),
            Victim::Tool => None,
        };
        dead.inspect(|&dead| self.cluster.nodes[dead].kill());
        for node in [source, target].into_iter().filter(|&node| Some(node) != dead) {
            resume(&self.cluster.nodes[node]);
        }
        self.workload.wait_for_turns(10);
        dead.inspect(|&dead| self.cluster.nodes[dead].restart());
        self.cluster.wait_until_healthy();
    }

    fn verify(self) {
        self.cluster.wait_until_healthy();
        let (owner, (present, _)) = (self.sides().0, self.workload.verify());
        for (number, node) in self.cluster.nodes.iter().enumerate() {
            let expected = if number % 2 == owner % 2 { present + BALLAST } else { 0 };
            wait_until("each node has its keys and no others", || stored_keys(node) == expected);
        }
    }
}

fn strike_atomic_moves(victim: Victim) {
    let mut trial = Trial::start();
    for step in ["COPYING", "STOPPED", "CONFIRMED", "SWEEPING"] {
        let ((source, target), nodes) = (trial.sides(), &trial.cluster.nodes);
        let task = pause_at(&nodes[source], step, || import(&nodes[target], "3300 3300"));
        trial.strike(victim, (source, target));
        trial.cluster.nodes.iter().for_each(|node| wait_for_state(node, &task, "completed"));
        assert_eq!(trial.sides().0 % 2, target % 2, "after {step}");
    }
    trial.verify();
}

fn strike_moves_key_by_key(victim: Victim) {
    let (Some(cli), mut trial) = (redis_cli(), Trial::start()) else { return };
    for step in ["OPEN", "TRANSFERRED", "DRAINED"] {
        let ((source, target), nodes) = (trial.sides(), &trial.cluster.nodes);
        open_slot(&nodes[source], &nodes[target]);
        // With the slot open, `fix` does just what `reshard` does.
        let fix = format!("fix {}", address(&nodes[source]));
        let tool = match step {
            "TRANSFERRED" => Some(pause_at(&nodes[source], step, || Tool::start(&cli, &fix))),
            "DRAINED" => Some(pause_at(&nodes[target], step, || Tool::start(&cli, &fix))),
            _ => None,
        };
        let survivor = tool.filter(|_| victim != Victim::Tool);
        trial.strike(victim, (source, target));
        survivor.map(Tool::finish);
        run(&cli, &fix);
        run(&cli, &fix.replace("fix", "check"));
        assert_eq!(trial.sides().0 % 2, target % 2, "after {step}");
    }
    trial.verify();
}

macro_rules! trials {
    ($($test:ident: $strike:ident($victim:ident),)*) => {
        $(#[test] fn $test() { $strike(Victim::$victim) })*
    };
}

// No tool has a part in an atomic move once it has started.
trials! {
    an_atomic_move_outlives_its_source: strike_atomic_moves(Source),
    an_atomic_move_outlives_its_target: strike_atomic_moves(Target),
    an_atomic_move_outlives_the_raft_leader: strike_atomic_moves(RaftLeader),
    an_open_slot_outlives_its_source: strike_moves_key_by_key(Source),
    an_open_slot_outlives_its_target: strike_moves_key_by_key(Target),
    an_open_slot_outlives_the_raft_leader: strike_moves_key_by_key(RaftLeader),
    an_open_slot_outlives_the_tool: strike_moves_key_by_key(Tool),
}

#[test]
fn a_move_to_a_shard_that_stays_down_rolls_back_and_is_swept_on_its_return() {
    let mut cluster = Cluster::form(3, 0, DEBUG);
    let [source, target, _] = &mut cluster.nodes[..] else { unreachable!() };
    order(source, "DEBUG POPULATE 1000 {b}");
    let task = pause_at(source, "STOPPED", || import(target, "3300 3300"));
    assert_eq!(stored_keys(target), 1000);
    target.kill();
    resume(source);
    expect(ask(source, "DEL {b}:1"), "(integer) 1");
    wait_for_state(source, &task, "failed");
    target.restart();
    wait_until("the target is swept", || stored_keys(target) == 0);
    expect(ask(source, "DBSIZE"), "(integer) 999");
}
