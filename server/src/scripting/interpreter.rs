//! Each thread's Lua states, one for scripts and one for functions, and what has been compiled in them.
//!
//! A state is only a cache: it is dropped whenever a script leaves it in doubt, and made again on demand.
//! They belong to threads rather than workers, since a worker moves to a new thread while a script runs long.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use ahash::HashMap;
use slotraft_proto::reply::Protocol;

use super::cache::Stamp;
use super::convert::{ResultWriter, until_zero};
use super::flags::{script_flags, split_shebang};
use super::lua::{Key, Lua, State, Type};
use super::register::{Declaration, run_library};
use super::{BadCall, Cache, Host, Kind, Libraries, NO_SCRIPT, Patience, Routine};
use super::{digest, sandbox, stdlib};
use crate::command::{Args, CommandError};

/// Arguments longer than this in all are let go at once, instead of by the next script.
const KEPT_ARGUMENTS: usize = 64 << 10;
const NO_MEMORY: &str = "not enough memory";

static IN_USE: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// About how many bytes all threads' states of this kind hold.
pub fn memory_in_use(kind: Kind) -> usize {
    IN_USE[kind as usize].load(Relaxed)
}

thread_local! {
    static SEEN_FLUSH: Cell<Stamp> = const { Cell::new(0) };
    static INTERPRETERS: [RefCell<Option<Interpreter>>; 2] = const { [RefCell::new(None), RefCell::new(None)] };
}

struct Interpreter {
    state: Rc<State>,
    /// By their names in lower case.
    programs: HashMap<Vec<u8>, Rc<Program>>,
    /// At this many programs, the retired ones are dropped.
    sweep_at: usize,
}

/// A script or function, compiled for this thread.
pub struct Program {
    pub routine: Arc<Routine>,
    code: Code,
}

struct Code {
    state: Rc<State>,
    reference: i32,
}

impl Drop for Code {
    fn drop(&mut self) {
        self.state.unlimited().release(self.reference);
    }
}

fn with_interpreter<T>(
    kind: Kind,
    act: impl FnOnce(&mut Interpreter) -> Result<T, CommandError>,
) -> Result<T, CommandError> {
    INTERPRETERS.with(|interpreters| {
        let mut place = interpreters[kind as usize].borrow_mut();
        let interpreter = place.get_or_insert_with(|| Interpreter {
            state: new_state(kind).into(),
            programs: HashMap::default(),
            sweep_at: 0,
        });
        let outcome = act(interpreter);
        if outcome.is_err() {
            place.take_if(|interpreter| is_spoiled(&interpreter.state));
        }
        outcome
    })
}

/// Frees all that this thread had compiled before a `SCRIPT FLUSH`.
#[inline]
fn follow_flushes(cache: &Cache) {
    let last_flush = cache.last_flush();
    if SEEN_FLUSH.replace(last_flush) != last_flush {
        discard_interpreter(Kind::Script);
    }
}

/// Runs on each worker, so that a flush frees the state of one that runs no further script.
pub async fn await_flushes(cache: &Cache) {
    let mut flushes = cache.flushes.subscribe();
    while flushes.changed().await.is_ok() {
        follow_flushes(cache);
    }
}

fn discard_interpreter(kind: Kind) {
    INTERPRETERS.with(|interpreters| interpreters[kind as usize].take());
}

fn is_spoiled(state: &State) -> bool {
    let session = state.unlimited().session();
    session.halted.get() || session.starved.get()
}

fn new_state(kind: Kind) -> State {
    let state = State::new(&IN_USE[kind as usize]);
    let built = state.enter(&mut Unattended(None), usize::MAX, |lua| {
        sandbox::build(lua, kind);
        lua.push_function(0, |lua| {
            lua.note_line();
            push_error_text(lua);
            1
        });
        lua.store(Key::ErrorHandler);
    });
    assert!(built, "nothing limits the building of a sandbox");
    state
}

/// Pushes the reply for the error on top.
fn push_error_text(lua: Lua<'_>) {
    if lua.type_of(-1) != Type::Table {
        lua.push("ERR ");
        lua.fetch(Key::Globals);
        lua.field("tostring");
        lua.remove(-2);
        lua.copy(-3);
        lua.call(1, 1);
        lua.concat(2);
    } else if !matches!(lua.field("err"), Type::String | Type::Number) {
        lua.push("ERR unknown error");
    }
}

fn text_on_top(lua: Lua<'_>) -> String {
    String::from_utf8_lossy(until_zero(lua.bytes(-1).unwrap_or_default())).into_owned()
}

