//! A Lua state: its bounded heap, its scratch buffer, and the hook that keeps it under control.

use std::alloc::{self, Layout};
use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_int, c_void};
use std::io::Write;
use std::ptr::{NonNull, null_mut};
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mlua::ffi;

use super::{Key, Lua};
use crate::scripting::session::{Host, Session};

/// The hook runs after this many instructions, which is every few microseconds.
const TICK: c_int = 1000;
/// The same for library functions, counted in bytes that they have handled.
const WORK_PER_TICK: usize = 1 << 14;
/// Lua stores nothing wider than a pointer or a double.
const ALIGNMENT: usize = 8;
/// How much of its thread's 2 MB of stack a script may recurse through in our functions. Lua's own nest
/// 200 deep at most, in small frames.
const MAX_STACK: usize = 1 << 20;
/// Above this the scratch buffer is given back after use.
const KEPT_CAPACITY: usize = 64 << 10;
/// Garbage below this is left to Lua's own pace.
const KEPT_GARBAGE: usize = 4 << 20;
/// The total is shared by all threads, so it is told only of changes this large.
const REPORTED_CHANGE: usize = 16 << 10;

/// What every function of a state can reach, as its allocator's argument.
#[derive(Default)]
pub(super) struct Shared {
    used: Cell<usize>,
    limit: Cell<usize>,
    /// What was in use after the last full collection between runs, and after the last within this run.
    live: Cell<usize>,
    survivors: Cell<usize>,
    reported: Cell<usize>,
    /// Where the thread's stack stood when this run began.
    stack_base: Cell<usize>,
    /// Since it last caused a tick.
    work: Cell<usize>,
    scratch: UnsafeCell<Vec<u8>>,
    host: Cell<Option<NonNull<dyn Host>>>,
    session: Session,
}

pub struct State {
    raw: *mut ffi::lua_State,
    shared: Rc<Shared>,
    /// About how many bytes this state and others like it hold.
    total: &'static AtomicUsize,
}

