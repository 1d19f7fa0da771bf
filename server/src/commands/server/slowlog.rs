//! `SLOWLOG` and `MONITOR`: watching the commands that clients send.

use slotraft_proto::number::parse_i64;

use crate::client::Client;
use crate::command::*;
use crate::diagnostics::SlowEntry;

pub(super) const SLOWLOG: Command =
    Command::container("slowlog", &[GET, LEN, RESET, Command::help("slowlog|help").since("6.2.0")])
        .summary("Shows the latest commands that took longer than `slowlog-log-slower-than`.")
        .since("2.2.12");

const FLAGS: &[Flag] = &[Flag::Admin, Flag::Loading, Flag::Stale];
const DEFAULT_COUNT: i64 = 10;

const GET: Command = Command::on_client("slowlog|get", get)
    .summary("Returns the newest entries: 10, as many as asked for, or with -1 all.")
    .since("2.2.12")
    .arity(Arity::AtLeast(2))
    .flags(FLAGS)
    .tips(&["request_policy:all_nodes", "nondeterministic_output"])
    .args(&[Arg::integer("count").optional()]);

fn get(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    if args.len() > 1 {
        return Err(args.too_many());
    }
    let Some(count @ -1..) = args.next().map_or(Some(DEFAULT_COUNT), parse_i64) else {
        return Err(CommandError::fixed("ERR count should be greater than or equal to -1"));
    };
    let entries = client.server.diagnostics.slowlog.newest(count.try_into().unwrap_or(usize::MAX));
    Ok(reply.array(|items| {
        for SlowEntry { id, unix_seconds, duration, args, peer, client_name } in entries {
            items.item().array(|entry| {
                entry.item().count(id);
                entry.item().integer(unix_seconds);
                entry.item().count(duration.as_micros() as usize);
                entry.item().bulks(args);
                entry.item().bulk(peer.to_string());
                entry.item().bulk(client_name);
            });
        }
    }))
}

const LEN: Command = Command::on_client("slowlog|len", len)
    .summary("Counts the entries.")
    .since("2.2.12")
    .arity(Arity::Exactly(2))
    .flags(FLAGS)
    .tips(&["request_policy:all_nodes", "response_policy:agg_sum", "nondeterministic_output"]);

fn len(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.count(client.server.diagnostics.slowlog.count()))
}

const RESET: Command = Command::on_client("slowlog|reset", reset)
    .summary("Drops all entries.")
    .since("2.2.12")
    .arity(Arity::Exactly(2))
    .flags(FLAGS)
    .tips(&["request_policy:all_nodes", "response_policy:all_succeeded"]);

fn reset(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    client.server.diagnostics.slowlog.clear();
    Ok(reply.ok())
}

pub(super) const MONITOR: Command = Command::on_client("monitor", monitor)
    .summary("Streams every command that this node runs for its clients, except administrators'.")
    .flags(&[Flag::Admin, Flag::NoScript, Flag::Loading, Flag::Stale]);

fn monitor(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    if !client.may_wait {
        return Err(CommandError::fixed("ERR MONITOR isn't allowed for DENY BLOCKING client"));
    } else if client.handle.profile.lock().is_monitor {
        return Ok(reply.nothing());
    }
    client.listens = true;
    client.server.diagnostics.monitors.add(&client.handle);
    Ok(reply.ok())
}
