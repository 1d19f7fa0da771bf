//! Running one command: lock its slots, check that this node may serve them, call the handler, log.

use slotraft_cluster::{Access, Offset, Tenure};
use slotraft_proto::request::OwnedRequest;
use slotraft_proto::slot::Slot;
use slotraft_proto::time::UnixMillis;

use crate::batch::Call;
use crate::client::Client;
use crate::command::{Command, CommandError, Flag, Handler, Reply, WaitingHandler};
use crate::config::Config;
use crate::keyspace::{Context, Db, Journal, Mode};

const CROSS_SLOT: CommandError =
    CommandError::fixed("CROSSSLOT Keys in request don't hash to the same slot");
const READ_ONLY: CommandError =
    CommandError::fixed("READONLY You can't write against a read only replica.");
const NO_REPLICAS: CommandError =
    CommandError::fixed("NOREPLICAS Not enough good replicas to write.");
const SAVE_FAILED: CommandError = CommandError::fixed(
    "MISCONF The last snapshot could not be saved, so writes are refused \
     (stop-writes-on-bgsave-error). The log has the cause.",
);

/// What commands that run back to back, with no wait between them, have in common.
pub(super) struct Round<'a> {
    pub config: &'a Config,
    pub tenure: &'a Tenure,
    /// Whether the lease was valid after the requests had been read.
    pub leased: bool,
    pub now: UnixMillis,
    pub journal: &'a mut Journal,
    /// The offset that the round's replies wait for.
    pub depends_on: Offset,
    pub appended: bool,
}

/// Why a command has not been answered.
pub(super) enum Stop {
    Failed(CommandError),
    /// Its slot is locked for longer than a worker should wait.
    Contended,
    /// This node may not serve the slot, or for a keyless command any slot, right now.
    Unavailable(Option<Slot>),
    Waits(Box<Deferred>),
}

pub(super) struct Deferred {
    pub command: &'static Command,
    pub handler: WaitingHandler,
    pub request: OwnedRequest,
    pub first_arg: usize,
}

impl From<CommandError> for Stop {
    fn from(error: CommandError) -> Stop {
        Stop::Failed(error)
    }
}

impl Round<'_> {
    #[inline(always)]
    pub fn run(
        &mut self,
        client: &mut Client,
        call: &Call<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Stop> {
        let (command, reply) = (call.command, Reply::new(out, client.protocol));
        let handler = match command.handler {
            Handler::Data(handler) => handler,
            Handler::Client(handler) => return Ok(handler(client, call.args(), reply).map(drop)?),
            Handler::Waiting(handler) => {
                let (request, first_arg) = (call.request.into(), call.first_arg);
                return Err(Stop::Waits(Box::new(Deferred {
                    command,
                    handler,
                    request,
                    first_arg,
                })));
            }
            Handler::Container => return Err(CommandError::arity(command.name).into()),
        };
        let slot = call.keys.first().map(|key| key.slot);
        if self.config.cluster_enabled && call.keys.iter().any(|key| Some(key.slot) != slot) {
            return Err(CROSS_SLOT.into());
        }
        let (server, writes) = (&*client.server, command.has(Flag::Write));
        let locks = server.keyspace.try_lock(call.keys).ok_or(Stop::Contended)?;
        let mode = match locks.access() {
            Access::Primary(epoch) if self.leased && epoch == self.tenure.epoch() => {
                Mode::Primary(&server.shard)
            }
            Access::Replica if slot.is_none() && writes => return Err(READ_ONLY.into()),
            Access::Replica if !writes && (slot.is_none() || client.accepts_lag) => Mode::Replica,
            _ => return Err(Stop::Unavailable(slot)),
        };
        if writes && !self.tenure.has_enough_replicas() {
            return Err(NO_REPLICAS.into());
        } else if writes && server.persistence.refuses_writes(self.config) {
            return Err(SAVE_FAILED.into());
        }
        let context =
            Context { keyspace: &server.keyspace, config: self.config, mode, now: self.now };
        let mut db = Db::new(context, locks, client.db, self.journal);
        let outcome = handler(&mut db, call.args(), reply);
        let (offset, appended) = db.finish(call.request.encoded());
        self.depends_on = self.depends_on.max(offset);
        if appended {
            (self.appended, client.last_write) = (true, offset);
        }
        Ok(outcome.map(drop)?)
    }
}
