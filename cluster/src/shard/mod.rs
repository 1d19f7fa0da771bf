//! The handle that the server calls, and the threads that run this node's [`Replicator`].
//!
//! The replicator sits behind one lock, and whichever thread has news steps it: a worker that seals a
//! batch, the disk thread after a sync, the replication thread on a message, the store thread after
//! applying. Its actions only queue work, so no thread waits for another and no event takes a detour.
//! Locks are taken in this order: `applying`, the server's slots, `core`, `tail`.

mod applier;
mod buffers;
mod discard;
mod disk;
mod driver;
mod link;
mod mirror;
mod outbox;
mod outlet;
mod reload;
mod snapshots;
mod tap;
mod timing;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytes::BytesMut;
use parking_lot::Mutex;
use slotraft_proto::slot::Slot;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::clock::{Activity, Moment};
use crate::gate::{Lobby, Tenure};
use crate::ids::{Boot, NodeId, Offset, ShardId};
use crate::log::{Recovered, recover};
use crate::moves::Plan;
use crate::options::{Options, Tuning};
use crate::replication::{Condition, Event, HAND_OVER_TIME, Memory, Replicator, Start, Summary};
use crate::route::{Route, View};
use crate::store::Store;
use crate::topology::{Change, ShardRecord};
use crate::{damage, files};
use applier::StoreJob;
use disk::DiskJob;
use driver::{Aof, Core};

pub(crate) use driver::memory_path;
pub use outlet::Outlet;
pub use snapshots::AofStatus;
pub use tap::Tap;
pub use timing::COMMIT_SECONDS;

/// The folder, within `dir`, that holds a cluster node's identity, Raft log and promises.
pub(crate) const STATE_DIR: &str = "cluster-state";
/// A disk operation that takes this many node timeouts has hung.
const HUNG_DISK_TIMEOUTS: u32 = 4;
/// The same for the sync under `everysec`, which no client waits for.
const HUNG_BACKGROUND_TIMEOUTS: u32 = 20;
const TAIL_CAPACITY: usize = 64 << 10;

pub struct Shard {
    options: Options,
    store: Arc<dyn Store>,
    core: Mutex<Core>,
    tail: Mutex<Tail>,
    /// False on a lone server without an AOF, whose log nothing would ever read.
    recording: AtomicBool,
    mirror: AtomicBool,
    /// Keeps every slot closed, whatever replication allows.
    reloading: AtomicBool,
    /// Held while the store applies or loads, so that a snapshot falls between batches.
    applying: Mutex<()>,
    snapshot_turn: Mutex<()>,
    tenure: Mutex<Arc<Tenure>>,
    view: Mutex<Arc<View>>,
    changes: watch::Sender<()>,
    /// The plan that the slots follow. It also fires when their access or a door has changed.
    plan: watch::Sender<Arc<Plan>>,
    disk_jobs: mpsc::Sender<DiskJob>,
    store_jobs: mpsc::Sender<StoreJob>,
    disk_activity: Activity,
    background_activity: Activity,
    aof_sizes: Mutex<(u64, u64)>,
    /// `None` on a lone server.
    cluster: Option<Membership>,
}

/// The entries that have been executed and are not yet in a batch.
struct Tail {
    entries: BytesMut,
    end: Offset,
    buffers: buffers::Buffers,
}

/// What a shard needs beyond its own disk when it is part of a cluster.
pub(crate) struct Membership {
    pub me: NodeId,
    /// Runs the replication links.
    pub network: Handle,
    /// Holds only the latest request, since it replaces all earlier ones.
    pub proposals: watch::Sender<Option<Change>>,
}

impl Shard {
    /// Recovers a lone server's data and starts serving it: a shard of one, with no bus and no Raft.
    pub fn alone(
        options: Options,
        tuning: Tuning,
        store: Arc<dyn Store>,
    ) -> io::Result<Arc<Shard>> {
        let state_dir = options.dir.join(STATE_DIR);
        if state_dir.exists() {
            let advice = "this is a cluster node's folder: start with cluster-enabled yes, or \
                          remove this subfolder to take the data out of its cluster for good";
            return Err(files::about(&state_dir)(io::Error::other(advice)));
        }
        let recovered = recover(&options, tuning, &*store).map_err(damage::advise(&options))?;
        let shard = Shard::open(options, tuning, store, recovered, None);
        let mut driver = shard.driver();
        let vacant = ShardRecord::vacant(ShardId::default(), NodeId::default());
        let epoch = driver.replicator().log().stamp().position.epoch;
        shard.set_plan(Arc::new(Plan::alone()));
        driver.step(Event::Record(ShardRecord { epoch, boot: Boot(1), ..vacant }));
        drop(driver);
        shard.await_disk();
        Ok(shard)
    }

