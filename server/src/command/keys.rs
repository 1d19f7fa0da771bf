//! Key specifications: where a command's keys are. Locking, routing and `COMMAND` all go by them.

use std::iter::StepBy;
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
    VariableFlags,
}

#[derive(Clone, Copy, Debug)]
pub struct KeySpec {
    /// The argument where the search begins.
    pub start: usize,
    pub find: Find,
    pub step: usize,
    pub uses: &'static [KeyUse],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Find {
    /// Keys up to this many arguments after the start or, if negative, counted from the end.
    Range { last: isize },
    /// The argument at the start says how many keys follow it.
    Counted,
}

impl KeySpec {
    pub const fn at(start: usize, uses: &'static [KeyUse]) -> KeySpec {
        KeySpec::range(start, 0, uses)
    }

    /// Keys from `start` to the last argument.
    pub const fn from(start: usize, uses: &'static [KeyUse]) -> KeySpec {
        KeySpec::range(start, -1, uses)
    }

    pub const fn range(start: usize, last: isize, uses: &'static [KeyUse]) -> KeySpec {
        KeySpec { start, find: Find::Range { last }, step: 1, uses }
    }

    pub const fn counted(start: usize, uses: &'static [KeyUse]) -> KeySpec {
        KeySpec { start, find: Find::Counted, step: 1, uses }
    }

    /// Only every `step`th argument is a key.
    pub const fn step(self, step: usize) -> KeySpec {
        KeySpec { step, ..self }
    }

    /// Which arguments are keys. A count that is not valid gives none, and the handler must refuse it.
    #[inline]
    pub fn positions(&self, request: Request<'_>) -> StepBy<Range<usize>> {
        let (start, len) = (self.start, request.arg_count());
        let range = match self.find {
            Find::Range { last: last @ 0.. } => start..start + last as usize + 1,
            Find::Range { last } => start..len.saturating_add_signed(last + 1),
            Find::Counted => {
                let count = request.arg(start).and_then(parse_i64);
                let span = count.and_then(|it| usize::try_from(it).ok()?.checked_mul(self.step));
                start + 1..start + 1 + span.filter(|&span| span < len - start).unwrap_or(0)
            }
        };
        range.step_by(self.step)
    }
}
