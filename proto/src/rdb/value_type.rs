//! The layouts that values have in RDB files, and the names of those that we cannot hold.

use super::{ReadError, Source, Version};

/// Says how a value is laid out. Each data type reads and writes its own layouts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ValueType(pub u8);

impl ValueType {
    pub const STRING: Self = Self(0);
    pub const LIST: Self = Self(1);
    pub const SET: Self = Self(2);
    /// Its scores are text.
    pub const SORTED_SET: Self = Self(3);
    pub const HASH: Self = Self(4);
    pub const SORTED_SET_2: Self = Self(5);
    pub const EARLY_MODULE: Self = Self(6);
    pub const MODULE: Self = Self(7);
    pub const HASH_ZIPMAP: Self = Self(9);
    pub const LIST_ZIPLIST: Self = Self(10);
    pub const SET_INTSET: Self = Self(11);
    pub const SORTED_SET_ZIPLIST: Self = Self(12);
    pub const HASH_ZIPLIST: Self = Self(13);
    pub const LIST_QUICKLIST: Self = Self(14);
    /// It lacks the counters that a group's lag follows from.
    pub const STREAM_LISTPACKS: Self = Self(15);
    pub const HASH_LISTPACK: Self = Self(16);
    pub const SORTED_SET_LISTPACK: Self = Self(17);
    pub const LIST_QUICKLIST_2: Self = Self(18);
    /// It does not say when a consumer was last active.
    pub const STREAM_LISTPACKS_2: Self = Self(19);
    pub const SET_LISTPACK: Self = Self(20);
    pub const STREAM_LISTPACKS_3: Self = Self(21);
    /// Valkey's hash with deadlines, or that of Redis 7.4's release candidate: see [`Source::is_valkey`].
    pub const HASH_2: Self = Self(22);
    pub const EARLY_HASH_LISTPACK_EX: Self = Self(23);
    pub const HASH_METADATA: Self = Self(24);
    pub const HASH_LISTPACK_EX: Self = Self(25);
    /// It adds idempotent producers.
    pub const STREAM_LISTPACKS_4: Self = Self(26);
    /// It adds released entries.
    pub const STREAM_LISTPACKS_5: Self = Self(27);
    pub const ARRAY: Self = Self(28);

    /// The oldest version that has it, of those that we write.
    pub fn version(self) -> Version {
        match self {
            Self::SET_LISTPACK | Self::STREAM_LISTPACKS_3 => Version::Eleven,
            Self::HASH_2 => Version::Valkey,
            Self(23..=25) => Version::Twelve,
            Self::STREAM_LISTPACKS_4 => Version::Thirteen,
            Self(27..) => Version::Fourteen,
            _ => Version::Ten,
        }
    }
}

impl Source<'_> {
    /// The error for a value that comes next and is of no type that we have.
    pub fn unsupported(&mut self, value_type: ValueType) -> ReadError {
        match value_type {
            ValueType::EARLY_MODULE | ValueType::MODULE => self.unsupported_module("a value"),
            ValueType::ARRAY if !self.is_valkey() => self.lacks("an array (ARSET)"),
            ValueType(number) => self.error(format_args!("a value of unknown type {number}")),
        }
    }

    fn lacks(&self, what: &str) -> ReadError {
        let error = self.error(format_args!("{what}, which slotraft cannot hold"));
        ReadError { is_unsupported: true, ..error }
    }

    /// Reads the id of a module's type: nine letters and a version of ten bits.
    pub(super) fn unsupported_module(&mut self, what: &str) -> ReadError {
        match self.length() {
            Ok(id) => self.module_error(what, id >> 10, 9),
            Err(error) => error,
        }
    }

    /// Reads the first class of a key's metadata: four letters and a byte of version and flags.
    pub(super) fn unsupported_metadata(&mut self) -> ReadError {
        match self.length().and_then(|_| self.array()).map(u32::from_le_bytes) {
            Ok(class) => self.module_error("a key's metadata", u64::from(class >> 8), 4),
            Err(error) => error,
        }
    }

    fn module_error(&self, what: &str, packed_name: u64, letters: u32) -> ReadError {
        const ALPHABET: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
        let letter = |index| char::from(ALPHABET[(packed_name >> (6 * index)) as usize % 64]);
        let name = String::from_iter((0..letters).rev().map(letter));
        self.lacks(&format!("{what} of the module type '{name}'"))
    }
}