fn lower_case(name: &[u8]) -> Cow<'_, [u8]> {
    if name.iter().any(u8::is_ascii_uppercase) {
        name.to_ascii_lowercase().into()
    } else {
        name.into()
    }
}

/// The host of code that cannot call the server, with the time by which it must end.
struct Unattended(Option<Instant>);

impl Host for Unattended {
    fn call(&mut self, _: &[u8], _: Protocol) -> Option<&[u8]> {
        None
    }

    fn permits(&mut self, _: &[u8]) -> Result<bool, BadCall> {
        Ok(false)
    }

    fn may_continue(&mut self) -> bool {
        self.0.is_none_or(|deadline| Instant::now() < deadline)
    }
}

impl Interpreter {
    #[inline]
    fn get(&self, name: &[u8]) -> Option<Rc<Program>> {
        self.programs.get(name).filter(|program| !program.routine.is_retired()).cloned()
    }

    fn keep(&mut self, routine: Arc<Routine>, code: Code) -> Rc<Program> {
        if self.programs.len() >= self.sweep_at {
            self.programs.retain(|_, program| !program.routine.is_retired());
            self.sweep_at = self.programs.len() * 2 + 16;
        }
        let program = Rc::new(Program { routine, code });
        self.programs.insert(program.routine.name.to_ascii_lowercase().into(), program.clone());
        program
    }

    fn compile(&self, source: &[u8], limit: usize) -> Result<Code, CommandError> {
        let mut outcome = Err(NO_MEMORY.to_owned());
        self.state.enter(&mut Unattended(None), limit, |lua| {
            lua.push("@user_script");
            let compiled = lua.compile(split_shebang(source).1, -1);
            outcome = if compiled { Ok(lua.retain()) } else { Err(text_on_top(lua)) };
        });
        let reference = outcome.map_err(|cause| {
            CommandError::general(format_args!("Error compiling script (new function): {cause}"))
        })?;
        Ok(Code { state: self.state.clone(), reference })
    }
}

/// Fails as `EVAL` would before it runs anything.
pub fn check_script(source: &[u8], limit: usize) -> Result<(), CommandError> {
    script_flags(source)?;
    with_interpreter(Kind::Script, |interpreter| interpreter.compile(source, limit).map(drop))
}

