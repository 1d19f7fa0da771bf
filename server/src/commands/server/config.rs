//! `CONFIG`. The settings themselves, and the rules for changing them, are in `crate::config`.

use super::off_worker;
use crate::client::Client;
use crate::command::*;

pub(super) const CONFIG: Command =
    Command::container("config", &[GET, SET, REWRITE, RESETSTAT, Command::help("config|help")])
        .summary("Reads and changes the settings.")
        .since("2.0.0");

const FLAGS: &[Flag] = &[Flag::Admin, Flag::NoScript, Flag::Loading, Flag::Stale];
const ON_ALL_NODES: &[&str] = &["request_policy:all_nodes", "response_policy:all_succeeded"];

const GET: Command = Command::waiting("config|get", get)
    .summary("Returns the settings whose names match any of the patterns.")
    .since("2.0.0")
    .arity(Arity::AtLeast(3))
    .flags(FLAGS)
    .args(&[Arg::string("parameter").multiple()]);

/// It waits for nothing, but within a transaction it must keep its order with `CONFIG SET`, which does.
fn get<'a>(client: &'a mut Client, args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(std::future::ready(Ok(reply.map(|map| {
        for (name, value) in client.server.settings.get(args) {
            map.field(name).bulk(value);
        }
    }))))
}

const SET: Command = Command::waiting("config|set", set)
    .summary("Changes all the given settings of this node, or none of them.")
    .since("2.0.0")
    .arity(Arity::AtLeast(4))
    .flags(FLAGS)
    .tips(ON_ALL_NODES)
    .args(&[Arg::block("data", &[Arg::string("parameter"), Arg::string("value")]).multiple()]);

fn set<'a>(client: &'a mut Client, mut args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        let (server, mut pairs) = (client.server.clone(), vec![]);
        while let Some(name) = args.next() {
            pairs.push((name.to_vec(), args.bytes()?.to_vec()));
        }
        let allowed = server.settings.current().enable_protected_configs;
        let unprotected = allowed.includes(client.handle.is_local());
        let change = move || server.reconfigure(&pairs, unprotected);
        off_worker(change).await.map_err(CommandError::general)?;
        // An AOF that was just turned on protects nothing until its first rewrite is done.
        client.server.start_due_jobs();
        Ok(reply.ok())
    })
}

const REWRITE: Command = Command::waiting("config|rewrite", rewrite)
    .summary("Brings the configuration file up to date with the settings in force.")
    .since("2.8.0")
    .arity(Arity::Exactly(2))
    .flags(FLAGS)
    .tips(ON_ALL_NODES);

fn rewrite<'a>(client: &'a mut Client, _: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    let server = client.server.clone();
    Box::pin(async move {
        off_worker(move || server.rewrite_config()).await.map_err(CommandError::general)?;
        Ok(reply.ok())
    })
}

const RESETSTAT: Command = Command::on_client("config|resetstat", resetstat)
    .summary("Zeroes the counts in the stats section of INFO.")
    .since("2.0.0")
    .arity(Arity::Exactly(2))
    .flags(FLAGS)
    .tips(ON_ALL_NODES);

fn resetstat(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    client.laps.flush();
    client.server.stats.reset();
    crate::metrics::reset_counters();
    Ok(reply.ok())
}
