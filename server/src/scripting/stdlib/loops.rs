//! Standard functions that loop in C for as long as a script likes, in no memory. The length of a table
//! with thirty entries can be a billion. These tick as they go, so that the script can be killed.

use crate::scripting::lua::{Lua, Type, VALUE_WORK, upvalue};

/// A table of up to this length is sorted with Lua's own comparison, which is quicker.
const SHORT_SORT: usize = 64;

pub fn open(lua: Lua<'_>) {
    lua.field("table");
    lua.define("insert", insert);
    lua.define("remove", remove);
    lua.guard("sort", sort);
    lua.guard("foreach", with_callback);
    lua.guard("foreachi", with_callback);
    lua.pop(1);
    lua.field("string");
    lua.guard("rep", repeat);
    lua.pop(1);
}

fn last_place(lua: Lua<'_>) -> i32 {
    lua.check_table(1);
    lua.length(1) as i32
}

fn shift(lua: Lua<'_>, from: i32, to: i32) {
    lua.charge(VALUE_WORK);
    lua.raw_get_at(1, from);
    lua.raw_set_at(1, to);
}

fn insert(lua: Lua<'_>) -> i32 {
    let end = last_place(lua).wrapping_add(1);
    let place = match lua.top() {
        2 => end,
        3 => lua.check_integer(2) as i32,
        _ => lua.fail(format_args!("wrong number of arguments to 'insert'")),
    };
    (place..end).rev().for_each(|from| shift(lua, from, from + 1));
    lua.raw_set_at(1, place);
    0
}

fn remove(lua: Lua<'_>) -> i32 {
    let last = last_place(lua);
    let place = lua.integer_or(2, last.into()) as i32;
    if !(1..=last).contains(&place) {
        return 0;
    }
    lua.raw_get_at(1, place);
    (place..last).for_each(|to| shift(lua, to + 1, to));
    lua.push_nil();
    lua.raw_set_at(1, last);
    1
}

/// Lua's quicksort takes quadratic time on some orders.
fn sort(lua: Lua<'_>) -> i32 {
    if lua.type_of(2) != Type::Nil || last_place(lua) as usize <= SHORT_SORT {
        return with_callback(lua);
    }
    lua.set_top(1);
    lua.push_function(0, |lua| {
        charge_for_call(lua);
        lua.push_boolean(lua.is_less(1, 2));
        1
    });
    lua.delegate()
}

/// The hook sees a callback only if it is written in Lua.
fn with_callback(lua: Lua<'_>) -> i32 {
    if lua.is_c_function(2) {
        lua.set_top(2);
        lua.push_function(1, |lua| {
            charge_for_call(lua);
            lua.copy(upvalue(1));
            lua.insert(1);
            lua.call(lua.top() - 1, 1);
            1
        });
    }
    lua.delegate()
}

fn charge_for_call(lua: Lua<'_>) {
    lua.charge(VALUE_WORK + lua.string(2).map_or(0, <[u8]>::len));
}

fn repeat(lua: Lua<'_>) -> i32 {
    let (text, count) = (lua.check_bytes(1), lua.check_integer(2) as i32);
    let size @ 1.. = text.len().saturating_mul(count.max(0) as usize) else {
        lua.push("");
        return 1;
    };
    lua.charge(size);
    lua.afford(size);
    lua.delegate()
}