type Job<'a> = &'a mut dyn FnMut(Lua<'_>);

impl State {
    /// A state with no libraries.
    pub fn new(total: &'static AtomicUsize) -> State {
        let shared = Rc::new(Shared { limit: usize::MAX.into(), ..Shared::default() });
        // SAFETY: `shared` outlives the state, which is closed when `State` is dropped.
        let raw = unsafe { ffi::lua_newstate(allocate, Rc::as_ptr(&shared).cast_mut().cast()) };
        assert!(!raw.is_null(), "a state without a limit can be made");
        let state = State { raw, shared, total };
        let lua = state.unlimited();
        // SAFETY: the state is open. `run_job` stays at the bottom of its stack.
        unsafe {
            ffi::lua_sethook(raw, Some(hook), ffi::LUA_MASKCOUNT, TICK);
            ffi::lua_pushcfunction(raw, run_job);
        }
        // References are handed out from the first gap, so there must be none.
        for key in 1..=Key::LAST as i32 {
            lua.push_boolean(false);
            lua.raw_set_at(ffi::LUA_REGISTRYINDEX, key);
        }
        lua.new_table(0, 0);
        for message in
            ["cannot resume non-suspended coroutine", "C stack overflow", "error in error handling"]
        {
            lua.push_boolean(true);
            lua.set_field(message);
        }
        lua.store(Key::Messages);
        state
    }

    /// Access without a limit or protection, so only for what raises no error.
    pub fn unlimited(&self) -> Lua<'_> {
        Lua { raw: self.raw, shared: &self.shared }
    }

    /// Runs `job` on an empty stack, with the heap held to `limit` bytes. The job must catch the errors
    /// of any script that it calls. Returns false if it ran out of memory.
    pub fn enter(&self, host: &mut dyn Host, limit: usize, mut job: impl FnMut(Lua<'_>)) -> bool {
        let (shared, mut job) = (&*self.shared, &mut job as Job<'_>);
        // SAFETY: this only hides the lifetime, and the pointer is taken away again below.
        let host = unsafe {
            std::mem::transmute::<NonNull<dyn Host + '_>, NonNull<dyn Host>>(NonNull::from(host))
        };
        shared.host.set(Some(host));
        shared.limit.set(limit);
        shared.survivors.set(0);
        shared.stack_base.set(stack_position());
        // SAFETY: `run_job` is given a `Job` that outlives the call, and errors stop here.
        let status = unsafe {
            ffi::lua_pushvalue(self.raw, 1);
            ffi::lua_pushlightuserdata(self.raw, (&raw mut job).cast());
            let status = ffi::lua_pcall(self.raw, 1, 0, 0);
            ffi::lua_settop(self.raw, 1);
            status
        };
        shared.limit.set(usize::MAX);
        shared.host.set(None);
        if status != ffi::LUA_OK {
            shared.session.starved.set(true);
        }
        self.tidy();
        status == ffi::LUA_OK
    }

    /// An idle state collects nothing, so a large script's garbage goes now.
    fn tidy(&self) {
        let (lua, shared) = (self.unlimited(), &*self.shared);
        lua.truncate(0);
        lua.with_scratch(|scratch| scratch.shrink_to(KEPT_CAPACITY));
        if shared.used.get() > shared.live.get() * 2 + KEPT_GARBAGE {
            shared.live.set(lua.collect());
        }
        let (used, reported) = (shared.used.get(), shared.reported.get());
        if used.abs_diff(reported) > REPORTED_CHANGE {
            self.total.fetch_add(used.wrapping_sub(reported), Relaxed);
            shared.reported.set(used);
        }
    }

    /// What outlasts a run: compiled scripts, and the variables of libraries.
    pub fn live_bytes(&self) -> usize {
        self.shared.live.get()
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.total.fetch_sub(self.shared.reported.get(), Relaxed);
        // SAFETY: every `Lua` of this state borrowed it, and is gone.
        unsafe { ffi::lua_close(self.raw) }
    }
}

#[inline]
fn stack_position() -> usize {
    let marker = 0u8;
    (&raw const marker).addr()
}

unsafe extern "C" fn allocate(
    shared: *mut c_void,
    block: *mut c_void,
    old: usize,
    new: usize,
) -> *mut c_void {
    // SAFETY: `shared` is what `State::new` passed. Lua gives a block's true size, and zero for none.
    // The new size is checked to be a valid layout's.
    unsafe {
        let (shared, block) = (&*shared.cast::<Shared>(), block.cast::<u8>());
        let layout = |size| Layout::from_size_align_unchecked(size, ALIGNMENT);
        let used = (shared.used.get() - old).saturating_add(new);
        if new > old && used > shared.limit.get().min(isize::MAX as usize / 2) {
            return null_mut();
        }
        let moved = match (old, new) {
            (0, 0) => return null_mut(),
            (0, _) => alloc::alloc(layout(new)),
            (_, 0) => {
                alloc::dealloc(block, layout(old));
                null_mut()
            }
            _ => alloc::realloc(block, layout(old), new),
        };
        if new == 0 || !moved.is_null() {
            shared.used.set(used);
        }
        moved.cast()
    }
}

unsafe extern "C-unwind" fn run_job(raw: *mut ffi::lua_State) -> c_int {
    // SAFETY: only `State::enter` calls this, with a pointer to its job.
    let (lua, job) = unsafe { (Lua::of(raw), &mut *ffi::lua_touserdata(raw, 1).cast::<Job<'_>>()) };
    lua.set_top(0);
    job(lua);
    0
}

unsafe extern "C-unwind" fn hook(raw: *mut ffi::lua_State, _: *mut ffi::lua_Debug) {
    // SAFETY: the hook is set only on our states.
    unsafe { Lua::of(raw) }.tick();
}

impl<'a> Lua<'a> {
    /// # Safety
    /// `raw` must be a running thread of a [`State`].
    #[inline]
    pub(super) unsafe fn of(raw: *mut ffi::lua_State) -> Lua<'a> {
        let mut shared = null_mut();
        // SAFETY: the allocator's argument is the state's `Shared`.
        unsafe {
            ffi::lua_getallocf(raw, &raw mut shared);
            Lua { raw, shared: &*shared.cast() }
        }
    }

    #[inline]
    pub fn session(self) -> &'a Session {
        &self.shared.session
    }

    /// Lends the host of this run. `act` must run no Lua code, which might ask for it again.
    #[inline]
    pub fn with_host<T>(self, act: impl FnOnce(&'a mut dyn Host) -> T) -> T {
        let mut host = self.shared.host.get().expect("scripts run only within `State::enter`");
        // SAFETY: `enter` holds the host's only other reference, and does not use it.
        act(unsafe { host.as_mut() })
    }

    /// Lets the host end a script that takes long. Loops that Lua's hook does not see call this.
    pub fn tick(self) {
        if self.session().halted.get() || !self.with_host(|host| host.may_continue()) {
            self.halt();
        }
        // Lua does not collect when an allocation fails, so garbage must not get near the limit.
        let Shared { used, limit, survivors, .. } = self.shared;
        if used.get() > (limit.get() / 2).max(survivors.get() + limit.get() / 8) {
            survivors.set(self.collect());
        }
    }

    /// Notes that a library function has handled so many bytes, and ticks every so often.
    #[inline]
    pub fn charge(self, work: usize) {
        let work = self.shared.work.get().saturating_add(work);
        self.shared.work.set(if work > WORK_PER_TICK { 0 } else { work });
        if work > WORK_PER_TICK {
            self.tick();
        }
    }

    /// Ends the script, whatever it catches: from now on every instruction fails. The error is a
    /// failure to allocate, since any other would run the script's `xpcall` handler with the hook off.
    pub fn halt(self) -> ! {
        if !self.session().halted.replace(true) {
            self.note_line();
        }
        // SAFETY: the thread is running.
        unsafe { ffi::lua_sethook(self.raw, Some(hook), ffi::LUA_MASKCOUNT, 1) };
        self.out_of_memory()
    }

    pub fn out_of_memory(self) -> ! {
        // SAFETY: rule 1 covers the error that this raises.
        unsafe { ffi::lua_newuserdata(self.raw, isize::MAX as usize) };
        unreachable!("the allocator refuses so much")
    }

    /// Fails as the heap would, if `size` more bytes outside it would exceed the limit.
    #[inline]
    pub fn afford(self, size: usize) {
        if self.shared.used.get().saturating_add(size) > self.shared.limit.get() {
            self.out_of_memory();
        }
    }

    /// Makes room for `count` more values, unless Lua's stack or the thread's is too deep. Whatever
    /// recurses asks for this.
    #[inline]
    pub fn room(self, count: i32) -> bool {
        // SAFETY: the thread is running.
        !self.is_deep() && unsafe { ffi::lua_checkstack(self.raw, count) } != 0
    }

    #[inline]
    pub fn is_deep(self) -> bool {
        self.shared.stack_base.get().abs_diff(stack_position()) > MAX_STACK
    }

    /// Returns what is still in use.
    fn collect(self) -> usize {
        // SAFETY: a hook or a function may collect.
        unsafe { ffi::lua_gc(self.raw, ffi::LUA_GCCOLLECT, 0) };
        self.shared.used.get()
    }

    /// Undoes what a script may have done through `collectgarbage`.
    pub fn reset_collector(self) {
        for (option, value) in
            [(ffi::LUA_GCRESTART, 0), (ffi::LUA_GCSETPAUSE, 200), (ffi::LUA_GCSETSTEPMUL, 200)]
        {
            // SAFETY: these only set fields.
            unsafe { ffi::lua_gc(self.raw, option, value) };
        }
    }

    /// Grows the stack of the coroutine at `index` for the arguments of a resume. If Lua met the limit
    /// while doing so, it would end the process, as nothing catches errors on a suspended coroutine.
    pub fn prepare_resume(self, index: i32) {
        self.afford(0);
        let limit = self.shared.limit.replace(usize::MAX);
        // SAFETY: the value is checked to be a coroutine, and without a limit nothing is raised.
        unsafe {
            if let Some(coroutine) = NonNull::new(ffi::lua_tothread(self.raw, index)) {
                ffi::lua_checkstack(coroutine.as_ptr(), self.top());
            }
        }
        self.shared.limit.set(limit);
    }

    #[inline]
    fn with_scratch<T>(self, act: impl FnOnce(&'a mut Vec<u8>) -> T) -> T {
        // SAFETY: no `act` calls Lua, and by rule 3 no slice of the buffer is in use.
        act(unsafe { &mut *self.shared.scratch.get() })
    }

    /// The end of the scratch buffer. It is used like a stack, since `gsub` calls back while it writes.
    #[inline]
    pub fn mark(self) -> usize {
        self.with_scratch(|scratch| scratch.len())
    }

    #[inline]
    pub fn truncate(self, mark: usize) {
        self.with_scratch(|scratch| scratch.truncate(mark));
    }

    #[inline]
    pub fn put(self, bytes: &[u8]) {
        self.write(bytes.len(), |scratch| scratch.extend_from_slice(bytes));
    }

    /// Lets `write` append about `size` bytes to the scratch buffer. It must not call Lua.
    #[inline]
    pub fn write(self, size: usize, write: impl FnOnce(&mut Vec<u8>)) {
        self.charge(size + 1);
        self.afford(self.mark().saturating_add(size));
        self.with_scratch(write);
    }

    /// For short texts.
    pub fn put_text(self, text: std::fmt::Arguments<'_>) {
        self.write(0, |scratch| scratch.write_fmt(text).expect("a Vec takes any text"));
    }

    #[inline]
    pub fn written(self, mark: usize) -> &'a [u8] {
        self.with_scratch(|scratch| &scratch[mark..])
    }

    /// Moves what was written since `mark` to the stack, as a string.
    pub fn push_written(self, mark: usize) {
        self.push(self.written(mark));
        self.truncate(mark);
    }
}
