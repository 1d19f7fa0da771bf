//! The arguments of `SORT`. Its key specs and its handler both read them here, so they agree on what
//! must be locked.

use std::ops::Range;

use slotraft_proto::request::Request;
use slotraft_proto::slot::Slot;

use super::pattern::{Pattern, only_slot};
use crate::command::{Args, CommandError};

#[derive(Default)]
pub struct Query<'a> {
    pub key: &'a [u8],
    pub by: Option<Pattern<'a>>,
    /// Some `BY` had no `*`, which asks for the collection's own order.
    pub unsorted: bool,
    pub descending: bool,
    pub alphabetic: bool,
    pub gets: Vec<Pattern<'a>>,
    /// The offset and the count.
    limit: Option<(i64, i64)>,
    /// Which argument is the destination.
    pub store: Option<usize>,
    /// Whether a pattern may name keys outside the key's slot.
    pub roams: bool,
}

impl<'a> Query<'a> {
    pub fn parse(request: Request<'a>, in_cluster: bool) -> Result<Query<'a>, CommandError> {
        let (mut args, may_store) =
            (Args::new(request, 1), request.name().eq_ignore_ascii_case(b"sort"));
        let mut query = Query { key: args.bytes()?, ..Query::default() };
        while !args.is_empty() {
            if let Some(descending) = args.choice(&[("ASC", false), ("DESC", true)]) {
                query.descending = descending;
            } else if args.len() > 2 && args.keyword("LIMIT") {
                query.limit = Some((args.integer()?, args.integer()?));
            } else if may_store && args.keyword("STORE") {
                query.store = Some(request.arg_count() - args.len());
                args.bytes()?;
            } else if args.keyword("BY") {
                match args.bytes()? {
                    text if text.contains(&b'*') => {
                        query.by = Some(query.admit("BY", text, in_cluster)?);
                    }
                    _ => query.unsorted = true,
                }
            } else if args.keyword("GET") {
                let pattern = query.admit("GET", args.bytes()?, in_cluster)?;
                query.gets.push(pattern);
            } else if !args.flag("ALPHA", &mut query.alphabetic) {
                return Err(CommandError::SYNTAX);
            }
        }
        Ok(query)
    }

    fn admit(
        &mut self,
        option: &str,
        text: &'a [u8],
        in_cluster: bool,
    ) -> Result<Pattern<'a>, CommandError> {
        let (pattern, strays) =
            (Pattern::parse(text), only_slot(text) != Some(Slot::of_key(self.key)));
        if in_cluster && strays && !matches!(pattern, Pattern::Element) {
            return Err(CommandError::general(format_args!(
                "{option} option of SORT denied in Cluster mode when keys formed by the pattern \
                 may be in different slots."
            )));
        }
        self.roams |= strays && matches!(pattern, Pattern::Key { .. });
        Ok(pattern)
    }

    /// The places that `LIMIT` keeps among `len` elements. A negative count keeps all that follow.
    pub fn window(&self, len: usize) -> Range<usize> {
        let Some((offset, count)) = self.limit else { return 0..len };
        let start = usize::try_from(offset).unwrap_or(0).min(len);
        start..start + usize::try_from(count).unwrap_or(len).min(len - start)
    }
}

/// A request that does not parse touches no key, so it needs neither this nor [`destination`].
pub fn roams(request: Request<'_>) -> bool {
    Query::parse(request, false).is_ok_and(|query| query.roams)
}

pub fn destination(request: Request<'_>) -> Range<usize> {
    Query::parse(request, false).ok().and_then(|query| query.store).map_or(0..0, |at| at..at + 1)
}
