//! `DEBUG`: what test suites and `redis-cli --cluster` ask of it. `enable-debug-command` must allow it.
//!
//! Redis declares it as one command without keys, so its actions are listed here and not in the command
//! table. None runs on a worker, and so in a transaction all but `SLEEP` run after the commands on data.

mod data;
mod merge;
mod moves;
mod protocol;

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use slotraft_proto::{double, glob};

use super::off_worker;
use crate::client::Client;
use crate::command::*;
use crate::persistence::Job;
use crate::scripting::NOT_FROM_SCRIPT;
use crate::server::Server;

const NOT_ALLOWED: CommandError = CommandError::fixed(
    "ERR DEBUG command not allowed. If the enable-debug-command option is set to \"local\", you \
     can run it from a local connection, otherwise you need to set this option in the \
     configuration file, and then restart the server.",
);
/// The actions that need no slot, and so can run while a script holds some.
const FOR_SCRIPTS: [&str; 2] = ["PROTOCOL type", "SLEEP seconds"];
const RANDOM_MATCHES: usize = 100_000;

struct Action {
    /// Its name, and then its arguments.
    usage: &'static str,
    arguments: RangeInclusive<usize>,
    run: WaitingHandler,
    summary: &'static str,
}

const fn action(
    usage: &'static str,
    arguments: RangeInclusive<usize>,
    run: WaitingHandler,
    summary: &'static str,
) -> Action {
    Action { usage, arguments, run, summary }
}

#[rustfmt::skip]
const ACTIONS: &[Action] = &[
    action("DIGEST", 0..=0, data::digest, "Returns a fingerprint of all keys and values."),
    action("DIGEST-VALUE [key ...]", 0..=usize::MAX, data::digest_values, "Returns a fingerprint of each value."),
    action("ERROR text", 1..=1, error, "Answers with this error."),
    action("LOADAOF", 0..=0, load_aof, "Rebuilds a lone server's data from its AOF."),
    action("LOG text", 1..=1, log, "Writes to the server's log."),
    action("OBJECT key", 1..=1, data::object, "Describes how a value is stored, even if it is due to expire."),
    action("PAUSE-CRON 0|1", 1..=1, pause_chores, "With 1, expiry, eviction and the limits on clients are left to commands."),
    action("PAUSE-MOVES step|NONE", 1..=1, moves::pause, "Has this node's part in slot moves wait at a step."),
    action("POPULATE count [prefix [size]]", 1..=3, data::populate, "Creates the missing keys among prefix:0, prefix:1 and so on."),
    action("PROTOCOL type", 1..=1, protocol::sample, "Answers with a sample of a reply type."),
    action("RELOAD [NOSAVE] [NOFLUSH] [MERGE]", 0..=usize::MAX, reload, "Saves a lone server's snapshot, and rebuilds the data from it."),
    action("SET-ACTIVE-EXPIRE 0|1", 1..=1, set_active_expire, "With 0, a key expires only when it is looked up."),
    action("SET-DISABLE-DENY-SCRIPTS 0|1", 1..=1, let_scripts_debug, "With 1, scripts may call DEBUG PROTOCOL, DEBUG SLEEP and CLIENT LIST."),
    action("SLEEP seconds", 1..=1, sleep, "Holds up every command on data."),
    action("STRINGMATCH-TEST", 0..=0, match_at_random, "Tries the pattern matcher on random input."),
    action("HELP", 0..=0, help, "Lists the subcommands."),
];

pub(super) const DEBUG: Command = Command::waiting("debug", debug)
    .summary("Helps to test the server, if enable-debug-command allows it.")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::Admin, Flag::NoScript, Flag::Loading, Flag::Stale]);

fn debug<'a>(client: &'a mut Client, mut args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    let allowed =
        client.server.settings.current().enable_debug_command.includes(client.handle.is_local());
    let named = ACTIONS.iter().find(|it| args.keyword(it.usage.split(' ').next().unwrap_or("")));
    match named.filter(|action| action.arguments.contains(&args.len())) {
        _ if !allowed => at_once(Err(NOT_ALLOWED)),
        Some(action) if client.in_script && !FOR_SCRIPTS.contains(&action.usage) => {
            at_once(Err(NOT_FROM_SCRIPT))
        }
        Some(action) => (action.run)(client, args, reply),
        None => at_once(Err(args.too_many())),
    }
}

