//! Bytes that any thread sends to a task: messages, invalidations, `MONITOR`'s lines.
//!
//! A sender never waits. What it sends because of a write carries that write's [`Commit`], and the task
//! holds it at the same gate as replies.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Acquire, Ordering::Release};
use std::task::Waker;

use parking_lot::Mutex;
use slotraft_cluster::{Offset, Tenure};

/// Above this a buffer is given back once it is empty.
const KEPT_CAPACITY: usize = 64 << 10;

/// A point in the log that was not yet committed when last seen.
#[derive(Clone)]
pub struct Commit {
    pub tenure: Arc<Tenure>,
    pub offset: Offset,
}

#[derive(Default)]
pub struct Mail {
    pub bytes: Vec<u8>,
    /// From each place on, the bytes wait for that commit.
    pub holds: Vec<(usize, Commit)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Closed {
    #[error("it was killed")]
    Killed,
    #[error("it was idle for longer than `timeout`")]
    Idle,
    #[error("it reads too slowly for its output limit")]
    Overflow,
    #[error("clients hold too much memory (see `maxmemory-clients`)")]
    Evicted,
    /// It still gets the replies that it is owed.
    #[error("its primary has become a replica")]
    Demoted,
    #[error("it has gone")]
    Gone,
}

pub struct Mailbox {
    state: Mutex<State>,
    has_news: AtomicBool,
    /// More than this closes it.
    limit: usize,
}

#[derive(Default)]
struct State {
    mail: Mail,
    closed: Option<Closed>,
    waker: Option<Waker>,
}

impl Commit {
    pub fn pending(tenure: &Arc<Tenure>, offset: Offset) -> Option<Commit> {
        (offset > tenure.committed()).then(|| Commit { tenure: tenure.clone(), offset })
    }
}

impl Mail {
    pub fn clear(&mut self) {
        self.holds.clear();
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_CAPACITY);
    }
}

impl Mailbox {
    pub fn new(limit: usize) -> Mailbox {
        Mailbox { state: Mutex::default(), has_news: AtomicBool::new(false), limit }
    }

    /// Names the task that news wakes. It must look for news afterwards.
    pub fn attach(&self, waker: &Waker) {
        self.state.lock().waker = Some(waker.clone());
    }

    /// Appends what `write` writes, and returns how much is now waiting.
    #[inline]
    pub fn send(&self, commit: Option<&Commit>, write: impl FnOnce(&mut Vec<u8>)) -> usize {
        let mut state = self.state.lock();
        if state.closed.is_some() {
            return 0;
        }
        let Mail { bytes, holds } = &mut state.mail;
        let is_new = |commit: &&Commit| {
            holds.last().is_none_or(|(_, held)| {
                held.offset < commit.offset || !Arc::ptr_eq(&held.tenure, &commit.tenure)
            })
        };
        if let Some(commit) = commit.filter(is_new) {
            holds.push((bytes.len(), commit.clone()));
        }
        write(bytes);
        if bytes.len() > self.limit {
            (state.mail, state.closed) = (Mail::default(), Some(Closed::Overflow));
        } else if bytes.len() > KEPT_CAPACITY && !crate::memory::has_room_for_buffer(0) {
            // One message to many subscribers can use all memory up before anyone else could look.
            (state.mail, state.closed) = (Mail::default(), Some(Closed::Evicted));
        }
        self.announce(&state);
        state.mail.bytes.len()
    }

    pub fn close(&self, reason: Closed) {
        let mut state = self.state.lock();
        state.mail = Mail::default();
        state.closed.get_or_insert(reason);
        self.announce(&state);
    }

    /// Empties it, and takes mail again if it was closed.
    pub fn reset(&self) {
        let mut state = self.state.lock();
        (state.mail, state.closed) = (Mail::default(), None);
        self.has_news.store(false, Release);
    }

    fn announce(&self, state: &State) {
        if !self.has_news() {
            self.has_news.store(true, Release);
            state.waker.iter().for_each(Waker::wake_by_ref);
        }
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        self.has_news.load(Acquire)
    }

    pub async fn news(&self) {
        std::future::poll_fn(|context| {
            self.attach(context.waker());
            if self.has_news() { std::task::Poll::Ready(()) } else { std::task::Poll::Pending }
        })
        .await;
    }

    pub fn closed(&self) -> Option<Closed> {
        self.state.lock().closed
    }

    pub fn size(&self) -> usize {
        self.state.lock().mail.bytes.len()
    }

    /// Exchanges its contents for `spare`, which is emptied first.
    pub fn take(&self, spare: &mut Mail) -> Result<(), Closed> {
        spare.clear();
        let mut state = self.state.lock();
        state.closed.map_or(Ok(()), Err)?;
        std::mem::swap(&mut state.mail, spare);
        self.has_news.store(false, Release);
        Ok(())
    }
}
