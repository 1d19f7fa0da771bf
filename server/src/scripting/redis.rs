//! The `redis` table, through which a script calls the server.

use slotraft_proto::double;
use slotraft_proto::reply::{Protocol, Reply};

use super::lua::{Key, Lua, Type};
use super::session::BadCall;
use super::{Kind, convert, digest};
use crate::commands::REDIS_VERSION;

const LOG_LEVELS: [&str; 4] = ["LOG_DEBUG", "LOG_VERBOSE", "LOG_NOTICE", "LOG_WARNING"];
const REPLICATION_TARGETS: [(&str, u8); 5] =
    [("REPL_NONE", 0), ("REPL_AOF", 1), ("REPL_SLAVE", 2), ("REPL_REPLICA", 2), ("REPL_ALL", 3)];
/// How much of a script's message reaches the server's log.
const MAX_LOGGED: usize = 1024;

/// Adds `redis` to the globals on top.
pub fn open(lua: Lua<'_>, kind: Kind) {
    lua.new_table(0, 32);
    add_common(lua);
    lua.define("call", |lua| if run_command(lua) { 1 } else { lua.raise() });
    lua.define("pcall", |lua| {
        run_command(lua);
        1
    });
    lua.define("error_reply", |lua| single_field(lua, Key::Err));
    lua.define("status_reply", |lua| single_field(lua, Key::Ok));
    lua.define("sha1hex", sha1hex);
    lua.define("setresp", setresp);
    lua.define("set_repl", set_repl);
    lua.define("acl_check_cmd", acl_check_cmd);
    for (name, targets) in REPLICATION_TARGETS {
        lua.push_number(targets.into());
        lua.set_field(name);
    }
    if kind == Kind::Script {
        lua.define("replicate_commands", |lua| answer(lua, true));
        // What these do in Redis when no debugger is attached.
        lua.define("breakpoint", |lua| answer(lua, false));
        lua.define("debug", |_| 0);
    }
    lua.set_field("redis");
}

/// Adds to the table on top what a library may also use while it loads.
pub fn add_common(lua: Lua<'_>) {
    lua.define("log", log);
    for (level, name) in (0u8..).zip(LOG_LEVELS) {
        lua.push_number(level.into());
        lua.set_field(name);
    }
    lua.push(REDIS_VERSION);
    lua.set_field("REDIS_VERSION");
    let parts = REDIS_VERSION.split('.').flat_map(str::parse::<f64>);
    lua.push_number(parts.fold(0.0, |number, part| number * 256.0 + part));
    lua.set_field("REDIS_VERSION_NUM");
}

fn answer(lua: Lua<'_>, value: bool) -> i32 {
    lua.push_boolean(value);
    1
}

/// Raises an error in the form that commands' errors have.
pub fn refuse(lua: Lua<'_>, problem: &str) -> ! {
    push_error(lua, None, problem.as_bytes());
    lua.raise()
}

/// Pushes `{err = "CODE message"}`.
fn push_error(lua: Lua<'_>, code: Option<&[u8]>, message: &[u8]) {
    lua.push(code.unwrap_or(b"ERR"));
    lua.push(" ");
    lua.push(convert::without_line_ends(message));
    lua.concat(3);
    convert::wrap(lua, Key::Err);
}

