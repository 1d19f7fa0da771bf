//! Lua's stack. Each method is the C function of nearly the same name.

use std::ffi::{CStr, c_char, c_int};
use std::fmt::Arguments;

use mlua::ffi;

use super::Key;
use super::state::Shared;

/// A running Lua thread. The module's three rules come with it.
#[derive(Clone, Copy)]
pub struct Lua<'a> {
    pub(super) raw: *mut ffi::lua_State,
    pub(super) shared: &'a Shared,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    /// Or no value at all.
    Nil,
    Boolean,
    /// `cjson.null`, the only light userdata that scripts get.
    Null,
    Number,
    String,
    Table,
    Function,
    Other,
}

pub const fn upvalue(number: i32) -> i32 {
    ffi::lua_upvalueindex(number)
}

/// Calls a C function on this thread.
macro_rules! api {
    ($lua:ident.$function:ident($($arg:expr),*)) => {
        // SAFETY: the thread is running, and its holder keeps the module's rules.
        unsafe { ffi::$function($lua.raw, $($arg),*) }
    };
}

/// Methods that pass their arguments on as they are.
macro_rules! plain {
    ($($name:ident($($arg:ident: $type:ty),*) $(-> $result:ty)? = $function:ident;)*) => {$(
        #[inline]
        pub fn $name(self, $($arg: $type),*) $(-> $result)? {
            api!(self.$function($($arg),*))
        }
    )*};
}

/// The same for functions that answer yes or no.
macro_rules! tests {
    ($($name:ident($($arg:ident),*) = $function:ident;)*) => {$(
        #[inline]
        pub fn $name(self, $($arg: i32),*) -> bool {
            api!(self.$function($($arg),*)) != 0
        }
    )*};
}

unsafe extern "C" {
    fn strtod(text: *const c_char, end: *mut *mut c_char) -> f64;
}

impl<'a> Lua<'a> {
    plain! {
        top() -> i32 = lua_gettop;
        set_top(top: i32) = lua_settop;
        pop(count: i32) = lua_pop;
        copy(index: i32) = lua_pushvalue;
        insert(index: i32) = lua_insert;
        remove(index: i32) = lua_remove;
        replace(index: i32) = lua_replace;
        push_nil() = lua_pushnil;
        push_number(number: f64) = lua_pushnumber;
        push_position(level: i32) = luaL_where;
        concat(count: i32) = lua_concat;
        new_table(items: i32, fields: i32) = lua_createtable;
        get(table: i32) = lua_gettable_;
        raw_get(table: i32) = lua_rawget_;
        raw_set(table: i32) = lua_rawset;
        raw_get_at(table: i32, place: i32) = lua_rawgeti_;
        raw_set_at(table: i32, place: i32) = lua_rawseti_;
        length(index: i32) -> usize = lua_objlen;
        number(index: i32) -> f64 = lua_tonumber;
        call(args: i32, results: i32) = lua_call;
        check_any(index: i32) = luaL_checkany;
        check_number(index: i32) -> f64 = luaL_checknumber;
        check_integer(index: i32) -> i64 = luaL_checkinteger;
        integer_or(index: i32, default: i64) -> i64 = luaL_optinteger;
    }

    tests! {
        boolean(index) = lua_toboolean;
        is_number(index) = lua_isnumber;
        is_c_function(index) = lua_iscfunction;
        is_less(one, other) = lua_lessthan;
        next(table) = lua_next;
        metatable(index) = lua_getmetatable;
        set_metatable(index) = lua_setmetatable;
    }

    #[inline]
    pub fn type_of(self, index: i32) -> Type {
        match api!(self.lua_type(index)) {
            ffi::LUA_TNONE | ffi::LUA_TNIL => Type::Nil,
            ffi::LUA_TBOOLEAN => Type::Boolean,
            ffi::LUA_TLIGHTUSERDATA => Type::Null,
            ffi::LUA_TNUMBER => Type::Number,
            ffi::LUA_TSTRING => Type::String,
            ffi::LUA_TTABLE => Type::Table,
            ffi::LUA_TFUNCTION => Type::Function,
            _ => Type::Other,
        }
    }