    pub(crate) fn open(
        options: Options,
        tuning: Tuning,
        store: Arc<dyn Store>,
        recovered: Recovered,
        cluster: Option<(Membership, Memory)>,
    ) -> Arc<Shard> {
        let Recovered { log, writer, from_aof, dropped_tail } = recovered;
        let (cluster, memory) = cluster.unzip();
        let me = cluster.as_ref().map(|cluster| cluster.me).unwrap_or_default();
        let start = Start { me, tuning, memory, log, from_aof, dropped_tail };
        let aof = if writer.is_some() { Aof::On } else { Aof::Off };
        let (disk_jobs, disk_queue) = mpsc::channel();
        let (store_jobs, store_queue) = mpsc::channel();
        let shard = Arc::new(Shard {
            options,
            store,
            core: Mutex::new(Core::new(Replicator::new(start, Moment::now()), tuning, aof)),
            tail: Mutex::new(Tail {
                entries: BytesMut::with_capacity(TAIL_CAPACITY),
                end: Offset(0),
                buffers: Default::default(),
            }),
            recording: AtomicBool::new(cluster.is_some() || aof == Aof::On),
            mirror: AtomicBool::new(false),
            reloading: AtomicBool::new(false),
            applying: Mutex::new(()),
            snapshot_turn: Mutex::new(()),
            tenure: Mutex::new(Arc::new(Tenure::vacant())),
            view: Mutex::new(Arc::new(View { me, ..View::default() })),
            changes: watch::Sender::new(()),
            plan: watch::Sender::default(),
            disk_jobs,
            store_jobs,
            disk_activity: Activity::default(),
            background_activity: Activity::default(),
            aof_sizes: Mutex::new(writer.as_ref().map(|writer| writer.sizes()).unwrap_or_default()),
            cluster,
        });
        shard.spawn("disk", move |shard| disk::run(shard, writer, tuning.fsync, &disk_queue));
        shard.spawn("store", move |shard| applier::run(shard, &store_queue));
        shard
    }

