//! Reading fields without knowing their names: at random, or a page at a time.

use super::bulk;
use crate::command::*;
use crate::commands::cursor::{self, Options, Page};
use crate::commands::sampling::Count;
use crate::keyspace::Db;
use crate::types::hash::Field;

pub const HRANDFIELD: Command = Command::new("hrandfield", hrandfield)
    .summary("Returns fields picked at random, which may repeat if the count is negative.")
    .since("6.2.0")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .tips(&["nondeterministic_output"])
    .args(&[
        Arg::key("key"),
        Arg::block("options", &[Arg::integer("count"), Arg::token("WITHVALUES").optional()])
            .optional(),
    ]);

fn hrandfield(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let key = args.bytes()?;
    if args.is_empty() {
        return Ok(match pick(db, key, Count::Repeating(1), |_| 0)?.first() {
            Some(field) => bulk(reply, field.name),
            None => reply.null(),
        });
    }
    let (count, with_values) = (Count::parse(&mut args)?, args.keyword("WITHVALUES"));
    args.end()?;
    if with_values {
        count.check_for_pairs()?;
    }
    let size = |it: Field<'_>| it.name.size() + if with_values { it.value.size() } else { 0 };
    let picked = pick(db, key, count, size)?;
    Ok(reply.array(|items| {
        for field in picked {
            match with_values {
                true => field.name.with_bytes(|name| bulk(items.pair(name), field.value)),
                false => bulk(items.item(), field.name),
            };
        }
    }))
}

fn pick<'a>(
    db: &'a mut Db<'_>,
    key: &[u8],
    count: Count,
    size: impl Fn(Field<'_>) -> usize,
) -> Result<Vec<Field<'a>>, CommandError> {
    db.expire_all_fields(key);
    let hash = db.read_hash(key, [])?;
    let len = hash.len();
    // A table cannot be probed while a replica hides some of its fields.
    if let Some(table) = hash.table().filter(|table| table.len() == len) {
        let entries = count.in_table(table, |entry| size(Field::of(entry)))?;
        return Ok(entries.into_iter().map(Field::of).collect());
    }
    let mut fields = Vec::with_capacity(len);
    hash.for_each(|field| fields.push(field));
    count.by_index(len, |index| fields[index], size)
}

pub const HSCAN: Command = Command::new("hscan", hscan)
    .summary("Returns a page of fields with their values, and the cursor for the next.")
    .since("2.8.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .tips(&["nondeterministic_output"])
    .args(&[
        Arg::key("key"),
        cursor::CURSOR,
        cursor::MATCH,
        cursor::COUNT,
        Arg::token("NOVALUES").optional(),
    ]);

fn hscan(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, cursor) = (args.bytes()?, cursor::parse(&mut args)?);
    let (hash, mut page, mut names_only) = (db.read_hash(key, [])?, Page::default(), false);
    if !hash.exists() {
        return Ok(page.reply(0, reply));
    }
    let options = Options::parse_with(args, |args| {
        let is_given = args.keyword("NOVALUES");
        names_only |= is_given;
        Ok(is_given)
    })?;
    let mut add = |field: Field<'_>| {
        field.name.with_bytes(|name| page.push(name));
        if !names_only {
            field.value.with_bytes(|value| page.push(value));
        }
    };
    let mut next = 0;
    match hash.table() {
        Some(table) => {
            next = options.scan(table, cursor, |entry| {
                Some(Field::of(entry))
                    .filter(|field| hash.shows(field))
                    .into_iter()
                    .for_each(&mut add);
            });
        }
        None => hash.for_each(|field| {
            if field.name.with_bytes(|name| options.matches(name)) {
                add(field);
            }
        }),
    }
    Ok(page.reply(next, reply))
}
