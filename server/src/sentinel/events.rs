//! Turning changes of the view into Sentinel's events, and sending a demoted primary's clients away.

use std::collections::BTreeSet;
use std::sync::Arc;

use slotraft_cluster::View;

use super::instance::{Group, Instance, Role};
use crate::client::Closed;
use crate::contact::{Side, Viewpoint};
use crate::pubsub::{Kind, Origin, Post, Posts};
use crate::server::Server;

/// Remembers the view that has been announced.
pub struct Watcher(Arc<View>);

impl Watcher {
    pub fn new(server: &Server) -> Watcher {
        Watcher(server.shard.view())
    }

    pub fn look(&mut self, server: &Server) {
        let (view, config) = (server.shard.view(), server.settings.current());
        let before = std::mem::replace(&mut self.0, view.clone());
        if Arc::ptr_eq(&before, &view) {
            return;
        }
        for side in [Side::Inside, Side::Outside] {
            let [old, new] =
                [&before, &view].map(|view| Group::of(view, &config, Viewpoint::on(side, &config)));
            let mut posts = Posts::default();
            for (channel, message) in
                old.zip(new).into_iter().flat_map(|(old, new)| events(old, new))
            {
                posts.push(Post::Published(Kind::Channel), channel.as_bytes(), message.as_bytes());
            }
            server.sentinel.hubs[side as usize].deliver(&mut posts, Origin::Executed(None));
        }
        if view.is_replica() && !before.is_replica() {
            // These came for a primary. Once closed, they ask a Sentinel where it is now.
            let mut clients = server.clients.all();
            clients.retain(|client| {
                !client.entrance.is_sentinel && !client.profile.lock().accepts_lag
            });
            clients.iter().for_each(|client| server.clients.disconnect(client, Closed::Demoted));
        }
    }
}

fn instances(group: Group<'_>) -> impl Iterator<Item = Instance<'_>> {
    std::iter::once(group.master()).chain(group.replicas()).chain(group.sentinels())
}

/// Each event's channel and message.
fn events(old: Group<'_>, new: Group<'_>) -> Vec<(String, String)> {
    let (mut events, name) = (vec![], &new.config.sentinel_name);
    let switched = old.shard.primary != new.shard.primary;
    if old.shard.epoch != new.shard.epoch {
        events.push(("+new-epoch".into(), new.shard.epoch.0.to_string()));
    }
    if switched {
        let [from, to] = [old, new].map(|group| group.master().endpoint().spaced());
        events.push(("+failover-end".into(), old.master().mention()));
        events.push(("+switch-master".into(), format!("{name} {from} {to}")));
    }
    let known = BTreeSet::from_iter(instances(old).map(|it| (it.role, it.id)));
    for instance in instances(new) {
        let is_new = !known.contains(&(instance.role, instance.id));
        match instance.role {
            Role::Replica if is_new || switched => {
                events.push(("+slave".into(), instance.mention()))
            }
            Role::Sentinel if is_new => events.push(("+sentinel".into(), instance.mention())),
            _ => {}
        }
        let before = instances(old).find(|it| (it.role, it.id) == (instance.role, instance.id));
        let was_down = before.map_or([false; 2], Instance::is_down);
        for ((state, was), is) in
            ["sdown", "odown"].into_iter().zip(was_down).zip(instance.is_down())
        {
            if was != is {
                events.push((format!("{}{state}", if is { '+' } else { '-' }), instance.mention()));
            }
        }
    }
    events
}
