//! Sorted sets.
//!
//! A write is logged as received, unless it names a range of members. Under unequal scores such a range
//! depends on how the set is stored, so the log gets the ranks that it came to.

pub(super) mod add;
mod blocking;
mod combine;
mod lookup;
mod pop;
mod range;
mod remove;
mod span;

use crate::command::{Arg, CommandError, Family, KeySpec, KeyUse, Replied, Reply};
use crate::keyspace::{Db, Event, Expiry};
use crate::types::View;
use crate::types::sorted_set::{Draft, Item, SortedSet};

pub const FAMILY: Family = Family {
    group: "sorted-set",
    commands: &[
        add::ZADD,
        add::ZINCRBY,
        lookup::ZCARD,
        lookup::ZSCORE,
        lookup::ZMSCORE,
        lookup::ZRANK,
        lookup::ZREVRANK,
        lookup::ZCOUNT,
        lookup::ZLEXCOUNT,
        lookup::ZRANDMEMBER,
        lookup::ZSCAN,
        range::ZRANGE,
        range::ZRANGESTORE,
        range::ZREVRANGE,
        range::ZRANGEBYSCORE,
        range::ZREVRANGEBYSCORE,
        range::ZRANGEBYLEX,
        range::ZREVRANGEBYLEX,
        remove::ZREM,
        remove::ZREMRANGEBYRANK,
        remove::ZREMRANGEBYSCORE,
        remove::ZREMRANGEBYLEX,
        pop::ZPOPMIN,
        pop::ZPOPMAX,
        pop::ZMPOP,
        blocking::BZPOPMIN,
        blocking::BZPOPMAX,
        blocking::BZMPOP,
        combine::ZUNION,
        combine::ZUNIONSTORE,
        combine::ZINTER,
        combine::ZINTERSTORE,
        combine::ZINTERCARD,
        combine::ZDIFF,
        combine::ZDIFFSTORE,
    ],
};

pub(super) const KEY: Arg = Arg::key("key");
pub(super) const MEMBER: Arg = Arg::string("member");
const WITHSCORES: Arg = Arg::token("WITHSCORES").optional();

pub(super) const READ: KeySpec = KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access]);
pub(super) const DESTINATION: KeySpec = KeySpec::at(1, &[KeyUse::Ow, KeyUse::Update]);
pub(super) const SOURCE: KeySpec = KeySpec { start: 2, ..READ };

/// A missing key reads as an empty set.
#[inline]
pub(super) fn read<'a>(
    db: &'a mut Db<'_>,
    key: &[u8],
) -> Result<View<'a, SortedSet>, CommandError> {
    Ok(db.read(key)?.unwrap_or(View::NO_SCORES))
}

/// Replaces whatever `destination` held, and replies with the new size.
pub(super) fn store(
    db: &mut Db<'_>,
    destination: &[u8],
    draft: Draft,
    event: Event,
    reply: Reply<'_>,
) -> Replied {
    let replied = reply.count(draft.len());
    db.put(destination, draft.into_value(db.config()), Expiry::Never, event);
    replied
}

#[inline]
fn list<'a>(items: impl Iterator<Item = Item<'a>>, with_scores: bool, reply: Reply<'_>) -> Replied {
    reply.array(|out| {
        for item in items {
            item.with_member(|member| match with_scores {
                true => out.pair(member).double(item.score()),
                false => out.item().bulk(member),
            });
        }
    })
}
