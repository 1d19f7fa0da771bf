//! Commands on keys of any type.

use crate::command::*;
use crate::keyspace::Db;

pub const FAMILY: Family = Family { group: "generic", commands: &[DEL] };

const DEL: Command = Command::new("del", del)
    .summary("Deletes keys, and counts those that existed.")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::Write])
    .acl(&[Acl::Keyspace])
    .keys(&[KeySpec::from(1, &[KeyUse::Rm, KeyUse::Delete])])
    .tips(&["request_policy:multi_shard", "response_policy:agg_sum"])
    .args(&[Arg::key("key").multiple()]);

fn del(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.count(args.filter(|key| db.remove(key)).count()))
}
