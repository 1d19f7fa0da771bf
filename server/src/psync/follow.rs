//! `REPLICAOF`: a lone server that copies a Redis, a Valkey or another slotraft until told to stop.
//!
//! One thread dials, syncs and applies, and dials again when the link fails. A snapshot replaces the data
//! only once all of it is on the disk and has been read through. An offset is acknowledged only once it is
//! committed to this server's own log. What cannot be applied halts the following: the data stays as it
//! was just before, and stays read-only.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::apply::{Applier, Plan, check_snapshot};
use super::{Change, Link, Position, Start};
use crate::admin::client::Client;
use crate::admin::endpoint::Endpoint;
use crate::config::Config;
use crate::server::Server;

const CANNOT_LOG: &str = "this server cannot write its log";
const REDIAL_PAUSE: Duration = Duration::from_secs(1);
const GRACE: Duration = Duration::from_secs(1);
/// Between looks at a commit, or at slots that are closed.
const SHORT_PAUSE: Duration = Duration::from_micros(500);
/// How often the source hears from a follower that is loading.
const LOADING_BEAT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Following {
    pub failover: super::failover::Failover,
    state: Mutex<State>,
    changed: Condvar,
    /// Held while the source's changes are applied, so that none follows `REPLICAOF NO ONE`.
    turn: Mutex<()>,
}

#[derive(Default)]
struct State {
    status: Option<Status>,
    /// Counts the `REPLICAOF`s. The thread gives up whatever it does for an earlier one.
    order: u64,
    socket: Option<TcpStream>,
    has_thread: bool,
}

#[derive(Clone)]
pub struct Status {
    pub source: Endpoint,
    pub phase: Phase,
    /// How much of a source's history the data holds, if that is known.
    pub position: Option<Position>,
    /// When the link last carried something, or went down.
    pub last_heard: Option<Instant>,
    /// Why the link is down.
    pub error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Connecting,
    Syncing,
    Streaming,
    Halted,
}

/// Dialling again would only meet the same again.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct Halt(anyhow::Error);

impl Following {
    pub fn status(&self) -> Option<Status> {
        self.state.lock().status.clone()
    }

    /// Breaks the link, which is then made again. Returns whether there was one.
    pub fn hang_up(&self) -> bool {
        self.state.lock().hang_up()
    }
}

impl State {
    fn hang_up(&mut self) -> bool {
        self.socket.take().is_some_and(|socket| socket.shutdown(Shutdown::Both).is_ok())
    }
}

impl Server {
    /// Starts to follow `source`, or stops following. It blocks. False if there was nothing to change.
    pub fn follow(self: &Arc<Self>, source: Option<Endpoint>) -> bool {
        let (following, _no_reload) = (&self.following, self.stopping.blocking_lock());
        let mut state = following.state.lock();
        let is_halted = state.status.as_ref().is_some_and(|it| it.phase == Phase::Halted);
        if state.status.as_ref().map(|it| &it.source) == source.as_ref() && !is_halted {
            return false;
        }
        state.order += 1;
        state.hang_up();
        drop(state);

        let _turn = following.turn.lock();
        self.shard.set_mirror(source.is_some());
        self.settings.amend(|config| config.replicaof = source.clone());
        match &source {
            Some(source) => tracing::info!("Following {source}, and read-only from now on"),
            None => tracing::info!("No longer following another server"),
        }
        let mut state = following.state.lock();
        // Another source may share the old one's history, as after a failover there.
        let position = state.status.take().and_then(|it| it.position);
        let phase = Phase::Connecting;
        state.status =
            source.map(|source| Status { source, phase, position, last_heard: None, error: None });
        state.order += 1;
        state.hang_up();
        if !std::mem::replace(&mut state.has_thread, true) {
            let (server, thread) =
                (self.clone(), std::thread::Builder::new().name("follow".into()));
            thread.spawn(move || run(&server)).expect("the system lets the server start a thread");
        }
        following.changed.notify_one();
        true
    }

