//! What `maxmemory` means for one command: keys are evicted before it runs, and it is refused if it could
//! take more memory and there is none. Without `maxmemory`, the system's own limit refuses it, and that
//! also bounds replies.

use std::time::Instant;

use slotraft_proto::growth::Bound;

use super::dispatch::{Round, Stop};
use crate::batch::Call;
use crate::client::Client;
use crate::command::{CommandError, Flag};
use crate::config::Config;
use crate::keyspace::{self, Mode, Room};
use crate::memory;
use crate::transaction::Transaction;

/// A write's data is in the keyspace, in its effects and in the log at once.
const COPIES: usize = 3;
/// The most unsent replies that a connection can have, however much memory there is.
const MAX_REPLIES: usize = 4 << 30;

pub const REPLY_TOO_LARGE: CommandError =
    CommandError::fixed("ERR the reply exceeds 4 GB or the memory that is left");

#[inline]
pub fn bound_replies(buffer: &Vec<u8>) -> Bound {
    Bound::new(buffer, |capacity| capacity <= MAX_REPLIES && memory::has_room_for_buffer(capacity))
}

/// Whether requests of this size could take the process past its ceiling.
#[inline]
pub(super) fn is_near_ceiling(config: &Config, size: usize) -> bool {
    config.maxmemory == 0 && !memory::has_room_for_data(size * COPIES)
}

impl Round<'_> {
    /// Evicts for requests of this size, and returns whether memory is full all the same. Call it with no
    /// slot locked.
    #[inline(always)]
    pub(super) fn is_out_of_memory(&mut self, size: usize) -> Result<bool, Stop> {
        Ok(self.is_short_of_memory() && self.make_room(size)?)
    }

    /// Refuses a command as that calls for.
    #[inline(always)]
    pub(super) fn check_memory(&mut self, client: &Client, call: &Call<'_>) -> Result<(), Stop> {
        if self.is_short_of_memory() { self.make_room_for(client, call) } else { Ok(()) }
    }

    /// The same for `EXEC`. The inner error comes second to a redirect.
    pub(super) fn check_memory_for_all(
        &mut self,
        transaction: &Transaction,
    ) -> Result<Result<(), CommandError>, Stop> {
        let grows = || transaction.calls.iter().any(|call| call.command.has(Flag::DenyOom));
        self.is_near_ceiling |= is_near_ceiling(self.config, transaction.size);
        let is_refused =
            self.is_short_of_memory() && grows() && self.make_room(transaction.size)?;
        Ok(if is_refused { Err(CommandError::OUT_OF_MEMORY) } else { Ok(()) })
    }

    #[inline(always)]
    fn is_short_of_memory(&self) -> bool {
        self.is_near_ceiling
            || (self.config.maxmemory != 0 && !self.server.keyspace.eviction.has_room(self.config))
    }

    #[cold]
    fn make_room_for(&mut self, client: &Client, call: &Call<'_>) -> Result<(), Stop> {
        let mailbox = &client.handle.mailbox;
        let had_mail = mailbox.has_news();
        let is_refused = if call.command.has(Flag::DenyOom) {
            self.make_room(call.request.encoded().len())?
        } else {
            // It adds nothing, so it does not join in a long eviction, and waits for none.
            if !self.server.keyspace.eviction.is_behind() {
                let _ = self.make_room(0);
            }
            false
        };
        if !is_refused {
            // The evictions came before this command, and so do their invalidations.
            let is_told =
                self.server.keyspace.hub.trackers.in_use() && !had_mail && mailbox.has_news();
            return if is_told { Err(Stop::MailFirst) } else { Ok(()) };
        }
        // A key that is another node's is redirected, however full this one is.
        self.check_route(client, call)?;
        Err(CommandError::OUT_OF_MEMORY.into())
    }

    #[cold]
    fn make_room(&mut self, size: usize) -> Result<bool, Stop> {
        if self.config.maxmemory == 0 {
            return Ok(is_near_ceiling(self.config, size));
        } else if !self.leased || self.server.pause.current().is_some() {
            return Ok(false);
        }
        let (context, end) =
            (self.context(Mode::Primary(&self.server.shard)), self.server.shard.end());
        let started = Instant::now();
        let room = keyspace::make_room(context, self.tenure, self.journal, size);
        self.server.diagnostics.latency.observe("eviction-cycle", started.elapsed(), self.config);
        self.appended |= self.server.shard.end() != end;
        if room == Room::Undecided { Err(Stop::Contended) } else { Ok(room == Room::None) }
    }
}
