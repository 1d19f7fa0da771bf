//! One client's task: read, execute and reply, all on its worker's thread.
//!
//! Commands run as soon as they are read, also while earlier replies wait for their commit. Whatever
//! takes long (a failover, a locked slot, a full log, `WAIT`) parks this task and never the worker.

mod dispatch;
mod exec;
mod redirect;
mod waiting;
mod wire;

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use slotraft_cluster::Offset;
use slotraft_proto::reply::Reply;
use tokio::net::TcpStream;

use crate::batch::Batch;
use crate::client::Client;
use crate::command::CommandError;
use crate::config::Config;
use crate::keyspace::{Journal, now};
use crate::server::Server;
use crate::worker::Worker;
use dispatch::{Round, Stop};
use redirect::Hold;
use waiting::Resumed;
use wire::Wire;

/// With this much unsent, commands wait for the client to read. Its requests are still taken in, up to
/// `client-query-buffer-limit`, because many clients send a whole pipeline before they read any reply.
const MAX_UNSENT: usize = 64 << 20;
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
    pub fn new(client: Client, worker: Arc<Worker>, socket: TcpStream) -> Connection {
        let server = &client.server;
        let (version, config) = (server.config_version(), server.settings.current());
        Connection {
            wire: Wire::new(socket, worker.lobby.clone(), server.shard.tenure()),
            batch: Batch::new(config.proto_max_bulk_len),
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
        while !self.client.closing && !self.wire.input_ended {
            match self.config.0.timeout {
                Duration::ZERO => self.receive().await?,
                idle => Box::pin(self.receive_within(idle)).await?,
            }
            self.refresh_config();
            while !self.client.closing && !self.wire.unconsumed().is_empty() {
                let size = self.fill_batch();
                self.prefetch().await;
                let mut next = 0;
                while let Some(stop) = self.run_round(&mut next) {
                    Box::pin(self.resolve(stop, &mut next)).await?;
                }
                self.wire.consume(size);
                if size == 0 {
                    break;
                }
            }
            self.hold = None;
        }
        self.wire.flush().await
    }

    fn refresh_config(&mut self) {
        let version = self.server.config_version();
        if version != self.config.1 {
            self.config = (self.server.settings.current(), version);
            self.batch.set_max_bulk(self.config.0.proto_max_bulk_len);
        }
    }

    /// Sends replies as they are released, until more input has come.
    async fn receive(&mut self) -> io::Result<()> {
        poll_fn(|context| {
            let _ = self.wire.poll_flush(context)?;
            self.wire.poll_read(context, self.config.0.client_query_buffer_limit)
        })
        .await
    }

    /// A client that is still reading its replies is not idle.
    async fn receive_within(&mut self, idle: Duration) -> io::Result<()> {
        loop {
            let unsent = self.wire.unsent();
            match tokio::time::timeout(idle, self.receive()).await {
                Err(_) if self.wire.unsent() != unsent && self.wire.unsent() > 0 => {}
                received => return received?,
            }
        }
    }

    fn fill_batch(&mut self) -> usize {
        let filled = self.batch.fill(self.wire.unconsumed());
        filled.unwrap_or_else(|error| {
            self.fail(&CommandError::general(error));
            self.client.closing = true;
            0
        })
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

    fn fail(&mut self, error: &CommandError) {
        self.journal.tally.errors += 1;
        self.client.note_failure();
        Reply::new(&mut self.wire.output, self.client.protocol).error(error.text());
    }

    /// Runs the batch from `next` on, until it ends or a command cannot be answered at once.
    fn run_round(&mut self, next: &mut usize) -> Option<Pause> {
        if *next == self.batch.count() || self.client.closing {
            return None;
        } else if let Some(offset) =
            self.wire.tenure.congestion().filter(|_| !self.wire.tenure.is_over())
        {
            return Some(Pause::Congested(offset));
        }
        let (first, start, unsent) = (*next, self.wire.output.len(), self.wire.unsent());
        let Wire { tenure, input, consumed, output, bytes_read, .. } = &mut self.wire;
        let mut round = Round {
            server: &self.server,
            config: &self.config.0,
            leased: tenure.has_lease(),
            tenure,
            now: now(),
            journal: &mut self.journal,
            depends_on: Offset(0),
            appended: false,
        };
        let mut pause = None;
        while *next < self.batch.count() && !self.client.closing {
            let mark = output.len();
            if unsent + (mark - start) > MAX_UNSENT {
                pause = Some(Pause::OutputFull);
                break;
            }
            let call = match &self.resumed {
                None => self.batch.call(*next, &input[*consumed..]),
                Some(resumed) => Ok(resumed.waiter.call.borrow()),
            };
            let outcome = match call {
                Ok(call) => round.run(&mut self.client, &call, output),
                Err(error) => Err(Stop::Failed(error.clone())),
            };
            match outcome {
                Ok(()) => {}
                Err(Stop::Failed(error)) => {
                    output.truncate(mark);
                    round.journal.tally.errors += 1;
                    self.client.note_failure();
                    Reply::new(output, self.client.protocol).error(error.text());
                }
                Err(stop) => {
                    pause = Some(Pause::Stopped(stop));
                    break;
                }
            }
            (*next, self.resumed) = (*next + 1, None);
        }
        let Round { depends_on, appended, .. } = round;
        self.journal.tally.commands += (*next - first) as u64;
        self.journal.tally.bytes_in += std::mem::take(bytes_read);
        self.journal.tally.bytes_out += (output.len() - start) as u64;
        self.worker.meter.absorb(&mut self.journal.tally);
        self.wire.hold(start, depends_on);
        if appended {
            self.worker.lobby.appended();
        }
        pause
    }

    /// Waits out a pause, and moves `next` on if that answers the command.
    async fn resolve(&mut self, pause: Pause, next: &mut usize) -> io::Result<()> {
        let failure = match pause {
            Pause::Congested(offset) => {
                let (lobby, tenure) = (self.worker.lobby.clone(), self.wire.tenure.clone());
                return self.wire.flushing(lobby.passed(&tenure, offset)).await.map(drop);
            }
            Pause::OutputFull => return self.drain_output().await,
            Pause::Stopped(Stop::Contended) => {
                return self.wire.flushing(tokio::time::sleep(CONTENDED_PAUSE)).await;
            }
            Pause::Stopped(Stop::Unavailable(slot)) => match self.redirect(slot).await? {
                None => return Ok(()),
                failure => failure,
            },
            Pause::Stopped(Stop::Waits(deferred)) => self.run_deferred(*deferred).await?.err(),
            Pause::Stopped(Stop::Blocks(blocked)) => match self.block(*blocked).await? {
                None => return Ok(()),
                Some(outcome) => outcome.err(),
            },
            Pause::Stopped(Stop::Failed(error)) => Some(error),
        };
        if let Some(error) = failure {
            self.fail(&error);
        }
        (*next, self.resumed) = (*next + 1, None);
        self.journal.tally.commands += 1;
        self.worker.meter.absorb(&mut self.journal.tally);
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

enum Pause {
    /// Too much of the log is uncommitted.
    Congested(Offset),
    OutputFull,
    Stopped(Stop),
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
