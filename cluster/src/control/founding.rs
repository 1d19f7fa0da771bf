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
use tokio::time::{sleep, timeout};

use super::greeting::{Card, PATIENT, Request, Stranger};
use super::proposals::poll_until;
use super::{AdminError, Cluster};
use crate::ids::ShardId;
use crate::membership::{Amendment, Applicant, Profile, lay_out};
use crate::topology::{Address, Node};

/// Between rounds of greetings. A node need not ask more often, since it is summoned.
const PAUSE: Duration = Duration::from_secs(1);
/// How often the first node dials the one that it waits for.
const REDIAL: Duration = Duration::from_millis(20);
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
        let (mut seats, mut pause) = (self.blueprint.nodes.clone(), REDIAL);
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
        let is_seated = || self.whereabouts.lock().seat.is_some();
        poll_until(PAUSE, is_seated).await;
        if seats.len() == 1 {
            sleep(QUIET).await;
        }
        while self.group().generation() == 0 {
            let is_first = self.whereabouts.lock().seat.as_ref() == seats.first();
            let some = [seats[0].clone(), seats[fastrand::usize(..seats.len())].clone()];
            let asked = if is_first { &seats[..] } else { &some };
            let answers = join_all(asked.iter().map(|seat| self.greet_at(seat))).await;
            let absent = asked.iter().zip(&answers).find(|(_, answer)| answer.is_err());
            let absent = absent.map(|(seat, _)| seat).filter(|_| is_first);
            if let Err(obstacle) = self.act_on(asked, answers, is_first).await
                && obstacle != reported
            {
                tracing::info!("Waiting to form or join the cluster: {obstacle}");
                reported = obstacle;
            }
            match absent {
                Some(seat) => drop(timeout(PAUSE, self.until_reachable(seat)).await),
                None => sleep(PAUSE).await,
            }
        }
    }

    async fn until_reachable(&self, seat: &Address) {
        sleep(REDIAL).await;
        while Stranger::dial(self, seat).await.is_err() {
            sleep(REDIAL).await;
        }
    }

    async fn act_on(
        &self,
        seats: &[Address],
        answers: Vec<Result<Card, AdminError>>,
        is_first: bool,
    ) -> Result<(), String> {
        let is_formed = |card: &Card| card.is_formed;
        let formed = seats.iter().zip(&answers).find(|(_, it)| it.as_ref().is_ok_and(is_formed));
        if self.group().generation() > 0 {
            Ok(())
        } else if formed.is_some() && !self.is_fresh().await {
            Err("this node has slots or keys".into())
        } else if let Some((seat, _)) = formed {
            self.merge_with(seat).await.map_err(|error| error.to_string())
        } else {
            let cards = answers.into_iter().collect::<Result<Vec<_>, _>>();
            let cards = cards.map_err(|error| error.to_string())?;
            if is_first { self.form(seats, cards).await } else { Ok(()) }
        }
    }

    async fn form(&self, seats: &[Address], cards: Vec<Card>) -> Result<(), String> {
        if self.whereabouts.lock().mistaken_at.is_some_and(|at| at.elapsed() < QUIET) {
            return Err(
                "the nodes of an existing cluster dial this address: MEET one of them".into()
            );
        }
        let holds_keys = async |seat| {
            Stranger::dial(self, seat).await?.call::<bool>(&Request::HoldsKeys, PATIENT).await
        };
        let (holdings, mut ids) = (join_all(seats.iter().map(holds_keys)).await, BTreeSet::new());
        for ((Address { host, port, .. }, card), holds_keys) in
            seats.iter().zip(&cards).zip(holdings)
        {
            if !card.is_fresh || holds_keys.map_err(|error| error.to_string())? {
                return Err(format!("{host}:{port} has slots or keys, or has been in a cluster"));
            } else if !ids.insert(card.identity.node) {
                return Err(format!("{host}:{port} is a node that is listed twice"));
            }
        }
        let applicants = Vec::from_iter(seats.iter().zip(cards).map(applicant));
        let mut topology = lay_out(&applicants, self.blueprint.replicas);
        ids.remove(&self.id());
        (topology.roll.awaited, topology.roll.round) = (ids, fastrand::u64(..));
        let shards = topology.shards.len();
        tracing::info!("Forming a cluster of {} nodes in {shards} shards", seats.len());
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