    /// Whether it takes its data from another node, inside its shard or outside.
    pub fn is_replica(&self) -> bool {
        self.shard.is_mirror() || self.shard.view().is_replica()
    }
}

fn run(server: &Arc<Server>) {
    crate::memory::count_in_steps();
    let (following, mut applier) = (&server.following, Applier::new(server.clone()));
    let mut state = following.state.lock();
    loop {
        let Some(status) = state.status.clone().filter(|it| it.phase != Phase::Halted) else {
            following.changed.wait(&mut state);
            continue;
        };
        let (order, source) = (state.order, &status.source);
        let mut session = Session { server, order, applier: &mut applier };
        let Err(error) = MutexGuard::unlocked(&mut state, || session.run(&status));
        state.socket = None;
        let is_current = state.order == order;
        let Some(status) = state.status.as_mut().filter(|_| is_current) else { continue };
        let cause = format!("{error:#}");
        if error.is::<Halt>() {
            tracing::error!("Stopped following {source}, and fall behind it from now on: {cause}");
            (status.phase, status.position) = (Phase::Halted, None);
        } else {
            if status.error.as_ref() != Some(&cause) {
                tracing::warn!("No link to {source}, trying again: {cause}");
            }
            // A link that worked is made again at once.
            let has_worked = status.phase == Phase::Streaming && status.error.is_none();
            status.phase = Phase::Connecting;
            if has_worked {
                status.error = Some(cause);
                continue;
            }
        }
        status.error = Some(cause);
        following.changed.wait_for(&mut state, REDIAL_PAUSE);
    }
}

/// One connection to the source.
struct Session<'a> {
    server: &'a Arc<Server>,
    order: u64,
    applier: &'a mut Applier,
}

impl Session<'_> {
    fn run(&mut self, status: &Status) -> anyhow::Result<std::convert::Infallible> {
        let (source, config) = (&status.source, self.server.settings.current());
        ensure!(!self.server.shard.tenure().is_over(), CANNOT_LOG);
        let port = if config.tls_replication { config.tls_port } else { config.port };
        let mut link = Link::new(log_in(self.server, source, &config)?, port, config.repl_timeout)?;
        self.state()?.socket = Some(link.socket()?);
        match link.start(status.position.as_ref())? {
            Start::Full => self.load(&mut link)?,
            Start::Resumed => {
                tracing::info!("Resumed at offset {} of {source}", link.position().offset)
            }
        }
        let started = Instant::now();
        loop {
            self.update(|status| {
                status.phase = Phase::Streaming;
                status.last_heard = Instant::now().checked_sub(link.silence());
                status.error.take_if(|_| started.elapsed() > REDIAL_PAUSE);
            })?;
            link.confirm(link.position().offset)?;
            let changes = link.read()?;
            self.apply(changes, &mut link)?;
        }
    }

    /// Fails once there has been another `REPLICAOF`.
    fn state(&self) -> anyhow::Result<MutexGuard<'_, State>> {
        let state = Some(self.server.following.state.lock());
        state.filter(|state| state.order == self.order).context("it was called off")
    }

    fn update(&self, change: impl FnOnce(&mut Status)) -> anyhow::Result<()> {
        self.state().map(|mut state| state.status.as_mut().map(change)).map(drop)
    }

    /// Call with the turn or the reload lock held, which keep the next `REPLICAOF` from reading it.
    fn set_position(&self, position: Option<&Position>) {
        if let Some(status) = &mut self.server.following.state.lock().status {
            status.position = position.cloned();
        }
    }

    fn load(&mut self, link: &mut Link) -> anyhow::Result<()> {
        self.update(|status| status.phase = Phase::Syncing)?;
        let (server, started) = (self.server, Instant::now());
        let file = download(link, server)?;
        let position = link.position().clone();
        let replace = || {
            let _no_reload = server.stopping.blocking_lock();
            self.update(|status| status.position = None)?;
            server.shard.replace_data(file).context("cannot store its snapshot")?;
            self.set_position(Some(&position));
            anyhow::Ok(())
        };
        std::thread::scope(|scope| {
            let (done, finished) = std::sync::mpsc::channel();
            scope.spawn(move || done.send(replace()));
            loop {
                match finished.recv_timeout(LOADING_BEAT) {
                    Ok(outcome) => return outcome,
                    // The snapshot is worth having even if the link fails meanwhile.
                    Err(_) => drop(link.keep_alive()),
                }
            }
        })?;
        tracing::info!("Copied the source's data in {} ms", started.elapsed().as_millis());
        Ok(())
    }

    fn apply(&mut self, changes: Vec<Change>, link: &mut Link) -> anyhow::Result<()> {
        let (server, config) = (self.server, self.server.settings.current());
        let (_turn, tenure) = (server.following.turn.lock(), server.shard.tenure());
        drop(self.state()?);
        let (is_empty, started) = (changes.is_empty(), Instant::now());
        let outcome = changes.into_iter().try_for_each(|change| {
            let plan = Plan::of(change, &config).map_err(Halt)?;
            while !self.applier.apply(&plan, &tenure, &config).map_err(Halt)? {
                ensure!(!tenure.is_over(), CANNOT_LOG);
                self.pause(link, started)?;
            }
            Ok(())
        });
        let outcome = outcome.and_then(|()| {
            if is_empty {
                return Ok(());
            }
            self.applier.seal();
            let end = server.shard.end();
            loop {
                match tenure.outcome(end) {
                    Some(outcome) => {
                        return outcome.ok().context(CANNOT_LOG);
                    }
                    None => self.pause(link, started)?,
                }
            }
        });
        if outcome.is_err() {
            self.applier.seal();
        }
        self.set_position(outcome.is_ok().then(|| link.position()));
        outcome
    }

    /// Another `REPLICAOF` waits a while for the changes under way, since they decide where to resume.
    fn pause(&self, link: &mut Link, started: Instant) -> anyhow::Result<()> {
        std::thread::sleep(SHORT_PAUSE);
        let _ = link.keep_alive();
        if started.elapsed() < GRACE { Ok(()) } else { self.state().map(drop) }
    }
}

