//! What clients have seen, and whether a new reply fits it.
//!
//! The simulated data is the sequence of all writes, so every reply shows a whole history. Replies are
//! linearizable exactly if all those histories lie on one line, and none is shorter than what had been
//! shown when its request was sent.

/// After each write, a hash of all the writes so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Data(Vec<u64>);

impl Data {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// A write is 8 bytes that start with zero. An office's opening entry is not one.
    pub fn apply(&mut self, entries: &[u8]) {
        for write in entries.as_chunks().0.iter().filter(|_| entries[0] == 0) {
            let before = self.0.last().copied().unwrap_or(0);
            self.0.push(
                (before ^ u64::from_be_bytes(*write))
                    .wrapping_mul(0x9E37_79B9_7F4A_7C15)
                    .rotate_left(23),
            );
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Violation {
    LostWrite,
    StaleRead,
    NoRecovery,
    CopiesDiffer,
}

/// What had been shown when a request was sent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sent {
    shown: usize,
    era: u32,
}

#[derive(Default)]
pub struct Checker {
    shown: Data,
    /// How many times the shard has been allowed to lose writes.
    era: u32,
    pub acknowledged_writes: u64,
}

impl Checker {
    pub fn send(&self) -> Sent {
        Sent { shown: self.shown.len(), era: self.era }
    }

    /// A client gets a reply that shows the first `len` writes of `data`.
    pub fn receive(&mut self, sent: Sent, data: &Data, len: usize) -> Result<(), Violation> {
        let common = len.min(self.shown.len());
        if sent.era != self.era {
            return Ok(());
        } else if data.0[..common].last() != self.shown.0[..common].last() {
            return Err(Violation::LostWrite);
        } else if len < sent.shown {
            return Err(Violation::StaleRead);
        }
        self.shown.0.extend_from_slice(&data.0[common..len]);
        Ok(())
    }

    /// A replica may lag, but shows only what is committed.
    pub fn receive_from_replica(&mut self, data: &Data) -> Result<(), Violation> {
        self.receive(Sent::default(), data, data.len())
    }

    /// Without `appendfsync always`, a shard whose in-sync copies all crashed promises nothing.
    pub fn forgive(&mut self) {
        (self.shown, self.era) = (Data::default(), self.era + 1);
    }
}