    fn spawn(self: &Arc<Self>, name: &str, work: impl FnOnce(&Arc<Shard>) + Send + 'static) {
        let shard = self.clone();
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || work(&shard));
        files::stop_on_failure("starting a thread", thread);
    }

    /// Whether entries need to be appended at all.
    #[inline]
    pub fn is_recording(&self) -> bool {
        self.recording.load(Relaxed)
    }

    /// Logs one command's effects, and returns the offset that its reply must wait for. Call it with
    /// the command's slots still locked, and have the entry sealed afterwards.
    #[inline]
    pub fn append(&self, entry: &[u8]) -> Offset {
        let mut tail = self.tail.lock();
        tail.entries.extend_from_slice(entry);
        tail.end.0 += entry.len() as u64;
        tail.end
    }

    /// The offset after the last entry appended.
    pub fn end(&self) -> Offset {
        self.tail.lock().end
    }

    /// Sends the appended entries on their way, as one batch.
    pub fn seal(self: &Arc<Self>) {
        self.driver().seal();
    }

    /// Makes the lobby for the worker whose runtime this is.
    pub fn lobby(self: &Arc<Self>, worker: &Handle) -> Arc<Lobby> {
        let (shard, lobby) = (self.clone(), Arc::new(Lobby::default()));
        self.core.lock().lobbies.push(lobby.clone());
        let attended = lobby.clone();
        worker.spawn(async move { attended.attend(|| shard.seal()).await });
        lobby
    }

    /// The current tenure. Out of office it is one that is over.
    pub fn tenure(&self) -> Arc<Tenure> {
        self.tenure.lock().clone()
    }

    pub fn view(&self) -> Arc<View> {
        self.view.lock().clone()
    }

    /// Decides on a command whose slot is not open to it.
    pub fn route(&self, view: &View, slot: Slot) -> Route {
        if self.cluster.is_none() {
            return Route::Hold;
        }
        let core = self.core.lock();
        let taking_over = core.replicator.is_taking_over();
        let route = view.route(slot, taking_over, core.wanted.require_full_coverage);
        let is_ours = || view.my_shard().is_some_and(|shard| shard.slots.contains(slot));
        match core.replicator.successor() {
            Some(node) if route == Route::Hold && is_ours() => Route::Moved(node),
            _ => route,
        }
    }

    /// Fires when anything changes that routing, [`Self::tenure`] or [`Self::summary`] shows.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Resolves once `done` holds, which is asked again on every change.
    pub async fn until(&self, mut done: impl FnMut() -> bool) {
        let mut changes = self.changes();
        while !done() && changes.changed().await.is_ok() {}
    }

    pub fn announce_change(&self) {
        if self.changes.receiver_count() > 0 {
            self.changes.send_replace(());
        }
    }

    pub fn summary(&self) -> Summary {
        self.core.lock().replicator.summary()
    }

    /// Has replicas report what they apply and sync at once, for the next two seconds.
    pub fn poll_replicas(self: &Arc<Self>) {
        self.step(Event::Poll);
    }

    /// Turning the AOF on takes effect with the next [`Self::rewrite_aof`].
    pub fn tune(self: &Arc<Self>, tuning: Tuning) {
        let mut driver = self.driver();
        driver.core.wanted = tuning;
        driver.retune();
    }

    pub(crate) fn tuning(&self) -> Tuning {
        self.core.lock().wanted
    }

    /// Stops serving, commits what is left and, if `hand_over`, passes the office to a replica.
    pub async fn retire(self: &Arc<Self>, hand_over: bool) {
        self.step(Event::Retire { hand_over });
        let settled = self.until(|| self.summary().settled);
        let patience = if hand_over { HAND_OVER_TIME } else { Duration::from_millis(100) };
        let _ = tokio::time::timeout(patience, settled).await;
    }

    /// Passes the office to a replica, if this node has one that would take over from it.
    pub fn give_way(self: &Arc<Self>) {
        self.step(Event::GiveWay);
    }

    /// Undoes [`Self::retire`].
    pub fn resume(self: &Arc<Self>) {
        self.step(Event::Resume);
    }

    /// Syncs and closes the log of a retired node, so that its next start can trust it.
    pub fn close(self: &Arc<Self>) {
        let mut driver = self.driver();
        driver.seal();
        driver.close_log();
        // Or the closed AOF would look like one that awaits its first rewrite.
        driver.core.wanted.fsync = None;
        drop(driver);
        self.await_disk();
        // For the promise that the closed log is complete.
        self.await_disk();
    }

    /// Blocks until the disk has tried all that it has been given.
    fn await_disk(&self) {
        let (done, tried) = mpsc::channel();
        self.queue_disk(DiskJob::Await(done));
        let _ = tried.recv();
    }

    /// Stores a cluster node's new boot number, before any peer can hear it.
    pub(crate) fn begin_boot(self: &Arc<Self>) -> io::Result<()> {
        self.step(Event::Tune(self.tuning()));
        self.await_disk();
        match self.has_failed_disk() {
            true => Err(files::about(self.dir())(io::Error::other("the disk takes no writes"))),
            false => Ok(()),
        }
    }

    /// Whether a write or a sync has failed, and the disk has not worked since.
    pub fn has_failed_disk(&self) -> bool {
        self.core.lock().replicator.has_failed_disk()
    }

    pub(crate) fn step(self: &Arc<Self>, event: Event) {
        self.driver().step(event);
    }

    /// `other_wait` is how long another thread has been waiting for the disk.
    pub fn condition(&self, other_wait: Duration) -> Condition {
        let busy = self.disk_activity.elapsed().max(other_wait);
        let core = self.core.lock();
        let timeout = core.wanted.node_timeout;
        core.replicator.condition(
            busy > timeout * HUNG_DISK_TIMEOUTS
                || self.background_activity.elapsed() > timeout * HUNG_BACKGROUND_TIMEOUTS,
        )
    }

    pub(crate) fn holds_keys(&self) -> bool {
        !self.store.is_empty()
    }

    pub(crate) fn set_view(&self, view: View) {
        *self.view.lock() = Arc::new(view);
        self.announce_change();
    }

    /// Says which slots to open, whenever this node may serve any.
    pub(crate) fn set_plan(&self, plan: Arc<Plan>) {
        self.queue(StoreJob::SetPlan(plan));
    }

    pub(crate) fn plans(&self) -> watch::Receiver<Arc<Plan>> {
        self.plan.subscribe()
    }

    pub(crate) fn announce_doors(&self) {
        self.plan.send_modify(|_| {});
        self.announce_change();
    }

    fn queue(&self, job: StoreJob) {
        self.store_jobs.send(job).expect("the store thread runs as long as the process");
    }

    fn queue_disk(&self, job: DiskJob) {
        self.disk_jobs.send(job).expect("the disk thread runs as long as the process");
    }
}