/// Stores the snapshot, and checks on the way that it will load.
fn download(link: &mut Link, server: &Server) -> anyhow::Result<File> {
    let copy = BufWriter::new(server.shard.scratch_file()?);
    let mut tee = Tee { input: link.snapshot(), copy, failure: None };
    let checked = check_snapshot(&mut tee, &server.settings.current());
    if let Some(failure) = tee.failure {
        return Err(failure).context("its snapshot did not arrive whole");
    }
    checked.context("its snapshot cannot be loaded").map_err(Halt)?;
    io::copy(&mut tee.input, &mut io::sink())?;
    Ok(tee.copy.into_inner()?)
}

/// Copies what is read through it, and remembers a failure, which is then not the contents' fault.
struct Tee<R> {
    input: R,
    copy: BufWriter<File>,
    failure: Option<io::Error>,
}

impl<R: Read> Read for Tee<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read = self.input.read(out);
        let copied = read.and_then(|size| self.copy.write_all(&out[..size]).map(|()| size));
        copied.map_err(|error| io::Error::other(self.failure.insert(error).to_string()))
    }
}

pub(super) fn log_in(
    server: &Server,
    source: &Endpoint,
    config: &Config,
) -> anyhow::Result<Client> {
    let mut client = Client::dial(source, server.access.tls().source.as_ref())?;
    let (user, password) = (&*config.masteruser, &*config.masterauth);
    if !password.is_empty() {
        let words = ["AUTH", user, password].into_iter().filter(|word| !word.is_empty());
        // An error about an unknown command quotes its arguments.
        let hide = |error: anyhow::Error| anyhow!("{}", error.to_string().replace(password, "*"));
        client.ask(&Vec::from_iter(words)).map_err(hide).context("cannot log in")?;
    }
    Ok(client)
}
