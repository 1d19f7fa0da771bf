//! One command's entry in `COMMAND INFO` and in `COMMAND DOCS`, shaped as Redis shapes them.

use crate::command::*;

pub(super) fn write_info(command: &Command, reply: Reply<'_>) -> Replied {
    let range = KeyRange::of(command.keys);
    let flags = command.flags.iter().map(|flag| flag.name());
    reply.array(|entry| {
        entry.item().bulk(command.name);
        entry.item().integer(match command.arity {
            Arity::Exactly(count) => count as i64,
            Arity::AtLeast(count) => -(count as i64),
        });
        write_words(flags.chain(range.movable.then_some("movablekeys")), entry.item());
        entry.item().integer(range.first);
        entry.item().integer(range.last);
        entry.item().integer(range.step);
        write_words(command.categories().map(|name| format!("@{name}")), entry.item());
        entry.item().set(|tips| {
            for tip in command.tips {
                tips.item().bulk(tip);
            }
        });
        entry.item().set(|specs| {
            for spec in command.keys {
                write_key_spec(spec, specs.item());
            }
        });
        match command.subcommands {
            [] => entry.item().set(|_| {}),
            subcommands => entry.item().array(|items| {
                for subcommand in subcommands {
                    write_info(subcommand, items.item());
                }
            }),
        };
    })
}

/// The keys as one range, for clients older than key specs.
#[derive(Default)]
struct KeyRange {
    first: i64,
    /// Counted from the end if negative.
    last: i64,
    step: i64,
    /// The range does not hold all the keys.
    movable: bool,
}

impl KeyRange {
    fn of(specs: &[KeySpec]) -> KeyRange {
        let mut range = KeyRange::default();
        for spec in specs {
            let last = match spec.find {
                Find::Range { last } => last,
                Find::Maybe(_) => 0,
                _ => {
                    range.movable = true;
                    continue;
                }
            };
            let (first, step) = (spec.start as i64, spec.step as i64);
            let last = if last < 0 { last as i64 } else { first + last as i64 };
            if range.first == 0 {
                range = KeyRange { first, last, step, ..range };
            } else if (range.step, step) == (1, 1) && first == range.last + 1 {
                range.last = last;
            } else {
                range.movable = true;
            }
        }
        range
    }
}

fn write_key_spec(spec: &KeySpec, reply: Reply<'_>) -> Replied {
    let step = ("keystep", spec.step as i64);
    reply.map(|map| {
        write_uses(spec.uses, map.field("flags"));
        match spec.find {
            Find::Keyword { keyword, .. } | Find::Rest { keyword, .. } => {
                map.field("begin_search").map(|search| {
                    search.field("type").bulk("keyword");
                    search.field("spec").map(|fields| {
                        fields.field("keyword").bulk(keyword);
                        let from_end = matches!(spec.find, Find::Rest { .. });
                        fields.field("startfrom").integer(if from_end {
                            -2
                        } else {
                            spec.start as i64
                        });
                    });
                })
            }
            Find::Unknown(_) => write_search("unknown", &[], map.field("begin_search")),
            _ => write_search("index", &[("index", spec.start as i64)], map.field("begin_search")),
        };
        let (kind, fields) = match spec.find {
            Find::Range { last } => ("range", &[("lastkey", last as i64), step, ("limit", 0)][..]),
            Find::Keyword { last, limit, .. } => {
                ("range", &[("lastkey", last as i64), step, ("limit", limit as i64)][..])
            }
            Find::Rest { .. } => ("range", &[("lastkey", -1), step, ("limit", 0)][..]),
            Find::Maybe(_) => ("range", &[("lastkey", 0), step, ("limit", 0)][..]),
            Find::Counted => ("keynum", &[("keynumidx", 0), ("firstkey", 1), step][..]),
            Find::Unknown(_) => ("unknown", &[][..]),
        };
        write_search(kind, fields, map.field("find_keys"));
    })
}

fn write_search(kind: &str, fields: &[(&str, i64)], reply: Reply<'_>) -> Replied {
    reply.map(|search| {
        search.field("type").bulk(kind);
        search.field("spec").map(|spec| {
            for &(name, value) in fields {
                spec.field(name).integer(value);
            }
        });
    })
}

pub(super) fn write_uses(uses: &[KeyUse], reply: Reply<'_>) -> Replied {
    write_words(uses.iter().map(|it| it.name()), reply)
}

fn write_words(words: impl Iterator<Item = impl AsRef<str>>, reply: Reply<'_>) -> Replied {
    reply.set(|set| {
        for word in words {
            set.item().status(word.as_ref());
        }
    })
}

pub(super) fn write_docs(command: &Command, group: &str, reply: Reply<'_>) -> Replied {
    reply.map(|docs| {
        docs.field("summary").bulk(command.summary);
        docs.field("since").bulk(command.since);
        docs.field("group").bulk(group);
        if !command.args.is_empty() {
            let mut specs = (0..command.keys.len())
                .chain(std::iter::repeat(command.keys.len().saturating_sub(1)));
            write_args(command.args, &mut specs, docs.field("arguments"));
        }
        if !command.subcommands.is_empty() {
            docs.field("subcommands").map(|map| {
                for subcommand in command.subcommands {
                    write_docs(subcommand, group, map.field(subcommand.name));
                }
            });
        }
    })
}

/// `specs` gives the index of each key argument's spec in turn. The last spec may cover several.
fn write_args(args: &[Arg], specs: &mut dyn Iterator<Item = usize>, reply: Reply<'_>) -> Replied {
    reply.array(|items| {
        for arg in args {
            write_arg(arg, specs, items.item());
        }
    })
}

fn write_arg(arg: &Arg, specs: &mut dyn Iterator<Item = usize>, reply: Reply<'_>) -> Replied {
    let name = arg.name.to_ascii_lowercase();
    let parts = match arg.kind {
        ArgKind::OneOf(parts) | ArgKind::Block(parts) => Some(parts),
        _ => None,
    };
    reply.map(|map| {
        map.field("name").bulk(&name);
        map.field("type").bulk(arg.kind.name());
        if parts.is_none() {
            map.field("display_text").bulk(&name);
        }
        if let ArgKind::Key = arg.kind {
            map.field("key_spec_index").count(specs.next().unwrap_or_default());
        }
        if let Some(token) = arg.token {
            map.field("token").bulk(token);
        }
        if arg.optional || arg.multiple {
            let flags = [arg.optional.then_some("optional"), arg.multiple.then_some("multiple")];
            write_words(flags.into_iter().flatten(), map.field("flags"));
        }
        if let Some(parts) = parts {
            write_args(parts, specs, map.field("arguments"));
        }
    })
}
