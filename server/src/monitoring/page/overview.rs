//! The top of the page: the verdict, the totals and the slot map.

use std::ops::RangeInclusive;

use maud::{Markup, html};
use slotraft_cluster::ShardRecord;
use slotraft_proto::slot::{SLOT_COUNT, Slot};

use super::units::{bytes, chart, count, number, ranges};
use super::{Scene, Tone, colour};
use crate::commands::{Health, Member};
use crate::monitoring::health::{has_raft_leader, voters_up};
use crate::monitoring::history::TRAFFIC_SECONDS;
use crate::monitoring::survey::Glance;

impl Scene<'_> {
    fn is_served(&self, shard: &ShardRecord) -> bool {
        Member::primary(self.view, shard).health() == Health::Up
    }

    fn members(&self) -> impl Iterator<Item = Member<'_>> {
        self.shards.iter().flat_map(|shard| Member::all(self.view, shard))
    }

    fn served_slots(&self) -> usize {
        self.shards.iter().filter(|it| self.is_served(it)).map(|it| it.slots.len()).sum()
    }

    /// The worst that can be said.
    pub(super) fn verdict(&self) -> Markup {
        if self.shards.is_empty() {
            return match self.survey.values().find_map(|glance| glance.problem.as_ref()) {
                Some(problem) => Tone::Warn.pill(problem),
                None => Tone::Good.pill("Serving"),
            };
        }
        let unserved = SLOT_COUNT - self.served_slots();
        let down = self.members().filter(|it| it.health() != Health::Up).count();
        let behind = self.members().filter(|it| !it.is_in_sync()).count();
        if unserved > 0 {
            Tone::Bad.pill(&format!("{} not served", count(unserved, "slot")))
        } else if !has_raft_leader(self.view) {
            Tone::Bad.pill("Serving, but unable to fail over")
        } else if down > 0 {
            Tone::Warn.pill(&format!("Serving, with {} down", count(down, "node")))
        } else if behind > 0 {
            Tone::Warn.pill(&format!("Serving, with {} catching up", count(behind, "replica")))
        } else {
            Tone::Good.pill("Healthy")
        }
    }

    pub(super) fn load_tiles(&self) -> Markup {
        let total = |figure: &dyn Fn(&Glance) -> Option<u64>| {
            self.survey.values().filter_map(figure).fold(0, u64::saturating_add)
        };
        let seconds = self.survey.values().map(|it| it.traffic.len()).max().unwrap_or(0);
        let rate = |age| total(&|glance| glance.traffic.get(age).copied());
        let traffic = Vec::from_iter((0..seconds.min(TRAFFIC_SECONDS)).map(rate));
        let peak = traffic.iter().copied().max().unwrap_or(0);
        let (memory, clients) = (total(&|it| Some(it.memory)), total(&|it| Some(it.clients)));
        let note = format!("peak {} in the last minute", number(peak));
        html! {
            section.traffic { (tile("Commands a second", &number(rate(0)), &note)) (chart(&traffic, peak)) }
            section { (tile("Memory", &bytes(memory), &count(clients as usize, "client"))) }
        }
    }

    pub(super) fn cluster_tiles(&self) -> Markup {
        let (view, up) = (self.view, self.members().filter(|it| it.health() == Health::Up).count());
        let nodes = format!("{up} of {}", view.topology.nodes.len());
        let voters = format!("{} of {}", voters_up(view), view.voters.len());
        let leader = if has_raft_leader(view) { "with a leader" } else { "no leader" };
        html! {
            section { (tile("Nodes up", &nodes, &count(self.shards.len(), "shard"))) }
            section { (tile("Raft voters up", &voters, leader)) }
        }
    }

    pub(super) fn slot_map(&self) -> Markup {
        html! {
            section {
                h2 { "Slots" small { (number(self.served_slots() as u64)) " of " (number(SLOT_COUNT as u64)) " served" } }
                svg.map role="img" aria-label="The shard of each slot" {
                    @for (index, shard) in self.shards.iter().enumerate() {
                        g class=(if self.is_served(shard) { colour(index) } else { "unserved".into() }) {
                            title { "Shard " (index + 1) ": " (ranges(&shard.slots)) }
                            @for range in shard.slots.ranges() {
                                (stretch(bounds(range), index + 1))
                            }
                        }
                    }
                    pattern #stripes width="7" height="7" patternUnits="userSpaceOnUse" patternTransform="rotate(45)" {
                        rect width="3" height="7" {}
                    }
                    @for range in self.view.topology.moves.open().flat_map(|it| it.slots.ranges()) {
                        @let (start, end) = bounds(range);
                        rect.moving x=(share(start)) width=(share(end - start)) height="100%" { title { "Moving" } }
                    }
                }
                .axis { @for slot in [0, 4096, 8192, 12288, 16383] { span { (slot) } } }
            }
        }
    }
}

pub(super) fn tile(title: &str, figure: &str, note: &str) -> Markup {
    html! { div { h3 { (title) } strong { (figure) } small { (note) } } }
}

fn bounds(range: &RangeInclusive<Slot>) -> (usize, usize) {
    (range.start().index(), range.end().index() + 1)
}

fn share(slots: usize) -> String {
    format!("{:.3}%", 100.0 * slots as f64 / SLOT_COUNT as f64)
}

/// One range of the map, with its shard's number if there is room.
fn stretch((start, end): (usize, usize), number: usize) -> Markup {
    let is_wide = end - start >= SLOT_COUNT / 50;
    html! {
        rect.wide[is_wide] x=(share(start)) width=(share(end - start)) height="100%" {}
        @if is_wide { text x=(share(start.midpoint(end))) y="50%" { (number) } }
    }
}
