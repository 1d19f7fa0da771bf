//! Runs the steps of moves for real: on a thread of their own, over the bus and the shard's log.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use slotraft_proto::slot::Slot;
use slotraft_proto::time::UnixMillis;
use tokio::io::AsyncWriteExt;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout};

use super::host::{Answer, Data, Fault, Host, Link, Request, Step};
use super::keyed::{self, Transfer, Wish};
use super::ledger::{MoveChange, Ticket};
use super::plan::Plan;
use crate::bus::{self, Connection};
use crate::control::{AdminError, Callers, Cluster, Service};
use crate::gate::Lobby;
use crate::ids::{MoveId, NodeId};
use crate::shard::Shard;

const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// A link that is not used for this long is not used again. Its other end waits twice as long.
const IDLE_TIME: Duration = Duration::from_secs(60);
/// A move lets this much of the log be uncommitted, so that clients' writes never queue behind more.
const MAX_UNCOMMITTED: u64 = 4 << 20;
/// A message up to this size leaves in one write.
const SMALL_MESSAGE: usize = 64 << 10;

pub struct Mover<D> {
    cluster: Arc<Cluster>,
    data: D,
    lobby: Arc<Lobby>,
    /// At most one for each node, with when it was last used.
    idle: Mutex<BTreeMap<NodeId, (Connection, Instant)>>,
    paused_at: watch::Sender<Option<Step>>,
    runtime: Runtime,
}

impl<D: Data<Copier: Send> + Send + Sync + 'static> Mover<D> {
    pub fn start(cluster: Arc<Cluster>, data: D) -> io::Result<Arc<Mover<D>>> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("moves")
            .enable_all()
            .build()?;
        let (lobby, callers) =
            (cluster.shard().lobby(runtime.handle()), cluster.offer(Service::Moves));
        let (idle, paused_at) = Default::default();
        let mover = Arc::new(Mover { cluster, data, lobby, idle, paused_at, runtime });
        mover.runtime.spawn(mover.clone().supervise());
        mover.runtime.spawn(mover.clone().accept(callers));
        Ok(mover)
    }

    pub async fn set_slot(&self, slot: Slot, wish: Wish) -> Result<(), Fault> {
        keyed::set_slot(self, slot, wish).await
    }

    /// `MIGRATE` within an open move, for keys that have been frozen under its ticket. `entries` create
    /// them. The keys are thawed in the end, also if the future is dropped.
    pub fn transfer(
        &self,
        (ticket, slot): (Ticket, Slot),
        (keys, entries): (Vec<Bytes>, Bytes),
        replace: bool,
        copy: bool,
    ) -> impl Future<Output = Result<(), Fault>> {
        Transfer { host: self, ticket, slot, keys }.run(entries, replace, copy)
    }

    /// Has moves wait at this step, until they are told of another or of none.
    pub fn pause_at(&self, step: Option<Step>) {
        self.paused_at.send_replace(step);
    }

    /// Keeps one task running for each of this node's duties.
    async fn supervise(self: Arc<Self>) {
        let (mut plans, mut tasks) = (self.shard().plans(), BTreeMap::<_, AbortHandle>::new());
        let mut seen = Arc::default();
        loop {
            let plan = plans.borrow_and_update().clone();
            if !Arc::ptr_eq(&plan, &seen) {
                let is_over =
                    |&ticket: &Ticket, _: &mut _| plan.topology.moves.with_ticket(ticket).is_none();
                tasks.extract_if(.., is_over).for_each(|(_, task)| task.abort());
                for duty in plan.duties() {
                    tasks.entry(duty.ticket).or_insert_with(|| {
                        let (mover, duty) = (self.clone(), duty.clone());
                        let work = async move { super::perform(&*mover, &duty).await };
                        tokio::spawn(work).abort_handle()
                    });
                }
            }
            seen = plan;
            if plans.changed().await.is_err() {
                return;
            }
        }
    }

    async fn accept(self: Arc<Self>, mut callers: Callers) {
        loop {
            let ((from, peer), mover) = (callers.next().await, self.clone());
            tokio::spawn(async move {
                let Err(error) = mover.serve(peer).await;
                tracing::debug!("Closed a link for moves from {from}: {error}");
            });
        }
    }

    async fn serve(&self, mut peer: Connection) -> io::Result<Infallible> {
        loop {
            let (request, blobs) = timeout(IDLE_TIME * 2, read(&mut peer)).await??;
            match super::answer(self, request, blobs).await {
                Ok(blobs) => write(&mut peer, &Ok::<(), Fault>(()), &blobs).await?,
                Err(fault) => {
                    // What was logged before the fault must not wait for another write to be sent.
                    self.shard().seal();
                    write(&mut peer, &Err::<(), _>(&fault), &[]).await?;
                    // Closing with requests unread would reset the link, and lose the reason.
                    while timeout(DIAL_TIMEOUT, read::<Request>(&mut peer)).await?.is_ok() {}
                    return Err(io::Error::other(fault));
                }
            }
        }
    }
}

