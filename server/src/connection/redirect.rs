//! What happens to a command that this node cannot serve right now: it waits, moves or fails.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use slotraft_cluster::moves::Door;
use slotraft_cluster::{NodeId, Route, View};
use slotraft_proto::slot::Slot;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::Connection;
use super::dispatch::READ_ONLY;
use crate::client::Client;
use crate::command::{CommandError, Flag};

/// Longer than a failover, and shorter than the 2 s after which some clients send a command again.
const MAX_HOLD: Duration = Duration::from_millis(1500);

const UNASSIGNED: CommandError = CommandError::fixed("CLUSTERDOWN Hash slot not served");
const DOWN: CommandError = CommandError::fixed("CLUSTERDOWN The cluster is down");
const NO_PRIMARY: CommandError =
    CommandError::fixed("MASTERDOWN This node cannot reach a primary, or act as one");
const LOADING: CommandError = CommandError::fixed("LOADING Redis is loading the dataset in memory");

/// A wait for the cluster to settle. It is shared by a whole pipeline, which would otherwise wait once
/// for each command.
pub(super) struct Hold {
    until: Instant,
    changes: watch::Receiver<()>,
}

/// `kind` is `MOVED` or `ASK`.
pub(super) fn redirection(
    client: &Client,
    view: &View,
    kind: &str,
    slot: Slot,
    to: NodeId,
) -> CommandError {
    let target = client.viewpoint().endpoint(view, to, &client.server.settings.current());
    CommandError::new(format!("{kind} {slot} {target}"))
}

impl Connection {
    /// Returns the error to answer with, or `None` when the command is worth trying again.
    pub(super) async fn redirect(
        &mut self,
        slot: Option<Slot>,
    ) -> io::Result<Option<CommandError>> {
        let server = self.client.server.clone();
        let tenure = server.shard.tenure();
        if !Arc::ptr_eq(&tenure, &self.wire.tenure) {
            return self.wire.switch_to(tenure).await.map(|()| None);
        }
        // The door first: by the time that it stops holding, the view shows the new owner.
        let holds = slot.and_then(|slot| server.keyspace.try_door(slot, Door::holds_commands));
        let view = server.shard.view();
        let is_asked = |slot| {
            self.client.asking > 0 && view.importer(slot).is_some_and(|it| it.primary == view.me)
        };
        let is_in_group = self.config.0.is_in_group();
        // Any slot tells where a group's primary is.
        let routed = slot.or(is_in_group.then(|| Slot::of_key(b"")));
        let is_read = self.client.last_command.is_some_and(|command| command.has(Flag::ReadOnly));
        let failure = match routed.map(|slot| (slot, server.shard.route(&view, slot))) {
            Some((_, Route::Moved(_))) if is_in_group && is_read && self.client.accepts_lag => {
                LOADING
            }
            Some((_, Route::Moved(_))) if is_in_group => {
                // One that came for the primary must ask a Sentinel again.
                self.client.closing = !self.client.accepts_lag;
                return Ok(Some(READ_ONLY));
            }
            _ if is_in_group => NO_PRIMARY,
            Some((slot, Route::Moved(_))) if holds == Some(true) || is_asked(slot) => DOWN,
            Some((slot, Route::Moved(to))) => {
                return Ok(Some(redirection(&self.client, &view, "MOVED", slot, to)));
            }
            Some((_, Route::Unassigned)) => return Ok(Some(UNASSIGNED)),
            Some((_, Route::Down)) => return Ok(Some(DOWN)),
            _ if server.cluster.is_none() => LOADING,
            None if view.is_replica() => LOADING,
            Some((_, Route::Hold)) | None => DOWN,
        };
        let Some(Hold { until, changes }) = &mut self.hold else {
            // Try once more first, in case all changed just before this subscription.
            self.hold =
                Some(Hold { until: Instant::now() + MAX_HOLD, changes: server.shard.changes() });
            return Ok(None);
        };
        let expired = Instant::now() >= *until
            || self.wire.flushing(timeout_at(*until, changes.changed())).await?.is_err();
        self.client.closing = expired && failure == NO_PRIMARY;
        Ok(expired.then_some(failure))
    }
}
