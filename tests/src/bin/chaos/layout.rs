//! The cluster as its nodes describe it: to aim faults by, and to tell when it has mended.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use slotraft_tests::Value;

use crate::network::{self, SEATS};
use crate::router::ask;
use crate::setup::Setup;

/// For a node that no fault is on. A node that takes longer is asked again later, or left out.
pub const TIMEOUT: Duration = Duration::from_millis(300);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub shards: Vec<Shard>,
    pub moves: Vec<Move>,
    pub raft_leader: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shard {
    id: String,
    slots: Vec<RangeInclusive<i64>>,
    /// The primary comes first. A wiped node is here twice, until its old id is forgotten.
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub node: usize,
    pub id: String,
    is_replica: bool,
    is_up_and_in_sync: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub is_atomic: bool,
    pub slot: i64,
    pub source: Member,
    pub target: Member,
}

impl Layout {
    /// Redis has no `CLUSTER VIEW`, but its list of shards has nearly the same form.
    pub fn seen_by(node: usize, setup: &Setup) -> Result<Layout> {
        let view = match setup.is_redis {
            true => {
                Value::Array(vec![Value::bulk("shards"), ask(node, "CLUSTER SHARDS", TIMEOUT)?])
            }
            false => ask(node, "CLUSTER VIEW", TIMEOUT)?,
        };
        let layout = Layout::parse(&view).with_context(|| format!("cannot read {view}"))?;
        let is_member = layout.members().count() > 1 && number(&view, "removed") != Some(1);
        ensure!(is_member, "node {node} is in no cluster");
        Ok(layout)
    }

    fn parse(view: &Value) -> Option<Layout> {
        let mut shards: Vec<_> = list(view, "shards").map(Shard::parse).collect::<Option<_>>()?;
        shards.sort_by_key(|shard| shard.primary().node);
        let open = |it: &Value| {
            let primary = |side| {
                let shard = shards.iter().find(|shard| Some(&*shard.id) == text(it, side));
                Some(shard?.primary().clone())
            };
            Some(Move {
                is_atomic: number(it, "atomic")? == 1,
                slot: list(it, "slots").next()?.integer()?,
                source: primary("source")?,
                target: primary("target")?,
            })
        };
        let moves = list(view, "moves").map(open).collect::<Option<_>>()?;
        let mut members = shards.iter().flat_map(|shard| &shard.members);
        let raft_leader =
            members.find(|it| Some(&*it.id) == text(view, "leader")).map(|it| it.node);
        Some(Layout { shards, moves, raft_leader })
    }

    /// What all nodes agree on, if the cluster has nothing left to mend or to move.
    pub fn when_whole(setup: &Setup) -> Result<Layout> {
        let layout = Layout::seen_by(0, setup)?;
        ensure!(layout.moves.is_empty(), "slots are moving: {:?}", layout.moves);
        let nodes = BTreeSet::from_iter(layout.members().map(|member| member.node));
        ensure!(nodes.len() == layout.members().count(), "a dead id is listed: {layout}");
        ensure!((0..SEATS).all(|node| nodes.contains(&node)), "a node is missing: {layout}");
        for shard in &layout.shards {
            let is_idle = shard.slots.is_empty() && shard.primary().node < SEATS;
            ensure!(!is_idle || shard.members.len() > 1, "a node has no part: {layout}");
            shard.check_sound(setup)?;
        }
        for node in nodes {
            let its = Layout::seen_by(node, setup)?;
            ensure!(its == layout, "node 0 sees {layout}, but node {node} sees {its}");
        }
        Ok(layout)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.shards.iter().flat_map(|shard| &shard.members)
    }

    pub fn shard_of(&self, node: usize) -> Option<&Shard> {
        self.shards.iter().find(|shard| shard.nodes().any(|it| it == node))
    }

    pub fn owner(&self, slot: i64) -> Option<&Shard> {
        self.shards.iter().find(|shard| shard.slots.iter().any(|range| range.contains(&slot)))
    }
}

/// Each shard's nodes, with a `?` on those that are down or out of sync.
impl std::fmt::Display for Layout {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let show =
            |it: &Member| format!("{}{}", it.node, if it.is_up_and_in_sync { "" } else { "?" });
        for shard in &self.shards {
            write!(f, "[{}] ", Vec::from_iter(shard.members.iter().map(show)).join(" "))?;
        }
        write!(f, "under Raft leader {}", self.raft_leader.map_or("-".into(), |it| it.to_string()))
    }
}

impl Shard {
    fn parse(shard: &Value) -> Option<Shard> {
        let member = |it: &Value| {
            Some(Member {
                node: network::node_at(text(it, "host").or(text(it, "ip"))?)?,
                id: text(it, "id")?.into(),
                is_replica: text(it, "role")? == "replica",
                is_up_and_in_sync: matches!(text(it, "health")?, "up" | "online" | "loading")
                    && number(it, "in-sync") != Some(0),
            })
        };
        let mut members: Vec<_> = list(shard, "nodes").map(member).collect::<Option<_>>()?;
        members.sort_by_key(|member| (member.is_replica, member.node));
        let bounds = Vec::from_iter(list(shard, "slots").filter_map(Value::integer));
        let slots = bounds.chunks_exact(2).map(|pair| pair[0]..=pair[1]).collect();
        let id = text(shard, "id").unwrap_or_default().into();
        (!members.is_empty()).then_some(Shard { id, slots, members })
    }

    pub fn primary(&self) -> &Member {
        &self.members[0]
    }

    pub fn nodes(&self) -> impl Iterator<Item = usize> {
        self.members.iter().map(|member| member.node)
    }

    pub fn has_slots(&self) -> bool {
        !self.slots.is_empty()
    }

    /// Whether each member, by its own word, is in sync and has all that the primary has committed.
    pub fn check_sound(&self, setup: &Setup) -> Result<()> {
        let replication = |node| ask(node, "INFO replication", TIMEOUT);
        let offset = |info: &Value, name| info.field(name).and_then(|it| it.parse::<u64>().ok());
        let committed = offset(&replication(self.primary().node)?, "slotraft_committed_offset");
        for &Member { node, is_replica, is_up_and_in_sync, .. } in &self.members {
            let layout = Layout::seen_by(node, setup)?;
            let agrees = layout.shard_of(node).is_some_and(|it| it.members == self.members);
            ensure!(is_up_and_in_sync && agrees, "node {node} is not in sync, and sees {layout}");
            if is_replica {
                let info = replication(node)?;
                let follows = info.field("master_link_status") == Some("up")
                    && offset(&info, "slave_read_repl_offset") >= committed;
                ensure!(follows, "node {node} does not follow its primary");
            }
        }
        Ok(())
    }

    pub fn check_copies_equal(&self) -> Result<()> {
        let digest = |node| Ok((node, ask(node, "DEBUG DIGEST", 10 * TIMEOUT)?));
        let digests: Vec<_> = self.nodes().map(digest).collect::<Result<_>>()?;
        ensure!(digests.iter().all(|(_, digest)| *digest == digests[0].1), "{digests:?}");
        Ok(())
    }
}

fn list<'a>(map: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> {
    map.get(name).and_then(Value::items).into_iter().flatten()
}

fn text<'a>(map: &'a Value, name: &str) -> Option<&'a str> {
    map.get(name)?.text()
}

fn number(map: &Value, name: &str) -> Option<i64> {
    map.get(name)?.integer()
}
