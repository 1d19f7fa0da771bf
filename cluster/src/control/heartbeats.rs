//! Sending and receiving heartbeats. Each direction has a connection of its own, and none is answered.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::Cluster;
use crate::bus::{Connection, Purpose};
use crate::clock::Moment;
use crate::ids::NodeId;
use crate::raft::Group;

/// The pause after a failed dial doubles from the first of these to the second. A dead voter is dialled
/// by every node, but a node that is back must hear its peers before it suspects them.
const FIRST_REDIAL: Duration = Duration::from_millis(10);
const LAST_REDIAL: Duration = Duration::from_millis(120);
/// A peer that is silent, or does not hear us, is dialled anew this often, since TCP's own retries back off for minutes.
const SILENT_REDIAL: Duration = Duration::from_secs(1);

impl Cluster {
    pub(super) async fn send_heartbeats(self: Arc<Self>, to: NodeId) {
        let mut pause = FIRST_REDIAL;
        loop {
            match timeout(SILENT_REDIAL, self.dial(to, Purpose::Heartbeats)).await {
                // Dialled again at once when it closes, which is how a crash is noticed in a moment.
                Ok(Ok(connection)) => {
                    drop(self.keep_sending(to, connection).await);
                    pause = FIRST_REDIAL;
                }
                Ok(Err(error)) => {
                    if error.kind() == io::ErrorKind::ConnectionRefused {
                        self.detector.lock().refused(to);
                    }
                    tracing::trace!("Cannot reach {to}: {error}");
                    sleep(pause).await;
                    pause = LAST_REDIAL.min(pause * 2);
                }
                Err(_) => {}
            }
        }
    }

    async fn keep_sending(&self, to: NodeId, mut connection: Connection) -> io::Result<()> {
        let (mut heartbeats, opened) = (self.heartbeat.subscribe(), Instant::now());
        let _listed = self.links.list(to, true);
        while opened.elapsed() < SILENT_REDIAL || self.detector.lock().is_heard_by(to) {
            let heartbeat = heartbeats.borrow_and_update().clone();
            timeout(SILENT_REDIAL, connection.send(&heartbeat)).await??;
            let node_timeout = self.shard.tuning().node_timeout;
            let pace = self.detector.lock().pace(to, node_timeout);
            tokio::select! {
                () = sleep(pace) => {}
                _ = heartbeats.changed() => {}
                closed = connection.reader.receive::<()>() => return closed,
            }
        }
        Ok(())
    }

    pub(super) async fn receive_heartbeats(
        &self,
        group: &Arc<Group>,
        from: NodeId,
        mut peer: Connection,
    ) -> io::Result<()> {
        let _listed = self.links.list(from, false);
        loop {
            let heartbeat = timeout(SILENT_REDIAL * 5, peer.reader.receive()).await??;
            if !Arc::ptr_eq(group, &self.group()) {
                return Ok(());
            }
            self.detector.lock().heard(from, heartbeat, Moment::now());
        }
    }

    /// Whether this node hears from most voters.
    pub fn hears_majority(&self) -> bool {
        let (view, is_member) = (self.shard.view(), self.group().lists_me());
        let detector = self.detector.lock();
        let heard = view.voters.iter().filter(|&&voter| detector.alive(voter).is_some());
        is_member && heard.count() > view.voters.len() / 2
    }
}
