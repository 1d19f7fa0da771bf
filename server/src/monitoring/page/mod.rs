//! The status page. It is rendered here, has no script, and refreshes itself.
//!
//! `html!` escapes all that is spliced in, and the style sheet is the only text that bypasses it. That
//! matters, since hosts, zones and states come from other nodes.

mod events;
mod overview;
mod table;
mod units;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use slotraft_cluster::{ShardId, ShardRecord, View};

use super::Node;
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
    let (verdict, content) = match node {
        Some(node) => content(node).await,
        None => (Tone::Warn.pill("Loading the data"), html! {}),
    };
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

async fn content(node: &Node) -> (Markup, Markup) {
    let (survey, view) = (node.survey().await, node.server.shard.view());
    let mut shards = Vec::from_iter(view.topology.shards.values());
    shards.sort_by_key(|shard| (shard.slots.is_empty(), shard.slots.iter().next()));
    let scene = Scene { view: &view, survey: &survey, shards };
    let content = html! {
        (scene.tiles(node))
        @if !scene.shards.is_empty() {
            (scene.slot_map())
            (scene.table())
            .pair { (scene.failovers(&node.history.lock().failovers)) (scene.moves()) }
        }
    };
    (scene.verdict(), content)
}

impl Scene<'_> {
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
