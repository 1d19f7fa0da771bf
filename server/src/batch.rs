//! The requests of one read, resolved and prefetched together before any of them runs.

use std::sync::Arc;

use slotraft_proto::request::{OwnedRequest, Parser, ProtocolError, Request};

use crate::access::Renames;
use crate::command::{self, Args, Command, CommandError, Handler};
use crate::keyspace::Location;
use crate::sentinel;

/// Enough for cache misses to overlap, and few enough that what they load is still there when used.
const MAX_REQUESTS: usize = 64;
const KEPT_KEYS: usize = 1024;
/// A longer request is timed by itself.
const QUICK_REQUEST: usize = 4096;

pub struct Batch {
    parser: Parser,
    renames: Arc<Renames>,
    is_sentinel: bool,
    plans: Vec<Result<Plan, CommandError>>,
    keys: Vec<Location>,
}

struct Plan {
    command: &'static Command,
    first_arg: usize,
    /// Its part of [`Batch::keys`].
    keys: (usize, usize),
    is_repeated: bool,
}

/// A request that is ready to run.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub command: &'static Command,
    pub request: Request<'a>,
    pub first_arg: usize,
    pub keys: &'a [Location],
}

impl<'a> Call<'a> {
    /// Whether it is about the data and names no key, so that it may look at any slot.
    pub fn roams(&self) -> bool {
        self.keys.is_empty()
            && matches!(self.command.handler, Handler::Data(_) | Handler::ClientData(_))
    }

    #[inline]
    pub fn args(&self) -> Args<'a> {
        Args::new(self.request, self.first_arg)
    }
}

/// A call that has outlived its batch.
#[derive(Clone)]
pub struct OwnedCall {
    pub command: &'static Command,
    pub request: OwnedRequest,
    pub first_arg: usize,
    pub keys: Vec<Location>,
}

impl From<&Call<'_>> for OwnedCall {
    fn from(&Call { command, request, first_arg, keys }: &Call<'_>) -> OwnedCall {
        OwnedCall { command, request: request.into(), first_arg, keys: keys.to_vec() }
    }
}

impl OwnedCall {
    pub fn borrow(&self) -> Call<'_> {
        let OwnedCall { command, request, first_arg, keys } = self;
        Call { command, request: request.borrow(), first_arg: *first_arg, keys }
    }
}

impl Batch {
    pub fn new(max_bulk: usize) -> Batch {
        Batch {
            parser: Parser::new(max_bulk),
            renames: Arc::default(),
            is_sentinel: false,
            plans: vec![],
            keys: vec![],
        }
    }

    /// A Sentinel port has other commands.
    pub fn for_sentinel(self, is_sentinel: bool) -> Batch {
        Batch { is_sentinel, ..self }
    }

    /// For a client's requests. The log knows commands by their own names.
    #[inline]
    pub fn set_renames(&mut self, renames: &Arc<Renames>) {
        if !Arc::ptr_eq(&self.renames, renames) {
            self.renames = renames.clone();
        }
    }

    pub fn set_unauthenticated(&mut self, unauthenticated: bool) {
        self.parser.set_unauthenticated(unauthenticated);
    }

    pub fn set_max_bulk(&mut self, max_bulk: usize) {
        self.parser.set_max_bulk(max_bulk);
    }

    /// Takes the next requests from `input`, and returns their size.
    pub fn fill(&mut self, input: &[u8]) -> Result<usize, ProtocolError> {
        self.plans.clear();
        self.keys.clear();
        self.keys.shrink_to(KEPT_KEYS);
        let size = self.parser.parse(input, MAX_REQUESTS)?;
        let mut last_was_quick = false;
        for index in 0..self.parser.count() {
            if let Err(error) = self.renames.undo(&mut self.parser, index, input) {
                self.plans.push(Err(error));
                continue;
            }
            let request = self.parser.request(index, input);
            let resolved = if self.is_sentinel {
                sentinel::resolve(request)
            } else {
                command::resolve(request)
            };
            let (command, first_arg) = match resolved {
                Ok(resolved) => resolved,
                Err(error) => {
                    self.plans.push(Err(error));
                    continue;
                }
            };
            let first_key = self.keys.len();
            for spec in command.keys {
                for key in spec.positions(request).filter_map(|position| request.arg(position)) {
                    self.keys.push(Location::of(key));
                }
            }
            if let Some(member) = command.member_at.and_then(|at| request.arg(at))
                && let Some(key) = self.keys.get_mut(first_key)
            {
                key.expect_member(member);
            }
            let is_quick = command.is_quick && request.encoded().len() <= QUICK_REQUEST;
            if let Some(Ok(last)) = self.plans.last_mut() {
                last.is_repeated =
                    is_quick && last_was_quick && std::ptr::eq(last.command, command);
            }
            last_was_quick = is_quick;
            let keys = (first_key, self.keys.len());
            self.plans.push(Ok(Plan { command, first_arg, keys, is_repeated: false }));
        }
        Ok(size)
    }

    /// The keys of all its requests, for prefetching, if they are looked up in `db`.
    #[inline]
    pub fn keys(&self, db: usize) -> impl ExactSizeIterator<Item = (Location, usize)> + Clone {
        self.keys.iter().map(move |&key| (key, db))
    }

    /// Many short arguments take several times their own size.
    pub fn memory(&self) -> usize {
        self.parser.memory() + self.keys.capacity() * size_of::<Location>()
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.plans.len()
    }

    /// Whether a request is quick, and so is the next, which has the same command.
    #[inline]
    pub fn is_repeated(&self, index: usize) -> bool {
        matches!(self.plans[index], Ok(Plan { is_repeated: true, .. }))
    }

    /// The command that a request names, even if it cannot run.
    pub fn command(&self, index: usize, input: &[u8]) -> Option<&'static Command> {
        command::named(self.parser.request(index, input))
    }

    /// `input` must be what the batch was filled from.
    #[inline(always)]
    pub fn call<'a>(&'a self, index: usize, input: &'a [u8]) -> Result<Call<'a>, &'a CommandError> {
        let &Plan { command, first_arg, keys: (start, end), .. } = self.plans[index].as_ref()?;
        let request = self.parser.request(index, input);
        Ok(Call { command, request, first_arg, keys: &self.keys[start..end] })
    }
}
