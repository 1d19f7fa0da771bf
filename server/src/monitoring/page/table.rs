//! The table of shards, with a row for each node.

use maud::{Markup, html};
use slotraft_cluster::ShardRecord;

use super::units::{address, bytes, chart, count, number, ranges};
use super::{Scene, Tone};
use crate::commands::{Health, Member};

impl Scene<'_> {
    pub(super) fn table(&self) -> Markup {
        // One scale for all the charts, so that a hot shard stands out.
        let peak = self.survey.values().flat_map(|it| &it.traffic).copied().max().unwrap_or(0);
        html! {
            section.scrolls {
                table.shards {
                    thead { tr {
                        th { "Shard" } th { "Node" } th { "Role" } th { "State" }
                        th.figure { "Lag" } th.figure colspan="2" { "Commands a second" }
                        th.figure { "Clients" } th.figure { "Memory" }
                    } }
                    @for shard in &self.shards {
                        tbody { @for member in Member::all(self.view, shard) {
                            tr {
                                @if member.is_primary() { (self.heading(shard)) }
                                (self.cells(shard, member, peak))
                            }
                        } }
                    }
                }
            }
        }
    }

    fn heading(&self, shard: &ShardRecord) -> Markup {
        html! {
            th scope="rowgroup" rowspan=(shard.members.len()) { .shard {
                (self.tag(shard.id))
                div { (count(shard.slots.len(), "slot")) small { (ranges(&shard.slots)) } }
            } }
        }
    }

    fn cells(&self, shard: &ShardRecord, member: Member<'_>, peak: u64) -> Markup {
        let (view, id) = (self.view, member.id);
        let lag = self.survey.get(&shard.primary).and_then(|primary| primary.lags.get(&id));
        html! {
            td {
                span.address title=(id) { (address(member.address())) }
                @let zone = view.topology.zone(id);
                @if !zone.is_empty() { span.zone { (zone) } }
                @if id == view.me { span.note { "this node" } }
                @if view.raft_leader == Some(id) { span.note { "Raft leader" } }
            }
            @if member.is_primary() { td.primary { "primary" } } @else { td.quiet { "replica" } }
            td { (self.state(member)) }
            td.figure { @if let Some(&lag) = lag { (bytes(lag)) } }
            @if let Some(glance) = self.survey.get(&id) {
                td.trend { (chart(&glance.traffic, peak)) }
                td.figure { (number(glance.traffic.first().copied().unwrap_or(0))) }
                td.figure { (number(glance.clients)) }
                td.figure { (bytes(glance.memory)) }
            } @else {
                td colspan="4" {}
            }
        }
    }

    fn state(&self, member: Member<'_>) -> Markup {
        match (member.health(), self.survey.get(&member.id).map(|glance| &glance.problem)) {
            (Health::Failed, _) => Tone::Bad.dot("down"),
            (Health::Suspected, _) => Tone::Warn.dot("suspected down"),
            (Health::Up, None) => Tone::Warn.dot("no answer"),
            (Health::Up, Some(Some(problem))) => Tone::Warn.dot(problem),
            (Health::Up, Some(None)) if member.is_primary() => Tone::Good.dot("serving"),
            (Health::Up, Some(None)) if member.is_in_sync() => Tone::Good.dot("in sync"),
            (Health::Up, Some(None)) => Tone::Warn.dot("out of sync"),
        }
    }
}
