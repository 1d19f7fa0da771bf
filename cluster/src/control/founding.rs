//! `cluster-nodes`: a cluster that forms itself.
//!
//! Only a fresh node acts on the list. It joins a cluster that it finds at any listed address. Failing
//! that, the first listed node lays out a new one, in a single Raft entry, once *every* listed node is
//! reachable and fresh. So a wiped first node can never form a second cluster beside the first.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use futures_util::stream::{self, StreamExt};
use tokio::time::sleep;

use super::Cluster;
use super::greeting::Card;
use crate::ids::ShardId;
use crate::membership::{Amendment, Applicant, Profile, lay_out};
use crate::topology::{Address, Node};

/// The pause between rounds of greetings, which is longer by [`PAUSE_PER_GREETING`] for each.
const PAUSE: Duration = Duration::from_millis(50);
const PAUSE_PER_GREETING: Duration = Duration::from_millis(1);
/// How many listed addresses a node tries at once, to find which is its own.
const SEAT_PROBES: usize = 16;
/// A list may name only some nodes of a cluster, and all of those may have been wiped. The others then
/// show themselves within this time, by dialling.
const QUIET: Duration = Duration::from_secs(1);
const LONGEST_SEAT_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct Blueprint {
    pub nodes: Vec<Address>,
    /// For each primary.
    pub replicas: usize,
}

impl Cluster {
    pub(super) async fn follow_blueprint(self: Arc<Self>) {
        if !self.blueprint.nodes.is_empty() {
            join(self.find_seat(), self.form_or_join()).await;
        }
    }

    /// A name may come to lead here only after the node has started, so this keeps trying.
    async fn find_seat(&self) {
        let listed = self.group().topology().profile(self.id()).seat.clone();
        let (mut seats, mut pause) = (self.blueprint.nodes.clone(), PAUSE);
        seats.sort_by_key(|seat| *seat != self.address && Some(seat) != listed.as_ref());
        loop {
            let probe = async |seat: Address| self.is_at(&seat).await.then_some(seat);
            let mut found = probe(seats[0].clone()).await;
            let mut probes =
                stream::iter(seats[1..].to_vec()).map(probe).buffer_unordered(SEAT_PROBES);
            while found.is_none()
                && let Some(outcome) = probes.next().await
            {
                found = outcome;
            }
            if found.is_some() {
                self.whereabouts.lock().seat = found;
                return;
            }
            sleep(pause).await;
            pause = LONGEST_SEAT_PAUSE.min(pause * 2);
        }
    }

    async fn form_or_join(&self) {
        let (seats, mut reported) = (&self.blueprint.nodes, String::new());
        if seats.len() == 1 {
            sleep(QUIET).await;
        }
        while self.group().generation() == 0 {
            let is_first = self.whereabouts.lock().seat.as_ref() == seats.first();
            let some = [seats[0].clone(), seats[fastrand::usize(..seats.len())].clone()];
            let asked = if is_first { &seats[..] } else { &some };
            if let Err(obstacle) = self.try_forming(asked, is_first).await
                && obstacle != reported
            {
                tracing::info!("Waiting to form or join the cluster: {obstacle}");
                reported = obstacle;
            }
            sleep(PAUSE + PAUSE_PER_GREETING * asked.len() as u32).await;
        }
    }

    async fn try_forming(&self, seats: &[Address], is_first: bool) -> Result<(), String> {
        if !self.is_fresh().await {
            return Err("this node has slots or keys".into());
        }
        let answers = join_all(seats.iter().map(|seat| self.greet_at(seat))).await;
        let is_formed = |card: &Card| card.is_formed;
        let formed = seats.iter().zip(&answers).find(|(_, it)| it.as_ref().is_ok_and(is_formed));
        if self.group().generation() > 0 {
            return Ok(());
        } else if let Some((seat, _)) = formed {
            return self.merge_with(seat).await.map_err(|error| error.to_string());
        }
        let cards =
            answers.into_iter().collect::<Result<Vec<_>, _>>().map_err(|it| it.to_string())?;
        if !is_first {
            return Ok(());
        } else if self.whereabouts.lock().mistaken_at.is_some_and(|at| at.elapsed() < QUIET) {
            return Err(
                "the nodes of an existing cluster dial this address: MEET one of them".into()
            );
        }
        let mut ids = BTreeSet::new();
        for (Address { host, port, .. }, card) in seats.iter().zip(&cards) {
            if !card.is_fresh {
                return Err(format!("{host}:{port} has slots or keys, or has been in a cluster"));
            } else if !ids.insert(card.identity.node) {
                return Err(format!("{host}:{port} is a node that is listed twice"));
            }
        }
        let applicants = Vec::from_iter(seats.iter().zip(cards).map(applicant));
        let mut topology = lay_out(&applicants, self.blueprint.replicas);
        ids.remove(&self.id());
        (topology.roll.awaited, topology.roll.round) = (ids, fastrand::u64(..));
        tracing::info!(
            "Forming a cluster of {} nodes in {} shards",
            seats.len(),
            topology.shards.len()
        );
        self.commit(Amendment::Found(topology.into()).into()).await.map_err(|it| it.to_string())
    }
}

fn applicant((seat, card): (&Address, Card)) -> Applicant {
    let Card { identity, mut address, preferences, .. } = card;
    if address.host.is_empty() {
        address.host = seat.host.clone();
    }
    Applicant {
        id: identity.node,
        node: Node { raft_id: identity.raft_id, address },
        profile: Profile { preferences, seat: Some(seat.clone()), moved: false },
        shard: ShardId::random(),
    }
}
