//! Sets: distinct strings in no order.
//!
//! `SPOP` is logged as the removal of what it picked. Every other write is logged as received.

mod algebra;
mod members;
mod random;

use crate::command::Family;

pub const FAMILY: Family = Family {
    group: "set",
    commands: &[
        members::SADD,
        members::SREM,
        members::SMOVE,
        members::SCARD,
        members::SISMEMBER,
        members::SMISMEMBER,
        members::SMEMBERS,
        members::SSCAN,
        random::SPOP,
        random::SRANDMEMBER,
        algebra::SINTER,
        algebra::SINTERCARD,
        algebra::SINTERSTORE,
        algebra::SUNION,
        algebra::SUNIONSTORE,
        algebra::SDIFF,
        algebra::SDIFFSTORE,
    ],
};
