//! The ids of a stream's entries.

/// A time in milliseconds, and a number that tells the entries of that millisecond apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub ms: u64,
    pub seq: u64,
}

/// An id as clients see it, `ms-seq`, without an allocation.
#[derive(Clone, Copy)]
pub struct IdText {
    bytes: [u8; 41],
    len: u8,
}

impl Id {
    pub const MIN: Id = Id { ms: 0, seq: 0 };
    pub const MAX: Id = Id { ms: u64::MAX, seq: u64::MAX };

    pub fn next(self) -> Option<Id> {
        u128::from(self).checked_add(1).map(Id::from)
    }

    pub fn previous(self) -> Option<Id> {
        u128::from(self).checked_sub(1).map(Id::from)
    }

    #[inline]
    pub fn text(self) -> IdText {
        let (mut bytes, mut digits) = ([b'-'; 41], itoa::Buffer::new());
        let ms = digits.format(self.ms).as_bytes();
        bytes[..ms.len()].copy_from_slice(ms);
        let (start, seq) = (ms.len() + 1, digits.format(self.seq).as_bytes());
        bytes[start..][..seq.len()].copy_from_slice(seq);
        IdText { bytes, len: (start + seq.len()) as u8 }
    }
}

impl From<Id> for u128 {
    fn from(id: Id) -> u128 {
        u128::from(id.ms) << 64 | u128::from(id.seq)
    }
}

impl From<u128> for Id {
    fn from(number: u128) -> Id {
        Id { ms: (number >> 64) as u64, seq: number as u64 }
    }
}

impl AsRef<[u8]> for IdText {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}