/// Loads a library into a state of its own, which is then dropped.
pub(super) fn inspect_library(
    source: &[u8],
    patience: Patience,
    mut visit: impl FnMut(Declaration<'_>),
) -> Result<(), CommandError> {
    let mut copied = 0;
    load_library(&new_state(Kind::Function), source, patience, |lua, declared| {
        // Lua keeps one copy of a description that many functions share.
        copied += declared.description.map_or(0, <[u8]>::len);
        lua.afford(copied);
        visit(declared);
    })
}

fn load_library(
    state: &State,
    source: &[u8],
    patience: Patience,
    mut visit: impl FnMut(Lua<'_>, Declaration<'_>),
) -> Result<(), CommandError> {
    const FAILED: &str = "Error registering functions";
    let mut failure = Some(format!("{FAILED}: ERR {NO_MEMORY}"));
    state.enter(&mut Unattended(Some(Instant::now() + patience.time)), patience.memory, |lua| {
        lua.push("@user_function");
        failure = if !lua.compile(split_shebang(source).1, -1) {
            Some(format!("Error compiling function: {}", text_on_top(lua)))
        } else if run_library(lua, |declared| visit(lua, declared)) {
            None
        } else if lua.session().halted.get() {
            Some(format!("{FAILED}: ERR FUNCTION LOAD timeout"))
        } else {
            push_error_text(lua);
            Some(format!("{FAILED}: {}", text_on_top(lua)))
        };
    });
    failure.map_or(Ok(()), |failure| Err(CommandError::general(failure)))
}

impl Program {
    pub fn of_source(
        source: &[u8],
        cache: &Cache,
        limit: usize,
    ) -> Result<Rc<Program>, CommandError> {
        let digest = digest(source);
        follow_flushes(cache);
        with_interpreter(Kind::Script, |interpreter| match interpreter.get(&digest) {
            Some(program) => Ok(program),
            None => {
                let (flags, code) = (script_flags(source)?, interpreter.compile(source, limit)?);
                Ok(interpreter.keep(cache.remember(source, flags, limit), code))
            }
        })
        .inspect(|program| cache.touch(&program.routine))
    }

    pub fn of_digest(
        digest: &[u8],
        cache: &Cache,
        limit: usize,
    ) -> Result<Rc<Program>, CommandError> {
        follow_flushes(cache);
        with_interpreter(Kind::Script, |interpreter| {
            if let Some(program) = interpreter.get(digest) {
                return Ok(program);
            }
            let digest = lower_case(digest);
            let (routine, source) = cache.get(&digest).ok_or(NO_SCRIPT)?;
            match interpreter.get(&digest) {
                Some(program) => Ok(program),
                None => Ok(interpreter.keep(routine, interpreter.compile(&source, limit)?)),
            }
        })
        .inspect(|program| cache.touch(&program.routine))
    }

    pub fn of_function(
        name: &[u8],
        libraries: impl FnOnce() -> Arc<Libraries>,
        limit: usize,
    ) -> Result<Rc<Program>, CommandError> {
        const NOT_FOUND: CommandError = CommandError::fixed("ERR Function not found");
        let name = lower_case(name);
        with_interpreter(Kind::Function, |interpreter| {
            if let Some(program) = interpreter.get(&name) {
                return Ok(program);
            }
            let library = libraries().declaring(&name).ok_or(NOT_FOUND)?.clone();
            let (state, patience) =
                (interpreter.state.clone(), Patience { memory: limit, ..Patience::AMPLE });
            let mut loaded = vec![];
            load_library(&state, &library.source, patience, |lua, declared| {
                let code = Code { reference: lua.retain(), state: state.clone() };
                if let Some(function) = library.functions.get(&*lower_case(declared.name)) {
                    loaded.push((function.routine.clone(), code));
                }
            })?;
            loaded.into_iter().for_each(|(routine, code)| _ = interpreter.keep(routine, code));
            interpreter.programs.get(&*name).cloned().ok_or(NOT_FOUND)
        })
    }

    /// Runs it, and appends its result to `out`. The first `key_count` of `args` are its keys. If `host`
    /// halts it, the error is that it was killed.
    pub fn run(
        &self,
        host: &mut dyn Host,
        (key_count, args): (usize, Args<'_>),
        limit: usize,
        protocol: Protocol,
        out: &mut Vec<u8>,
    ) -> Result<(), CommandError> {
        let (state, kind) = (&*self.code.state, self.routine.kind);
        let (session, mut failure) = (state.unlimited().session(), None);
        session.protocol.set(Protocol::Resp2);
        let finished = state.enter(host, limit, |lua| {
            lua.fetch(Key::ErrorHandler);
            lua.push_retained(self.code.reference);
            push_arguments(lua, key_count, args.clone());
            if kind == Kind::Script {
                set_keys_and_argv(lua);
            }
            match lua.try_call(lua.top() - 2, 1, 1) {
                true => ResultWriter::new(lua, out, protocol).write(),
                false => failure = Some(text_on_top(lua)),
            }
        });
        if session.tuned.take() || args.request().encoded().len() > KEPT_ARGUMENTS {
            state.enter(host, usize::MAX, |lua| {
                stdlib::reset(lua);
                lua.set_top(2);
                set_keys_and_argv(lua);
            });
        }
        if is_spoiled(state) || state.live_bytes() > limit / 2 {
            discard_interpreter(kind);
        }
        match failure {
            _ if session.halted.get() => {
                Err(self.failure("ERR Script killed by user with SCRIPT KILL..."))
            }
            Some(text) => Err(self.failure(&text)),
            None if finished => Ok(()),
            None => Err(self.failure(NO_MEMORY)),
        }
    }

    /// Without a line, the error is Lua's own and did not pass through the handler.
    #[cold]
    fn failure(&self, text: &str) -> CommandError {
        let (name, session) = (&self.routine.name, self.code.state.unlimited().session());
        CommandError::new(match session.line.take() {
            Some(line) => format!("{text} script: {name}, on {line}."),
            // It had returned, and its result was being written.
            None if session.halted.get() => format!("{text} script: {name}."),
            None if text == NO_MEMORY => {
                format!("ERR Error running script {name}, {text} within lua-memory-limit")
            }
            None => format!("ERR Error running script {name}, {text}"),
        })
    }
}

/// Pushes a table of the keys, and one of the other arguments.
fn push_arguments(lua: Lua<'_>, key_count: usize, mut args: Args<'_>) {
    for count in [key_count, args.len() - key_count] {
        lua.new_table(count as i32, 0);
        for (place, arg) in (1..=count as i32).zip(&mut args) {
            lua.push(arg);
            lua.raw_set_at(-2, place);
        }
    }
}

/// Pops them.
fn set_keys_and_argv(lua: Lua<'_>) {
    lua.fetch(Key::Globals);
    for (name, value) in [(Key::Keys, -4), (Key::Argv, -3)] {
        lua.fetch(name);
        lua.copy(value);
        lua.raw_set(-3);
    }
    lua.pop(3);
}
