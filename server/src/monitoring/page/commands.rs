//! The commands that a lone server has run most, which it shows in place of shards.

use std::cmp::Reverse;
use std::time::Duration;

use maud::{Markup, html};

use super::units::number;
use crate::stats::Stats;

const COMMANDS_SHOWN: usize = 12;

pub fn busiest(stats: &Stats) -> Markup {
    let ledger = stats.ledger();
    let mut commands = Vec::from_iter(ledger.commands());
    commands.sort_by_key(|it| Reverse(it.calls));
    html! {
        section.scrolls { table {
            thead { tr {
                th { "Command" }
                @for title in ["Calls", "Errors", "Median", "99th percentile"] { th.figure { (title) } }
            } }
            @for it in commands.iter().take(COMMANDS_SHOWN) {
                tr {
                    th.address scope="row" { (it.name) }
                    td.figure { (number(it.calls)) }
                    td.figure { (number(it.failed + it.rejected)) }
                    @for quantile in [0.5, 0.99] {
                        @let time = Duration::from_nanos(it.nanos.value_at_quantile(quantile));
                        td.figure { (format!("{time:.1?}")) }
                    }
                }
            }
        } }
    }
}
