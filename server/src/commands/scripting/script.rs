//! `SCRIPT`: the cache of scripts. In a cluster, loading and flushing reach every node.

use super::*;
use crate::client::Client;
use crate::scripting::{Kind, check_script, digest, share};

pub(super) const SCRIPT: Command = Command::container(
    "script",
    &[DEBUG, EXISTS, FLUSH, Command::help("script|help").acl(SCRIPTING), KILL, LOAD],
)
.summary("Manages the cache of scripts.")
.since("2.6.0");

const ON_ALL_NODES: &[&str] = &["request_policy:all_nodes", "response_policy:all_succeeded"];

const LOAD: Command = Command::waiting("script|load", load)
    .summary("Caches a script on every node until the next flush, and returns its SHA-1.")
    .since("2.6.0")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::NoScript, Flag::Stale])
    .acl(SCRIPTING)
    .tips(ON_ALL_NODES)
    .args(&[Arg::string("script")]);

fn load<'a>(client: &'a mut Client, mut args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        let (server, source) = (&*client.server, args.bytes()?);
        let limit = server.settings.current().lua_memory_limit;
        check_script(source, limit)?;
        let announced =
            server.scripts.cache.load(source, limit)?.map(|it| share::announce(server, it));
        if let Some(announced) = announced.filter(|_| client.may_wait) {
            announced.await;
        }
        Ok(reply.bulk(digest(source)))
    })
}

const FLUSH: Command = Command::waiting("script|flush", flush)
    .summary("Empties the cache of scripts on every node.")
    .since("2.6.0")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::NoScript])
    .acl(SCRIPTING)
    .tips(ON_ALL_NODES)
    .args(FLUSH_ARGS);

fn flush<'a>(client: &'a mut Client, args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        if !is_flush_option(args) {
            return Err(CommandError::fixed("ERR SCRIPT FLUSH only support SYNC|ASYNC option"));
        }
        let announced = share::announce(&client.server, client.server.scripts.cache.flush());
        if client.may_wait {
            announced.await;
        }
        Ok(reply.ok())
    })
}

const EXISTS: Command = Command::on_client("script|exists", exists)
    .summary("Says for each SHA-1 whether its script is cached.")
    .since("2.6.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::NoScript])
    .acl(SCRIPTING)
    .tips(&["request_policy:all_shards", "response_policy:agg_logical_and"])
    .args(&[Arg::string("sha1").multiple()]);

fn exists(client: &mut Client, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let cache = &client.server.scripts.cache;
    Ok(reply.array(|answers| {
        for digest in args {
            answers.item().integer(cache.contains(&digest.to_ascii_lowercase()).into());
        }
    }))
}

const KILL: Command = Command::on_client("script|kill", kill)
    .summary("Ends a slow script, unless it has written.")
    .since("2.6.0")
    .arity(Arity::Exactly(2))
    .flags(KILL_FLAGS)
    .acl(SCRIPTING)
    .tips(KILL_TIPS);

fn kill(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    client.server.scripts.slow.kill(Kind::Script).map(|()| reply.ok())
}

const DEBUG: Command = Command::on_client("script|debug", debug)
    .summary("Accepts only NO, as there is no Lua debugger.")
    .since("3.2.0")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::NoScript])
    .acl(SCRIPTING)
    .args(&[Arg::one_of("mode", &[Arg::token("YES"), Arg::token("SYNC"), Arg::token("NO")])]);

fn debug(_: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    match args.choice(&[("NO", false), ("YES", true), ("SYNC", true)]) {
        Some(false) => Ok(reply.ok()),
        Some(true) => Err(CommandError::fixed("ERR this server has no Lua debugger")),
        None => Err(CommandError::fixed("ERR Use SCRIPT DEBUG YES/SYNC/NO")),
    }
}
