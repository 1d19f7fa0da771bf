//! Which RDB version a file or payload gets, and which layout a value has in it.
//!
//! The version is the lowest that holds the data, so that as many servers as possible can read it.
//! `rdb-compatibility` chooses another where that loses no data.

use slotraft_proto::listpack::Listpack;
use slotraft_proto::rdb::{Encoder, ValueType, Version, payload};

use super::{View, hash, stream};
use crate::config::Compatibility;
use crate::value::{Packing, ValueRef};

/// How the values of one file or payload are written.
#[derive(Clone, Copy, Default)]
pub struct Dialect {
    pub version: Version,
    pads_listpacks: bool,
}

impl Dialect {
    pub fn new(needed: Version, compatibility: Compatibility) -> Dialect {
        let version = match (compatibility, needed) {
            // All that version 11 adds is the time since each consumer last got entries.
            (Compatibility::Redis70, Version::Eleven) => Version::Ten,
            (Compatibility::Valkey, Version::Twelve) => Version::Valkey,
            _ => needed,
        };
        let pads_listpacks = compatibility == Compatibility::Redis70 && version < Version::Fourteen;
        Dialect { version, pads_listpacks }
    }
}

impl ValueRef<'_> {
    #[inline]
    pub fn layout(self, dialect: Dialect) -> ValueType {
        match (self.rdb_type(), dialect.version) {
            (ValueType::SET_LISTPACK, Version::Ten) => ValueType::SET,
            (ValueType::STREAM_LISTPACKS_3, Version::Ten) => ValueType::STREAM_LISTPACKS_2,
            (ValueType::HASH_METADATA | ValueType::HASH_LISTPACK_EX, Version::Valkey) => {
                ValueType::HASH_2
            }
            (own, _) => own,
        }
    }

    /// `layout` must be its [`Self::layout`] in the dialect.
    #[inline]
    pub fn save_as(self, layout: ValueType, dialect: Dialect, out: &mut Encoder) {
        out.pads_listpacks = dialect.pads_listpacks;
        match (layout, self) {
            (ValueType::SET, ValueRef::Packed(Packing::Set, bytes)) => {
                let members = Listpack::new(bytes);
                out.length(members.len() as u64);
                members.iter().for_each(|member| member.with_bytes(|text| out.string(text)));
            }
            (ValueType::STREAM_LISTPACKS_2, _) => {
                let Some(View::Large(stream)) = View::of(self) else { unreachable!("a stream") };
                stream::save_as(layout, stream, out);
            }
            (ValueType::HASH_2, _) => hash::save_for_valkey(View::of(self).expect("a hash"), out),
            _ => self.save(out),
        }
    }

    /// What `DUMP` gives.
    pub fn payload(self, compatibility: Compatibility) -> Encoder {
        let needed = match self.rdb_type() {
            ValueType::SET_LISTPACK => Version::Ten,
            own => own.version(),
        };
        let dialect = Dialect::new(needed, compatibility);
        let layout = self.layout(dialect);
        payload::seal(layout, |out| self.save_as(layout, dialect, out))
    }
}
