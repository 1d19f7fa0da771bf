//! The libraries that Redis adds to Lua, and replacements for the standard functions that a script could
//! crash or hang the server with.

mod base;
mod bit;
mod json;
mod loops;
mod msgpack;
mod packing;
mod pattern;
mod search;

use super::lua::Lua;

/// Adds them to the globals on top.
pub fn open(lua: Lua<'_>) {
    base::open(lua);
    loops::open(lua);
    search::open(lua);
    bit::open(lua);
    json::open(lua);
    msgpack::open(lua);
    packing::open(lua);
}

/// Puts back the settings that a script has changed.
pub fn reset(lua: Lua<'_>) {
    lua.reset_collector();
    json::reset(lua);
}
