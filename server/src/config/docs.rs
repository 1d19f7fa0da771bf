//! Keeps the reference half of `docs/configuration.md` equal to the lists of directives.

use std::{env, fs};

use super::ignored::IGNORED;
use super::setting::Change;
use super::table::{INT, SETTINGS};
use super::unsupported::UNSUPPORTED;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/configuration.md");

/// What the page says about a setting.
pub(super) struct Row {
    pub summary: &'static str,
    pub default: &'static str,
    pub accepts: fn() -> String,
}

/// Describes a range, leaving out bounds that nobody meets.
pub(super) fn range(unit: &str, min: i64, max: i64) -> String {
    match (min, max) {
        _ if min == max => format!("only {min}"),
        (0, INT..) => unit.into(),
        (_, INT..) => format!("{unit}, from {min}"),
        _ => format!("{min} to {max}"),
    }
}

pub(super) fn code_list<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words.into_iter().map(code).collect::<Vec<_>>().join(", ")
}

fn code(text: &str) -> String {
    if text.is_empty() { "`\"\"`".into() } else { format!("`{text}`") }
}

fn settings_table() -> String {
    let mut table =
        "| Directive | Default | Values | `CONFIG SET` | Meaning |\n|---|---|---|---|---|\n"
            .to_string();
    for setting in SETTINGS {
        table += &format!(
            "| {} | {} | {} | {} | {} |\n",
            code_list(setting.names.iter().copied()),
            code(setting.docs.default),
            (setting.docs.accepts)(),
            if setting.change == Change::Live { "yes" } else { "no" },
            setting.docs.summary.trim(),
        );
    }
    table
}

fn unsupported_table() -> String {
    let mut table = "| Directive | Accepted value | Not supported |\n|---|---|---|\n".to_string();
    for directive in UNSUPPORTED {
        table += &format!(
            "| {} | {} | {} |\n",
            code_list(directive.names.iter().copied()),
            directive.default.map_or("none".into(), code),
            directive.feature,
        );
    }
    table
}

fn ignored_list() -> String {
    let names: Vec<_> = IGNORED.iter().flat_map(|ignored| ignored.names).copied().collect();
    let lines: Vec<_> = names.chunks(4).map(|line| code_list(line.iter().copied())).collect();
    lines.join(",\n") + "\n"
}

/// Replaces what lies between a section's two markers.
fn fill(page: &str, section: &str, content: &str) -> String {
    let (start, end) = (format!("<!-- generated: {section} -->\n"), "<!-- end -->");
    let (before, rest) = page.split_once(&start).expect("the section has a start marker");
    let (_, after) = rest.split_once(end).expect("the section has an end marker");
    format!("{before}{start}\n{content}\n{end}{after}")
}

#[test]
fn the_page_is_current() {
    let page = fs::read_to_string(PAGE).unwrap();
    let fresh = fill(&page, "settings", &settings_table());
    let fresh = fill(&fresh, "unsupported", &unsupported_table());
    let fresh = fill(&fresh, "ignored", &ignored_list());
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, fresh).unwrap();
    } else {
        assert!(page == fresh, "docs/configuration.md is stale: rerun with UPDATE_DOCS=1");
    }
}
