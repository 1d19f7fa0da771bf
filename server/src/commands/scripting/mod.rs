//! Scripts and functions. Running one is the connection's work, in `connection/script/`.

mod function;
mod script;

use crate::command::*;
use crate::scripting::Naming;

pub const FAMILY: Family = Family {
    group: "scripting",
    commands: &[
        EVAL,
        EVAL_RO,
        EVALSHA,
        EVALSHA_RO,
        FCALL,
        FCALL_RO,
        script::SCRIPT,
        function::FUNCTION,
    ],
};

const EVAL: Command = runner("eval", Naming::Source)
    .summary("Runs a Lua script, with no other command in between.")
    .since("2.6.0");
const EVAL_RO: Command =
    read_only(runner("eval_ro", Naming::Source)).summary("Runs a Lua script that may not write.");
const EVALSHA: Command = runner("evalsha", Naming::Digest)
    .summary("Runs the cached script that has this SHA-1.")
    .since("2.6.0");
const EVALSHA_RO: Command = read_only(runner("evalsha_ro", Naming::Digest))
    .summary("Runs a cached script that may not write.");
const FCALL: Command =
    runner("fcall", Naming::Function).summary("Runs a function of a loaded library.");
const FCALL_RO: Command = read_only(runner("fcall_ro", Naming::Function))
    .summary("Runs a function that has the no-writes flag.");

const fn runner(name: &'static str, naming: Naming) -> Command {
    const fn args(first: &'static str) -> [Arg; 4] {
        let (keys, others) = (Arg::key("key"), Arg::string("arg"));
        [
            Arg::string(first),
            Arg::integer("numkeys"),
            keys.optional().multiple(),
            others.optional().multiple(),
        ]
    }
    Command::with_handler(name, Handler::Script(naming))
        .since("7.0.0")
        .arity(Arity::AtLeast(3))
        .flags(&[Flag::NoScript, Flag::Stale, Flag::SkipMonitor, Flag::NoMandatoryKeys])
        .acl(SCRIPTING)
        .keys(const { &[KeySpec::counted(2, &[KeyUse::Rw, KeyUse::Access, KeyUse::Update])] })
        .args(match naming {
            Naming::Source => const { &args("script") },
            Naming::Digest => const { &args("sha1") },
            Naming::Function => const { &args("function") },
        })
}

const fn read_only(runner: Command) -> Command {
    runner
        .flags(&[
            Flag::ReadOnly,
            Flag::NoScript,
            Flag::Stale,
            Flag::SkipMonitor,
            Flag::NoMandatoryKeys,
        ])
        .keys(const { &[KeySpec::counted(2, &[KeyUse::Ro, KeyUse::Access])] })
}

const SCRIPTING: &[Acl] = &[Acl::Scripting];
const KILL_FLAGS: &[Flag] = &[Flag::NoScript, Flag::AllowBusy];
const KILL_TIPS: &[&str] = &["request_policy:all_shards", "response_policy:one_succeeded"];
/// Both mean the same here: what is flushed is small, and each worker frees its own compiled copies.
const FLUSH_ARGS: &[Arg] =
    &[Arg::one_of("flush-type", &[Arg::token("ASYNC"), Arg::token("SYNC")]).optional()];

fn is_flush_option(mut args: Args<'_>) -> bool {
    let _ = args.keyword("SYNC") || args.keyword("ASYNC");
    args.is_empty()
}
