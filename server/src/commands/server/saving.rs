//! Asking for a snapshot, an AOF rewrite or a clean stop. No other client waits for a snapshot or a
//! rewrite, not even for `SAVE`'s.

use crate::client::Client;
use crate::command::*;
use crate::persistence::Job;
use crate::shutdown::Shutdown;

const SAVING: CommandError = CommandError::fixed("ERR Background save already in progress");
const REWRITING: CommandError =
    CommandError::fixed("ERR Background append only file rewriting already in progress");
const NO_AOF: CommandError =
    CommandError::fixed("ERR There is no append only file to rewrite while appendonly is off");
const NOT_STOPPING: CommandError = CommandError::fixed("ERR No shutdown in progress.");
const NOT_STOPPED: CommandError = CommandError::fixed("ERR Errors trying to SHUTDOWN. Check logs.");

pub(super) const SAVE: Command = Command::waiting("save", save)
    .summary("Saves a snapshot, and answers once it is on disk.")
    .flags(&[Flag::Admin, Flag::NoScript, Flag::NoAsyncLoading, Flag::NoMulti]);

fn save<'a>(client: &'a mut Client, _: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        let job = client.server.start_job(Job::Save).ok_or(SAVING)?;
        job.await.expect("a job reports its outcome").map_err(CommandError::general)?;
        Ok(reply.ok())
    })
}

pub(super) const BGSAVE: Command = Command::on_client("bgsave", bgsave)
    .summary("Starts saving a snapshot, after any AOF rewrite that is under way.")
    .arity(Arity::AtLeast(1))
    .flags(&[Flag::Admin, Flag::NoScript, Flag::NoAsyncLoading])
    .args(&[Arg::token("SCHEDULE").optional()]);

fn bgsave(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    // Jobs always take turns, so the option asks for nothing more.
    args.keyword("SCHEDULE");
    args.end()?;
    let queued = client.server.persistence.state().rewrite.running;
    client.server.start_job(Job::Save).ok_or(SAVING)?;
    Ok(announce("saving", queued, reply))
}

pub(super) const BGREWRITEAOF: Command = Command::on_client("bgrewriteaof", bgrewriteaof)
    .summary("Starts compacting the AOF, after any snapshot that is under way.")
    .flags(&[Flag::Admin, Flag::NoScript, Flag::NoAsyncLoading]);

fn bgrewriteaof(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    if !client.server.settings.current().appendonly {
        return Err(NO_AOF);
    }
    let queued = client.server.persistence.state().save.running;
    client.server.start_job(Job::Rewrite).ok_or(REWRITING)?;
    Ok(announce("append only file rewriting", queued, reply))
}

fn announce(job: &str, queued: bool, reply: Reply<'_>) -> Replied {
    reply.status(&format!("Background {job} {}", if queued { "scheduled" } else { "started" }))
}

pub(super) const LASTSAVE: Command = Command::on_client("lastsave", lastsave)
    .summary("Returns when the last snapshot was saved or, before any, when the server started.")
    .flags(&[Flag::Loading, Flag::Stale, Flag::Fast])
    .acl(&[Acl::Admin, Acl::Dangerous])
    .tips(&["nondeterministic_output"]);

fn lastsave(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.integer(client.server.persistence.state().last_save.seconds()))
}

pub(super) const SHUTDOWN: Command = Command::waiting("shutdown", shutdown)
    .summary("Hands over to a replica, saves and exits. ABORT calls it off during the hand-over.")
    .arity(Arity::AtLeast(1))
    .flags(&[
        Flag::Admin,
        Flag::NoScript,
        Flag::Loading,
        Flag::Stale,
        Flag::NoMulti,
        Flag::AllowBusy,
    ])
    .args(&[
        Arg::one_of("save-selector", &[Arg::token("NOSAVE"), Arg::token("SAVE")]).optional(),
        Arg::token("NOW").optional(),
        Arg::token("FORCE").optional(),
        Arg::token("ABORT").optional(),
    ]);

fn shutdown<'a>(client: &'a mut Client, mut args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        if args.len() == 1 && args.keyword("ABORT") {
            return if client.server.abort_shutdown() { Ok(reply.ok()) } else { Err(NOT_STOPPING) };
        }
        let mut how = Shutdown::default();
        while !args.is_empty() {
            if how.save != Some(true) && args.keyword("NOSAVE") {
                how.save = Some(false);
            } else if how.save != Some(false) && args.keyword("SAVE") {
                how.save = Some(true);
            } else if args.keyword("NOW") {
                how.now = true;
            } else if args.keyword("FORCE") {
                how.force = true;
            } else {
                return Err(CommandError::SYNTAX);
            }
        }
        client.server.shut_down(how).await;
        Err(NOT_STOPPED)
    })
}
