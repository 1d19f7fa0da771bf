//! The status page. It is rendered here, has no script, and refreshes itself.
//!
//! `html!` escapes all that is spliced in, and the style sheet is the only text that bypasses it. That
//! matters, since hosts, zones and states come from other nodes.

mod commands;
mod events;
mod overview;
mod table;
#[cfg(test)]
mod tests;
mod units;

use std::time::Duration;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use slotraft_cluster::{ShardId, ShardRecord, View};

use super::Node;
use super::history::Failover;
use super::survey::Survey;

const STYLE: &str = include_str!("style.css");
const REFRESH_SECONDS: u32 = 2;
/// The style sheet has this many, and further shards reuse them.
const COLOURS: usize = 8;

/// All that one page shows.
struct Scene<'a> {
    view: &'a View,
    survey: &'a Survey,
    /// In the order of their slots, which numbers them. A lone server has none.
    shards: Vec<&'a ShardRecord>,
}

/// There is no `node` while the data loads.
pub async fn render(node: Option<&Node>, nonce: &str, is_paused: bool) -> String {
    let Some(node @ Node { server, history, .. }) = node else {
        return frame(Tone::Warn.pill("Loading the data"), html! {}, nonce, is_paused);
    };
    let (survey, view) = (node.survey().await, server.shard.view());
    let scene = Scene::new(&view, &survey);
    let content = match server.cluster {
        Some(_) => scene.cluster(history.lock().failovers.make_contiguous()),
        None => scene.lone(server.started.elapsed(), commands::busiest(&server.stats)),
    };
    frame(scene.verdict(), content, nonce, is_paused)
}

fn frame(verdict: Markup, content: Markup, nonce: &str, is_paused: bool) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if !is_paused { meta http-equiv="refresh" content=(REFRESH_SECONDS); }
                title { "slotraft status" }
                style nonce=(nonce) { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    h1 { "slotraft" }
                    (verdict)
                    nav {
                        span { "v" (env!("CARGO_PKG_VERSION")) }
                        a href="metrics" { "Metrics" }
                        @if is_paused { a href="." { "Resume" } } @else { a href="?paused" { "Pause" } }
                    }
                }
                main { (content) }
            }
        }
    };
    page.into_string()
}

impl<'a> Scene<'a> {
    fn new(view: &'a View, survey: &'a Survey) -> Scene<'a> {
        let mut shards = Vec::from_iter(view.topology.shards.values());
        shards.sort_by_key(|shard| (shard.slots.is_empty(), shard.slots.iter().next()));
        Scene { view, survey, shards }
    }

    fn cluster(&self, failovers: &[Failover]) -> Markup {
        html! {
            .tiles { (self.load_tiles()) (self.cluster_tiles()) }
            (self.slot_map())
            (self.table())
            .pair { (self.failovers(failovers)) (self.moves()) }
        }
    }

    fn lone(&self, uptime: Duration, commands: Markup) -> Markup {
        let uptime = overview::tile("Up for", &units::span(uptime), "not in a cluster");
        html! { .tiles { (self.load_tiles()) section { (uptime) } } (commands) }
    }

    /// A shard's colour and number, by which the whole page refers to it.
    fn tag(&self, id: ShardId) -> Markup {
        match self.shards.iter().position(|shard| shard.id == id) {
            Some(index) => {
                html! { span class={ "tag " (colour(index)) } title=(id) { (index + 1) } }
            }
            None => html! { span.tag title=(id) { "–" } },
        }
    }
}

fn colour(index: usize) -> String {
    format!("c{}", index % COLOURS)
}

#[derive(Clone, Copy)]
enum Tone {
    Good,
    Busy,
    Warn,
    Bad,
}

impl Tone {
    fn class(self) -> &'static str {
        match self {
            Tone::Good => "good",
            Tone::Busy => "busy",
            Tone::Warn => "warn",
            Tone::Bad => "bad",
        }
    }

    fn pill(self, text: &str) -> Markup {
        html! { span class={ "pill " (self.class()) } { (text) } }
    }

    fn dot(self, text: &str) -> Markup {
        html! { span class={ "dot " (self.class()) } { (text) } }
    }
}
