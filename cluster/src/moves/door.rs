//! What commands and peers may do in one slot. A door lives inside its slot's lock, so no command or
//! request that it has admitted is still running when it changes.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::ledger::Ticket;
use super::plan::Part;
use super::rules::{Rule, kept};
use crate::ids::Epoch;
use crate::store::Access;

#[derive(Debug, Default)]
pub struct Door {
    office: Access,
    part: Part,
    latch: Latch,
    /// The last office that the slot was open in.
    last_office: Option<Epoch>,
    /// Whether an earlier primary may have left a copy of any key with the target.
    inherited: bool,
    frozen: BTreeMap<Bytes, Freeze>,
    /// The key that is being copied in pieces, and whether a writer waits for it.
    copying: Option<(Bytes, bool)>,
    turns: u32,
}

/// A promise about the end of a move. Only a new ticket lifts it, so it outlasts any unknown outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Latch {
    #[default]
    Open,
    /// The target holds the commands that it would send to the source, which may be sending them here.
    Expecting,
    /// The slot serves nothing and takes no keys.
    Stopped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Freeze {
    InFlight,
    /// The target may have a copy, or may still get one.
    Doubted,
    /// The target may have a copy, but will refuse one that is still on its way.
    Fenced,
}

/// What the door needs to know about a command besides its keys.
#[derive(Clone, Copy, Debug, Default)]
pub struct Intent {
    pub writes: bool,
    /// It follows `ASKING`.
    pub asking: bool,
    /// It may touch keys that it does not name.
    pub scripted: bool,
    /// It is `MIGRATE`, which finds for itself that a key is missing.
    pub migrates: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Serve,
    /// One of its keys is on its way, which ends by itself.
    Wait,
    /// It is redirected or held, like a command for a closed slot.
    Unavailable,
    /// Its keys are at the target, if anywhere. Say so only once the slot's last write is committed.
    Ask,
    /// Its keys may be on both sides.
    TryAgain,
}

impl Door {
    pub fn assign(&mut self, part: Part, office: Access) {
        if let Access::Primary(epoch) = office
            && self.last_office.replace(epoch) != Some(epoch)
        {
            self.inherited = kept(Rule::DoubtInherited);
        }
        if part != self.part {
            (self.latch, self.copying, self.turns) =
                (Latch::Open, None, self.turns.wrapping_add(1));
            let doubted = self.frozen.values_mut().filter(|it| **it == Freeze::Doubted);
            doubted.for_each(|it| *it = Freeze::Fenced);
        }
        if !matches!(part, Part::Migrating(_)) {
            self.inherited = false;
            self.frozen.retain(|_, it| *it == Freeze::InFlight);
        }
        (self.part, self.office) = (part, office);
    }

    /// What replication allows.
    pub fn office(&self) -> Access {
        self.office
    }

    pub fn part(&self) -> Part {
        self.part
    }

    /// Counts the changes of part. Between two equal counts, no key has come here from another shard
    /// unless the slot is importing.
    pub fn turns(&self) -> u32 {
        self.turns
    }

    pub fn access(&self) -> Access {
        match (self.office, self.part) {
            (_, Part::Foreign | Part::Staging(_) | Part::Sweeping(_)) => Access::Closed,
            _ if self.latch == Latch::Stopped => Access::Closed,
            (Access::Primary(epoch), Part::Migrating(_) | Part::Importing(_)) => {
                Access::Guarded(epoch)
            }
            (Access::Primary(epoch), _) if self.has_frozen_keys() => Access::Guarded(epoch),
            // A replica cannot tell a key that has moved from one that never was.
            (_, Part::Migrating(_) | Part::Importing(_)) => Access::Closed,
            (office, _) => office,
        }
    }

    /// Whether the keys here are another shard's, so that no listing or count may show them.
    pub fn hides_keys(&self) -> bool {
        matches!(self.part, Part::Staging(_) | Part::Sweeping(_))
    }

    /// Whether the slot is about to change hands, so that a redirect might come straight back.
    pub fn holds_commands(&self) -> bool {
        self.latch != Latch::Open
    }

