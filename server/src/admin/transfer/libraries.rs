//! Function libraries, which belong to no slot: every primary of the target gets all of them.

use std::collections::BTreeSet;

use anyhow::Context;

use super::site::{Site, is_final};
use crate::admin::endpoint::Endpoint;
use crate::admin::value::Value;

/// Their sources.
pub type Libraries = BTreeSet<Vec<u8>>;

/// All that any primary has.
pub fn of(site: &mut Site) -> anyhow::Result<Libraries> {
    Ok(site.on_each(list)?.into_values().flatten().map(|(_, code)| code).collect())
}

/// Each library's name and source.
fn list(site: &mut Site, node: &Endpoint) -> anyhow::Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let libraries = match site.call(node, &["FUNCTION", "LIST", "WITHCODE"]) {
        // Functions came with Redis 7.
        Err(error) if format!("{error:#}").contains("unknown command") => return Ok(vec![]),
        reply => reply?.into_items(),
    };
    let parse = |library: Value| {
        let fields = library.into_items();
        let field = |name: &[u8]| {
            fields.chunks(2).find_map(|pair| match pair {
                [Value::Text(this), Value::Text(text)] if this == name => Some(text.clone()),
                _ => None,
            })
        };
        field(b"library_name").zip(field(b"library_code"))
    };
    let parsed: Option<_> = libraries.into_iter().map(parse).collect();
    parsed.with_context(|| format!("{node}: its FUNCTION LIST has an unexpected form"))
}

/// Loads those that are missing and, unless `keeps_others`, deletes the rest. Returns what was refused.
pub fn install(
    target: &mut Site,
    wanted: &Libraries,
    keeps_others: bool,
) -> anyhow::Result<BTreeSet<String>> {
    let refusals = target.on_each(|site, node| {
        let (present, mut refusals) = (list(site, node)?, vec![]);
        for (name, _) in present.iter().filter(|(_, code)| !keeps_others && !wanted.contains(code))
        {
            site.call(node, &[b"FUNCTION", &b"DELETE"[..], name])?;
        }
        for code in wanted.iter().filter(|&code| !present.iter().any(|(_, it)| it == code)) {
            match site.call(node, &[b"FUNCTION", &b"LOAD"[..], b"REPLACE", code]) {
                Err(error) if is_final(&error) => {
                    refusals.push(format!("{} was refused: {}", title(code), error.root_cause()));
                }
                loaded => _ = loaded?,
            }
        }
        Ok(refusals)
    })?;
    Ok(refusals.into_values().flatten().collect())
}

/// Words for each library that some primary of the target lacks, or should not have.
pub fn compare(
    target: &mut Site,
    wanted: &Libraries,
    keeps_others: bool,
) -> anyhow::Result<BTreeSet<String>> {
    let mut differences = BTreeSet::new();
    for present in target.on_each(list)?.into_values() {
        let present = Libraries::from_iter(present.into_iter().map(|(_, code)| code));
        for code in wanted.difference(&present) {
            differences.insert(format!("{} is missing from the target", title(code)));
        }
        for code in present.difference(wanted).filter(|_| !keeps_others) {
            differences.insert(format!("{} is only in the target", title(code)));
        }
    }
    Ok(differences)
}

fn title(code: &[u8]) -> String {
    let first_line = code.split(|&byte| byte == b'\n').next().unwrap_or_default();
    format!("the library \"{}\"", first_line.trim_ascii().escape_ascii())
}
