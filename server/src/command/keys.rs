//! Key specifications: where a command's keys are. Locking, routing and `COMMAND` all go by them.

use std::ops::Range;

use slotraft_proto::number::parse_i64;
use slotraft_proto::request::Request;

/// What a command does with a key, in the order that `COMMAND` lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyUse {
    Ro,
    Rw,
    Ow,
    Rm,
    Access,
    Update,
    Insert,
    Delete,
    /// It only routes the command, as a shard channel does.
    NotKey,
    Incomplete,
    VariableFlags,
}

#[derive(Clone, Copy, Debug)]
pub struct KeySpec {
    /// The argument where the search begins.
    pub start: usize,
    pub find: Find,
    pub step: usize,
    pub uses: &'static [KeyUse],
    /// Whether a call may also touch keys that it does not name. It then runs as if it named none.
    pub roams: Option<fn(Request<'_>) -> bool>,
}

#[derive(Clone, Copy, Debug)]
pub enum Find {
    /// Keys up to this many arguments after the start or, if negative, counted from the end.
    Range { last: isize },
    /// The argument at the start says how many keys follow it.
    Counted,
    /// Keys that follow a keyword. The other fields describe them to clients, whom a value that spells
    /// the keyword can fool, so the server goes by `locate` alone.
    Keyword { keyword: &'static str, last: isize, limit: usize, locate: Locate },
    /// All that follow a keyword, which clients look for from the end.
    Rest { keyword: &'static str, locate: Locate },
    /// The argument at the start, unless `locate` gives none.
    Maybe(Locate),
    /// Keys that cannot be described to clients, who must ask `COMMAND GETKEYS`.
    Unknown(Locate),
}

/// Gives the positions of the keys that the handler will use, which must lie within the request.
pub type Locate = fn(Request<'_>) -> Range<usize>;

impl KeySpec {
    const fn new(start: usize, find: Find, uses: &'static [KeyUse]) -> KeySpec {
        KeySpec { start, find, step: 1, uses, roams: None }
    }

    pub const fn at(start: usize, uses: &'static [KeyUse]) -> KeySpec {
        KeySpec::range(start, 0, uses)
    }

    /// Keys from `start` to the last argument.
    pub const fn from(start: usize, uses: &'static [KeyUse]) -> KeySpec {
        KeySpec::range(start, -1, uses)
    }

    pub const fn range(start: usize, last: isize, uses: &'static [KeyUse]) -> KeySpec {
        KeySpec::new(start, Find::Range { last }, uses)
    }

    pub const fn counted(start: usize, uses: &'static [KeyUse]) -> KeySpec {
        KeySpec::new(start, Find::Counted, uses)
    }

    /// The key after `keyword`, which stands at `start` or later.
    pub const fn after(
        keyword: &'static str,
        start: usize,
        locate: Locate,
        uses: &'static [KeyUse],
    ) -> KeySpec {
        KeySpec::new(start, Find::Keyword { keyword, last: 0, limit: 0, locate }, uses)
    }

    /// The first half of all the arguments after `keyword`.
    pub const fn half_after(
        keyword: &'static str,
        start: usize,
        locate: Locate,
        uses: &'static [KeyUse],
    ) -> KeySpec {
        KeySpec::new(start, Find::Keyword { keyword, last: -1, limit: 2, locate }, uses)
    }

    pub const fn rest_after(
        keyword: &'static str,
        locate: Locate,
        uses: &'static [KeyUse],
    ) -> KeySpec {
        KeySpec::new(0, Find::Rest { keyword, locate }, uses)
    }

    pub const fn maybe_at(start: usize, locate: Locate, uses: &'static [KeyUse]) -> KeySpec {
        KeySpec::new(start, Find::Maybe(locate), uses)
    }

    pub const fn unknown(locate: Locate, uses: &'static [KeyUse]) -> KeySpec {
        KeySpec::new(0, Find::Unknown(locate), uses)
    }

    /// Each of a command's specs that can find a key needs the same test.
    pub const fn roaming_if(self, roams: fn(Request<'_>) -> bool) -> KeySpec {
        KeySpec { roams: Some(roams), ..self }
    }

    /// Only every `step`th argument is a key.
    pub const fn step(self, step: usize) -> KeySpec {
        KeySpec { step, ..self }
    }

    /// The arguments to lock and route by.
    #[inline(always)]
    pub fn positions(&self, request: Request<'_>) -> impl Iterator<Item = usize> + use<> {
        let roams = self.roams.is_some_and(|roams| roams(request));
        self.stepped(if roams { 0..0 } else { self.span(request) })
    }

    /// Which arguments are keys. A count that is not valid gives none, and the handler must refuse it.
    pub fn named(&self, request: Request<'_>) -> impl Iterator<Item = usize> + use<> {
        self.stepped(self.span(request))
    }

    /// `step_by` would divide.
    #[inline(always)]
    fn stepped(&self, span: Range<usize>) -> impl Iterator<Item = usize> + use<> {
        let step = self.step;
        (0..).map(move |number| span.start + number * step).take_while(move |&at| at < span.end)
    }

    #[inline(always)]
    fn span(&self, request: Request<'_>) -> Range<usize> {
        let (start, len) = (self.start, request.arg_count());
        match self.find {
            Find::Range { last: last @ 0.. } => start..start + last as usize + 1,
            Find::Range { last } => start..len.saturating_add_signed(last + 1),
            Find::Counted => {
                let count = request.arg(start).and_then(parse_i64);
                let span = count.and_then(|it| usize::try_from(it).ok()?.checked_mul(self.step));
                start + 1..start + 1 + span.filter(|&span| span < len - start).unwrap_or(0)
            }
            Find::Keyword { locate, .. }
            | Find::Rest { locate, .. }
            | Find::Maybe(locate)
            | Find::Unknown(locate) => locate(request),
        }
    }
}
