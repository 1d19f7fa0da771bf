//! `CLUSTERSCAN`: one cursor for the whole cluster, with `SCAN`'s guarantee through failovers and moves.
//!
//! A cursor is `mark-{tag}-hash`. The tag routes it to its slot like a key. The hash means something only
//! to the process that made it, and only while no keys have come to the slot from elsewhere; the mark
//! stands for both, and where it does not fit, the slot is scanned again from its start.
//!
//! A slot that is moving key by key is scanned at its source and then, through `ASK`, at its target. Keys
//! move only that way, so none is missed. Cursors for the second half carry the move's ticket.

use std::sync::LazyLock;

use slotraft_cluster::moves::{Part, Ticket};
use slotraft_proto::slot::{SLOT_COUNT, Slot, hash_tag};

use super::parse_slot;
use crate::command::*;
use crate::commands::cursor::{self, Options, Page};
use crate::commands::key::only_slot;
use crate::keyspace::{Db, SlotData};
use crate::table::{self, Entry};
use crate::value::Kind;

/// How many slots one call looks into at most.
const MAX_SLOTS: usize = 1024;
const KINDS: [Kind; 6] =
    [Kind::String, Kind::List, Kind::Set, Kind::SortedSet, Kind::Hash, Kind::Stream];

const INVALID_CURSOR: CommandError = CommandError::fixed("ERR Invalid cursor");
const SLOT_TWICE: CommandError = CommandError::fixed("ERR SLOT option can only be specified once");
const OTHER_SLOT: CommandError = CommandError::fixed("ERR Cursor slot mismatch with SLOT argument");

/// For each slot, the least number whose digits hash to it.
static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let (mut tags, mut missing) = (vec![None; SLOT_COUNT], SLOT_COUNT);
    for number in 0.. {
        let tag = &mut tags[Slot::of_key(itoa::Buffer::new().format(number).as_bytes()).index()];
        missing -= usize::from(tag.is_none());
        tag.get_or_insert(number);
        if missing == 0 {
            break;
        }
    }
    tags.into_iter().flatten().collect()
});

pub const CLUSTERSCAN: Command = Command::new("clusterscan", clusterscan)
    .summary("Lists some of the cluster's keys, with a cursor that leads to the rest, on any node.")
    .since("9.1.0")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Keyspace])
    .keys(&[KeySpec::at(1, &[KeyUse::NotKey])])
    .tips(&["nondeterministic_output", "request_policy:special", "response_policy:special"])
    .args(&[
        Arg::string("cursor"),
        cursor::MATCH,
        cursor::COUNT,
        Arg::string("type").after("TYPE").optional(),
        Arg::integer("slot").after("SLOT").optional(),
    ]);

#[derive(Clone, Copy)]
struct Cursor {
    mark: u64,
    /// Of the move whose target is being scanned.
    ticket: Option<Ticket>,
    slot: Slot,
    hash: u64,
}

impl Cursor {
    fn start(slot: Slot) -> Cursor {
        Cursor { mark: 0, ticket: None, slot, hash: 0 }
    }

    fn parse(text: &[u8]) -> Option<Cursor> {
        let (head, rest) = str::from_utf8(text).ok()?.split_once("-{")?;
        let (hash, slot) = (rest.rsplit_once("}-")?.1.parse().ok()?, Slot::of_key(text));
        let (mark, ticket) = head.split_once('.').unwrap_or((head, ""));
        // A mark that some other server made is like any that does not fit.
        let mark = u64::from_str_radix(mark, 16).unwrap_or(0);
        hash_tag(text).map(|_| Cursor { mark, ticket: ticket.parse().ok().map(Ticket), slot, hash })
    }

    fn text(self) -> String {
        let ticket = self.ticket.map(|ticket| format!(".{}", ticket.0)).unwrap_or_default();
        format!("{:x}{ticket}-{{{}}}-{}", self.mark, TAGS[self.slot.index()], self.hash)
    }
}

