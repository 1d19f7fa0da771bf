//! One round: the commands of a batch that run back to back, with no wait between them.

use std::time::Instant;

use slotraft_cluster::Offset;
use slotraft_proto::reply::Reply;

use super::dispatch::{Round, Stop};
use super::room::{REPLY_TOO_LARGE, bound_replies, is_near_ceiling};
use super::screen::may_write;
use super::wire::Wire;
use super::{Connection, MAX_UNSENT, exec};
use crate::batch::Call;
use crate::client::{Client, Commit};
use crate::command::{Command, CommandError, Handler};
use crate::config::Config;
use crate::diagnostics::Source;
use crate::keyspace::now;
use crate::pubsub::Origin;

/// A command whose reply is longer than this is timed by itself.
const QUICK_REPLY: usize = 1024;
const SEND_SIZE: usize = 128 << 10;

/// Why a round ended before its batch.
pub(super) enum Halt {
    /// Too much of the log is uncommitted.
    Congested(Offset),
    OutputFull,
    /// Long replies are best sent while they are in the processor's cache.
    OutputReady,
    Stopped(Stop),
}

/// Reading the clock costs a tenth of a quick command, so a run of the same one is timed as a whole.
struct Stopwatch {
    since: Instant,
    /// How many commands have ended since then. They are the same as the next.
    unnoted: u32,
}

impl Connection {
    /// Runs the batch from `next` on, until it ends or a command cannot be answered at once.
    pub(super) fn run_round(&mut self, next: &mut usize) -> Option<Halt> {
        self.client.refresh_login();
        if self.server.clients.must_wait(&self.config.0) {
            return Some(Halt::Stopped(Stop::Contended));
        } else if *next == self.batch.count() || self.client.closing {
            return None;
        } else if let Some(offset) =
            self.wire.tenure.congestion().filter(|_| !self.wire.tenure.is_over())
        {
            return Some(Halt::Congested(offset));
        }
        let (first, start, unsent) = (*next, self.wire.output.len(), self.wire.unsent());
        let (server, config, depends_on) = (&*self.server, &*self.config.0, self.wire.held());
        let Wire { tenure, input, consumed, output, bytes_read, .. } = &mut self.wire;
        let (client, journal, input) = (&mut self.client, &mut self.journal, &input[*consumed..]);
        (journal.posts.floor, journal.no_touch) = (depends_on, client.no_touch);
        let leased = tenure.has_lease();
        // In a group, a client that has been served by a primary expects no stale reads from then on.
        client.accepts_lag &= !(leased && config.is_in_group());
        let mut round = Round {
            server,
            config,
            leased,
            tenure,
            now: now(),
            is_near_ceiling: is_near_ceiling(config, input.len()),
            journal,
            depends_on,
            appended: false,
            has_read_ahead: false.into(),
        };
        let mut watch = Stopwatch { since: Instant::now(), unnoted: 0 };
        let allows_runs = server.diagnostics.allows_runs(config) && self.resumed.is_none();
        let (mut halt, bound) = (None, bound_replies(output));
        while *next < self.batch.count() && !client.closing {
            let mark = output.len();
            let call = match &self.resumed {
                None => self.batch.call(*next, input),
                Some(resumed) => Ok(resumed.waiter.call.borrow()),
            };
            let outcome = match call {
                Ok(call) => {
                    let mut outcome = round.run(client, &call, output);
                    if bound.is_exceeded() {
                        bound.discard(output, mark);
                        outcome = refuse_reply(client, call.command);
                    }
                    if outcome.is_ok()
                        && self.batch.is_repeated(*next)
                        && allows_runs
                        && client.is_steady()
                        && output.len() - mark <= QUICK_REPLY
                    {
                        (*next, watch.unnoted) = (*next + 1, watch.unnoted + 1);
                        continue;
                    }
                    watch.note(client, &call, &outcome, self.resumed.is_some(), config);
                    round.is_near_ceiling = is_near_ceiling(config, input.len());
                    outcome
                }
                Err(error) => Err(Stop::Failed(error.clone())),
            };
            match outcome {
                Ok(()) if client.is_muted() => output.truncate(mark),
                Ok(()) => {}
                Err(Stop::Failed(error)) => {
                    output.truncate(mark);
                    fail(client, self.batch.command(*next, input), &error, output);
                }
                Err(stop) => {
                    halt = Some(Halt::Stopped(stop));
                    break;
                }
            }
            client.end_command();
            (*next, self.resumed) = (*next + 1, None);
            if unsent + (output.len() - start) > MAX_UNSENT {
                halt = Some(Halt::OutputFull);
                break;
            } else if output.len() - start > SEND_SIZE && *next < self.batch.count() {
                halt = Some(Halt::OutputReady);
                break;
            }
        }
        let Round { mut depends_on, appended, journal, has_read_ahead, .. } = round;
        if has_read_ahead.get() {
            depends_on = depends_on.max(server.shard.end());
        }
        if !journal.posts.is_empty() {
            let commit = Commit::pending(tenure, depends_on);
            server.keyspace.hub.deliver(&mut journal.posts, Origin::Executed(commit.as_ref()));
        }
        journal.tally.bytes_in += std::mem::take(bytes_read);
        journal.tally.bytes_out += (output.len() - start) as u64;
        self.count_commands(*next - first);
        self.wire.hold(start, depends_on);
        self.wire.show_buffers();
        if appended {
            self.worker.lobby.appended();
        }
        halt
    }

    pub(super) fn count_commands(&mut self, count: usize) {
        self.journal.tally.commands += count as u64;
        self.client.laps.absorb_with(&mut self.journal.tally);
        self.client.show(count as u64);
    }
}

impl Stopwatch {
    fn note(
        &mut self,
        client: &mut Client,
        call: &Call<'_>,
        outcome: &Result<(), Stop>,
        is_resumed: bool,
        config: &Config,
    ) {
        client.last_command = Some(call.command);
        let has_run = match outcome {
            Ok(()) => client.transaction.is_none() || !exec::is_queued(call),
            Err(Stop::Failed(error)) => !error.is_refusal(),
            Err(Stop::Blocks(_)) => true,
            Err(Stop::Waits(deferred)) => deferred.frame.is_some(),
            Err(_) => false,
        };
        if has_run && !is_resumed {
            client.show_monitors(call, Source::Client);
        }
        // A command that blocks is noted when its wait ends.
        let has_ended = has_run && !matches!(outcome, Err(Stop::Blocks(_)));
        if let count @ 1.. = std::mem::take(&mut self.unnoted) + u32::from(has_ended) {
            self.since = client.note_ran(call, count, self.since, config);
        }
    }
}

/// An error would say that the command has changed nothing. If it may have, the connection is closed instead.
#[cold]
fn refuse_reply(client: &mut Client, command: &Command) -> Result<(), Stop> {
    if !may_write(command) && !matches!(command.handler, Handler::Exec) {
        return Err(REPLY_TOO_LARGE.into());
    }
    tracing::warn!("Closing the client at {}: {REPLY_TOO_LARGE}", client.handle.peer);
    client.closing = true;
    Ok(())
}

/// Answers a command, which may be unknown, with an error.
pub(super) fn fail(
    client: &mut Client,
    command: Option<&'static Command>,
    error: &CommandError,
    out: &mut Vec<u8>,
) {
    client.laps.failed(command, error);
    client.note_failure();
    if !client.is_muted() {
        Reply::new(out, client.protocol).error(error.text());
    }
}
