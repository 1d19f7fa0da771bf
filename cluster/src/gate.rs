//! The gate that holds replies until what they show is committed.
//!
//! Commands run at once, and only their output waits. A reply names the offset that it depends on and
//! the [`Tenure`] that it was made in. If that tenure ends first, the outcome is unknown for good,
//! whatever a later tenure commits at the same offset.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::Moment;
use crate::ids::{Epoch, Offset};

/// Past this many uncommitted bytes, connections stop executing until the log catches up.
const MAX_UNCOMMITTED: u64 = 64 << 20;

/// One unbroken stay in office.
#[derive(Debug, Default)]
pub struct Tenure {
    epoch: Epoch,
    sealed: AtomicU64,
    committed: AtomicU64,
    lease_until: AtomicU64,
    enough_replicas: AtomicBool,
    disk_failed: AtomicBool,
    over: AtomicBool,
}

/// The tenure ended before the reply was committed.
#[derive(Debug)]
pub struct Deposed;

impl Tenure {
    pub(crate) fn new(epoch: Epoch) -> Tenure {
        Tenure { epoch, ..Tenure::default() }
    }

    /// Stands in while a node is out of office.
    pub(crate) fn vacant() -> Tenure {
        Tenure { over: true.into(), ..Tenure::default() }
    }

    #[inline]
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    #[inline]
    pub fn committed(&self) -> Offset {
        Offset(self.committed.load(Acquire))
    }

    /// Whether no other node can be primary yet. Ask after reading a request and before executing it.
    #[inline]
    pub fn has_lease(&self) -> bool {
        let until = Moment(self.lease_until.load(Acquire));
        until == Moment::FOREVER || Moment::now() < until
    }

    /// Whether the in-sync set is as large as `min-replicas-to-write` asks.
    #[inline]
    pub fn has_enough_replicas(&self) -> bool {
        self.enough_replicas.load(Relaxed)
    }

    /// Whether a write would have to wait for the disk to be mended.
    #[inline]
    pub fn has_failed_disk(&self) -> bool {
        self.disk_failed.load(Relaxed)
    }

    /// The offset to wait for before executing more, if too much is uncommitted.
    #[inline]
    pub fn congestion(&self) -> Option<Offset> {
        let limit = self.sealed.load(Relaxed).checked_sub(MAX_UNCOMMITTED)?;
        Some(Offset(limit)).filter(|&limit| limit > self.committed())
    }

    #[inline]
    pub fn is_over(&self) -> bool {
        self.over.load(Acquire)
    }

    /// `None` while `offset` may yet be committed.
    pub fn outcome(&self, offset: Offset) -> Option<Result<(), Deposed>> {
        // In this order, so that the last commit of a tenure is never missed.
        let over = self.is_over();
        if self.committed() >= offset { Some(Ok(())) } else { over.then_some(Err(Deposed)) }
    }

    pub(crate) fn set_sealed(&self, offset: Offset) {
        self.sealed.store(offset.0, Relaxed);
    }

    pub(crate) fn set_committed(&self, offset: Offset) {
        self.committed.store(offset.0, Release);
    }

    pub(crate) fn set_lease(&self, until: Moment) {
        self.lease_until.store(until.0, Release);
    }

    pub(crate) fn set_enough_replicas(&self, enough: bool) {
        self.enough_replicas.store(enough, Relaxed);
    }

    pub(crate) fn set_disk_failed(&self, failed: bool) {
        self.disk_failed.store(failed, Relaxed);
    }

    /// Ends this tenure, and returns one that goes on in the same office.
    pub(crate) fn succeed(&self) -> Tenure {
        let (committed, lease_until) =
            (self.committed().0.into(), self.lease_until.load(Acquire).into());
        self.end();
        Tenure { committed, lease_until, ..Tenure::new(self.epoch) }
    }

    pub(crate) fn end(&self) {
        self.set_lease(Moment::PAST);
        self.over.store(true, Release);
    }
}

/// Where one worker's connections wait. A commit wakes the worker once, and the worker wakes them.
#[derive(Default)]
pub struct Lobby {
    waiting: Mutex<Vec<(Arc<Tenure>, Offset, Waker)>>,
    bell: Notify,
    unsealed: AtomicBool,
}

impl Lobby {
    /// Resolves once `offset` is committed.
    pub async fn passed(&self, tenure: &Arc<Tenure>, offset: Offset) -> Result<(), Deposed> {
        let mut entered = false;
        std::future::poll_fn(|context| self.poll(tenure, offset, context.waker(), &mut entered))
            .await
    }

    /// The same for a hand-written future. `entered` says that its task already waits for `offset`.
    pub fn poll(
        &self,
        tenure: &Arc<Tenure>,
        offset: Offset,
        waker: &Waker,
        entered: &mut bool,
    ) -> Poll<Result<(), Deposed>> {
        // Checked under the lock that `ring` takes after each commit, so that none is missed.
        let mut waiting = self.waiting.lock();
        if let Some(outcome) = tenure.outcome(offset) {
            *entered = false;
            return Poll::Ready(outcome);
        }
        if !std::mem::replace(entered, true) {
            waiting.push((tenure.clone(), offset, waker.clone()));
        }
        Poll::Pending
    }

    /// Says that this worker has appended entries. They are sealed into a batch once its other ready
    /// connections have had their turn.
    #[inline]
    pub fn appended(&self) {
        if !self.unsealed.swap(true, AcqRel) {
            self.bell.notify_one();
        }
    }

    pub(crate) fn ring(&self) {
        if self.waiting.lock().iter().any(|(tenure, offset, _)| tenure.outcome(*offset).is_some()) {
            self.bell.notify_one();
        }
    }

    /// The task that serves this lobby, on the worker's own thread.
    pub(crate) async fn attend(&self, seal: impl Fn()) {
        loop {
            self.bell.notified().await;
            self.wake_passed();
            if self.unsealed.load(Relaxed) {
                tokio::task::yield_now().await;
                self.unsealed.swap(false, AcqRel);
                seal();
            }
        }
    }

    fn wake_passed(&self) {
        let mut waiting = self.waiting.lock();
        let passed =
            waiting.extract_if(.., |(tenure, offset, _)| tenure.outcome(*offset).is_some());
        passed.for_each(|(_, _, waker)| waker.wake());
    }
}
