//! Raft's calls over the bus: one request and one answer at a time on each connection.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, VoteOf};
use openraft::{RaftNetworkFactory, RaftNetworkV2, Snapshot};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use super::{Directory, Group, Member, Types};
use crate::bus::{Connection, Purpose, invalid};
use crate::topology::{RaftId, Topology};

/// openraft suggests one heartbeat interval, which a single sync on a busy disk exceeds.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// A learner never campaigns, and is sent entries and commits as they come.
const LEARNER_BEAT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub enum RaftRequest {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Snapshot(VoteOf<Types>, SnapshotMetaOf<Types>, Arc<Topology>),
    Transfer(TransferLeaderRequest<Types>),
}

/// openraft's own result cannot be serialised.
#[derive(Serialize, Deserialize)]
enum AppendAnswer {
    Matched(Option<LogIdOf<Types>>),
    Conflict(LogIdOf<Types>),
    HigherVote(VoteOf<Types>),
}

impl Group {
    pub async fn answer(
        &self,
        (to, request): (RaftId, RaftRequest),
        peer: &mut Connection,
    ) -> io::Result<()> {
        // A node that was reset and has come back keeps its node id, but not its log or its votes.
        if to != self.identity.raft_id {
            return Err(invalid("the call is for an earlier life of this node"));
        }
        let raft = &self.raft;
        match request {
            RaftRequest::Append(request) => {
                let answer = match raft.append_entries(request).await.map_err(io::Error::other)? {
                    Ok(matched) => AppendAnswer::Matched(matched),
                    Err(AppendError::Conflict { log_id, .. }) => AppendAnswer::Conflict(log_id),
                    Err(AppendError::HigherVote(vote)) => AppendAnswer::HigherVote(vote),
                };
                peer.send(&answer).await
            }
            RaftRequest::Vote(request) => {
                peer.send(&raft.vote(request).await.map_err(io::Error::other)?).await
            }
            RaftRequest::PreVote(request) => {
                peer.send(&raft.pre_vote(request).await.map_err(io::Error::other)?).await
            }
            RaftRequest::Snapshot(vote, meta, snapshot) => {
                let installed = raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await;
                peer.send(&installed.map_err(io::Error::other)?).await
            }
            RaftRequest::Transfer(request) => {
                peer.send(&raft.handle_transfer_leader(request).await.map_err(io::Error::other)?)
                    .await
            }
        }
    }
}

impl RaftNetworkFactory<Types> for Directory {
    type Network = Caller;

    async fn new_client(&mut self, id: RaftId, member: &Member) -> Caller {
        Caller { directory: self.clone(), id, member: member.clone(), connection: None, pace: None }
    }

    async fn new_heartbeat_client(&mut self, id: RaftId, member: &Member) -> Caller {
        Caller { pace: Some(Instant::now()), ..self.new_client(id, member).await }
    }
}

pub struct Caller {
    directory: Directory,
    id: RaftId,
    member: Member,
    connection: Option<Connection>,
    /// Of a caller that sends only heartbeats: when a learner is due its next.
    pace: Option<Instant>,
}

impl Caller {
    async fn call<T: DeserializeOwned>(
        &mut self,
        request: RaftRequest,
    ) -> Result<T, Unreachable<Types>> {
        let call = async {
            // Taken out meanwhile, so that a call that is cancelled leaves no answer for the next one.
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => {
                    let Member { id, address } = &self.member;
                    self.directory.dial(*id, Some(address), Purpose::Raft).await?
                }
            };
            let answer = connection.call(&(self.id, request)).await?;
            self.connection = Some(connection);
            io::Result::Ok(answer)
        };
        let answer =
            tokio::time::timeout(CALL_TIMEOUT, call).await.unwrap_or_else(|late| Err(late.into()));
        answer.map_err(|error| Unreachable::new(&error))
    }

    /// openraft heartbeats learners as often as voters, but keeps one in flight to each, so holding
    /// that one back sets the pace.
    async fn spare_learner(&mut self) {
        let Some(due) = &mut self.pace else { return };
        let mut voters = self.directory.voters.subscribe();
        let _ = timeout_at(*due, voters.wait_for(|voters| voters.contains(&self.member.id))).await;
        *due = Instant::now() + LEARNER_BEAT;
    }
}

impl RaftNetworkV2<Types> for Caller {
    type SnapshotData = Arc<Topology>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        self.spare_learner().await;
        Ok(match self.call(RaftRequest::Append(request)).await? {
            AppendAnswer::Matched(matched) => Ok(matched),
            AppendAnswer::Conflict(log_id) => Err(AppendError::Conflict { log_id, hint: None }),
            AppendAnswer::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(RaftRequest::Vote(request)).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(RaftRequest::PreVote(request)).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Arc<Topology>>,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        Ok(self.call(RaftRequest::Snapshot(vote, snapshot.meta, snapshot.snapshot)).await?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        Ok(self.call(RaftRequest::Transfer(request)).await?)
    }
}
