//! `FAILOVER`. A cluster has `CLUSTER FAILOVER` instead, and a group `SENTINEL FAILOVER`.

use std::time::Duration;

use crate::admin::endpoint::Endpoint;
use crate::client::Client;
use crate::command::*;
use crate::psync::Order;

pub(super) const FAILOVER: Command = Command::on_client("failover", failover)
    .summary("Makes a lone server change places with one of its followers.")
    .since("6.2.0")
    .arity(Arity::AtLeast(1))
    .flags(&[Flag::Admin, Flag::NoScript, Flag::Stale])
    .args(&[
        Arg::block(
            "target",
            &[Arg::string("host"), Arg::integer("port"), Arg::token("FORCE").optional()],
        )
        .after("TO")
        .optional(),
        Arg::token("ABORT").optional(),
        Arg::integer("milliseconds").after("TIMEOUT").optional(),
    ]);

fn failover(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    if client.server.cluster.is_some() {
        return Err(CommandError::fixed("ERR FAILOVER not allowed in cluster mode."));
    } else if args.len() == 1 && args.keyword("ABORT") {
        return client.server.following.failover.abort().map(|()| reply.ok());
    }
    let mut order = Order::default();
    while !args.is_empty() {
        if order.timeout.is_none() && args.len() > 1 && args.keyword("TIMEOUT") {
            let millis @ 1.. = args.integer()? else {
                return Err(CommandError::fixed("ERR FAILOVER timeout must be greater than 0"));
            };
            order.timeout = Some(Duration::from_millis(millis as u64));
        } else if order.heir.is_none() && args.len() > 2 && args.keyword("TO") {
            let host = String::from_utf8_lossy(args.bytes()?).into();
            order.heir = Some(Endpoint { host, port: args.integer()?.try_into().unwrap_or(0) });
        } else if order.force || !args.flag("FORCE", &mut order.force) {
            return Err(CommandError::SYNTAX);
        }
    }
    client.server.start_failover(order).map(|()| reply.ok())
}
