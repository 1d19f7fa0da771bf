//! `FUNCTION`: libraries of functions. A change is logged as it was received, and replays to the same.

use std::sync::Arc;

use slotraft_proto::glob;
use slotraft_proto::rdb::payload;

use super::*;
use crate::client::Client;
use crate::keyspace::{Db, Mode};
use crate::scripting::{Kind, Libraries, Library, Patience};

pub(super) const FUNCTION: Command = Command::container(
    "function",
    &[
        DELETE,
        DUMP,
        FLUSH,
        Command::help("function|help").since(SINCE).acl(SCRIPTING),
        KILL,
        LIST,
        LOAD,
        RESTORE,
        STATS,
    ],
)
.summary("Manages libraries of functions.")
.since(SINCE);

const SINCE: &str = "7.0.0";
const ENGINE: &str = "LUA";
const ADDS: &[Flag] = &[Flag::Write, Flag::DenyOom, Flag::NoScript];
const REMOVES: &[Flag] = &[Flag::Write, Flag::NoScript];
const ON_ALL_SHARDS: &[&str] = &["request_policy:all_shards", "response_policy:all_succeeded"];

fn compile(db: &Db<'_>, source: &[u8]) -> Result<Arc<Library>, CommandError> {
    let patience = match db.mode() {
        Mode::Replay => Patience::AMPLE,
        _ => Patience::for_client(db.config().lua_memory_limit),
    };
    Library::new(source, patience).map(Arc::new)
}

fn naming(problem: &str, word: &[u8]) -> CommandError {
    CommandError::general(format_args!("{problem} {}", String::from_utf8_lossy(word)))
}

const LOAD: Command = Command::new("function|load", load)
    .summary("Adds a library to this shard, and returns its name.")
    .since(SINCE)
    .arity(Arity::AtLeast(3))
    .flags(ADDS)
    .acl(SCRIPTING)
    .tips(ON_ALL_SHARDS)
    .args(&[Arg::token("REPLACE").optional(), Arg::string("function-code")]);

fn load(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let mut replaces = false;
    while args.len() > 1 {
        if !args.flag("REPLACE", &mut replaces) {
            return Err(naming("Unknown option given:", args.bytes()?));
        }
    }
    let (library, mut libraries) = (compile(db, args.bytes()?)?, Libraries::clone(&db.libraries()));
    if libraries.remove(&library.name) && !replaces {
        return Err(CommandError::general(format_args!(
            "Library '{}' already exists",
            library.name
        )));
    }
    libraries.add(library.clone())?;
    db.replace_libraries(libraries);
    Ok(reply.bulk(&library.name))
}

const DELETE: Command = Command::new("function|delete", delete)
    .summary("Removes a library with its functions.")
    .since(SINCE)
    .arity(Arity::Exactly(3))
    .flags(REMOVES)
    .acl(SCRIPTING)
    .tips(ON_ALL_SHARDS)
    .args(&[Arg::string("library-name")]);

fn delete(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let mut libraries = Libraries::clone(&db.libraries());
    if !libraries.remove(&String::from_utf8_lossy(args.bytes()?)) {
        return Err(CommandError::fixed("ERR Library not found"));
    }
    db.replace_libraries(libraries);
    Ok(reply.ok())
}

const FLUSH: Command = Command::new("function|flush", flush)
    .summary("Removes all libraries.")
    .since(SINCE)
    .arity(Arity::AtLeast(2))
    .flags(REMOVES)
    .acl(SCRIPTING)
    .tips(ON_ALL_SHARDS)
    .args(FLUSH_ARGS);

fn flush(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    if args.len() > 1 {
        return Err(args.too_many());
    } else if !is_flush_option(args) {
        return Err(CommandError::fixed("ERR FUNCTION FLUSH only supports SYNC|ASYNC option"));
    }
    db.replace_libraries(Libraries::default());
    Ok(reply.ok())
}

const DUMP: Command = Command::new("function|dump", dump)
    .summary("Returns all libraries in the form that FUNCTION RESTORE takes.")
    .since(SINCE)
    .arity(Arity::Exactly(2))
    .flags(&[Flag::NoScript])
    .acl(SCRIPTING);

fn dump(db: &mut Db<'_>, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.bulk(payload::seal_libraries(db.libraries().sources()).bytes()))
}

const RESTORE: Command = Command::new("function|restore", restore)
    .summary("Adds the libraries from a FUNCTION DUMP, all or none.")
    .since(SINCE)
    .arity(Arity::AtLeast(3))
    .flags(ADDS)
    .acl(SCRIPTING)
    .tips(ON_ALL_SHARDS)
    .args(&[
        Arg::string("serialized-value"),
        Arg::one_of("policy", &[Arg::token("FLUSH"), Arg::token("APPEND"), Arg::token("REPLACE")])
            .optional(),
    ]);

