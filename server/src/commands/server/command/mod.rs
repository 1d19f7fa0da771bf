//! `COMMAND`: the command table as clients read it. Cluster clients find a request's keys by these
//! replies, and they come from the same declarations that dispatch goes by.

mod shapes;

use slotraft_proto::glob;
use slotraft_proto::request::{self, Parser, Request};

use crate::client::Client;
use crate::command::*;
use crate::commands::FAMILIES;
use shapes::{write_docs, write_info, write_uses};

const UNKNOWN: CommandError = CommandError::fixed("ERR Invalid command specified");
const KEYLESS: CommandError = CommandError::fixed("ERR The command has no key arguments");
const BAD_ARITY: CommandError =
    CommandError::fixed("ERR Invalid number of arguments specified for command");
const BAD_ARGUMENTS: CommandError =
    CommandError::fixed("ERR Invalid arguments specified for command");

const FLAGS: &[Flag] = &[Flag::Loading, Flag::Stale];
const UNORDERED: &[&str] = &["nondeterministic_output_order"];
const NAMES: &[Arg] = &[Arg::string("command-name").optional().multiple()];
const CALL: &[Arg] = &[Arg::string("command"), Arg::string("arg").optional().multiple()];

pub(super) const COMMAND: Command = Command::on_client("command", info)
    .summary("Describes every command, as COMMAND INFO does.")
    .since("2.8.13")
    .arity(Arity::AtLeast(1))
    .flags(FLAGS)
    .acl(&[Acl::Connection])
    .tips(UNORDERED)
    .subcommands(&[COUNT, LIST, INFO, DOCS, GETKEYS, GETKEYSANDFLAGS, HELP]);

const HELP: Command = Command::help("command|help").acl(&[Acl::Connection]);

const COUNT: Command = Command::on_client("command|count", count)
    .summary("Counts the commands, leaving out subcommands.")
    .since("2.8.13")
    .arity(Arity::Exactly(2))
    .flags(FLAGS)
    .acl(&[Acl::Connection]);

fn count(_: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.count(top_level().count()))
}

const LIST: Command = Command::on_client("command|list", list)
    .summary("Returns the names of all commands and subcommands, or of those that pass a filter.")
    .since("7.0.0")
    .arity(Arity::AtLeast(2))
    .flags(FLAGS)
    .acl(&[Acl::Connection])
    .tips(UNORDERED)
    .args(&[Arg::one_of(
        "filterby",
        &[
            Arg::string("module-name").after("MODULE"),
            Arg::string("category").after("ACLCAT"),
            Arg::new("pattern", ArgKind::Pattern).after("PATTERN"),
        ],
    )
    .after("FILTERBY")
    .optional()]);

fn list(_: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let mut commands = Vec::from_iter(with_subcommands().map(|(_, command)| command));
    if args.keyword("FILTERBY") {
        let (filter, value) = (args.bytes()?, args.bytes()?);
        let is_wanted = |category: &str| value.eq_ignore_ascii_case(category.as_bytes());
        match filter.to_ascii_uppercase().as_slice() {
            // No command comes from a module.
            b"MODULE" => commands.clear(),
            b"ACLCAT" => commands.retain(|it| it.categories().any(is_wanted)),
            b"PATTERN" => {
                commands.retain(|it| glob::matches_ignoring_case(value, it.name.as_bytes()))
            }
            _ => return Err(CommandError::SYNTAX),
        }
    }
    args.end()?;
    Ok(reply.bulks(commands.iter().map(|command| command.name)))
}

const INFO: Command = Command::on_client("command|info", info)
    .summary("Returns the arity, flags, key positions and ACL categories of commands.")
    .since("2.8.13")
    .arity(Arity::AtLeast(2))
    .flags(FLAGS)
    .acl(&[Acl::Connection])
    .tips(UNORDERED)
    .args(NAMES);

fn info(_: &mut Client, names: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.array(|items| {
        for found in select(names) {
            match found {
                Some((_, command)) => write_info(command, items.item()),
                None => items.item().null(),
            };
        }
    }))
}

