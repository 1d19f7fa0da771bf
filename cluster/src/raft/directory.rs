//! Where the members of a group are. The topology says, but a new address can be committed only once
//! most voters reach each other, so addresses that nodes report directly are tried as well. A wrong one
//! does no harm: whoever answers there refuses a call that is meant for another.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use futures_util::future::select_ok;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Applied, Identity};
use crate::bus::{Connection, Guard, Hello, Purpose};
use crate::ids::{Boot, NodeId};
use crate::topology::Address;

/// Where one boot of a node said that it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sighting {
    pub node: NodeId,
    pub boot: Boot,
    pub address: Address,
}

#[derive(Clone)]
pub struct Directory {
    identity: Identity,
    guard: Arc<Guard>,
    applied: watch::Receiver<Applied>,
    /// Those whose votes count, which they do from before that is committed.
    pub(super) voters: watch::Sender<BTreeSet<NodeId>>,
    sightings: Arc<Mutex<BTreeMap<NodeId, Sighting>>>,
}

impl Directory {
    pub(super) fn new(
        identity: Identity,
        guard: Arc<Guard>,
        applied: watch::Receiver<Applied>,
    ) -> Directory {
        Directory {
            identity,
            guard,
            applied,
            voters: Default::default(),
            sightings: Arc::default(),
        }
    }

    /// Keeps at most one for each member.
    pub fn note(&self, sighting: Sighting) {
        let mut sightings = self.sightings.lock();
        if self.applied.borrow().topology.nodes.contains_key(&sighting.node)
            && !sighting.address.host.is_empty()
            && sightings.get(&sighting.node).is_none_or(|known| known.boot <= sighting.boot)
        {
            sightings.insert(sighting.node, sighting);
        }
    }

    /// Those that differ from the topology. The others are dropped.
    pub fn sightings(&self) -> Vec<Sighting> {
        let (topology, mut sightings) =
            (self.applied.borrow().topology.clone(), self.sightings.lock());
        sightings
            .retain(|id, seen| topology.nodes.get(id).is_some_and(|it| it.address != seen.address));
        sightings.values().cloned().collect()
    }

    /// `hint` is for a node that the applied topology does not show yet.
    pub async fn dial(
        &self,
        to: NodeId,
        hint: Option<&Address>,
        purpose: Purpose,
    ) -> io::Result<Connection> {
        let topology = self.applied.borrow().topology.clone();
        let listed = topology.nodes.get(&to).or_else(|| topology.former(to));
        let sighted = self.sightings.lock().get(&to).map(|seen| seen.address.clone());
        let mut addresses =
            Vec::from_iter(listed.map(|node| &node.address).into_iter().chain(&sighted));
        addresses.extend(hint.filter(|_| !topology.nodes.contains_key(&to)));
        addresses.dedup();
        if addresses.is_empty() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let Identity { cluster, node: from, .. } = self.identity;
        let hello = Hello::Member { cluster, from, to, purpose };
        let attempts =
            addresses.into_iter().map(|it| Box::pin(Connection::dial(&self.guard, it, hello)));
        Ok(select_ok(attempts).await?.0)
    }
}