    /// Decides on a command for a guarded slot, from its keys and whether each exists.
    pub fn judge<'k>(
        &mut self,
        intent: Intent,
        keys: impl IntoIterator<Item = (&'k [u8], bool)>,
    ) -> Verdict {
        let (mut present, mut missing, mut first, mut several) = (false, false, None, false);
        let mut freeze = self.frozen.values().next().filter(|_| intent.scripted);
        let mut is_copied = intent.scripted;
        for (key, exists) in keys {
            (present, missing) = (present || exists, missing || !exists);
            several |= *first.get_or_insert(key) != key;
            freeze = freeze.or(self.frozen.get(key));
            is_copied |= intent.writes && self.copying.as_ref().is_some_and(|it| it.0 == key);
        }
        match (freeze, &mut self.copying) {
            _ if self.inherited => return Verdict::Unavailable,
            (Some(Freeze::InFlight), _) if !kept(Rule::FreezeInFlight) && !intent.migrates => {}
            (Some(Freeze::InFlight), _) => return Verdict::Wait,
            (Some(_), _) => return Verdict::Unavailable,
            (None, Some((_, wanted))) if is_copied => {
                *wanted = true;
                return Verdict::Wait;
            }
            (None, _) => {}
        }
        match self.part {
            _ if intent.migrates => Verdict::Serve,
            Part::Migrating(_) if missing && present => Verdict::TryAgain,
            Part::Migrating(_) if missing => Verdict::Ask,
            Part::Importing(_) if !intent.asking => Verdict::Unavailable,
            Part::Importing(_) if missing && several => Verdict::TryAgain,
            _ => Verdict::Serve,
        }
    }

    /// Whether a running script may touch a key that it did not name, and so was not judged by.
    pub fn allows_unnamed(&self, key: &[u8], exists: bool) -> bool {
        match self.part {
            Part::Migrating(_) => exists && !self.inherited && !self.frozen.contains_key(key),
            Part::Importing(_) => exists,
            _ => true,
        }
    }

    /// Holds every command on these keys until [`Self::thaw`].
    pub fn freeze(&mut self, keys: &[Bytes]) {
        self.frozen.extend(keys.iter().map(|key| (key.clone(), Freeze::InFlight)));
    }

    pub fn thaw(&mut self, keys: &[Bytes]) {
        for key in keys {
            self.frozen.remove(key);
        }
    }

    /// Holds the writers of one key, or of none.
    pub fn set_copying(&mut self, key: Option<&Bytes>) {
        if key != self.copying.as_ref().map(|(key, _)| key) {
            self.copying = key.map(|key| (key.clone(), false));
        }
    }

    pub fn is_copy_awaited(&self) -> bool {
        self.copying.as_ref().is_some_and(|&(_, wanted)| wanted)
    }

    /// Whether this node is the primary, and has its part here under this ticket.
    pub fn admits(&self, ticket: Ticket) -> bool {
        let is_current = |own| own == ticket || !kept(Rule::DoorChecksTicket);
        matches!(self.office, Access::Primary(_)) && self.part.ticket().is_some_and(is_current)
    }

    pub(super) fn takes_keys(&self, ticket: Ticket) -> bool {
        matches!(self.part, Part::Staging(_) | Part::Importing(_))
            && self.latch != Latch::Stopped
            && self.admits(ticket)
    }

    /// Returns whether that is news.
    pub(super) fn latch(&mut self, ticket: Ticket, latch: Latch) -> bool {
        let is_new = self.part.ticket() == Some(ticket) && latch > self.latch;
        if is_new {
            self.latch = latch;
        }
        is_new
    }

    /// Only for a source that has not asked for the hand-over under this ticket, and never will.
    pub(super) fn unlatch(&mut self, ticket: Ticket) {
        if self.part.ticket() == Some(ticket) {
            self.latch = Latch::Open;
        }
    }

    pub(super) fn has_frozen_keys(&self) -> bool {
        self.inherited || !self.frozen.is_empty() || self.copying.is_some()
    }

    /// Ends a transfer whose outcome is unknown.
    pub(super) fn doubt(&mut self, keys: &[Bytes]) {
        if matches!(self.part, Part::Migrating(_)) && kept(Rule::DoubtUnanswered) {
            self.frozen.extend(keys.iter().map(|key| (key.clone(), Freeze::Doubted)));
        } else {
            self.thaw(keys);
        }
    }

    pub(super) fn needs_new_ticket(&self) -> bool {
        self.frozen.values().any(|&it| it == Freeze::Doubted)
    }

    /// The keys that the target must forget, and whether all others here are among them.
    pub(super) fn doubts(&self) -> (Vec<Bytes>, bool) {
        let fenced = self.frozen.iter().filter(|&(_, &it)| it == Freeze::Fenced);
        (fenced.map(|(key, _)| key.clone()).collect(), self.inherited)
    }

    pub(super) fn end_doubts(&mut self) {
        self.inherited = false;
        self.frozen.retain(|_, it| *it != Freeze::Fenced);
    }
}
