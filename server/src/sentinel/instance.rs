//! A node as Sentinel describes it: once as the primary or a replica, and once as a Sentinel.

use slotraft_cluster::{NodeId, ShardRecord, View};

use crate::command::{Replied, Reply};
use crate::config::Config;
use crate::contact::{HostPort, Viewpoint};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Master,
    Replica,
    Sentinel,
}

/// What replies and events are made from.
#[derive(Clone, Copy)]
pub(super) struct Group<'a> {
    pub view: &'a View,
    pub shard: &'a ShardRecord,
    pub config: &'a Config,
    pub viewpoint: Viewpoint,
}

#[derive(Clone, Copy)]
pub(super) struct Instance<'a> {
    group: Group<'a>,
    pub role: Role,
    pub id: NodeId,
}

impl<'a> Group<'a> {
    pub fn of(view: &'a View, config: &'a Config, viewpoint: Viewpoint) -> Option<Group<'a>> {
        Some(Group { view, shard: super::group(view)?, config, viewpoint })
    }

    pub fn master(self) -> Instance<'a> {
        Instance { group: self, role: Role::Master, id: self.shard.primary }
    }

    pub fn replicas(self) -> impl Iterator<Item = Instance<'a>> {
        self.shard.replicas().map(move |id| Instance { group: self, role: Role::Replica, id })
    }

    /// All but this node.
    pub fn sentinels(self) -> impl Iterator<Item = Instance<'a>> {
        let others = self.view.topology.nodes.keys().filter(move |&&id| id != self.view.me);
        let all = others.map(move |&id| Instance { group: self, role: Role::Sentinel, id });
        all.filter(|sentinel| sentinel.endpoint().port != 0)
    }

    pub fn quorum(self) -> usize {
        self.view.voters.len() / 2 + 1
    }
}

impl Instance<'_> {
    pub fn endpoint(self) -> HostPort {
        let Group { view, config, viewpoint, .. } = self.group;
        match self.role {
            Role::Sentinel => viewpoint.sentinel_endpoint(view, self.id, config),
            _ => viewpoint.endpoint(view, self.id, config),
        }
    }

    /// Whether this node takes it to be down, and whether most voters do.
    pub fn is_down(self) -> [bool; 2] {
        let Group { view, shard, .. } = self.group;
        let [suspected, failed] = [&view.suspected, &view.failed].map(|it| {
            it.nodes.contains(&self.id)
                || (self.role == Role::Master && it.offices.contains(&shard.epoch))
        });
        [suspected || failed, failed && self.role == Role::Master]
    }

    fn role_name(self) -> &'static str {
        ["master", "slave", "sentinel"][self.role as usize]
    }

    fn name(self) -> String {
        match self.role {
            Role::Master => self.group.config.sentinel_name.clone(),
            Role::Replica => self.endpoint().to_string(),
            Role::Sentinel => self.id.to_string(),
        }
    }

    /// How an event names it.
    pub fn mention(self) -> String {
        let named = |it: Self| format!("{} {}", it.name(), it.endpoint().spaced());
        match self.role {
            Role::Master => format!("master {}", named(self)),
            _ => format!("{} {} @ {}", self.role_name(), named(self), named(self.group.master())),
        }
    }

    /// Its fields in `SENTINEL MASTER` and the like. Clients expect every value to be a string.
    pub fn describe(self, reply: Reply<'_>) -> Replied {
        let (group @ Group { view, shard, config, .. }, HostPort { host, port }) =
            (self.group, self.endpoint());
        let [suspected, failed] = self.is_down();
        let flags = [
            ("s_down", suspected),
            ("o_down", failed),
            (self.role_name(), true),
            ("disconnected", suspected),
        ];
        let flags =
            Vec::from_iter(flags.iter().filter(|(_, applies)| *applies).map(|(flag, _)| *flag));
        reply.map(|map| {
            let mut field =
                |name: &str, value: &dyn ToString| _ = map.field(name).bulk(value.to_string());
            field("name", &self.name());
            field("ip", &host);
            field("port", &port);
            field("runid", &self.id);
            field("flags", &flags.join(","));
            field("down-after-milliseconds", &config.cluster_node_timeout.as_millis());
            if self.role != Role::Sentinel {
                field("role-reported", &self.role_name());
            }
            match self.role {
                Role::Master => {
                    field("config-epoch", &shard.epoch.0);
                    field("num-slaves", &group.replicas().count());
                    field("num-other-sentinels", &group.sentinels().count());
                    field("quorum", &group.quorum());
                }
                Role::Replica => {
                    let HostPort { host, port } = group.master().endpoint();
                    field(
                        "master-link-status",
                        &if shard.in_sync.contains(&self.id) { "ok" } else { "err" },
                    );
                    field("master-host", &host);
                    field("master-port", &port);
                    field(
                        "slave-repl-offset",
                        &view.offsets.get(&self.id).map_or(0, |offset| offset.0),
                    );
                }
                Role::Sentinel => {}
            }
        })
    }
}
