//! Commands on keys of any type, and on whole databases.

mod database;
pub mod deadline;
pub(super) mod dump;
mod expire;
mod object;
mod presence;
mod sort;
mod transfer;
mod ttl;

use crate::command::Family;

pub(super) use dump::RESTORE;
pub(super) use expire::CONDITION;
pub(super) use object::encoding_of;
pub(super) use sort::pattern::only_slot;
pub(super) use ttl::NO_DEADLINE;

pub use sort::sort_pattern_option;

pub const FAMILY: Family = Family {
    group: "generic",
    commands: &[
        presence::DEL,
        presence::UNLINK,
        presence::EXISTS,
        presence::TOUCH,
        presence::TYPE,
        expire::EXPIRE,
        expire::PEXPIRE,
        expire::EXPIREAT,
        expire::PEXPIREAT,
        expire::PERSIST,
        ttl::TTL,
        ttl::PTTL,
        ttl::EXPIRETIME,
        ttl::PEXPIRETIME,
        transfer::RENAME,
        transfer::RENAMENX,
        transfer::MOVE,
        transfer::COPY,
        dump::DUMP,
        dump::RESTORE,
        sort::SORT,
        sort::SORT_RO,
        object::OBJECT,
        database::KEYS,
        database::SCAN,
        database::RANDOMKEY,
    ],
};

/// Redis files these with the server's commands.
pub const DATABASE_FAMILY: Family = Family {
    group: "server",
    commands: &[database::DBSIZE, database::FLUSHDB, database::FLUSHALL, database::SWAPDB],
};
