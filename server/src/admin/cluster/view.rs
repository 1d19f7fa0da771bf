//! What `CLUSTER VIEW` says. Plans and findings are made from this, and from nothing that is remembered.

use std::fmt;

use anyhow::{bail, ensure};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use slotraft_proto::slot::{Slot, SlotSet};

use crate::admin::endpoint::Endpoint;
use crate::admin::value::Value;

/// How much of an id is shown, and the least that names a node.
pub const SHORT_ID: usize = 8;
const RANGES_SHOWN: usize = 3;

#[derive(Clone, Debug, Deserialize)]
pub struct View {
    pub myself: String,
    pub cluster: String,
    pub leader: Option<String>,
    #[serde(deserialize_with = "flag")]
    pub majority: bool,
    #[serde(deserialize_with = "flag")]
    pub removed: bool,
    /// In the order of their first slots, and those without any last.
    pub shards: Vec<Shard>,
    /// Those that are open.
    pub moves: Vec<Move>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Shard {
    pub id: String,
    pub slots: Slots,
    /// The primary comes first.
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Node {
    #[serde(flatten)]
    pub name: Name,
    /// Clients may know it by another host, which it may share with nodes on other machines.
    pub bus_host: String,
    pub bus_port: u16,
    pub zone: String,
    #[serde(deserialize_with = "flag")]
    pub voter: bool,
    #[serde(deserialize_with = "flag")]
    pub in_sync: bool,
    pub health: Health,
}

/// Who a node is and where. It prints as the latter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Name {
    pub id: String,
    #[serde(flatten)]
    pub endpoint: Endpoint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Up,
    Suspected,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Move {
    #[serde(deserialize_with = "flag")]
    pub atomic: bool,
    pub slots: Slots,
    /// The ids of shards.
    pub source: String,
    pub target: String,
    pub last_error: String,
}

/// It prints briefly, and in JSON as the first and last slot of each range.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slots(pub SlotSet);

impl View {
    pub fn read(reply: Value) -> anyhow::Result<View> {
        let mut view: View = reply.decode()?;
        ensure!(view.shards.iter().all(|it| !it.nodes.is_empty()), "it lists an empty shard");
        let place = |it: &Shard| (it.slots.0.is_empty(), it.slots.0.iter().next());
        view.shards.sort_by_key(place);
        if !view.majority {
            // Only a majority fails a node, so a suspicion is all that there is to go by.
            let nodes = view.shards.iter_mut().flat_map(|shard| &mut shard.nodes);
            nodes.filter(|it| it.health != Health::Up).for_each(|it| it.health = Health::Failed);
        }
        Ok(view)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> + Clone {
        self.shards.iter().flat_map(|shard| &shard.nodes)
    }

    pub fn node(&self, id: &str) -> Option<&Node> {
        self.nodes().find(|node| node.name.id == id)
    }

    pub fn shard(&self, id: &str) -> Option<&Shard> {
        self.shards.iter().find(|shard| shard.id == id)
    }

    /// A member and its shard.
    pub fn locate(&self, node: &Name) -> anyhow::Result<(&Shard, &Node)> {
        let mut found = self.shards.iter().filter_map(|it| Some((it, it.member(node)?)));
        found.next().ok_or_else(|| anyhow::anyhow!("{node} is not in this cluster"))
    }

    pub fn unowned(&self) -> Slots {
        let is_owned = |slot| self.shards.iter().any(|shard| shard.slots.0.contains(slot));
        Slot::all().filter(|&slot| !is_owned(slot)).collect()
    }

    /// The member that has this address, or whose id starts with this.
    pub fn search(&self, text: &str) -> anyhow::Result<Option<&Node>> {
        let endpoint = text.parse::<Endpoint>().ok();
        let is_id = text.len() >= SHORT_ID && text.bytes().all(|it| it.is_ascii_hexdigit());
        ensure!(
            is_id || endpoint.is_some(),
            "'{text}' is neither HOST:PORT nor the first {SHORT_ID} or more digits of a node's id"
        );
        let is_it = |Name { id, endpoint: its }: &Name| match &endpoint {
            Some(endpoint) => endpoint == its,
            None => id.starts_with(text),
        };
        match Vec::from_iter(self.nodes().filter(|node| is_it(&node.name)))[..] {
            [one, other, ..] => {
                bail!("{text} fits both {} and {}: name one by its id", one.name.id, other.name.id)
            }
            ref found => Ok(found.first().copied()),
        }
    }

    pub fn require_majority(&self) -> anyhow::Result<()> {
        ensure!(
            self.majority,
            "most voters are down, so nothing can change: start them, or if they are lost for \
             good run `slotraft cluster recover`"
        );
        Ok(())
    }
}

impl Shard {
    pub fn primary(&self) -> &Node {
        &self.nodes[0]
    }

    pub fn replicas(&self) -> &[Node] {
        &self.nodes[1..]
    }

    pub fn member(&self, node: &Name) -> Option<&Node> {
        self.nodes.iter().find(|it| it.name.id == node.id)
    }

    pub fn is_led_by(&self, node: &Name) -> bool {
        self.primary().name.id == node.id
    }

    pub fn has_slots(&self) -> bool {
        !self.slots.0.is_empty()
    }

    /// The members that are up and hold every acknowledged write.
    pub fn sound(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_sound())
    }
}

impl Node {
    pub fn is_down(&self) -> bool {
        self.health == Health::Failed
    }

    pub fn is_sound(&self) -> bool {
        self.in_sync && !self.is_down()
    }

    pub fn site(&self) -> slotraft_cluster::Site<'_> {
        (&self.zone, &self.bus_host)
    }
}

impl Name {
    pub fn short_id(&self) -> &str {
        self.id.get(..SHORT_ID).unwrap_or(&self.id)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.fmt(f)
    }
}

impl Slots {
    pub fn without(&self, other: &Slots) -> Slots {
        self.0.iter().filter(|&slot| !other.0.contains(slot)).collect()
    }

    pub fn within(&self, other: &Slots) -> Slots {
        self.0.iter().filter(|&slot| other.0.contains(slot)).collect()
    }

    pub fn bounds(&self) -> impl Iterator<Item = [Slot; 2]> {
        self.0.ranges().iter().map(|range| [*range.start(), *range.end()])
    }

    /// Such as `3 slots (0-1 7)`.
    pub fn counted(&self) -> String {
        format!("{} ({self})", super::console::count(self.0.len(), "slot"))
    }
}

impl FromIterator<Slot> for Slots {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Slots {
        Slots(slots.into_iter().collect())
    }
}

impl fmt::Display for Slots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.bounds().take(RANGES_SHOWN).flat_map(|[first, last]| first.through(last));
        match self.0.ranges().len() {
            0 => f.write_str("none"),
            1..=RANGES_SHOWN => self.0.fmt(f),
            _ => write!(f, "{} ...", SlotSet::from_iter(shown)),
        }
    }
}

impl Serialize for Slots {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.bounds())
    }
}

impl<'de> Deserialize<'de> for Slots {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Slots, D::Error> {
        let bounds = Vec::<Slot>::deserialize(deserializer)?;
        match bounds.as_chunks() {
            (ranges, []) if bounds.is_sorted() => {
                Ok(ranges.iter().flat_map(|&[first, last]| first.through(last)).collect())
            }
            _ => Err(D::Error::custom("the ranges of slots are out of order")),
        }
    }
}

/// Replies give truth as 0 or 1.
pub fn flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Ok(u8::deserialize(deserializer)? != 0)
}
