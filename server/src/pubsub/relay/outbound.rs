//! The publisher's end of a link: it learns what another node wants, and sends it that.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::RwLock;
use slotraft_cluster::{NodeId, PeerReader, PeerStream, Service, Topology};
use slotraft_proto::request::encode;
use tokio::io::AsyncWrite;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::timeout;

use super::{CHANGES, Node, SILENCE, for_pairs, receive, send};
use crate::client::{Commit, Mail, Mailbox};
use crate::pubsub::Kind;
use crate::pubsub::index::Index;

/// With this much waiting for a node that is up, `PUBLISH` waits too.
const CONGESTED: usize = 8 << 20;
/// Events and scripts cannot wait. With this much waiting, it is dropped and the link starts again.
const MAX_WAITING: usize = 1 << 30;
const REDIAL_PAUSE: Duration = Duration::from_millis(50);

/// The links for one kind of channel.
pub(super) struct Routes {
    node: Node,
    kind: Kind,
    table: RwLock<Table>,
    maybe_congested: AtomicBool,
}

#[derive(Default)]
struct Table {
    /// What the links were made for.
    topology: Arc<Topology>,
    links: BTreeMap<NodeId, (Arc<Link>, AbortHandle)>,
    last_id: u64,
    wanted: Index<Arc<Link>>,
    /// Those whose node has yet to say what it wants. They keep every message until then.
    unheard: BTreeMap<u64, Arc<Link>>,
}

struct Link {
    id: u64,
    to: NodeId,
    messages: Mailbox,
}

impl Table {
    fn forget_wants(&mut self, link: &Link) {
        for kind in Kind::ALL {
            for name in self.wanted.names_of(link.id, kind) {
                self.wanted.remove(link.id, kind, &name);
            }
        }
    }
}

impl Routes {
    pub fn new(node: Node, kind: Kind) -> Arc<Routes> {
        Arc::new(Routes { node, kind, table: RwLock::default(), maybe_congested: false.into() })
    }

    /// Gives each node that may have subscribers a link, and no other.
    pub fn refresh(self: &Arc<Self>) {
        let shard = self.node.cluster.shard();
        if Arc::ptr_eq(&shard.view().topology, &self.table.read().topology) {
            return;
        }
        let (table, view) = (&mut *self.table.write(), shard.view());
        let members = view.my_shard().map(|shard| &shard.members);
        let is_target = |node: &NodeId| match self.kind {
            _ if *node == view.me => false,
            Kind::Shard => members.is_some_and(|members| members.contains(node)),
            _ => view.topology.nodes.contains_key(node),
        };
        let gone = Vec::from_iter(table.links.extract_if(.., |node, _| !is_target(node)));
        for (_, (link, task)) in gone {
            task.abort();
            table.forget_wants(&link);
            table.unheard.remove(&link.id);
        }
        for &to in view.topology.nodes.keys().filter(|node| is_target(node)) {
            table.links.entry(to).or_insert_with(|| {
                table.last_id += 1;
                let link =
                    Arc::new(Link { id: table.last_id, to, messages: Mailbox::new(MAX_WAITING) });
                table.unheard.insert(link.id, link.clone());
                (link.clone(), self.node.runtime.spawn(self.clone().keep(link)).abort_handle())
            });
        }
        table.topology = view.topology.clone();
    }

    pub fn forward(&self, channel: &[u8], message: &[u8], commit: Option<&Commit>) {
        let table = self.table.read();
        let queue = |link: &Arc<Link>| {
            if link.messages.send(commit, |out| encode(out, &[channel, message])) > CONGESTED {
                self.maybe_congested.store(true, Relaxed);
            }
        };
        table.unheard.values().for_each(queue);
        let mut groups = table.wanted.audience(self.kind, channel).map(|(_, group)| group);
        match (groups.next(), groups.next()) {
            (None, _) => {}
            (Some(only), None) => only.values().for_each(queue),
            // A node gets a message once, however many of its patterns match.
            (Some(first), Some(second)) => {
                let links =
                    BTreeMap::from_iter([first, second].into_iter().chain(groups).flatten());
                links.into_values().for_each(queue);
            }
        }
    }

    #[inline]
    pub fn is_congested(&self) -> bool {
        self.maybe_congested.load(Relaxed) && self.is_still_congested()
    }

    #[cold]
    fn is_still_congested(&self) -> bool {
        let (table, view) = (self.table.read(), self.node.cluster.shard().view());
        let is_up =
            |node| !view.suspected.nodes.contains(node) && !view.failed.nodes.contains(node);
        let mut links = table.links.iter();
        let congested =
            links.any(|(node, (link, _))| link.messages.size() > CONGESTED && is_up(node));
        self.maybe_congested.store(congested, Relaxed);
        congested
    }

