//! The bottom of the page: what has lately happened.

use std::collections::VecDeque;

use maud::{Markup, html};

use super::units::{address, span};
use super::{Scene, Tone};
use crate::monitoring::history::{Cause, Failover};

impl Scene<'_> {
    pub(super) fn failovers(&self, failovers: &VecDeque<Failover>) -> Markup {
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
}