impl<D> Mover<D> {
    fn shard(&self) -> &Arc<Shard> {
        self.cluster.shard()
    }
}

impl<D: Data> Host for Mover<D> {
    type Data = D;
    type Link = Connection;

    fn data(&self) -> &D {
        &self.data
    }

    fn plan(&self) -> Arc<Plan> {
        self.shard().plans().borrow().clone()
    }

    async fn until(&self, mut done: impl FnMut() -> bool) {
        let mut plans = self.shard().plans();
        while !done() && plans.changed().await.is_ok() {}
    }

    fn stir(&self) {
        self.shard().announce_doors();
    }

    fn now(&self) -> UnixMillis {
        SystemTime::now().into()
    }

    fn new_id(&self) -> MoveId {
        MoveId::random()
    }

    async fn sleep(&self, time: Duration) {
        tokio::time::sleep(time).await;
    }

    async fn pace(&self) {
        let (tenure, mut offset) = (self.shard().tenure(), self.shard().end());
        self.shard().seal();
        offset.0 = offset.0.saturating_sub(MAX_UNCOMMITTED);
        let _ = self.lobby.passed(&tenure, offset).await;
        tokio::task::yield_now().await;
    }

    async fn commit(&self) -> Result<(), Fault> {
        let (tenure, end) = (self.shard().tenure(), self.shard().end());
        self.shard().seal();
        if self.lobby.passed(&tenure, end).await.is_err() || tenure.is_over() {
            return Err(Fault::Outdated);
        }
        let too_few = || Fault::Failed("NOREPLICAS Not enough good replicas to write.".into());
        tenure.has_enough_replicas().then_some(()).ok_or_else(too_few)
    }

    async fn propose(&self, change: MoveChange) -> Result<(), Fault> {
        if let MoveChange::Retry { error, .. } = &change
            && !self.cluster.is_removed()
        {
            tracing::warn!("An attempt at moving slots has failed: {error}");
        }
        self.cluster.move_slots(change).await.map_err(|error| match error {
            AdminError::Refused(refusal) => Fault::Refused(refusal.to_string()),
            unknown => Fault::Failed(unknown.to_string()),
        })
    }

    async fn connect(&self, node: NodeId) -> Result<Connection, Fault> {
        let idle = self.idle.lock().remove(&node);
        match idle.filter(|(link, used)| used.elapsed() < IDLE_TIME && is_quiet(link)) {
            Some((link, _)) => Ok(link),
            None => {
                let dialled = timeout(DIAL_TIMEOUT, self.cluster.connect(node, Service::Moves));
                dialled.await.map_err(io::Error::from).flatten().map_err(unreachable)
            }
        }
    }

    async fn reach(&self, step: Step) {
        if *self.paused_at.borrow() == Some(step) {
            tracing::warn!("A move is paused at {step:?}");
            let _ = self.paused_at.subscribe().wait_for(|at| *at != Some(step)).await;
        }
    }

    fn keep(&self, node: NodeId, link: Connection) {
        let mut idle = self.idle.lock();
        idle.retain(|_, (_, used)| used.elapsed() < IDLE_TIME);
        idle.insert(node, (link, Instant::now()));
    }
}

impl Link for Connection {
    async fn send(&mut self, request: Request, blobs: Vec<Bytes>) -> Result<(), Fault> {
        write(self, &request, &blobs).await.map_err(unreachable)
    }

    async fn receive(&mut self) -> Answer {
        let (outcome, blobs) = read::<Result<(), Fault>>(self).await.map_err(unreachable)?;
        outcome.map(|()| blobs)
    }
}

fn unreachable(error: io::Error) -> Fault {
    Fault::Unreachable(error.to_string())
}

/// False if the other end has hung up since the link was last used.
fn is_quiet(link: &Connection) -> bool {
    let read = link.writer.as_ref().try_read(&mut [0]);
    read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

/// The blobs follow as the frame's payload, where their size has no limit.
async fn write(peer: &mut Connection, message: &impl Serialize, blobs: &[Bytes]) -> io::Result<()> {
    let sizes = Vec::from_iter(blobs.iter().map(Bytes::len));
    let mut out = bus::frame(&(message, &sizes), sizes.iter().sum::<usize>() as u64).to_vec();
    for blob in blobs {
        if blob.len() > SMALL_MESSAGE {
            peer.writer.write_all_buf(&mut Buf::chain(&out[..], &blob[..])).await?;
            out.clear();
        } else {
            out.extend_from_slice(blob);
        }
    }
    peer.writer.write_all(&out).await
}

async fn read<T: DeserializeOwned>(peer: &mut Connection) -> io::Result<(T, Vec<Bytes>)> {
    let ((message, sizes), size) = peer.reader.message::<(T, Vec<usize>)>().await?;
    let mut payload = peer.reader.payload(size).await?;
    let blobs =
        sizes.into_iter().map(|size| (size <= payload.len()).then(|| payload.split_to(size)));
    Ok((message, blobs.collect::<Option<_>>().ok_or_else(|| bus::invalid("short payload"))?))
}
