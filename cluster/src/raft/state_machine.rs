//! The topology as Raft's state machine. It lives in memory, and its snapshots in one small file.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership};
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_blocking;

use super::{Applied, LogStore, Types};
use crate::files;
use crate::topology::Topology;

pub(super) type State = (SnapshotMetaOf<Types>, Arc<Topology>);

/// A clone is the snapshot builder for the state at that moment.
#[derive(Clone)]
pub struct StateMachine {
    path: PathBuf,
    state: State,
    /// What the file holds.
    saved: Arc<Mutex<Option<State>>>,
    applied: watch::Sender<Applied>,
    log: LogStore,
}

impl StateMachine {
    pub fn open(
        path: PathBuf,
        log: LogStore,
    ) -> io::Result<(StateMachine, watch::Receiver<Applied>)> {
        let saved: Option<State> = files::load_state(&path)?;
        let (applied, receiver) = watch::channel(Applied::default());
        let state = saved.clone().unwrap_or_default();
        let machine =
            StateMachine { path, state, saved: Arc::new(Mutex::new(saved)), applied, log };
        machine.publish();
        Ok((machine, receiver))
    }

    fn publish(&self) {
        let (meta, topology) = &self.state;
        let members = &meta.last_membership;
        let node_of = |id: &_| Some(members.get_node(id)?.id);
        let before_change = members.membership().get_joint_config().first();
        self.applied.send_replace(Applied {
            index: meta.last_log_id.map_or(0, |id| id.index),
            topology: topology.clone(),
            voters: members.voter_ids().filter_map(|id| node_of(&id)).collect(),
            proven_voters: before_change.into_iter().flatten().filter_map(node_of).collect(),
        });
    }

    async fn save(&self) -> io::Result<()> {
        let mut saved = self.saved.lock().await;
        // A builder that was overtaken by an installed snapshot must not replace it.
        if saved.as_ref().is_none_or(|(meta, _)| meta.last_log_id <= self.state.0.last_log_id) {
            let (path, state) = (self.path.clone(), self.state.clone());
            let save = move || files::save_state(&path, &state);
            spawn_blocking(|| files::insist("saving the topology", save)).await?;
            *saved = Some(self.state.clone());
        }
        Ok(())
    }
}

fn to_snapshot((meta, topology): State) -> SnapshotOf<Types, Arc<Topology>> {
    Snapshot { meta, snapshot: topology }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = Arc<Topology>;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Arc<Topology>>> {
        self.save().await?;
        Ok(to_snapshot(self.state.clone()))
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Arc<Topology>;
    type SnapshotBuilder = StateMachine;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.state.0.last_log_id, self.state.0.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        // With the commit pointer on disk first, a restart never moves this node's topology back.
        self.log.synced().await;
        while let Some((entry, responder)) = entries.try_next().await? {
            let ((meta, topology), mut outcome) = (&mut self.state, Ok(()));
            meta.last_log_id = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(change) => outcome = Arc::make_mut(topology).apply(&change),
                EntryPayload::Membership(members) => {
                    meta.last_membership = StoredMembership::new(meta.last_log_id, members);
                }
            }
            self.publish();
            if let Some(responder) = responder {
                responder.send(outcome);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> StateMachine {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        topology: Arc<Topology>,
    ) -> io::Result<()> {
        self.state = (meta.clone(), topology);
        self.save().await?;
        self.publish();
        Ok(())
    }

    async fn get_current_snapshot(
        &mut self,
    ) -> io::Result<Option<SnapshotOf<Types, Arc<Topology>>>> {
        Ok(self.saved.lock().await.clone().map(to_snapshot))
    }
}
