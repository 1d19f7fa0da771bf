//! `CLIENT PAUSE`: a time during which commands wait instead of running.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

/// Which commands wait. The second includes the first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Paused {
    Writes,
    All,
}

#[derive(Default)]
pub struct Pause {
    /// False spares commands the lock.
    may_be_on: AtomicBool,
    state: Mutex<Option<(Paused, Instant)>>,
    lifted: Notify,
}

impl Pause {
    /// A pause in force is only ever widened or prolonged.
    pub fn start(&self, paused: Paused, until: Instant) {
        let mut state = self.state.lock();
        let (old, old_until) = state.filter(|it| it.1 > Instant::now()).unwrap_or((paused, until));
        *state = Some((paused.max(old), until.max(old_until)));
        self.may_be_on.store(true, SeqCst);
    }

    pub fn lift(&self) {
        *self.state.lock() = None;
        self.lifted.notify_waiters();
    }

    #[inline]
    pub fn may_be_on(&self) -> bool {
        self.may_be_on.load(SeqCst)
    }

    pub fn current(&self) -> Option<Paused> {
        self.in_force().map(|(paused, _)| paused)
    }

    fn in_force(&self) -> Option<(Paused, Instant)> {
        if !self.may_be_on() {
            return None;
        }
        let mut state = self.state.lock();
        state.take_if(|(_, until)| *until <= Instant::now());
        self.may_be_on.store(state.is_some(), SeqCst);
        *state
    }

    /// Resolves when the pause as it now stands has ended.
    pub async fn end(&self) {
        let lifted = self.lifted.notified();
        if let Some((_, until)) = self.in_force() {
            let _ = timeout_at(until, lifted).await;
        }
    }
}
