//! Replication links, as tasks on the replication thread.

use std::io;
use std::sync::Arc;

use tempfile::NamedTempFile;

use super::Shard;
use super::outbox::Outbox;
use crate::bus::{self, Connection, Detached, Guard, Hello, Purpose, Reader};
use crate::files;
use crate::ids::NodeId;
use crate::replication::{Event, LinkId, Message};

/// A replica stops reading while its disk or store is this far behind what it has received.
const MAX_UNFINISHED: u64 = 64 << 20;

pub(super) fn dial(shard: &Arc<Shard>, link: LinkId, to: NodeId) -> Arc<Outbox> {
    let (view, guard) = (shard.view(), shard.guard().clone());
    spawn(shard, link, async move {
        let node = view.topology.nodes.get(&to).ok_or(io::ErrorKind::NotFound)?;
        let (cluster, from, purpose) = (view.cluster, view.me, Purpose::Replication);
        Connection::dial(&guard, &node.address, Hello::Member { cluster, from, to, purpose }).await
    })
}

impl Shard {
    pub(crate) fn guard(&self) -> &Arc<Guard> {
        &self.options.guard
    }

    /// Takes over a connection on which a primary is about to introduce itself.
    pub(crate) fn accept_link(self: &Arc<Self>, stream: Detached) {
        let mut core = self.core.lock();
        core.links_accepted += 1;
        let link = LinkId::Accepted(core.links_accepted);
        let outbox = spawn(self, link, async { stream.attach() });
        core.links.insert(link, outbox);
    }
}

fn spawn(
    shard: &Arc<Shard>,
    link: LinkId,
    connect: impl Future<Output = io::Result<Connection>> + Send + 'static,
) -> Arc<Outbox> {
    let network = &shard.cluster.as_ref().expect("a lone server has no links").network;
    let returned = Arc::new(Outbox::default());
    let (shard, outbox) = (shard.clone(), returned.clone());
    network.spawn(async move {
        if let Err(error) = run(&shard, link, &outbox, connect).await {
            tracing::debug!("Replication link {link:?} closed: {error}");
        }
        outbox.close();
        let mut driver = shard.driver();
        driver.core.links.remove(&link);
        driver.step(Event::LinkClosed(link));
    });
    returned
}

async fn run(
    shard: &Arc<Shard>,
    link: LinkId,
    outbox: &Outbox,
    connect: impl Future<Output = io::Result<Connection>>,
) -> io::Result<()> {
    let Connection { reader, writer } = tokio::select! {
        connection = connect => connection?,
        () = outbox.closed() => return Ok(()),
    };
    tokio::select! {
        ended = outbox.run(writer, &shard.options.dir) => ended,
        ended = receive(shard, link, reader) => ended,
    }
}

async fn receive(shard: &Arc<Shard>, link: LinkId, mut reader: Reader) -> io::Result<()> {
    let mut messages = Vec::new();
    loop {
        let (mut message, size) = reader.message().await?;
        let mut snapshot = None;
        match &mut message {
            Message::Snapshot(_) => {
                let received = receive_snapshot(shard, &mut reader, size).await;
                snapshot = Some(received.inspect_err(|error| {
                    tracing::warn!("Could not receive a snapshot: {error}")
                })?);
            }
            Message::Batch { batch, .. } if size > 0 => {
                batch.entries = reader.payload(size).await?
            }
            Message::Batch { .. } => return Err(bus::invalid("empty batch")),
            _ if size > 0 => return Err(bus::invalid("unexpected payload")),
            _ => {}
        }
        messages.push(message);
        if snapshot.is_none() && reader.has_frame() {
            continue;
        }
        let behind = {
            let mut driver = shard.driver();
            driver.core.received = snapshot;
            messages.drain(..).for_each(|message| driver.step(Event::Received(link, message)));
            driver.core.received = None;
            driver.replicator().unfinished_bytes() > MAX_UNFINISHED
        };
        if behind && matches!(link, LinkId::Accepted(_)) {
            shard.until(|| shard.core.lock().replicator.unfinished_bytes() <= MAX_UNFINISHED).await;
        }
    }
}

async fn receive_snapshot(
    shard: &Shard,
    reader: &mut Reader,
    size: u64,
) -> io::Result<NamedTempFile> {
    let snapshot = files::temporary(&shard.options.dir)?;
    let mut file = tokio::fs::File::from_std(snapshot.reopen()?);
    reader.copy_payload(size, &mut file).await?;
    // Synced here, so that the disk thread does not look hung when it publishes the file.
    file.sync_all().await?;
    Ok(snapshot)
}
