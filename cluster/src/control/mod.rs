//! The control plane: Raft, heartbeats and the bus, on a thread of their own, so that a busy node is
//! not taken for a dead one.
//!
//! A fresh node founds a group of one and is a whole cluster. `merge`, `founding`, `leave` and `recover`
//! move nodes between groups, by way of `greeting`. `steward` keeps a group in order, `search` finds
//! it again, `watch` turns `heartbeats` and Raft's state into the shard's events, and `proposals`
//! carries changes to the leader.

mod admin;
mod founding;
mod greeting;
mod heartbeats;
mod leave;
mod merge;
mod proposals;
mod recover;
mod search;
mod serve;
mod services;
mod steward;
mod traffic;
mod watch;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use slotraft_proto::slot::SlotSet;
use tokio::runtime::{Builder, Runtime};

use crate::clock::Moment;
use crate::damage;
use crate::detector::{Detector, Heartbeat};
use crate::files::{self, stop_on_failure};
use crate::ids::{NodeId, ShardId};
use crate::membership::{Amendment, Preferences};
use crate::options::{Options, Tuning};
use crate::raft::{Group, Identity};
use crate::shard::{Membership, STATE_DIR, Shard};
use crate::store::Store;
use crate::topology::{Address, Change, Node, Topology};
use search::Whereabouts;

pub use admin::AdminError;
pub use founding::Blueprint;
pub use recover::Recovery;
pub use services::{Callers, Service};
pub use traffic::{Link, Traffic};

/// It holds a [`Charter`].
pub(crate) const IDENTITY_FILE: &str = "identity";

/// A node's place in a group and, if it founds the group, the first topology. They are stored as one,
/// so that a founding that a crash cut short is finished.
pub(crate) type Charter = (Identity, Option<Topology>);

/// This node's part in its cluster.
pub struct Cluster {
    /// As configured. An empty host is learned on meeting another node.
    address: Address,
    blueprint: Blueprint,
    preferences: Mutex<Preferences>,
    whereabouts: Mutex<Whereabouts>,
    dir: PathBuf,
    shard: Arc<Shard>,
    group: Mutex<Arc<Group>>,
    /// Held while this node leaves its group for another.
    moving: tokio::sync::Mutex<()>,
    links: traffic::Links,
    detector: Mutex<Detector>,
    heartbeat: tokio::sync::watch::Sender<Heartbeat>,
    services: services::Services,
    control: Runtime,
    _replication: Runtime,
}

fn runtime(name: &str) -> io::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(1).thread_name(name).enable_all().build()
}

/// The charter of a cluster of one node, which has no slots.
fn alone(id: NodeId, address: Address, preferences: Preferences, generation: u64) -> Charter {
    let (raft_id, mut topology) = (fastrand::u64(..), Topology::default());
    let (node, shard, slots) = (Node { raft_id, address }, ShardId::random(), SlotSet::default());
    topology.apply(&Change::AddNode { id, node, shard, slots }).expect("no slot is busy");
    topology.roll.profiles.entry(id).or_default().preferences = preferences;
    (topology.roll.generation, topology.roll.round) = (generation, fastrand::u64(..));
    (Identity::founding(id, raft_id, generation), Some(topology))
}

fn store_charter(dir: &Path, charter: &Charter) -> io::Result<()> {
    Group::create(dir, &charter.0)?;
    files::save_state(&dir.join(IDENTITY_FILE), charter)
}

async fn start_group(
    dir: &Path,
    shard: &Shard,
    (identity, first): Charter,
) -> io::Result<Arc<Group>> {
    let group = Group::open(dir, identity, shard.guard().clone()).await?;
    if let Some(first) = first {
        // Until this is applied the node is the only voter, so it is about to lead.
        let found = Change::from(Amendment::Found(first.into()));
        while group.topology().nodes.is_empty() && group.propose(found.clone()).await.is_err() {
            group.failure()?;
            tokio::time::sleep(proposals::POLL).await;
        }
    }
    Ok(Arc::new(group))
}

