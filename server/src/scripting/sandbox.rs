//! The world that scripts see, and that none of them can change for another.
//!
//! Stock Lua has no read-only tables. So each shared table is *sealed*: scripts get an empty table that
//! forwards reads to the real one and refuses writes. The functions that bypass metatables are guarded.
//! Nothing returns a real table, and nothing is left that reaches files, environments or finalizers.

use super::lua::{Key, Lua, Type, upvalue};
use super::{Kind, redis, register, stdlib};

const READ_ONLY: &str = "Attempt to modify a readonly table";
const REMOVED: [&str; 6] = ["dofile", "loadfile", "print", "getfenv", "setfenv", "newproxy"];

pub fn build(lua: Lua<'_>, kind: Kind) {
    lua.new_table(0, 0);
    lua.store(Key::Sealed);
    for (key, name) in
        [(Key::Keys, "KEYS"), (Key::Argv, "ARGV"), (Key::Ok, "ok"), (Key::Err, "err")]
    {
        lua.push(name);
        lua.store(key);
    }
    lua.open_libraries();
    for name in REMOVED {
        lua.push_nil();
        lua.set_field(name);
    }
    stdlib::open(lua);
    guard_raw_access(lua);
    redis::open(lua, kind);
    seal_libraries(lua);
    alias_redis(lua);
    seal_string_methods(lua);
    seal_globals(lua);
    if kind == Kind::Function {
        lua.new_table(0, 2);
        register::open(lua);
        forbid_missing(lua);
        seal(lua);
        lua.set_field("redis");
        alias_redis(lua);
        forbid_missing(lua);
        lua.store(Key::LoadGlobals);
    }
}

/// Shows scripts the globals that are stored under `key`.
pub fn show_globals(lua: Lua<'_>, key: Key) {
    lua.fetch(Key::GlobalsMeta);
    lua.fetch(key);
    lua.set_field("__index");
    lua.pop(1);
}

/// Replaces the table on top by a read-only view of it.
pub fn seal(lua: Lua<'_>) {
    lua.new_table(0, 0);
    lua.new_table(0, 3);
    lua.copy(-3);
    lua.set_field("__index");
    lua.define("__newindex", |lua| lua.fail(format_args!("{READ_ONLY}")));
    lua.push_boolean(false);
    lua.set_field("__metatable");
    lua.set_metatable(-2);

    lua.fetch(Key::Sealed);
    lua.copy(-2);
    lua.copy(-4);
    lua.raw_set(-3);
    lua.pop(1);
    lua.remove(-2);
}

/// If the value at `index`, counted from the bottom, is sealed, puts the real table in its place.
#[inline]
pub fn unseal(lua: Lua<'_>, index: i32) -> bool {
    if !lua.metatable(index) {
        return false;
    }
    lua.fetch(Key::Sealed);
    lua.copy(index);
    lua.raw_get(-2);
    let sealed = lua.type_of(-1) == Type::Table;
    if sealed {
        lua.replace(index)
    } else {
        lua.pop(1)
    }
    lua.pop(2);
    sealed
}

fn guard_raw_access(lua: Lua<'_>) {
    let reader = |lua: Lua<'_>| {
        unseal(lua, 1);
        lua.delegate()
    };
    let writer = |lua: Lua<'_>| {
        if unseal(lua, 1) {
            lua.push(READ_ONLY);
            lua.raise();
        }
        lua.delegate()
    };
    lua.guard("rawget", reader);
    lua.guard("next", reader);
    lua.guard("rawset", writer);
    lua.guard("setmetatable", writer);
    lua.field("table");
    lua.guard("insert", writer);
    lua.pop(1);

    // The standard `pairs` has its own, unguarded `next`.
    lua.field("next");
    lua.push_function(1, |lua| {
        lua.check_table(1);
        lua.copy(upvalue(1));
        lua.copy(1);
        lua.push_nil();
        3
    });
    lua.set_field("pairs");
}

/// Seals every table among the globals on top, but `_G`.
fn seal_libraries(lua: Lua<'_>) {
    lua.push_nil();
    lua.set_field("_G");
    lua.push_nil();
    while lua.next(-2) {
        if lua.type_of(-1) == Type::Table {
            seal(lua);
        }
        lua.copy(-2);
        lua.insert(-2);
        lua.raw_set(-4);
    }
}

/// Valkey calls it `server`, and its snapshots may hold libraries that do.
fn alias_redis(lua: Lua<'_>) {
    lua.field("redis");
    lua.set_field("server");
}

fn seal_string_methods(lua: Lua<'_>) {
    lua.push("");
    lua.metatable(-1);
    lua.new_table(0, 1);
    lua.copy(-4);
    lua.field("string");
    lua.remove(-2);
    lua.set_field("__index");
    seal(lua);
    lua.set_field("__metatable");
    lua.pop(2);
}

/// Pops the globals.
fn seal_globals(lua: Lua<'_>) {
    forbid_missing(lua);
    lua.copy(-1);
    seal(lua);
    lua.metatable(-1);
    lua.new_table(0, 1);
    lua.copy(-3);
    lua.set_field("__index");
    seal(lua);
    lua.set_field("__metatable");
    lua.store(Key::GlobalsMeta);
    lua.copy(-1);
    lua.set_globals();
    lua.set_field("_G");
    lua.store(Key::Globals);
}

/// Makes it an error to read a missing field of the table on top.
fn forbid_missing(lua: Lua<'_>) {
    lua.new_table(0, 1);
    lua.define("__index", |lua| {
        if lua.bytes(2).is_none() {
            lua.fail(format_args!("the name of a global variable must be a string or number"));
        }
        lua.push_position(1);
        lua.push("Script attempted to access nonexistent global variable '");
        lua.copy(2);
        lua.push("'");
        lua.concat(4);
        lua.raise()
    });
    lua.set_metatable(-2);
}