fn at_once<'a>(outcome: Outcome) -> Pending<'a> {
    Box::pin(std::future::ready(outcome))
}

/// The next argument, which an action's count has made sure of.
fn text(args: &mut Args<'_>) -> String {
    String::from_utf8_lossy(args.next().unwrap_or_default()).into_owned()
}

fn help<'a>(_: &'a mut Client, _: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    at_once(Ok(reply.array(|lines| {
        lines.item().status("DEBUG <subcommand> [argument ...], which is one of:");
        for action in ACTIONS {
            lines.item().status(action.usage);
            lines.item().status(&format!("    {}", action.summary));
        }
    })))
}

fn error<'a>(_: &'a mut Client, mut args: Args<'a>, _: Reply<'a>) -> Pending<'a> {
    at_once(Err(CommandError::new(text(&mut args))))
}

fn log<'a>(_: &'a mut Client, mut args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    tracing::warn!("DEBUG LOG: {}", text(&mut args).replace(['\r', '\n'], " "));
    at_once(Ok(reply.ok()))
}

/// Sets `flag` to whether the argument is `raised_by`.
fn switch<'a>(
    flag: &AtomicBool,
    raised_by: bool,
    mut args: Args<'a>,
    reply: Reply<'a>,
) -> Pending<'a> {
    at_once(args.integer().map(|number| {
        flag.store((number != 0) == raised_by, Relaxed);
        reply.ok()
    }))
}

fn set_active_expire<'a>(client: &'a mut Client, args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    switch(&client.server.expiry_paused, false, args, reply)
}

fn pause_chores<'a>(client: &'a mut Client, args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    switch(&client.server.chores_paused, true, args, reply)
}

fn let_scripts_debug<'a>(client: &'a mut Client, args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    switch(&client.server.scripts.may_debug, true, args, reply)
}

/// As in Redis, what is not a time counts as none.
fn sleep<'a>(client: &'a mut Client, mut args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    let seconds = args.next().and_then(double::parse).unwrap_or_default();
    let time = Duration::try_from_secs_f64(seconds).unwrap_or_default();
    if !client.may_wait {
        std::thread::sleep(time);
        return at_once(Ok(reply.ok()));
    }
    let keyspace = client.server.keyspace.clone();
    Box::pin(async move {
        off_worker(move || {
            let _locks = keyspace.lock_all();
            std::thread::sleep(time);
        })
        .await;
        Ok(reply.ok())
    })
}

fn match_at_random<'a>(_: &'a mut Client, _: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    let word = || {
        let letters = std::iter::repeat_with(|| fastrand::choice(*br"ab*?[]^-\")).flatten();
        Vec::from_iter(letters.take(fastrand::usize(..32)))
    };
    let count = move || (0..RANDOM_MATCHES).filter(|_| glob::matches(&word(), &word())).count();
    Box::pin(async move {
        let matched = off_worker(count).await;
        Ok(reply.status(&format!("{matched} of {RANDOM_MATCHES} patterns matched: test passed")))
    })
}

fn reload<'a>(client: &'a mut Client, args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        let options = merge::Options::parse(args)?;
        if !options.no_save && !options.no_flush {
            let work = |server: &Arc<Server>| {
                let path = server.settings.current().snapshot_path();
                server.shard.reload_snapshot(&path, || server.run_job(Job::Save))
            };
            return rebuild(client, reply, work).await;
        } else if !options.no_save {
            let server = client.server.clone();
            off_worker(move || server.run_job(Job::Save)).await.map_err(CommandError::general)?;
        }
        let load = move |server: &Server, tenure: &_| Ok(merge::load(server, tenure, options));
        data::committed(&client.server, load).await?.map_err(|cause| {
            CommandError::general(format_args!("Error trying to load the RDB dump: {cause}"))
        })?;
        Ok(reply.ok())
    })
}

fn load_aof<'a>(client: &'a mut Client, _: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    rebuild(client, reply, |server| server.shard.reload_aof())
}

fn rebuild<'a>(
    client: &Client,
    reply: Reply<'a>,
    work: fn(&Arc<Server>) -> io::Result<()>,
) -> Pending<'a> {
    let server = client.server.clone();
    let alone = move || {
        // A shutdown would save half-loaded data.
        let _not_stopping = server.stopping.blocking_lock();
        work(&server)
    };
    Box::pin(async move {
        off_worker(alone).await.map_err(CommandError::general)?;
        Ok(reply.ok())
    })
}