pub fn is_for_target(cursor: &[u8], part: Part) -> bool {
    Cursor::parse(cursor).and_then(|it| it.ticket).is_some_and(|it| Some(it) == part.ticket())
}

fn clusterscan(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    if !db.config().cluster_enabled {
        return Err(CommandError::NO_CLUSTER);
    }
    let (text, mut kind, mut only) = (args.bytes()?, None, None);
    let options = Options::parse_with(args, |args| {
        if args.keyword("TYPE") {
            kind = Some(parse_kind(args.bytes()?)?);
        } else if !args.keyword("SLOT") {
            return Ok(false);
        } else if only.replace(parse_slot(args.bytes()?)?).is_some() {
            return Err(SLOT_TWICE);
        }
        Ok(true)
    })?;
    let (mut page, matched) = (Page::default(), options.pattern.and_then(only_slot));
    let next = if text == b"0" {
        let is_possible = only.zip(matched).is_none_or(|(one, other)| one == other);
        only.or(matched).or(Slot::new(0)).filter(|_| is_possible).map(Cursor::start)
    } else {
        let cursor = Cursor::parse(text).ok_or(INVALID_CURSOR)?;
        if only.is_some_and(|slot| slot != cursor.slot) {
            return Err(OTHER_SLOT);
        }
        let (now, goes_on) = (db.now(), only.or(matched).is_none());
        scan(db, cursor, options.count, goes_on, |entry| {
            if entry.deadline().is_none_or(|deadline| deadline >= now)
                && kind.is_none_or(|kind| kind == entry.value().kind())
                && options.matches(entry.key())
            {
                page.push(entry.key());
            }
        })
    };
    Ok(page.reply_with(&next.map_or("0".into(), Cursor::text), reply))
}

fn parse_kind(name: &[u8]) -> Result<Kind, CommandError> {
    let kind = KINDS.into_iter().find(|kind| name.eq_ignore_ascii_case(kind.name().as_bytes()));
    let name = String::from_utf8_lossy(name);
    kind.ok_or_else(|| CommandError::general(format_args!("unknown type name '{name}'")))
}

/// Scans the cursor's slot and, if it `goes_on`, those after it that this node serves just as well.
fn scan(
    db: &mut Db<'_>,
    cursor: Cursor,
    mut budget: usize,
    goes_on: bool,
    mut visit: impl FnMut(&Entry),
) -> Option<Cursor> {
    let mut next = scan_slot(db.slot(cursor.slot), cursor, &mut budget, &mut visit);
    let later = Slot::all().skip(cursor.slot.index() + 1).filter(|_| goes_on);
    for (count, slot) in (1..).zip(later) {
        if next.is_some() {
            break;
        }
        let (start, has_room) = (Cursor::start(slot), budget > 0 && count < MAX_SLOTS);
        let scan_there = |data: &SlotData| scan_slot(data, start, &mut budget, &mut visit);
        let scanned = has_room.then(|| db.read_also(cursor.slot, slot, scan_there));
        next = scanned.flatten().unwrap_or(Some(start));
    }
    next
}

/// Returns where to go on within the slot, unless that is done.
fn scan_slot(
    data: &SlotData,
    cursor: Cursor,
    budget: &mut usize,
    visit: impl FnMut(&Entry),
) -> Option<Cursor> {
    let (part, mark) = (data.door.part(), table::hash(&data.door.turns().to_le_bytes()));
    let ticket = cursor.ticket.filter(|&ticket| part == Part::Importing(ticket));
    if ticket.is_none() && matches!(part, Part::Importing(_)) {
        return Some(Cursor::start(cursor.slot));
    }
    let from = if (cursor.mark, cursor.ticket) == (mark, ticket) { cursor.hash } else { 0 };
    match (data.shelf(0).and_then(|shelf| shelf.table.scan(from, budget, visit)), part) {
        (Some(hash), _) => Some(Cursor { mark, ticket, hash, ..cursor }),
        (None, Part::Migrating(it)) => {
            Some(Cursor { ticket: Some(it), ..Cursor::start(cursor.slot) })
        }
        (None, _) => None,
    }
}
