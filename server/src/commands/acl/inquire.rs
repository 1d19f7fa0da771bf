//! The subcommands of `ACL` that change no user.

use ring::rand::{SecureRandom, SystemRandom};
use slotraft_proto::reply::Items;
use slotraft_proto::request::{self, Parser};

use super::{ADMIN_FLAGS, FLAGS};
use crate::access::{CATEGORIES, Entry, category};
use crate::batch::Call;
use crate::client::Client;
use crate::command::*;
use crate::keyspace::now;

const MAX_PASSWORD_BITS: i64 = 4096;

pub(super) const WHOAMI: Command = Command::on_client("acl|whoami", whoami)
    .summary("Returns the name of the connection's user.")
    .since("6.0.0")
    .arity(Arity::Exactly(2))
    .flags(FLAGS);

fn whoami(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.bulk(client.login.user_name()))
}

pub(super) const CAT: Command = Command::on_client("acl|cat", cat)
    .summary("Returns the categories, or the commands in one.")
    .since("6.0.0")
    .arity(Arity::AtLeast(2))
    .flags(FLAGS)
    .args(&[Arg::string("category").optional()]);

fn cat(_: &mut Client, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let Some(name) = at_most_one(args)?.next() else { return Ok(reply.bulks(CATEGORIES)) };
    let commands = category(name).ok_or_else(|| {
        let name = String::from_utf8_lossy(&name[..name.len().min(128)]);
        CommandError::general(format_args!("Unknown category '{name}'"))
    })?;
    Ok(reply.bulks(commands.map(|command| command.name)))
}

fn at_most_one(args: Args<'_>) -> Result<Args<'_>, CommandError> {
    if args.len() > 1 { Err(args.too_many()) } else { Ok(args) }
}

pub(super) const DRYRUN: Command = Command::on_client("acl|dryrun", dryrun)
    .summary("Says whether a user may make a call, without running it.")
    .since("7.0.0")
    .arity(Arity::AtLeast(4))
    .flags(ADMIN_FLAGS)
    .args(&[
        Arg::string("username"),
        Arg::string("command"),
        Arg::string("arg").optional().multiple(),
    ]);

fn dryrun(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let not_found = |what, name| {
        CommandError::general(format_args!("{what} '{}' not found", String::from_utf8_lossy(name)))
    };
    let (access, name, words) = (&client.server.access, args.bytes()?, Vec::from_iter(args));
    let user = access.user(name).ok_or_else(|| not_found("User", name))?;

    let (mut encoded, mut parser) = (vec![], Parser::new(usize::MAX));
    request::encode(&mut encoded, &words);
    parser.parse(&encoded, 1).map_err(CommandError::general)?;
    let is_offered = access.renames.undo(&mut parser, 0, &encoded).is_ok();
    let request = parser.request(0, &encoded);
    named(request).filter(|_| is_offered).ok_or_else(|| not_found("Command", words[0]))?;
    let (command, first_arg) = resolve(request)?;

    let call = Call { command, request, first_arg, keys: &[] };
    Ok(match user.check(&call) {
        Ok(()) => reply.ok(),
        Err(denial) => reply.bulk(denial.explain(name, &call, true)),
    })
}

pub(super) const LOG: Command = Command::on_client("acl|log", log)
    .summary("Returns the latest refused calls and logins, or forgets them.")
    .since("6.0.0")
    .arity(Arity::AtLeast(2))
    .flags(ADMIN_FLAGS)
    .args(&[Arg::one_of("operation", &[Arg::integer("count"), Arg::token("RESET")]).optional()]);

fn log(client: &mut Client, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (mut args, entries) = (at_most_one(args)?, &mut client.server.access.log.lock().entries);
    if args.keyword("RESET") {
        entries.clear();
        return Ok(reply.ok());
    }
    let count = if args.is_empty() { 10 } else { args.integer()?.max(0) as usize };
    Ok(reply.array(|items| {
        for entry in entries.iter().take(count) {
            items.item().map(|map| write_entry(entry, map));
        }
    }))
}

fn write_entry(entry: &Entry, map: &mut Items<'_>) {
    let Entry { refusal, id, count, client, created, updated } = entry;
    map.field("count").count(*count);
    map.field("reason").bulk(refusal.reason.name());
    map.field("context").bulk(refusal.context.name());
    map.field("object").bulk(&refusal.object);
    map.field("username").bulk(&refusal.user);
    map.field("age-seconds").double((now().0 - updated.0) as f64 / 1000.0);
    map.field("client-info").bulk(client);
    map.field("entry-id").integer(*id as i64);
    map.field("timestamp-created").integer(created.0);
    map.field("timestamp-last-updated").integer(updated.0);
}

pub(super) const GENPASS: Command = Command::on_client("acl|genpass", genpass)
    .summary("Returns a random password in hexadecimal, of 256 bits unless told otherwise.")
    .since("6.0.0")
    .arity(Arity::AtLeast(2))
    .flags(FLAGS)
    .args(&[Arg::integer("bits").optional()]);

fn genpass(_: &mut Client, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let mut args = at_most_one(args)?;
    let bits @ 1..=MAX_PASSWORD_BITS = (if args.is_empty() { 256 } else { args.integer()? }) else {
        return Err(CommandError::general(format_args!(
            "ACL GENPASS argument must be the number of bits for the output password, \
             a positive number up to {MAX_PASSWORD_BITS}"
        )));
    };
    let mut bytes = vec![0; (bits as usize).div_ceil(8)];
    let filled = SystemRandom::new().fill(&mut bytes);
    filled.map_err(|_| CommandError::fixed("ERR the system gave no random bytes"))?;
    Ok(reply.bulk(&hex::encode(bytes)[..(bits as usize).div_ceil(4)]))
}