const DOCS: Command = Command::on_client("command|docs", docs)
    .summary("Returns the summaries and arguments of commands.")
    .since("7.0.0")
    .arity(Arity::AtLeast(2))
    .flags(FLAGS)
    .acl(&[Acl::Connection])
    .tips(UNORDERED)
    .args(NAMES);

fn docs(_: &mut Client, names: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.map(|map| {
        for (group, command) in select(names).into_iter().flatten() {
            write_docs(command, group, map.field(command.name));
        }
    }))
}

const GETKEYS: Command = Command::on_client("command|getkeys", getkeys)
    .summary("Returns the keys of a call, without running it.")
    .since("2.8.13")
    .arity(Arity::AtLeast(3))
    .flags(FLAGS)
    .acl(&[Acl::Connection])
    .args(CALL);

fn getkeys(_: &mut Client, call: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.bulks(keys_of(call)?.into_iter().map(|(key, _)| key)))
}

const GETKEYSANDFLAGS: Command = Command::on_client("command|getkeysandflags", getkeysandflags)
    .summary("Returns the keys of a call and what it would do with each, without running it.")
    .since("7.0.0")
    .arity(Arity::AtLeast(3))
    .flags(FLAGS)
    .acl(&[Acl::Connection])
    .args(CALL);

fn getkeysandflags(_: &mut Client, call: Args<'_>, reply: Reply<'_>) -> Outcome {
    let keys = keys_of(call)?;
    Ok(reply.array(|items| {
        for (key, uses) in keys {
            items.item().array(|pair| {
                pair.item().bulk(key);
                write_uses(uses, pair.item());
            });
        }
    }))
}

/// A key of a call, and what the call does with it.
type UsedKey<'a> = (&'a [u8], &'static [KeyUse]);

fn keys_of(call: Args<'_>) -> Result<Vec<UsedKey<'_>>, CommandError> {
    // Key specs read requests, so the call is made into one.
    let (words, mut encoded, mut parser) = (Vec::from_iter(call), vec![], Parser::new(usize::MAX));
    request::encode(&mut encoded, &words);
    parser.parse(&encoded, 1).map_err(CommandError::general)?;
    let request = parser.request(0, &encoded);

    let (command, first_arg) = command_with_keys(request)?;
    let narrowed = command.key_uses.map(|uses| uses(Args::new(request, first_arg)));
    let words = &words;
    let keys = command.keys.iter().flat_map(|spec| {
        spec.named(request).map(move |at| (words[at], narrowed.unwrap_or(spec.uses)))
    });
    let may_have_none = command.has(Flag::NoMandatoryKeys);
    Some(Vec::from_iter(keys)).filter(|keys| may_have_none || !keys.is_empty()).ok_or(BAD_ARGUMENTS)
}

fn command_with_keys(request: Request<'_>) -> Result<(&'static Command, usize), CommandError> {
    let mut command = find(request.name()).ok_or(UNKNOWN)?;
    if let Some(name) = request.arg(1).filter(|_| !command.subcommands.is_empty()) {
        command = command.subcommand(name).ok_or(UNKNOWN)?;
    }
    if command.keys.iter().all(|spec| spec.uses.contains(&KeyUse::NotKey)) {
        return Err(KEYLESS);
    }
    resolve(request).map_err(|_| BAD_ARITY)
}

/// A command, and the group of its family.
type Grouped = (&'static str, &'static Command);

fn top_level() -> impl Iterator<Item = Grouped> {
    FAMILIES.iter().flat_map(|family| family.commands.iter().map(|it| (family.group, it)))
}

fn with_subcommands() -> impl Iterator<Item = Grouped> {
    top_level().flat_map(|(group, command)| {
        std::iter::once(command).chain(command.subcommands).map(move |it| (group, it))
    })
}

/// The command with each of these full names or, given none, every command.
fn select(names: Args<'_>) -> Vec<Option<Grouped>> {
    if names.is_empty() {
        return top_level().map(Some).collect();
    }
    let lookup = |name: &[u8]| {
        with_subcommands().find(|(_, command)| name.eq_ignore_ascii_case(command.name.as_bytes()))
    };
    names.map(lookup).collect()
}
