//! One client's task: read, execute and reply, all on its worker's thread.
//!
//! Commands run as soon as they are read, also while earlier replies wait for their commit. Whatever
//! takes long (a failover, a locked slot, a full log, `WAIT`) parks this task and never the worker.

mod dispatch;
mod exec;
mod feed;
mod guard;
mod redirect;
mod room;
mod round;
mod screen;
mod script;
mod waiting;
mod wire;

pub use room::{REPLY_TOO_LARGE, bound_replies};

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use crate::batch::Batch;
use crate::client::{Client, Closed};
use crate::command::CommandError;
use crate::config::Config;
use crate::keyspace::Journal;
use crate::server::Server;
use crate::transport::Socket;
use crate::worker::Worker;
use dispatch::Stop;
use redirect::Hold;
use round::Halt;
use waiting::Resumed;
use wire::Wire;

/// With this much unsent, commands wait for the client to read. Its requests are still taken in, up to
/// `client-query-buffer-limit`, because many clients send a whole pipeline before they read any reply.
const MAX_UNSENT: usize = 64 << 20;
/// A worker with more connections than this lets none keep buffers while it is idle.
const CROWD: usize = 256;
const FEW_KEYS: usize = 8;
const CONTENDED_PAUSE: Duration = Duration::from_millis(1);

pub struct Connection {
    server: Arc<Server>,
    client: Client,
    worker: Arc<Worker>,
    wire: Wire,
    batch: Batch,
    journal: Journal,
    hold: Option<Hold>,
    resumed: Option<Resumed>,
    /// The settings, and how many changes they are from start-up.
    config: (Arc<Config>, u64),
}

impl Connection {
    pub fn new(client: Client, worker: Arc<Worker>, socket: Socket) -> Connection {
        let server = &client.server;
        let (version, config) = (server.config_version(), server.settings.current());
        let mut batch =
            Batch::new(config.proto_max_bulk_len).for_sentinel(client.handle.entrance.is_sentinel);
        batch.set_renames(&server.access.renames);
        Connection {
            wire: Wire::new(socket, worker.lobby.clone(), &client),
            batch,
            journal: Journal::default(),
            hold: None,
            resumed: None,
            server: server.clone(),
            config: (config, version),
            client,
            worker,
        }
    }

    pub async fn serve(mut self) -> io::Result<()> {
        match self.converse().await {
            Err(_) if self.client.handle.mailbox.closed() == Some(Closed::Demoted) => {
                self.wire.takes_mail = false
            }
            ended => ended?,
        }
        self.client.stop_listening();
        match self.client.wishes.take().and_then(|wishes| wishes.feed) {
            Some(feed) => Box::pin(self.feed(feed)).await,
            None => self.wire.flush().await,
        }
    }

    async fn converse(&mut self) -> io::Result<()> {
        let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        self.client.handle.mailbox.attach(&waker);
        self.journal.posts.author = self.client.handle.id;
        while !self.client.closing && !self.wire.input_ended {
            match self.receive().await {
                // All before the request that is too large has been answered, so it can be too.
                Err(error) if error.kind() == io::ErrorKind::QuotaExceeded => {
                    self.wire.consume(self.wire.unconsumed().len());
                    self.refuse_input(error);
                }
                received => received?,
            }
            self.refresh_config();
            while !self.client.closing && !self.wire.unconsumed().is_empty() {
                let size = self.fill_batch();
                self.prefetch().await;
                self.wire.collect_mail()?;
                let mut next = 0;
                while let Some(halt) = self.run_round(&mut next) {
                    Box::pin(self.resolve(halt, &mut next)).await?;
                }
                self.wire.consume(size);
                if size == 0 {
                    break;
                }
            }
            self.hold = None;
        }
        Ok(())
    }

    fn refresh_config(&mut self) {
        let version = self.server.config_version();
        if version != self.config.1 {
            self.config = (self.server.settings.current(), version);
            self.batch.set_max_bulk(self.config.0.proto_max_bulk_len);
        }
    }

