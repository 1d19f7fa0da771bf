//! This node's place in its shard, as `ROLE` and `INFO` report it.

use slotraft_cluster::{NodeId, Offset, Summary};

use crate::client::Client;
use crate::command::*;
use crate::contact::{HostPort, Viewpoint};
use crate::server::Server;

pub(super) enum Role {
    /// With the replicas that it streams to, and how much of the log each holds.
    Primary(Vec<(HostPort, Offset)>),
    /// With its primary.
    Replica(HostPort),
}

impl Role {
    pub fn of(server: &Server, summary: &Summary, viewpoint: Viewpoint) -> Role {
        let view = server.shard.view();
        let address = |node: NodeId| {
            view.topology.nodes.get(&node)?;
            Some(HostPort { host: viewpoint.ip(&view, node), port: viewpoint.port(&view, node) })
        };
        let primary = view.my_shard().map(|shard| shard.primary).filter(|&node| node != view.me);
        if let Some(primary) = primary.and_then(address) {
            return Role::Replica(primary);
        }
        let replicas = summary.replicas.iter();
        Role::Primary(replicas.filter_map(|(node, it)| Some((address(*node)?, it.held))).collect())
    }
}

pub(super) const ROLE: Command = Command::on_client("role", role)
    .summary("Says whether this node is a primary or a replica, and how far its shard's logs are.")
    .since("2.8.12")
    .flags(&[Flag::NoScript, Flag::Loading, Flag::Stale, Flag::Fast])
    .acl(&[Acl::Admin, Acl::Dangerous]);

fn role(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    let summary = client.server.shard.summary();
    Ok(reply.array(|items| match Role::of(&client.server, &summary, client.viewpoint()) {
        Role::Primary(replicas) => {
            items.item().bulk("master");
            items.item().integer(summary.end.0 as i64);
            items.item().array(|list| {
                for (HostPort { host, port }, held) in replicas {
                    list.item().bulks([host, port.to_string(), held.0.to_string()]);
                }
            });
        }
        Role::Replica(HostPort { host, port }) => {
            items.item().bulk("slave");
            items.item().bulk(host);
            items.item().integer(port.into());
            items.item().bulk(match summary {
                Summary { loading: true, .. } => "sync",
                Summary { streaming: true, .. } => "connected",
                _ => "connect",
            });
            items.item().integer(summary.applied.0 as i64);
        }
    }))
}