    pub fn type_name(self, index: i32) -> &'static str {
        // SAFETY: the names are constants.
        unsafe { CStr::from_ptr(ffi::luaL_typename(self.raw, index)) }.to_str().unwrap_or_default()
    }

    #[inline]
    pub fn push(self, text: impl AsRef<[u8]> + Copy) {
        let bytes = text.as_ref();
        api!(self.lua_pushlstring_(bytes.as_ptr().cast(), bytes.len()));
    }

    #[inline]
    pub fn push_boolean(self, value: bool) {
        api!(self.lua_pushboolean(value.into()));
    }

    pub fn push_null(self) {
        api!(self.lua_pushlightuserdata(std::ptr::null_mut()));
    }

    /// A string, or a number, which becomes a string in place.
    #[inline]
    pub fn bytes(self, index: i32) -> Option<&'a [u8]> {
        let mut len = 0;
        let start = api!(self.lua_tolstring(index, &raw mut len));
        // SAFETY: by rule 3 the string stays on the stack while this is used.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), len) })
    }

    /// A string, and nothing else.
    #[inline]
    pub fn string(self, index: i32) -> Option<&'a [u8]> {
        if self.type_of(index) == Type::String { self.bytes(index) } else { None }
    }

    /// Reads a number as C does from `start` of a string, and says how many bytes it took.
    pub fn number_within(self, index: i32, start: usize) -> (f64, usize) {
        let (text, mut end) =
            (self.check_bytes(index)[start..].as_ptr().cast(), std::ptr::null_mut());
        // SAFETY: a zero follows every Lua string.
        let number = unsafe { strtod(text, &raw mut end) };
        (number, end.addr() - text.addr())
    }

    #[inline]
    pub fn check_bytes(self, index: i32) -> &'a [u8] {
        self.bytes(index).unwrap_or_else(|| self.wrong_type(index, c"string"))
    }

    pub fn check_table(self, index: i32) {
        api!(self.luaL_checktype(index, ffi::LUA_TTABLE));
    }

    /// Pops a value into a field of the table below it.
    pub fn set_field(self, name: &str) {
        self.push(name);
        self.insert(-2);
        self.raw_set(-3);
    }

    /// Pushes a field of the table on top, and gives its type.
    #[inline]
    pub fn field(self, name: &str) -> Type {
        self.push(name);
        self.raw_get(-2);
        self.type_of(-1)
    }

    #[inline]
    pub fn fetch(self, key: Key) {
        self.raw_get_at(ffi::LUA_REGISTRYINDEX, key as i32);
    }

    pub fn store(self, key: Key) {
        self.raw_set_at(ffi::LUA_REGISTRYINDEX, key as i32);
    }

    /// Pops a value into the registry, and returns its number there.
    pub fn retain(self) -> i32 {
        api!(self.luaL_ref(ffi::LUA_REGISTRYINDEX))
    }

    #[inline]
    pub fn push_retained(self, reference: i32) {
        self.raw_get_at(ffi::LUA_REGISTRYINDEX, reference);
    }

    pub fn release(self, reference: i32) {
        api!(self.luaL_unref(ffi::LUA_REGISTRYINDEX, reference));
    }

    /// Opens the standard libraries that touch nothing outside Lua, and pushes the table of globals.
    pub fn open_libraries(self) {
        for open in [ffi::luaopen_base, ffi::luaopen_table, ffi::luaopen_string, ffi::luaopen_math]
        {
            api!(self.lua_pushcfunction(open));
            self.call(0, 0);
        }
        self.copy(ffi::LUA_GLOBALSINDEX);
    }

    /// Pops the table that code compiled from now on has as its globals.
    pub fn set_globals(self) {
        self.replace(ffi::LUA_GLOBALSINDEX);
    }

    /// Makes a function of `body`, which returns how many results it has pushed. Its upvalues are popped.
    pub fn push_function<F: Fn(Lua<'_>) -> i32 + Copy>(self, upvalues: i32, _body: F) {
        unsafe extern "C-unwind" fn enter<F: Fn(Lua<'_>) -> i32>(
            raw: *mut ffi::lua_State,
        ) -> c_int {
            const { assert!(size_of::<F>() == 0, "the function must capture nothing") };
            // SAFETY: `F` has no bytes, and a value of it was seen. Only our states hold this function.
            unsafe { std::mem::zeroed::<F>()(Lua::of(raw)) }
        }
        api!(self.lua_pushcclosure(enter::<F>, upvalues));
    }

    /// Adds a function to the table on top.
    pub fn define(self, name: &str, body: impl Fn(Lua<'_>) -> i32 + Copy) {
        self.push_function(0, body);
        self.set_field(name);
    }

    /// Replaces a standard function in the table on top by one that can [`Self::delegate`] to it.
    pub fn guard(self, name: &str, body: impl Fn(Lua<'_>) -> i32 + Copy) {
        self.field(name);
        self.push_function(1, body);
        self.set_field(name);
    }

    /// Runs the standard function in the first upvalue as if it had been called itself, so that its
    /// errors name the right function and line. It must have no upvalues of its own.
    #[inline]
    pub fn delegate(self) -> i32 {
        let function = api!(self.lua_tocfunction(upvalue(1))).expect("the upvalue is a C function");
        // SAFETY: it finds its arguments on this stack, as in any call.
        unsafe { function(self.raw) }
    }

    /// Calls with errors caught, through the function at `handler` unless that is 0. Gives all results
    /// if their number is -1.
    #[inline]
    pub fn try_call(self, args: i32, results: i32, handler: i32) -> bool {
        let mark = self.mark();
        let status = api!(self.lua_pcall(args, results, handler));
        self.truncate(mark);
        if status == ffi::LUA_ERRMEM {
            self.session().starved.set(true);
        }
        status == ffi::LUA_OK
    }

    /// Pushes the compiled function, or else the error. Bytecode is read as text, and so refused: Lua
    /// does not verify it. Its name is the string at `name`.
    pub fn compile(self, source: &[u8], name: i32) -> bool {
        let (mark, name) = (self.mark(), self.check_bytes(name));
        if source.first() == ffi::LUA_SIGNATURE.first() {
            self.put(b" ");
            self.put(source);
        }
        let text = if self.mark() > mark { self.written(mark) } else { source };
        let status =
            api!(self.luaL_loadbuffer(text.as_ptr().cast(), text.len(), name.as_ptr().cast()));
        self.truncate(mark);
        if status == ffi::LUA_ERRMEM {
            self.out_of_memory();
        }
        status == ffi::LUA_OK
    }

    /// Remembers the line that the innermost Lua function is at, for the error reply.
    pub fn note_line(self) {
        // SAFETY: zeros are a valid record, and `source` is a string that the running function keeps.
        unsafe {
            let mut frame: ffi::lua_Debug = std::mem::zeroed();
            for level in 0.. {
                if ffi::lua_getstack(self.raw, level, &raw mut frame) == 0 {
                    return;
                }
                ffi::lua_getinfo(self.raw, c"Sl".as_ptr(), &raw mut frame);
                // A C function has no line. Redis looks past two of them at most.
                if frame.currentline >= 0 || level == 2 {
                    let source = CStr::from_ptr(frame.source).to_bytes();
                    return self.session().note_line(source, frame.currentline);
                }
            }
        }
    }

    /// Raises the value on top.
    pub fn raise(self) -> ! {
        api!(self.lua_error())
    }

    /// Raises a message, after the position of the call.
    pub fn fail(self, message: Arguments<'_>) -> ! {
        // A deep recursion may have used up the stack that it asked for.
        self.set_top(0);
        self.push_position(1);
        self.push_text(message);
        self.concat(2);
        self.raise()
    }

    pub fn bad_argument(self, index: i32, problem: Arguments<'_>) -> ! {
        self.push_text(problem);
        let problem = self.check_bytes(-1).as_ptr().cast();
        api!(self.luaL_argerror(index, problem));
        unreachable!("it raises an error")
    }

    fn wrong_type(self, index: i32, expected: &CStr) -> ! {
        api!(self.luaL_typerror(index, expected.as_ptr()));
        unreachable!("it raises an error")
    }

    pub fn push_text(self, text: Arguments<'_>) {
        let mark = self.mark();
        self.put_text(text);
        self.push_written(mark);
    }
}
