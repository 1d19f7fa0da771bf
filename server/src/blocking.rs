//! Commands that wait for keys.
//!
//! A handler that finds nothing calls [`Db::wait_for`] and writes the reply for a timeout. The client that
//! later changes such a key runs the waiting commands itself, oldest first, right after its own. So
//! waiters are served in order whichever workers they are on, and before that client's next command.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use slotraft_cluster::{Access, Offset, Tenure};
use slotraft_proto::reply::Reply;
use slotraft_proto::request::OwnedRequest;
use slotraft_proto::time::UnixMillis;
use tokio::sync::oneshot;

use crate::batch::OwnedCall;
use crate::client::{Client, Handle};
use crate::command::{CommandError, Flag, Handler};
use crate::connection::{REPLY_TOO_LARGE, bound_replies};
use crate::keyspace::{Context, Db, Journal};
use crate::value::Kind;

/// The reply to a wait that `CLIENT UNBLOCK` ends with an error.
pub const UNBLOCKED: CommandError =
    CommandError::fixed("UNBLOCKED client unblocked via CLIENT UNBLOCK");

static NEXT_TICKET: AtomicU64 = AtomicU64::new(1);

/// What a command that found nothing waits for.
pub struct Wait {
    pub keys: Vec<Box<[u8]>>,
    /// It is tried again when one of the keys changes and holds this.
    pub kind: Kind,
    /// Or, if this is set, whatever the key then holds.
    pub mourns: bool,
    /// Zero for no end.
    pub timeout: Duration,
    /// When it will find something even if no key changes.
    pub retry_at: Option<UnixMillis>,
    /// What to try instead of the request, whose keys it must share.
    pub request: Option<OwnedRequest>,
}

impl Wait {
    pub fn new<'a>(
        keys: impl IntoIterator<Item = &'a [u8]>,
        kind: Kind,
        timeout: Duration,
    ) -> Wait {
        let mut keys = Vec::from_iter(keys.into_iter().map(Box::from));
        keys.sort_unstable();
        keys.dedup();
        Wait { keys, kind, mourns: false, timeout, retry_at: None, request: None }
    }
}

pub struct Waiter {
    /// Counts from 1. It is drawn with the keys locked, so it ascends along each key's queue.
    pub ticket: u64,
    pub call: OwnedCall,
    pub db: usize,
    pub keys: Vec<Box<[u8]>>,
    pub mourns: bool,
    kind: Kind,
    client: Arc<Handle>,
    /// Whoever takes this ends the wait. Dropping it tells the client to run its command again.
    answer: Mutex<Option<oneshot::Sender<Answer>>>,
}

/// A reply that another client's thread made, and the commit that it waits for.
pub struct Answer {
    pub reply: Result<Vec<u8>, CommandError>,
    pub tenure: Arc<Tenure>,
    pub offset: Offset,
}

impl Waiter {
    pub fn new(
        mut call: OwnedCall,
        client: &Client,
        wait: Wait,
    ) -> (Arc<Waiter>, oneshot::Receiver<Answer>) {
        let (Wait { keys, kind, mourns, request, .. }, (sender, receiver)) =
            (wait, oneshot::channel());
        call.request = request.unwrap_or(call.request);
        let answer = Mutex::new(Some(sender));
        let (db, client) = (client.db, client.handle.clone());
        let ticket = NEXT_TICKET.fetch_add(1, Relaxed);
        (Arc::new(Waiter { ticket, call, db, keys, mourns, kind, client, answer }), receiver)
    }

    /// Ends the wait without an answer, unless one has been given.
    pub fn send_back(&self) {
        self.answer.lock().take();
    }
}

/// Offers the keys that `journal`'s commands changed to their waiters. No slot may be locked. Without a
/// tenure nothing can be executed here, and waiters are sent back to try for themselves.
#[cold]
pub fn serve_waiters(context: Context<'_>, tenure: Option<&Arc<Tenure>>, journal: &mut Journal) {
    // What a waiter changes is not this client's doing.
    let author = std::mem::take(&mut journal.posts.author);
    while let Some((index, key)) = journal.ready.pop_front() {
        let mut passed = 0;
        while let Some(waiter) = context.keyspace.next_waiter(index, &key, passed) {
            let locks = context.keyspace.lock_keys(&waiter.call.keys);
            let tenure = tenure.filter(|tenure| locks.access() == Access::Primary(tenure.epoch()));
            let (mut db, mut answer) =
                (Db::new(context, locks, index, journal), waiter.answer.lock());
            let offered = waiter.mourns || db.kind_of(&key) == Some(waiter.kind);
            match tenure {
                _ if !offered || answer.is_none() => {}
                Some(tenure)
                    if waiter.client.mailbox.closed().is_none()
                        && waiter.client.identity.may_resume(&waiter.call.borrow()) =>
                {
                    attempt(&mut db, &waiter, tenure, &mut answer);
                }
                _ => *answer = None,
            }
            if answer.is_none() {
                db.remove_waiter(&waiter);
            }
            passed = waiter.ticket;
        }
    }
    journal.posts.author = author;
}

fn attempt(
    db: &mut Db<'_>,
    waiter: &Waiter,
    tenure: &Arc<Tenure>,
    answer: &mut Option<oneshot::Sender<Answer>>,
) {
    let (call, mut reply) = (waiter.call.borrow(), vec![]);
    let Handler::Data(handler) = call.command.handler else {
        unreachable!("only a data handler can wait")
    };
    // A write gives each element out once. A read may name its stream any number of times.
    let bound = (!call.command.has(Flag::Write)).then(|| bound_replies(&reply));
    let mut outcome = handler(db, call.args(), Reply::new(&mut reply, waiter.client.protocol()));
    if bound.is_some_and(|bound| bound.is_exceeded()) {
        outcome = Err(REPLY_TOO_LARGE);
    }
    db.finish_and_answer(call.request.encoded(), |db, offset| {
        match (db.take_wait(), answer.take()) {
            (Some(Wait { retry_at: None, .. }), sender) => *answer = sender,
            (None, Some(sender)) => {
                // A client that has just gone loses its reply, as it would a moment later.
                let _ = sender.send(Answer {
                    reply: outcome.map(|_| reply),
                    tenure: tenure.clone(),
                    offset,
                });
            }
            _ => {}
        }
    });
}
