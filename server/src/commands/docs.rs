//! Keeps the list in `docs/commands.md` equal to the command table.

use std::collections::BTreeMap;
use std::{env, fs};

use super::FAMILIES;
use crate::command::{Command, Handler};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/commands.md");
/// Everything after this line is generated.
const MARKER: &str = "<!-- generated: commands -->\n";

fn with_subcommands(commands: &[Command]) -> impl Iterator<Item = &Command> {
    commands.iter().flat_map(|command| std::iter::once(command).chain(command.subcommands))
}

fn tables() -> String {
    let mut text = String::new();
    let mut groups = BTreeMap::<_, Vec<&Command>>::new();
    for family in FAMILIES {
        groups.entry(family.group).or_default().extend(with_subcommands(family.commands));
    }
    for (group, mut commands) in groups {
        let (initial, rest) = group.split_at(1);
        text += &format!(
            "\n## {}{rest}\n\n| Command | What it does |\n|---|---|\n",
            initial.to_uppercase()
        );
        commands.retain(|command| !matches!(command.handler, Handler::Container));
        commands.sort_by_key(|command| command.name);
        for command in commands {
            text +=
                &format!("| `{}` | {} |\n", command.usage().replace('|', "\\|"), command.summary);
        }
    }
    text
}

#[test]
fn the_page_is_current() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (introduction, _) = page.split_once(MARKER).expect("the page has its marker");
    let fresh = format!("{introduction}{MARKER}{}", tables());
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, fresh).unwrap();
    } else {
        assert!(page == fresh, "docs/commands.md is stale: rerun with UPDATE_DOCS=1");
    }
}

#[test]
fn every_command_has_a_summary() {
    for command in FAMILIES.iter().flat_map(|family| with_subcommands(family.commands)) {
        assert!(command.summary.ends_with('.'), "{} needs a sentence", command.name);
    }
}
