//! The bottom of the page: what has lately happened.

use std::cmp::Reverse;
use std::time::Duration;

use maud::{Markup, html};
use slotraft_cluster::moves::{Method, Move, Outcome};

use super::units::{address, count, ranges, span};
use super::{Scene, Tone};
use crate::keyspace::now;
use crate::monitoring::history::{Cause, Failover, outcome_label};

const MOVES_SHOWN: usize = 8;

impl Scene<'_> {
    pub(super) fn failovers(&self, failovers: &[Failover]) -> Markup {
        html! {
            section.scrolls {
                h2 { "Recent failovers" }
                @if failovers.is_empty() { p.quiet { "None since this node started." } }
                table { @for Failover { seen, shard, from, to, cause } in failovers {
                    tr {
                        td.tight { (self.tag(*shard)) }
                        td.address { (address(from)) " → " (address(to)) }
                        td { (match cause {
                            Cause::Failure => Tone::Warn.dot("failure"),
                            Cause::Planned => Tone::Good.dot("planned"),
                            Cause::LastResort => Tone::Bad.dot("last resort"),
                        }) }
                        td.figure.quiet { (span(seen.elapsed())) " ago" }
                    }
                } }
            }
        }
    }

    /// Open moves come first. A move's last error is left out, since it may quote a key.
    pub(super) fn moves(&self) -> Markup {
        let ledger = &self.view.topology.moves;
        let mut ended = Vec::from_iter(ledger.atomic().filter(|it| it.outcome.is_some()));
        ended.sort_by_key(|it| Reverse(it.updated.0));
        let shown = Vec::from_iter(ledger.open().chain(ended).take(MOVES_SHOWN));
        html! {
            section.scrolls {
                h2 { "Slot moves" small { (ledger.open().count()) " under way" } }
                @if shown.is_empty() { p.quiet { "None." } }
                table { @for it in shown {
                    @let millis = now().0.saturating_sub(it.updated.0).max(0);
                    tr {
                        td.tight { (self.tag(it.source.shard)) " → " (self.tag(it.target.shard)) }
                        td title=(ranges(&it.slots)) { (count(it.slots.len(), "slot")) }
                        td { (progress(it)) }
                        td.figure.quiet { (span(Duration::from_millis(millis as u64))) " ago" }
                    }
                } }
            }
        }
    }
}

fn progress(it: &Move) -> Markup {
    match (it.outcome, it.method, it.retries) {
        (Some(outcome @ Outcome::Completed), ..) => Tone::Good.dot(outcome_label(outcome)),
        (Some(outcome @ Outcome::Cancelled), ..) => Tone::Warn.dot(outcome_label(outcome)),
        (Some(outcome @ Outcome::Failed), ..) => Tone::Bad.dot(outcome_label(outcome)),
        (None, Method::KeyByKey, _) => Tone::Busy.dot("moving key by key"),
        (None, Method::Atomic, 0) => Tone::Busy.dot("moving"),
        (None, Method::Atomic, retries) => Tone::Warn.dot(&format!("moving, retry {retries}")),
    }
}