    /// Dials whenever there is something to send and no connection.
    async fn keep(self: Arc<Self>, link: Arc<Link>) {
        loop {
            link.messages.news().await;
            let Err(error) = self.carry(&link).await;
            tracing::debug!("Cannot send messages to {}: {error}", link.to);
            let was_heard = {
                let mut table = self.table.write();
                table.forget_wants(&link);
                table.links.contains_key(&link.to)
                    && table.unheard.insert(link.id, link.clone()).is_none()
            };
            if !was_heard || link.messages.closed().is_some() {
                link.messages.reset();
                tokio::time::sleep(REDIAL_PAUSE).await;
            }
        }
    }

    async fn carry(&self, link: &Arc<Link>) -> io::Result<Infallible> {
        let dial = self.node.cluster.connect(link.to, Service::Messages);
        let mut stream = timeout(SILENCE, dial).await??;
        stream.send(&(self.kind == Kind::Shard)).await?;
        let PeerStream { mut reader, mut writer } = stream;
        let (applied, to_confirm) = watch::channel(0);
        let learning = self.learn_wants(link, &mut reader, applied);
        let sending = self.send_messages(link, &mut writer, to_confirm);
        tokio::try_join!(learning, sending).map(|(never, _)| never)
    }

    async fn learn_wants(
        &self,
        link: &Arc<Link>,
        reader: &mut PeerReader,
        applied: watch::Sender<u64>,
    ) -> io::Result<Infallible> {
        let mut changes = vec![];
        loop {
            receive(reader, &mut changes).await?;
            let mut table = self.table.write();
            table.links.get(&link.to).ok_or(io::ErrorKind::NotFound)?;
            for_pairs(&changes, |changes| {
                for (change, name) in changes {
                    for (kind, [ended, started]) in Kind::ALL.into_iter().zip(CHANGES) {
                        if change == started {
                            table.wanted.add(link.id, link.clone(), kind, name);
                        } else if change == ended {
                            table.wanted.remove(link.id, kind, name);
                        }
                    }
                }
            })?;
            table.unheard.remove(&link.id);
            applied.send_modify(|applied| *applied += changes.len() as u64);
        }
    }

    async fn send_messages(
        &self,
        link: &Link,
        writer: &mut (impl AsyncWrite + Unpin),
        mut applied: watch::Receiver<u64>,
    ) -> io::Result<Infallible> {
        let (mut mail, mut is_first) = (Mail::default(), true);
        let relayed = metrics::counter!("slotraft_relayed_bytes_total");
        applied.changed().await.map_err(io::Error::other)?;
        loop {
            link.messages.take(&mut mail).map_err(io::Error::other)?;
            let mut committed = std::pin::pin!(self.keep_committed(&mut mail));
            // A stalled commit must neither hold up the other node's `SUBSCRIBE` nor look like silence.
            let pairs = loop {
                tokio::select! {
                    biased;
                    pairs = &mut committed => break pairs,
                    _ = applied.changed() => {}
                }
                let count = *applied.borrow_and_update();
                send(writer, count, b"").await?;
            };
            if std::mem::take(&mut is_first) {
                *pairs = self.keep_wanted(link, pairs)?;
            }
            relayed.increment(pairs.len() as u64);
            let count = *applied.borrow_and_update();
            send(writer, count, pairs).await?;
            tokio::select! {
                () = link.messages.news() => {}
                _ = applied.changed() => {}
            }
        }
    }

    /// Waits at the gate, and drops the messages whose writes may never be committed.
    async fn keep_committed<'a>(&self, mail: &'a mut Mail) -> &'a mut Vec<u8> {
        let mut end = mail.bytes.len();
        for (start, Commit { tenure, offset }) in mail.holds.iter().rev() {
            if self.node.lobby.passed(tenure, *offset).await.is_err() {
                mail.bytes.drain(*start..end);
            }
            end = *start;
        }
        &mut mail.bytes
    }

    /// For the messages that were kept before their node had been heard.
    fn keep_wanted(&self, link: &Link, pairs: &[u8]) -> io::Result<Vec<u8>> {
        let (table, mut kept) = (self.table.read(), vec![]);
        for_pairs(pairs, |pairs| {
            for (channel, message) in pairs {
                if table.wanted.audience(self.kind, channel).any(|it| it.1.contains_key(&link.id)) {
                    encode(&mut kept, &[channel, message]);
                }
            }
        })?;
        Ok(kept)
    }
}