    /// Sends replies as they are released, and mail as it comes, until more input has come.
    async fn receive(&mut self) -> io::Result<()> {
        let (wire, mailbox) = (&mut self.wire, &self.client.handle.mailbox);
        let is_crowded = self.worker.load() > CROWD;
        loop {
            wire.collect_mail()?;
            wire.takes_mail = false;
            let has_read = poll_fn(|context| {
                let _ = wire.poll_flush(context)?;
                let read = wire.poll_read(context, self.config.0.client_query_buffer_limit)?;
                if is_crowded {
                    wire.shed_buffers();
                }
                match read.is_ready() || mailbox.has_news() {
                    true => Poll::Ready(io::Result::Ok(read.is_ready())),
                    false => Poll::Pending,
                }
            });
            let has_read = has_read.await?;
            wire.takes_mail = true;
            if has_read {
                return Ok(());
            }
            // The worker's other publishers go first, so that one write carries all their messages.
            tokio::task::yield_now().await;
        }
    }

    fn fill_batch(&mut self) -> usize {
        self.batch.set_unauthenticated(self.client.must_log_in());
        let filled = self.batch.fill(self.wire.unconsumed());
        self.wire.parsed_size = self.batch.memory();
        filled.unwrap_or_else(|error| {
            self.refuse_input(error);
            0
        })
    }

    fn refuse_input(&mut self, cause: impl std::fmt::Display) {
        round::fail(&mut self.client, None, &CommandError::general(cause), &mut self.wire.output);
        self.client.closing = true;
    }

    /// A few keys have too few cache misses to overlap with each other. They are pooled with those of the
    /// worker's other ready connections, and the first to have its turn again prefetches for all.
    async fn prefetch(&self) {
        let (keyspace, keys) = (&self.server.keyspace, self.batch.keys(self.client.db));
        if keys.len() >= FEW_KEYS {
            keyspace.prefetch(keys);
        } else if keys.len() > 0 && self.worker.load() > 1 {
            self.worker.pooled_keys.lock().extend(keys);
            let_others_run().await;
            let mut pooled = self.worker.pooled_keys.lock();
            if !pooled.is_empty() {
                keyspace.prefetch(pooled.iter().copied());
                pooled.clear();
            }
        }
    }

    /// Waits out a halt, and moves `next` on if that answers the command.
    async fn resolve(&mut self, halt: Halt, next: &mut usize) -> io::Result<()> {
        let failure = match halt {
            Halt::Congested(offset) => {
                let (lobby, tenure) = (self.worker.lobby.clone(), self.wire.tenure.clone());
                return self.wire.flushing(lobby.passed(&tenure, offset)).await.map(drop);
            }
            Halt::OutputReady => return self.wire.flushing(std::future::ready(())).await,
            Halt::OutputFull => return self.drain_output().await,
            Halt::Stopped(Stop::Contended) => {
                return self.wire.flushing(tokio::time::sleep(CONTENDED_PAUSE)).await;
            }
            Halt::Stopped(Stop::MailFirst) => return self.wire.collect_mail(),
            Halt::Stopped(Stop::Paused) => return self.wait_out_pause().await,
            Halt::Stopped(Stop::Unavailable(slot)) => match self.redirect(slot).await? {
                None => return Ok(()),
                failure => failure,
            },
            Halt::Stopped(Stop::Waits(deferred)) => self.run_deferred(*deferred).await?.err(),
            Halt::Stopped(Stop::Blocks(blocked)) => match self.block(*blocked).await? {
                None => return Ok(()),
                Some(outcome) => outcome.err(),
            },
            Halt::Stopped(Stop::Failed(error)) => Some(error),
        };
        if let Some(error) = failure {
            let command = self.batch.command(*next, self.wire.unconsumed());
            round::fail(&mut self.client, command, &error, &mut self.wire.output);
        }
        self.client.end_command();
        (*next, self.resumed) = (*next + 1, None);
        self.count_commands(1);
        self.refresh_config();
        Ok(())
    }

    async fn drain_output(&mut self) -> io::Result<()> {
        poll_fn(|context| {
            let _ = self.wire.poll_flush(context)?;
            while self.wire.unsent() > MAX_UNSENT / 2 {
                if self.wire.input_ended {
                    return Poll::Pending;
                }
                ready!(self.wire.poll_read(context, self.config.0.client_query_buffer_limit))?;
            }
            Poll::Ready(Ok(()))
        })
        .await
    }
}

/// Goes to the back of the worker's queue. `yield_now` would also wait for a poll of the sockets.
async fn let_others_run() {
    let mut queued = false;
    poll_fn(|context| {
        if std::mem::replace(&mut queued, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}