fn restore(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    if args.len() > 2 {
        return Err(args.too_many());
    }
    let (sealed, flushes, replaces) =
        (args.bytes()?, args.keyword("FLUSH"), args.keyword("REPLACE"));
    if !args.keyword("APPEND") && !args.is_empty() {
        return Err(CommandError::fixed(
            "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.",
        ));
    }
    let body = payload::open(sealed)
        .ok_or(CommandError::fixed("ERR DUMP payload version or checksum are wrong"))?;
    let sources = payload::libraries(body).map_err(CommandError::general)?;
    let restored =
        sources.iter().map(|source| compile(db, source)).collect::<Result<Vec<_>, _>>()?;
    let mut libraries =
        if flushes { Libraries::default() } else { Libraries::clone(&db.libraries()) };
    if replaces {
        restored.iter().for_each(|library| _ = libraries.remove(&library.name));
    }
    restored.into_iter().try_for_each(|library| libraries.add(library))?;
    db.replace_libraries(libraries);
    Ok(reply.ok())
}

const LIST: Command = Command::new("function|list", list)
    .summary("Describes the libraries and their functions.")
    .since(SINCE)
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::NoScript])
    .acl(SCRIPTING)
    .tips(&["nondeterministic_output_order"])
    .args(&[
        Arg::string("library-name-pattern").after("LIBRARYNAME").optional(),
        Arg::token("WITHCODE").optional(),
    ]);

fn list(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (mut pattern, mut with_code) = (None, false);
    while !args.is_empty() {
        if pattern.is_none() && args.keyword("LIBRARYNAME") {
            pattern = Some(
                args.next()
                    .ok_or(CommandError::fixed("ERR library name argument was not given"))?,
            );
        } else if with_code || !args.flag("WITHCODE", &mut with_code) {
            return Err(naming("Unknown argument", args.bytes()?));
        }
    }
    let is_wanted =
        |name: &str| pattern.is_none_or(|it| glob::matches_ignoring_case(it, name.as_bytes()));
    Ok(reply.array(|entries| {
        for library in db.libraries().iter().filter(|library| is_wanted(&library.name)) {
            describe(library, with_code, entries.item());
        }
    }))
}

fn describe(library: &Library, with_code: bool, reply: Reply<'_>) -> Replied {
    reply.map(|fields| {
        fields.field("library_name").bulk(&library.name);
        fields.field("engine").bulk(ENGINE);
        fields.field("functions").array(|functions| {
            for function in library.functions.values() {
                functions.item().map(|fields| {
                    fields.field("name").bulk(&function.routine.name);
                    fields.field("description").bulk_or_null(function.description.as_ref());
                    let names = function.routine.flags.unwrap_or_default().names();
                    fields
                        .field("flags")
                        .set(|flags| names.for_each(|name| _ = flags.item().status(name)));
                });
            }
        });
        if with_code {
            fields.field("library_code").bulk(&library.source);
        }
    })
}

const STATS: Command = Command::on_client("function|stats", stats)
    .summary("Counts libraries and functions, and names a function that is running slowly.")
    .since(SINCE)
    .arity(Arity::Exactly(2))
    .flags(KILL_FLAGS)
    .acl(SCRIPTING)
    .tips(&["nondeterministic_output", "request_policy:all_shards", "response_policy:special"]);

fn stats(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (slow, libraries) = (&client.server.scripts.slow, client.server.keyspace.libraries());
    let running = match slow.oldest() {
        Some(running) if running.routine.kind == Kind::Function => Some(running),
        Some(_) if slow.any_overdue() => return Err(Kind::Script.busy()),
        _ => None,
    };
    Ok(reply.map(|fields| {
        match running {
            None => fields.field("running_script").null(),
            Some(running) => fields.field("running_script").map(|fields| {
                fields.field("name").bulk(&running.routine.name);
                fields.field("command").bulks(running.request.borrow().args());
                fields.field("duration_ms").count(running.started.elapsed().as_millis() as usize);
            }),
        };
        fields.field("engines").map(|engines| {
            engines.field(ENGINE).map(|counts| {
                counts.field("libraries_count").count(libraries.iter().len());
                counts.field("functions_count").count(libraries.function_count());
            });
        });
    }))
}

const KILL: Command = Command::on_client("function|kill", kill)
    .summary("Ends a slow function, unless it has written.")
    .since(SINCE)
    .arity(Arity::Exactly(2))
    .flags(KILL_FLAGS)
    .acl(SCRIPTING)
    .tips(KILL_TIPS);

fn kill(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    client.server.scripts.slow.kill(Kind::Function).map(|()| reply.ok())
}
