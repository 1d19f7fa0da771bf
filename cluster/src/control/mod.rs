//! The control plane: Raft, heartbeats and the bus, on a thread of their own, so that a busy node is
//! not taken for a dead one.
//!
//! A fresh node founds a group of one and is a whole cluster. `merge` joins such nodes, `steward` keeps
//! the group's voters in order, `watch` turns heartbeats and Raft's state into the shard's events, and
//! `proposals` carries changes to the leader.

mod admin;
mod merge;
mod proposals;
mod serve;
mod services;
mod steward;
mod watch;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use slotraft_proto::slot::SlotSet;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::RwLock;

use crate::clock::Moment;
use crate::detector::{Detector, Heartbeat};
use crate::files;
use crate::ids::{ClusterId, NodeId, ShardId};
use crate::options::{Options, Tuning};
use crate::raft::{Group, Identity};
use crate::replication::Event;
use crate::shard::{Membership, STATE_DIR, Shard};
use crate::store::Store;
use crate::topology::{Address, Change, Node};

pub use admin::AdminError;
pub use services::{Callers, Service};

const IDENTITY_FILE: &str = "identity";

/// This node's part in its cluster.
pub struct Cluster {
    me: NodeId,
    /// As configured. An empty host is learned on meeting another node.
    address: Address,
    dir: PathBuf,
    shard: Arc<Shard>,
    group: Mutex<Arc<Group>>,
    /// Written while this node leaves its group for another, and read by what must not overlap that.
    merging: RwLock<()>,
    detector: Mutex<Detector>,
    heartbeat: tokio::sync::watch::Sender<Heartbeat>,
    services: services::Services,
    control: Runtime,
    _replication: Runtime,
}

fn runtime(name: &str) -> io::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(1).thread_name(name).enable_all().build()
}

impl Cluster {
    /// Recovers the node's data and its place in the cluster. It takes part once it [`Self::listen`]s.
    pub fn open(
        options: Options,
        tuning: Tuning,
        store: Arc<dyn Store>,
        address: Address,
    ) -> io::Result<Arc<Cluster>> {
        let dir = options.dir.join(STATE_DIR);
        let known: Option<Identity> = files::load_state(&dir.join(IDENTITY_FILE))?;
        let identity = known.unwrap_or_else(|| Identity {
            node: NodeId::random(),
            cluster: ClusterId::random(),
            raft_id: fastrand::u64(..),
            founder: true,
        });
        let (me, control, replication) =
            (identity.node, runtime("control")?, runtime("replication")?);
        let (proposals, proposed) = tokio::sync::watch::channel(None);
        let membership = Membership { me, network: replication.handle().clone(), proposals };
        let shard = Shard::open(options, tuning, store, Some(membership))?;
        if known.is_none() {
            files::create_dir(&dir)?;
            files::save_state(&dir.join(IDENTITY_FILE), &identity)?;
        }
        // Stores the new boot number before any peer can hear it.
        shard.step(Event::Tune(tuning));
        let (condition, suspicions) = (shard.condition(Duration::ZERO), Default::default());
        let cluster = Arc::new(Cluster {
            me,
            address,
            group: Mutex::new(Arc::new(control.block_on(Group::open(&dir, identity))?)),
            dir,
            shard,
            merging: RwLock::new(()),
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
            let group = self.group();
            if group.identity.founder && group.topology().nodes.is_empty() {
                let node = Node { raft_id: group.identity.raft_id, address: self.address.clone() };
                let (id, shard, slots) = (self.me, ShardId::random(), SlotSet::default());
                self.commit(Change::AddNode { id, node, shard, slots })
                    .await
                    .map_err(io::Error::other)?;
            }
            tokio::spawn(self.clone().watch());
            tokio::spawn(self.clone().keep_group());
            if group.topology().nodes.contains_key(&self.me) {
                self.shard.until(|| self.shard.view().my_shard().is_some()).await;
            }
            Ok(())
        })
    }

    pub fn shard(&self) -> &Arc<Shard> {
        &self.shard
    }

    pub fn id(&self) -> NodeId {
        self.me
    }

    fn group(&self) -> Arc<Group> {
        self.group.lock().clone()
    }
}
