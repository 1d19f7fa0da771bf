//! A connection that waits: for a command that takes time, or for a key.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use slotraft_proto::reply::Reply;
use tokio::time::{Instant, sleep_until};

use super::Connection;
use super::dispatch::{Blocked, Deferred};
use super::wire::Wire;
use crate::blocking::{Answer, UNBLOCKED, Waiter};
use crate::client::Unblock;
use crate::command::{CommandError, Flag, Handler};
use crate::diagnostics::Source;
use crate::keyspace::{Keyspace, now};

/// A blocking command that is being tried again, in place of the request that it came from.
pub(super) struct Resumed {
    pub waiter: Arc<Waiter>,
    deadline: Option<Instant>,
}

/// Takes a waiter out of its queues however its wait ends.
struct Queued<'a>(&'a Keyspace, &'a Arc<Waiter>);

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.1.send_back();
        self.0.remove_waiter(self.1);
    }
}

impl Connection {
    pub(super) async fn run_deferred(
        &mut self,
        deferred: Deferred,
    ) -> io::Result<Result<(), CommandError>> {
        let Deferred { calls, frame } = deferred;
        let (mut replies, mut copied, limit) = (vec![], 0, self.config.0.client_query_buffer_limit);
        let mut is_push = false;
        self.client.may_wait = frame.is_none();
        for (place, call) in &calls {
            replies.extend(frame.iter().flat_map(|frame| &frame[copied..*place]));
            let (call, mark, protocol) = (call.borrow(), replies.len(), self.client.protocol);
            let Handler::Waiting(handler) = call.command.handler else {
                unreachable!("only these are deferred")
            };
            // Confirmations of subscriptions are pushes, which `CLIENT REPLY` does not stop.
            is_push = frame.is_none() && call.command.has(Flag::PubSub);
            let (blocks, started) = (call.command.has(Flag::Blocking), std::time::Instant::now());
            self.wire.takes_mail = blocks && frame.is_none();
            let pending =
                handler(&mut self.client, call.args(), Reply::new(&mut replies, protocol));
            // Only a wait ends with its client. Any other command runs to its end, whoever is listening.
            let outcome = match blocks {
                true => unless_closed(&mut self.wire, limit, pending).await?,
                false => regardless(&mut self.wire, pending).await,
            };
            // Time spent blocked is not the command's.
            let started = if blocks { std::time::Instant::now() } else { started };
            self.client.show_monitors(&call, Source::Client);
            self.client.note_ran(&call, 1, started, &self.config.0);
            match outcome {
                Err(error) if frame.is_none() => {
                    self.wire.takes_mail = true;
                    return Ok(Err(error));
                }
                Err(error) => {
                    self.client.note_error(&call, &error);
                    replies.truncate(mark);
                    Reply::new(&mut replies, protocol).error(error.text());
                }
                Ok(_) => {}
            }
            copied = *place;
        }
        (self.client.may_wait, self.wire.takes_mail) = (true, true);
        if std::mem::take(&mut self.client.mail_first) {
            self.wire.collect_mail()?;
        }
        replies.extend(frame.iter().flat_map(|frame| &frame[copied..]));
        if is_push || !self.client.is_muted() {
            self.wire.output.append(&mut replies);
        }
        Ok(Ok(()))
    }

    pub(super) async fn wait_out_pause(&mut self) -> io::Result<()> {
        let (handle, limit) = (&self.client.handle, self.config.0.client_query_buffer_limit);
        let paused = async {
            let _blocked = handle.postponed();
            self.server.pause.end().await;
        };
        unless_closed(&mut self.wire, limit, paused).await
    }

    /// Returns `None` if the command is to be tried again.
    pub(super) async fn block(
        &mut self,
        blocked: Blocked,
    ) -> io::Result<Option<Result<(), CommandError>>> {
        let Blocked { waiter, mut answer, timeout, retry_at, timeout_reply } = blocked;
        let (keyspace, handle) = (self.server.keyspace.clone(), self.client.handle.clone());
        let first_deadline = Instant::now().checked_add(timeout).filter(|_| !timeout.is_zero());
        let deadline = self.resumed.take().map_or(first_deadline, |resumed| resumed.deadline);
        let until_retry = retry_at
            .map(|at| Duration::from_millis(at.0.saturating_sub(now().0).max(0) as u64 + 1));
        let retry_at = until_retry.and_then(|wait| Instant::now().checked_add(wait));
        self.hold = None;

        let queued = Queued(&keyspace, &waiter);
        let mut unblocked = None;
        let answered = async {
            let until = deadline.into_iter().chain(retry_at).min();
            tokio::select! {
                biased;
                answered = &mut answer => return answered.ok(),
                how = handle.unblocked() => unblocked = Some(how),
                () = async { sleep_until(until.unwrap_or_else(Instant::now)).await }, if until.is_some() => {}
            }
            // An answer that is being made right now still counts.
            waiter.send_back();
            answer.await.ok()
        };
        let answered =
            unless_closed(&mut self.wire, self.config.0.client_query_buffer_limit, answered)
                .await?;
        let is_over = unblocked.is_some() || deadline.is_some_and(|it| Instant::now() >= it);
        if answered.is_some() || is_over {
            let call = waiter.call.borrow();
            self.client.note_ran(&call, 1, std::time::Instant::now(), &self.config.0);
        }
        let Some(Answer { reply, tenure, offset }) = answered else {
            drop(queued);
            if unblocked == Some(Unblock::Error) {
                return Ok(Some(Err(UNBLOCKED)));
            } else if is_over {
                self.answer(&timeout_reply);
                return Ok(Some(Ok(())));
            }
            self.wire.collect_mail()?;
            self.resumed = Some(Resumed { waiter, deadline });
            return Ok(None);
        };
        // Whoever answered has taken it out of its queues.
        std::mem::forget(queued);
        // What the command has invalidated follows its reply.
        self.wire.takes_mail = false;
        self.wire.switch_to(tenure).await?;
        self.wire.takes_mail = true;
        self.wire.hold(self.wire.output.len(), offset);
        self.client.last_write = self.client.last_write.max(offset);
        Ok(Some(reply.map(|reply| self.answer(&reply))))
    }

    fn answer(&mut self, reply: &[u8]) {
        if !self.client.is_muted() {
            self.wire.output.extend_from_slice(reply);
        }
    }
}

/// Awaits `future` while replies go on leaving and requests arriving, and fails if the client hangs up.
async fn unless_closed<T>(
    wire: &mut Wire,
    input_limit: usize,
    future: impl Future<Output = T>,
) -> io::Result<T> {
    let mut future = pin!(future);
    poll_fn(|context| {
        if let Poll::Ready(outcome) = future.as_mut().poll(context) {
            return Poll::Ready(Ok(outcome));
        }
        let _ = wire.poll_flush(context)?;
        while !wire.input_ended {
            ready!(wire.poll_read(context, input_limit))?;
        }
        Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()))
    })
    .await
}

/// Awaits `future` while replies go on leaving, if they can.
async fn regardless<T>(wire: &mut Wire, future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    match wire.flushing(future.as_mut()).await {
        Ok(outcome) => outcome,
        Err(_) => future.await,
    }
}
