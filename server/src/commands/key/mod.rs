//! Commands on keys of any type, and on whole databases.

mod database;
pub mod deadline;
mod expire;
mod object;
mod presence;
mod ttl;

use crate::command::Family;

pub(super) use expire::CONDITION;
pub(super) use ttl::NO_DEADLINE;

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
        object::OBJECT,
        database::KEYS,
        database::SCAN,
    ],
};

/// Redis files these with the server's commands.
pub const DATABASE_FAMILY: Family = Family {
    group: "server",
    commands: &[database::DBSIZE, database::FLUSHDB, database::FLUSHALL],
};
