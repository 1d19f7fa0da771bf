//! `redis.register_function`, and reading what a library has declared with it.

use super::flags::Flags;
use super::lua::{Key, Lua, Type};
use super::redis::{self, refuse};
use super::sandbox::show_globals;

pub const BAD_NAME: &str = "Library names can only contain letters, numbers, or underscores(_) \
                            and must be at least one character long";

// The places of a declaration's parts, on the stack and in the table that records it.
const NAME: i32 = 1;
const CALLBACK: i32 = 2;
const DESCRIPTION: i32 = 3;
const FLAGS: i32 = 4;

pub struct Declaration<'a> {
    pub name: &'a [u8],
    pub description: Option<&'a [u8]>,
    pub flags: Flags,
}

pub fn is_valid_name(name: &[u8]) -> bool {
    !name.is_empty() && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Pushes the `redis` table that a library sees while it loads.
pub fn open(lua: Lua<'_>) {
    lua.new_table(0, 8);
    redis::add_common(lua);
    lua.define("register_function", register_function);
}

/// Runs the library's code on top, and then gives `visit` each declaration, with its callback on top.
/// If the code fails, its error is left on top instead.
///
/// The code sees no clock, no random numbers and no data, so it declares the same wherever it runs.
pub fn run_library(lua: Lua<'_>, mut visit: impl FnMut(Declaration<'_>)) -> bool {
    lua.new_table(0, 0);
    lua.copy(-1);
    lua.store(Key::Declared);
    lua.insert(-2);
    show_globals(lua, Key::LoadGlobals);
    let succeeded = lua.try_call(0, 0, 0);
    show_globals(lua, Key::Globals);
    lua.push_boolean(false);
    lua.store(Key::Declared);
    if !succeeded {
        return false;
    }
    lua.push_nil();
    while lua.next(-2) {
        let record = lua.top();
        [NAME, DESCRIPTION, FLAGS, CALLBACK].iter().for_each(|&part| lua.raw_get_at(record, part));
        let flags = Flags::from_bits(lua.number(-2) as u8);
        visit(Declaration { name: lua.check_bytes(-4), description: lua.bytes(-3), flags });
        lua.set_top(record - 1);
    }
    true
}

fn register_function(lua: Lua<'_>) -> i32 {
    lua.fetch(Key::Declared);
    if lua.type_of(-1) != Type::Table {
        refuse(lua, "redis.register_function can only be called on FUNCTION LOAD command");
    }
    lua.pop(1);
    match lua.top() {
        1 => spread_named_arguments(lua),
        2 if lua.bytes(NAME).is_none() => {
            refuse(lua, "first argument to redis.register_function must be a string")
        }
        2 if lua.type_of(CALLBACK) != Type::Function => {
            refuse(lua, "second argument to redis.register_function must be a function")
        }
        2 => lua.set_top(FLAGS),
        _ => refuse(lua, "wrong number of arguments to redis.register_function"),
    }
    let (name, mark) = (lua.check_bytes(NAME), lua.mark());
    if !is_valid_name(name) {
        refuse(lua, BAD_NAME);
    }
    lua.fetch(Key::Declared);
    lua.write(name.len(), |out| out.extend(name.iter().map(u8::to_ascii_lowercase)));
    lua.push_written(mark);
    lua.copy(-1);
    lua.raw_get(-3);
    if lua.type_of(-1) != Type::Nil {
        refuse(lua, "Function already exists in the library");
    }
    lua.pop(1);
    lua.new_table(FLAGS, 0);
    for part in NAME..=FLAGS {
        lua.copy(part);
        lua.raw_set_at(-2, part);
    }
    lua.raw_set(-3);
    0
}

/// Replaces the table of named arguments by the four parts.
fn spread_named_arguments(lua: Lua<'_>) {
    const TABLE: i32 = FLAGS + 1;
    if lua.type_of(1) != Type::Table {
        refuse(
            lua,
            "calling redis.register_function with a single argument is only applicable to Lua table \
             (representing named arguments).",
        );
    }
    lua.set_top(FLAGS);
    lua.copy(1);
    lua.push_nil();
    lua.replace(NAME);
    lua.push_nil();
    while lua.next(TABLE) {
        let part = named_part(lua).unwrap_or_else(|problem| refuse(lua, problem));
        lua.replace(part);
    }
    if lua.type_of(NAME) == Type::Nil {
        refuse(lua, "redis.register_function must get a function name argument");
    } else if lua.type_of(CALLBACK) == Type::Nil {
        refuse(lua, "redis.register_function must get a callback argument");
    }
    lua.set_top(FLAGS);
}

/// Checks the name and value on top, and says which part they are.
fn named_part(lua: Lua<'_>) -> Result<i32, &'static str> {
    let (name, value) = (lua.string(-2), lua.type_of(-1));
    let is = |wanted: &str| name.is_some_and(|name| name.eq_ignore_ascii_case(wanted.as_bytes()));
    let is_text = matches!(value, Type::String | Type::Number);
    if is("function_name") {
        let problem = "function_name argument given to redis.register_function must be a string";
        is_text.then_some(NAME).ok_or(problem)
    } else if is("description") {
        let problem = "description argument given to redis.register_function must be a string";
        is_text.then_some(DESCRIPTION).ok_or(problem)
    } else if is("callback") {
        let problem = "callback argument given to redis.register_function must be a function";
        (value == Type::Function).then_some(CALLBACK).ok_or(problem)
    } else if is("flags") && value == Type::Table {
        fold_flags(lua).map(|()| FLAGS)
    } else if is("flags") {
        Err("flags argument to redis.register_function must be a table representing function flags")
    } else if name.is_some() || lua.type_of(-2) == Type::Number {
        Err("unknown argument given to redis.register_function")
    } else {
        Err("named argument key given to redis.register_function is not a string")
    }
}

/// Replaces the list of names on top by their bits.
fn fold_flags(lua: Lua<'_>) -> Result<(), &'static str> {
    let mut flags = Flags::default();
    for place in 1.. {
        lua.raw_get_at(-1, place);
        if lua.type_of(-1) == Type::Nil {
            break;
        }
        let name = lua.string(-1).unwrap_or_default();
        flags = flags.and(|flag| flag.eq_ignore_ascii_case(name)).ok_or("unknown flag given")?;
        lua.pop(1);
    }
    lua.pop(2);
    lua.push_number(flags.bits().into());
    Ok(())
}
