//! Lua's C API, thinly wrapped. All of scripting's `unsafe` is in this folder.
//!
//! mlua's typed layer boxes values and errors on every call, which costs more than a small script does, so
//! only its bindings are used. The price is three rules for whoever holds a [`Lua`]:
//!
//! 1. **Own nothing that needs dropping.** Lua raises errors with `longjmp`, from any call that allocates.
//!    Text is built in the state's scratch buffer ([`Lua::put`]), and results go to a caller outside.
//! 2. **Keep to the stack.** Indexes are valid, raw access is to tables, and a function that pushes more
//!    than 20 values first asks for [`Lua::room`]. Debug builds of Lua assert this.
//! 3. **Borrow briefly.** A string lasts while it is on the stack, and scratch until the next `put`.
#![allow(unsafe_code)]

mod stack;
mod state;

pub use stack::{Lua, Type, upvalue};
pub use state::State;

/// How deep tables, replies and patterns may nest.
pub const MAX_NESTING: i32 = 1000;
/// What handling one value counts as in [`Lua::charge`].
pub const VALUE_WORK: usize = 16;

/// Fixed places in Lua's registry, which scripts cannot reach.
#[derive(Clone, Copy)]
pub enum Key {
    /// Keeps alive the messages that Lua makes where it could not report a failure to allocate them.
    Messages = 1,
    /// The real table of globals, and the metatable of the empty one that scripts see.
    Globals,
    GlobalsMeta,
    /// The globals while a library loads, and the functions that it has declared so far.
    LoadGlobals,
    Declared,
    /// From each read-only table to the one with its contents.
    Sealed,
    ErrorHandler,
    JsonSettings,
    JsonArray,
    // Strings that most runs need, which saves hashing them.
    Keys,
    Argv,
    Ok,
    Err,
}

impl Key {
    const LAST: Key = Key::Err;
}