/// Writes the arguments to the scratch buffer, as a request.
fn write_request(lua: Lua<'_>) -> Result<(), &'static str> {
    let count = lua.top();
    if count == 0 {
        return Err("Please specify at least one argument for this redis lib call");
    }
    lua.write(0, |out| Reply::new(out, Protocol::Resp2).array_header(count as usize));
    let write =
        |arg: &[u8]| lua.write(arg.len(), |out| _ = Reply::new(out, Protocol::Resp2).bulk(arg));
    for index in 1..=count {
        match lua.type_of(index) {
            Type::String => write(lua.check_bytes(index)),
            // Lua's own conversion keeps only 14 digits. Adding zero drops the sign of -0.
            Type::Number => write(double::Text::of(lua.number(index) + 0.0).as_bytes()),
            _ => return Err("Lua redis lib command arguments must be strings or integers"),
        }
    }
    Ok(())
}

/// Pushes the command's reply, and returns whether it succeeded.
fn run_command(lua: Lua<'_>) -> bool {
    let (session, mark) = (lua.session(), lua.mark());
    if session.halted.get() {
        lua.halt();
    } else if let Err(problem) = write_request(lua) {
        lua.truncate(mark);
        push_error(lua, None, problem.as_bytes());
        return false;
    }
    let reply = lua.with_host(|host| host.call(lua.written(mark), session.protocol.get()));
    let reply = reply.unwrap_or_else(|| lua.halt());
    lua.truncate(mark);
    lua.set_top(0);
    convert::push_reply(lua, reply);
    reply.first() != Some(&b'-')
}

fn single_field(lua: Lua<'_>, field: Key) -> i32 {
    match (lua.string(1).filter(|_| lua.top() == 1), field) {
        (None, _) => push_error(lua, None, b"wrong number or type of arguments"),
        (Some(text), Key::Err) => {
            let text = convert::until_zero(text.strip_prefix(b"-").unwrap_or(text));
            match memchr::memchr(b' ', text) {
                Some(space) => push_error(lua, Some(&text[..space]), &text[space + 1..]),
                None => push_error(lua, None, text),
            }
        }
        (Some(_), _) => convert::wrap(lua, field),
    }
    1
}

fn sha1hex(lua: Lua<'_>) -> i32 {
    if lua.top() != 1 {
        refuse(lua, "wrong number of arguments");
    }
    lua.push(digest(lua.bytes(1).unwrap_or_default()));
    1
}

fn setresp(lua: Lua<'_>) -> i32 {
    if lua.top() != 1 {
        refuse(lua, "redis.setresp() requires one argument.");
    }
    lua.session().protocol.set(match lua.number(1) as i32 {
        2 => Protocol::Resp2,
        3 => Protocol::Resp3,
        _ => refuse(lua, "RESP version must be 2 or 3."),
    });
    0
}

/// Every write is logged whatever this says. One that was not would be lost by a failover, and later
/// writes that build on it would replay differently.
fn set_repl(lua: Lua<'_>) -> i32 {
    if lua.top() != 1 {
        refuse(lua, "redis.set_repl() requires one argument.");
    } else if !(0..=3).contains(&(lua.number(1) as i32)) {
        refuse(
            lua,
            "Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.",
        );
    }
    0
}

fn acl_check_cmd(lua: Lua<'_>) -> i32 {
    let mark = lua.mark();
    write_request(lua).unwrap_or_else(|problem| refuse(lua, problem));
    let permitted = lua.with_host(|host| host.permits(lua.written(mark)));
    lua.truncate(mark);
    match permitted {
        Ok(permitted) => answer(lua, permitted),
        Err(BadCall::Unknown) => refuse(lua, "Invalid command passed to redis.acl_check_cmd()"),
        Err(BadCall::Arity) => refuse(lua, "Wrong number of args for redis.acl_check_cmd()"),
    }
}

fn log(lua: Lua<'_>) -> i32 {
    if lua.top() < 2 {
        refuse(lua, "redis.log() requires two arguments or more.");
    } else if !lua.is_number(1) {
        refuse(lua, "First argument must be a number (log level).");
    }
    let level @ 0..4 = lua.number(1) as i32 else { refuse(lua, "Invalid log level.") };
    let mark = lua.mark();
    for word in (2..=lua.top()).filter_map(|index| lua.bytes(index)) {
        lua.put(b" ");
        lua.put(word);
    }
    let words = lua.written(mark).get(1..).unwrap_or_default();
    write_log(level, &words[..words.len().min(MAX_LOGGED)]);
    lua.truncate(mark);
    0
}

fn write_log(level: i32, message: &[u8]) {
    // A line break would let a script forge lines of the server's.
    let message = String::from_utf8_lossy(message).replace(['\r', '\n'], " ");
    match level {
        0 => tracing::trace!("{message}"),
        1 => tracing::debug!("{message}"),
        2 => tracing::info!("{message}"),
        _ => tracing::warn!("{message}"),
    }
}