impl Cluster {
    /// Recovers the node's data and its place in the cluster. It takes part once it [`Self::listen`]s.
    pub fn open(
        options: Options,
        tuning: Tuning,
        store: Arc<dyn Store>,
        address: Address,
        (blueprint, preferences): (Blueprint, Preferences),
    ) -> io::Result<Arc<Cluster>> {
        let dir = options.dir.join(STATE_DIR);
        let can_rejoin = blueprint.nodes.len() > 1 && blueprint.replicas > 0;
        let (known, memory, recovered) = damage::open_node(&options, tuning, &*store, can_rejoin)?;
        let is_new = known.is_none();
        let charter = known
            .unwrap_or_else(|| alone(NodeId::random(), address.clone(), preferences.clone(), 0));
        let (me, control, replication) =
            (charter.0.node, runtime("control")?, runtime("replication")?);
        let (proposals, proposed) = tokio::sync::watch::channel(None);
        let membership = Membership { me, network: replication.handle().clone(), proposals };
        let shard = Shard::open(options, tuning, store, recovered, Some((membership, memory)));
        if is_new {
            files::create_dir(&dir)?;
            store_charter(&dir, &charter)?;
        }
        shard.begin_boot()?;
        let (condition, suspicions) = (shard.condition(Duration::ZERO), Default::default());
        let cluster = Arc::new(Cluster {
            address,
            blueprint,
            preferences: Mutex::new(preferences),
            whereabouts: Mutex::default(),
            group: Mutex::new(control.block_on(start_group(&dir, &shard, charter))?),
            dir,
            shard,
            moving: Default::default(),
            links: Default::default(),
            detector: Mutex::new(Detector::new(me, Moment::now())),
            heartbeat: tokio::sync::watch::Sender::new(Heartbeat {
                condition,
                suspicions,
                applied_index: 0,
            }),
            services: Default::default(),
            control,
            _replication: replication,
        });
        cluster.control.spawn(cluster.clone().forward_proposals(proposed));
        Ok(cluster)
    }

    /// Serves the bus on `listeners`, and returns once the node knows itself.
    pub fn listen(self: &Arc<Self>, listeners: Vec<std::net::TcpListener>) -> io::Result<()> {
        self.control.block_on(async {
            for listener in listeners {
                tokio::spawn(self.clone().accept_peers(listener.try_into()?));
            }
            tokio::spawn(self.clone().watch());
            tokio::spawn(self.clone().keep_group());
            tokio::spawn(self.clone().keep_entry());
            tokio::spawn(self.clone().search());
            tokio::spawn(self.clone().follow_blueprint());
            let is_known = || self.shard.view().my_shard().is_some() || !self.group().lists_me();
            proposals::poll_until(Duration::MAX, is_known).await;
            Ok(())
        })
    }

    /// Leaves this node's group for another, for good. The caller holds `moving`.
    async fn enter(&self, charter: Charter) {
        self.group().shut_down().await;
        stop_on_failure("storing the node's identity", store_charter(&self.dir, &charter));
        let group =
            stop_on_failure("starting Raft", start_group(&self.dir, &self.shard, charter).await);
        *self.detector.lock() = Detector::new(group.identity.node, Moment::now());
        self.heartbeat.send_modify(|heartbeat| heartbeat.applied_index = 0);
        *self.group.lock() = group;
    }

    /// The other nodes learn of a change within moments.
    pub fn prefer(&self, preferences: Preferences) {
        *self.preferences.lock() = preferences;
    }

    /// What Raft has, which a node knows even while it is not listed and so has no view.
    pub fn shared(&self) -> crate::Shared {
        self.group().topology().shared.clone()
    }

    pub fn shard(&self) -> &Arc<Shard> {
        &self.shard
    }

    /// `CLUSTER RESET HARD` changes it.
    pub fn id(&self) -> NodeId {
        self.group.lock().identity.node
    }

    /// Raft's term, and the index of the last entry that this node has applied.
    pub fn raft_position(&self) -> (u64, u64) {
        let group = self.group();
        (group.term(), group.applied.borrow().index)
    }

    /// How long Raft's current write has been waiting for the disk.
    pub fn disk_wait(&self) -> Duration {
        self.group().disk_wait()
    }

    fn group(&self) -> Arc<Group> {
        self.group.lock().clone()
    }
}
