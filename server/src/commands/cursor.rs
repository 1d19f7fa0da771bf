//! What `SCAN`, `SSCAN`, `HSCAN` and `ZSCAN` share: the cursor, the options and the reply.
//!
//! The commands that scan one key check in this order: the cursor, the key's type, the options. A
//! missing key gives an empty last page whatever the options are, and a packed value is one page.

use slotraft_proto::glob;

use crate::command::*;
use crate::table::{Entry, Table};

const INVALID_CURSOR: CommandError = CommandError::fixed("ERR invalid cursor");
const TOO_COMPLEX: CommandError = CommandError::fixed("ERR pattern too complex");
const ONLY_FOR_HSCAN: CommandError =
    CommandError::fixed("ERR NOVALUES option can only be used in HSCAN");

const DEFAULT_COUNT: usize = 10;
/// A cursor into a table is a hash without this many low bits, which no table comes to use. That
/// keeps it below 2^53, as some clients need.
const DROPPED_BITS: u32 = 12;

pub const CURSOR: Arg = Arg::integer("cursor");
pub const MATCH: Arg = Arg::new("pattern", ArgKind::Pattern).after("MATCH").optional();
pub const COUNT: Arg = Arg::integer("count").after("COUNT").optional();

pub fn parse(args: &mut Args<'_>) -> Result<u64, CommandError> {
    let text = str::from_utf8(args.bytes()?.trim_ascii_start()).ok();
    text.and_then(|text| text.parse().ok()).ok_or(INVALID_CURSOR)
}

/// Refuses a pattern that would take too long to match.
pub fn pattern(text: &[u8]) -> Result<&[u8], CommandError> {
    if glob::is_too_complex(text) { Err(TOO_COMPLEX) } else { Ok(text) }
}

pub struct Options<'a> {
    /// About how many items to look at.
    pub count: usize,
    pub pattern: Option<&'a [u8]>,
}

impl<'a> Options<'a> {
    pub fn parse(args: Args<'a>) -> Result<Options<'a>, CommandError> {
        Options::parse_with(args, |_| Ok(false))
    }

    /// `take_own` takes the next option if it is one of the command's own, and says whether it was.
    pub fn parse_with(
        mut args: Args<'a>,
        mut take_own: impl FnMut(&mut Args<'a>) -> Result<bool, CommandError>,
    ) -> Result<Options<'a>, CommandError> {
        let mut options = Options { count: DEFAULT_COUNT, pattern: None };
        while !args.is_empty() {
            if args.keyword("COUNT") {
                let count = usize::try_from(args.integer()?).ok().filter(|&count| count > 0);
                options.count = count.ok_or(CommandError::SYNTAX)?;
            } else if args.keyword("MATCH") {
                options.pattern = Some(pattern(args.bytes()?)?);
            } else if !take_own(&mut args)? {
                let is_known = args.keyword("NOVALUES");
                return Err(if is_known { ONLY_FOR_HSCAN } else { CommandError::SYNTAX });
            }
        }
        Ok(options)
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.pattern.is_none_or(|pattern| glob::matches(pattern, name))
    }

    /// Visits the matching entries of one page. Returns the next cursor, which is 0 at the end.
    pub fn scan(&self, table: &Table, cursor: u64, mut visit: impl FnMut(&Entry)) -> u64 {
        let mut budget = self.count;
        let next = table.scan(cursor << DROPPED_BITS, &mut budget, |entry| {
            if self.matches(entry.key()) {
                visit(entry);
            }
        });
        next.map_or(0, |hash| hash >> DROPPED_BITS)
    }
}

/// Holds a page's strings back, because the next cursor comes first in the reply but is known last.
#[derive(Default)]
pub struct Page {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Page {
    pub fn push(&mut self, string: &[u8]) {
        self.bytes.extend_from_slice(string);
        self.ends.push(self.bytes.len());
    }

    pub fn reply(self, next: u64, reply: Reply<'_>) -> Replied {
        self.reply_with(itoa::Buffer::new().format(next), reply)
    }

    pub fn reply_with(self, next: &str, reply: Reply<'_>) -> Replied {
        let starts = std::iter::once(&0).chain(&self.ends);
        let strings = starts.zip(&self.ends).map(|(&start, &end)| &self.bytes[start..end]);
        reply.array(|items| {
            items.item().bulk(next);
            items.item().bulks(strings);
        })
    }
}
