//! Standard functions that differ in Redis, or that stock Lua 5.1 gets dangerously wrong.

use rustix::time::{ClockId, clock_gettime};

use crate::scripting::lua::{Key, Lua, Type, upvalue};

pub fn open(lua: Lua<'_>) {
    lua.define("pcall", pcall);
    lua.define("unpack", unpack);
    lua.define("loadstring", loadstring);
    lua.define("load", load);
    lua.guard("collectgarbage", |lua| {
        lua.session().tuned.set(true);
        lua.delegate()
    });

    lua.field("coroutine");
    lua.field("create");
    lua.push("resume");
    lua.raw_get(-3);
    lua.push_function(2, wrap);
    lua.set_field("wrap");
    lua.guard("resume", resume);
    lua.pop(1);

    lua.field("math");
    lua.define("random", random);
    lua.define("randomseed", |lua| {
        let seed = u64::from(lua.check_integer(1) as u32);
        lua.session().random.set(Some(seed << 16 | 0x330E));
        0
    });
    lua.pop(1);

    lua.new_table(0, 1);
    lua.define("clock", |lua| {
        let used = clock_gettime(ClockId::ProcessCPUTime);
        lua.push_number(used.tv_sec as f64 + (used.tv_nsec / 1000) as f64 / 1e6);
        1
    });
    lua.set_field("os");
}

/// Gives a command's error as its text, not as the table that was raised.
fn pcall(lua: Lua<'_>) -> i32 {
    lua.check_any(1);
    let succeeded = lua.try_call(lua.top() - 1, -1, 0);
    if !lua.room(2) {
        lua.fail(format_args!("too many results"));
    }
    if !succeeded && lua.type_of(-1) == Type::Table {
        lua.fetch(Key::Err);
        lua.get(-2);
        if lua.bytes(-1).is_some() { lua.replace(-2) } else { lua.pop(1) }
    }
    lua.push_boolean(succeeded);
    lua.insert(1);
    lua.top()
}

/// The standard one overflows on a range of more than 2^31 places, and writes past the stack.
fn unpack(lua: Lua<'_>) -> i32 {
    lua.check_table(1);
    let first = lua.integer_or(2, 1) as i32;
    let last = lua.integer_or(3, lua.length(1) as i64) as i32;
    let count = i32::try_from((i64::from(last) - i64::from(first) + 1).max(0));
    let Some(count) = count.ok().filter(|&count| lua.room(count)) else {
        lua.fail(format_args!("too many results to unpack"))
    };
    (first..=last).for_each(|place| lua.raw_get_at(1, place));
    count
}

fn loadstring(lua: Lua<'_>) -> i32 {
    let source = lua.check_bytes(1);
    loaded(lua, lua.compile(source, if lua.type_of(2) == Type::Nil { 1 } else { 2 }))
}

/// Reads the whole chunk first. The standard one runs the reader from inside the parser, where a
/// collection frees the chunk's name while it is in use.
fn load(lua: Lua<'_>) -> i32 {
    lua.set_top(2);
    if lua.type_of(1) != Type::Function {
        lua.bad_argument(1, format_args!("function expected, got {}", lua.type_name(1)));
    } else if lua.type_of(2) == Type::Nil {
        lua.push("=(load)");
        lua.replace(2);
    }
    let mark = lua.mark();
    loop {
        lua.tick();
        lua.copy(1);
        let piece = match lua.try_call(0, 1, 0) {
            true if lua.type_of(-1) == Type::Nil => break,
            true => lua.bytes(-1).or_else(|| {
                lua.push("reader function must return a string");
                None
            }),
            false => None,
        };
        match piece {
            Some([]) => break,
            Some(piece) => lua.put(piece),
            None => {
                lua.truncate(mark);
                return loaded(lua, false);
            }
        }
        lua.pop(1);
    }
    lua.push_written(mark);
    loaded(lua, lua.compile(lua.check_bytes(-1), 2))
}

/// Returns the function on top, or nil and the error on top.
fn loaded(lua: Lua<'_>, compiled: bool) -> i32 {
    if compiled {
        return 1;
    }
    lua.push_nil();
    lua.insert(-2);
    2
}

/// Each coroutine counts its own instructions, so a tree of short ones would never meet the hook.
fn resume(lua: Lua<'_>) -> i32 {
    lua.tick();
    lua.prepare_resume(1);
    let mark = lua.mark();
    let results = lua.delegate();
    lua.truncate(mark);
    results
}

/// Its upvalues are the standard `create` and `resume`.
fn wrap(lua: Lua<'_>) -> i32 {
    lua.delegate();
    lua.copy(upvalue(2));
    lua.insert(-2);
    lua.push_function(2, |lua| {
        lua.copy(upvalue(2));
        lua.insert(1);
        let results = resume(lua);
        if lua.boolean(-results) {
            return results - 1;
        } else if lua.bytes(-1).is_some() {
            lua.push_position(1);
            lua.insert(-2);
            lua.concat(2);
        }
        lua.raise()
    });
    1
}

/// POSIX's `lrand48`, so that a seed gives the numbers that it gives in Redis.
fn random(lua: Lua<'_>) -> i32 {
    const MOST: u64 = i32::MAX as u64;
    let state = &lua.session().random;
    let previous = state.get().unwrap_or_else(|| fastrand::u64(..));
    let next = previous.wrapping_mul(0x5_DEEC_E66D).wrapping_add(0xB) & ((1 << 48) - 1);
    state.set(Some(next));
    let fraction = ((next >> 17) % MOST) as f64 / MOST as f64;
    let bound = |index| f64::from(lua.check_integer(index) as i32);
    let (low, high) = match lua.top() {
        0 => {
            lua.push_number(fraction);
            return 1;
        }
        1 => (1.0, bound(1)),
        2 => (bound(1), bound(2)),
        _ => lua.fail(format_args!("wrong number of arguments")),
    };
    if low > high {
        lua.bad_argument(lua.top(), format_args!("interval is empty"));
    }
    lua.push_number((fraction * (high - low + 1.0)).floor() + low);
    1
}
