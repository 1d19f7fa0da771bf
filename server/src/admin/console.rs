//! All that the operator sees. Results go to standard output, as text or as one JSON document. Questions
//! and progress go to standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Read, Write};
use std::time::{Duration, Instant};

use anyhow::ensure;
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};

const REDRAW: Duration = Duration::from_millis(100);
/// Without a terminal, a long step reports this often.
const REPORT: Duration = Duration::from_secs(5);

/// A reader that has gone, as after `| head`, is no reason to leave a plan half done.
pub fn say(text: impl Display) {
    let _ = writeln!(io::stdout(), "{text}");
}

pub fn remark(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn count(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count as u64), if count == 1 { "" } else { "s" })
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|it| it.to_string())).join(", ")
}

/// Columns that are empty in every row are left out.
pub fn table<const N: usize>(header: [&str; N], rows: Vec<[String; N]>) -> String {
    let used: [bool; N] = std::array::from_fn(|at| rows.iter().any(|row| !row[at].is_empty()));
    let keep = |row: [String; N]| {
        Vec::from_iter(row.into_iter().zip(used).filter_map(|(cell, used)| used.then_some(cell)))
    };
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.set_header(keep(header.map(String::from))).add_rows(rows.into_iter().map(keep));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub fn confirm() -> anyhow::Result<()> {
    ensure!(
        io::stdin().is_terminal(),
        "nothing was changed, as there is no terminal to ask on: pass --yes to go ahead"
    );
    let mut answer = String::new();
    write!(io::stderr(), "Go ahead? [y/N] ")?;
    io::stdin().read_line(&mut answer)?;
    ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was changed");
    Ok(())
}

/// One step as it runs: a bar on a terminal, and plain lines elsewhere.
pub struct Progress {
    bar: ProgressBar,
    title: String,
    /// Words for how far the bar is, where it cannot be drawn.
    extent: fn(u64, u64) -> String,
    reported: Instant,
}

impl Progress {
    /// `slots` is how many the step moves, if any.
    pub fn start(title: String, slots: Option<usize>) -> Progress {
        let extent = |moved, all| format!("{moved}/{all} slots ");
        let template = match slots {
            Some(_) => "{prefix}\n{bar:40} {pos}/{len} slots, {eta} left {wide_msg}",
            None => "{prefix} {spinner} {wide_msg}",
        };
        Progress::new(title, slots.map(|all| all as u64), template, extent)
    }

    /// For a step that reads `bytes` through [`Progress::counting`].
    pub fn of_bytes(title: String, bytes: u64) -> Progress {
        let extent = |read, all| format!("{}/{}, ", HumanBytes(read), HumanBytes(all));
        let template = "{prefix}\n{bar:40} {bytes}/{total_bytes}, {eta} left {wide_msg}";
        Progress::new(title, Some(bytes), template, extent)
    }

    /// The same, when their number is not known.
    pub fn of_stream(title: String) -> Progress {
        Progress::new(title, None, "{prefix} {spinner} {bytes}", |_, _| String::new())
    }

    fn new(
        title: String,
        all: Option<u64>,
        template: &str,
        extent: fn(u64, u64) -> String,
    ) -> Progress {
        let bar = all.map_or_else(ProgressBar::new_spinner, ProgressBar::new);
        bar.set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
        bar.set_prefix(title.clone());
        match bar.is_hidden() {
            true => remark(&title),
            false => bar.enable_steady_tick(REDRAW),
        }
        Progress { bar, title, extent, reported: Instant::now() }
    }

    pub fn counting<R: Read>(&self, input: R) -> impl Read + use<R> {
        self.bar.wrap_read(input)
    }

    /// A line that stays, above the bar.
    pub fn remark(&self, text: impl Display) {
        self.bar.suspend(|| remark(text));
    }

    pub fn slots_left(&mut self, left: usize) {
        let all = self.bar.length().unwrap_or(0);
        self.bar.set_position(all.saturating_sub(left as u64));
    }

    /// Says what the step is waiting for, or with an empty text that it is getting on.
    pub fn waiting(&mut self, cause: String) {
        if self.bar.is_hidden() && self.reported.elapsed() >= REPORT {
            let moved = self.bar.length().map(|all| (self.extent)(self.bar.position(), all));
            remark(format!("    {}{cause}", moved.unwrap_or_default()).trim_end());
            self.reported = Instant::now();
        }
        self.bar.set_message(cause);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if !self.bar.is_hidden() {
            self.bar.finish_and_clear();
            remark(&self.title);
        }
    }
}
