//! Taking in one node, as a replica or as a primary without slots.

use anyhow::{Context, bail, ensure};
use slotraft_cluster::crowding;

use super::remove::check_spare;
use super::{Plan, Step};
use crate::admin::cluster::session::Candidate;
use crate::admin::cluster::view::{Name, Node, Shard, View};

pub enum Role {
    Primary,
    /// In this member's shard, or else in the one that needs it most.
    Replica(Option<Name>),
}

pub fn add(view: &View, new: &Candidate, role: &Role) -> anyhow::Result<Plan> {
    view.require_majority()?;
    let (name, place) = (&new.name, view.locate(&new.name).ok());
    let mut plan = Plan::default();
    if place.is_none() {
        admit(view, new, &mut plan)?;
    }
    // Where it has a part already. A node that has only joined is a shard of its own, without slots.
    let settled = place.filter(|(shard, _)| shard.has_slots() || shard.nodes.len() > 1);
    let shard = match (role, settled) {
        (Role::Primary, Some((shard, _))) => {
            ensure!(shard.is_led_by(name), "{name} is already a replica: remove it first");
            return Ok(Plan::nothing(format!("{name} is a primary.")));
        }
        (Role::Primary, None) => {
            plan.outcome = format!(
                "{name} is a primary without slots. Give it a replica with `slotraft cluster add`, \
                 and then slots with `slotraft cluster rebalance`."
            );
            return Ok(plan);
        }
        (Role::Replica(Some(member)), _) => view.locate(member)?.0,
        (Role::Replica(None), Some((shard, _))) => shard,
        (Role::Replica(None), None) => neediest(view, new)?,
    };

    let of = shard.primary().name.clone();
    if shard.is_led_by(name) {
        ensure!(settled.is_some(), "{name} cannot be a replica of itself");
        return Ok(Plan::nothing(format!("{name} is already in the cluster, as a primary.")));
    } else if let Some((old, node)) = settled.filter(|(old, _)| old.id != shard.id) {
        ensure!(!old.is_led_by(name), "{name} is the primary of another shard: remove it first");
        plan.warnings.extend(check_spare(old, &node.name)?);
    }
    if !shard.member(name).is_some_and(|it| it.in_sync) {
        ensure!(!shard.primary().is_down(), "the primary {of} is down: start it, or fail over");
        plan.steps.push(Step::Replicate { node: name.clone(), of: of.clone() });
    }
    plan.outcome = format!("{name} is an in-sync replica of {of}.");
    Ok(plan)
}

/// Plans the joining of a node that is not a member, unless it brings anything of its own.
pub fn admit(view: &View, new: &Candidate, plan: &mut Plan) -> anyhow::Result<()> {
    let name = &new.name;
    if new.view.removed {
        plan.warnings.push(format!("{name} was removed from a cluster. What it holds is deleted."));
        plan.steps.push(Step::Reset { node: name.clone() });
    } else if new.view.nodes().count() > 1 {
        bail!("{name} is in another cluster: remove it from that one first");
    } else if new.holds_keys || new.view.shards.iter().any(Shard::has_slots) {
        bail!("{name} has slots or keys of its own: send it FLUSHALL and CLUSTER RESET first");
    }
    let is_local =
        |node: &Node| node.bus_host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
    let mut ends = [view, &new.view].into_iter().filter_map(|it| it.node(&it.myself));
    if let Some((one, other)) = ends.next().zip(ends.next()) {
        ensure!(
            is_local(one) == is_local(other),
            "{} and {} could not reach each other: name each by an address that the other can \
             use, or set its cluster-announce-ip",
            one.name,
            other.name
        );
    }
    plan.steps.push(Step::Join { node: name.clone() });
    Ok(())
}

/// The shard with the fewest live copies, and of those the one with the fewest near the new node.
fn neediest<'a>(view: &'a View, new: &Candidate) -> anyhow::Result<&'a Shard> {
    let site = new.view.locate(&new.name)?.1.site();
    let need = |shard: &&Shard| {
        let sites = Vec::from_iter(shard.nodes.iter().filter(|it| !it.is_down()).map(Node::site));
        (sites.len(), !shard.has_slots(), crowding(site, &sites))
    };
    let is_open = |it: &&Shard| !it.primary().is_down() && it.member(&new.name).is_none();
    view.shards.iter().filter(is_open).min_by_key(need).context("no primary is up")
}

#[cfg(test)]
mod tests {
    use super::super::testing::*;
    use super::*;

    const ANYWHERE: &Role = &Role::Replica(None);

    #[test]
    fn a_replica_goes_where_copies_are_fewest_and_furthest() {
        let target = |shards, new| lines(add(&cluster(shards), &fresh(new), ANYWHERE)).remove(1);
        assert!(target("1 a b | 1 c d! | 1 e f", "n").ends_with("of c:1"));
        assert!(target("1 a b | 0 c", "n").ends_with("of c:1"));
        assert!(target("0 a | 1 b! | 1 c", "n").ends_with("of c:1"));
        assert!(target("1 x/a | 1 y/b", "x/n").ends_with("of b:1"));
        assert!(target("1 a:1 | 1 b:1", "a:2").ends_with("of b:1"));
    }

    #[test]
    fn a_second_run_does_what_is_left() {
        let plan = |shards, role| lines(add(&cluster(shards), &fresh("n"), role));
        let sync = "Make n:1 an in-sync replica of a:1";
        assert_eq!(plan("1 a", ANYWHERE), ["Join n:1 to the cluster", sync]);
        assert_eq!(plan("1 a | 0 n", ANYWHERE), [sync]);
        assert_eq!(plan("1 a n? | 1 b", ANYWHERE), [sync]);
        assert!(plan("1 a n | 1 b", ANYWHERE).is_empty());
        assert!(plan("1 n a", ANYWHERE).is_empty());
        assert_eq!(plan("1 a", &Role::Primary), ["Join n:1 to the cluster"]);
        assert!(plan("1 a | 0 n", &Role::Primary).is_empty());
    }

    #[test]
    fn a_node_with_anything_to_lose_is_refused() {
        let (view, of_a) = (cluster("1 a"), &Role::Replica(Some(name("a"))));
        let own = |shards| Candidate { view: cluster(shards), ..fresh("n") };
        assert_refused(add(&view, &own("0 n | 0 m"), ANYWHERE), "in another cluster");
        assert_refused(add(&view, &own("5 n"), ANYWHERE), "slots or keys");
        let with_keys = Candidate { holds_keys: true, ..fresh("n") };
        assert_refused(add(&view, &with_keys, ANYWHERE), "slots or keys");
        assert_refused(add(&view, &fresh("127.0.0.1"), ANYWHERE), "could not reach each other");
        assert_refused(add(&cluster("1 a | 1 n"), &fresh("n"), of_a), "of another shard");
        assert_refused(add(&cluster("1 a | 1 b! n"), &fresh("n"), of_a), "no other copy");
        assert_refused(add(&cluster("1 a n"), &fresh("n"), &Role::Primary), "already a replica");
    }
}
