//! Makes `SCRIPT LOAD` and `SCRIPT FLUSH` on one node hold on all.
//!
//! The node that gets the command tells every other before it answers. Whoever missed that, by being
//! down or joining later, catches up by asking: each member once when it first appears, and from then on
//! a random one every second. An answer is empty unless the two caches differ.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use slotraft_cluster::{Cluster, NodeId, PeerStream, Service, frame};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::cache::{Stamp, Update};
use crate::server::Server;

/// How long a command waits for a node that seems to be up.
const PATIENCE: Duration = Duration::from_secs(1);
const MAX_EXCHANGE: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(100);
const TICKS_BETWEEN_QUESTIONS: usize = 10;

#[derive(Serialize, Deserialize)]
enum Opening {
    /// An update follows, and is confirmed.
    Tell,
    /// The caller's fingerprint. It is answered with an update.
    Ask(u64),
}

/// Starts telling the other nodes. The future resolves when they know, and need not be awaited.
pub fn announce(server: &Server, update: Update) -> impl Future<Output = ()> + use<> {
    let (update, mut awaited) = (Arc::new(update), vec![]);
    if let Some(cluster) = &server.cluster {
        let view = server.shard.view();
        for &peer in view.topology.nodes.keys().filter(|&&node| node != view.me) {
            let telling = exchange(tell(cluster.clone(), peer, update.clone()));
            if !view.suspected.nodes.contains(&peer) && !view.failed.nodes.contains(&peer) {
                awaited.push(telling);
            }
        }
    }
    async move {
        let _ = timeout(PATIENCE, async {
            for telling in awaited {
                let _ = telling.await;
            }
        })
        .await;
    }
}

/// Starts answering other nodes and asking them, on the caller's runtime.
pub fn start(server: &Arc<Server>) {
    let Some(cluster) = &server.cluster else { return };
    let (mut callers, answering) = (cluster.offer(Service::Scripts), server.clone());
    tokio::spawn(async move {
        loop {
            exchange(answer(answering.clone(), callers.next().await.1));
        }
    });
    tokio::spawn(keep_asking(server.clone(), cluster.clone()));
}

async fn keep_asking(server: Arc<Server>, cluster: Arc<Cluster>) {
    let mut met = BTreeSet::new();
    for is_due in (0..TICKS_BETWEEN_QUESTIONS).cycle().map(|tick| tick == 0) {
        let view = server.shard.view();
        let peers =
            Vec::from_iter(view.topology.nodes.keys().copied().filter(|&node| node != view.me));
        met.retain(|node| view.topology.nodes.contains_key(node));
        let stranger = peers.iter().copied().find(|&peer| met.insert(peer));
        if let Some(peer) = stranger.or_else(|| fastrand::choice(peers).filter(|_| is_due)) {
            exchange(ask(server.clone(), cluster.clone(), peer));
        }
        sleep(TICK).await;
    }
}

/// A failure needs no remedy, since asking goes on.
fn exchange(steps: impl Future<Output = io::Result<()>> + Send + 'static) -> JoinHandle<()> {
    tokio::spawn(async {
        if let Err(error) =
            timeout(MAX_EXCHANGE, steps).await.unwrap_or_else(|late| Err(late.into()))
        {
            tracing::debug!("Could not exchange scripts with a node: {error}");
        }
    })
}

async fn tell(cluster: Arc<Cluster>, peer: NodeId, update: Arc<Update>) -> io::Result<()> {
    let mut stream = cluster.connect(peer, Service::Scripts).await?;
    stream.send(&Opening::Tell).await?;
    send(&mut stream, &update).await?;
    stream.reader.receive().await
}

async fn ask(server: Arc<Server>, cluster: Arc<Cluster>, peer: NodeId) -> io::Result<()> {
    let mut stream = cluster.connect(peer, Service::Scripts).await?;
    stream.send(&Opening::Ask(server.scripts.cache.fingerprint())).await?;
    merge(&server, &mut stream).await
}

async fn answer(server: Arc<Server>, mut stream: PeerStream) -> io::Result<()> {
    let cache = &server.scripts.cache;
    match stream.reader.receive().await? {
        Opening::Tell => {
            merge(&server, &mut stream).await?;
            stream.send(&()).await
        }
        Opening::Ask(theirs) if theirs == cache.fingerprint() => {
            send(&mut stream, &Update::default()).await
        }
        Opening::Ask(_) => send(&mut stream, &cache.everything()).await,
    }
}

/// The last flush and a count, and then each script's stamp with its source as the payload.
async fn send(stream: &mut PeerStream, update: &Update) -> io::Result<()> {
    stream.send(&(update.flushed, update.loaded.len())).await?;
    for (stamp, source) in &update.loaded {
        stream.writer.write_all(&frame(stamp, source.len() as u64)).await?;
        stream.writer.write_all(source).await?;
    }
    Ok(())
}

async fn merge(server: &Server, stream: &mut PeerStream) -> io::Result<()> {
    let (cache, limit) = (&server.scripts.cache, server.settings.current().lua_memory_limit);
    let (flushed, count): (Stamp, usize) = stream.reader.receive().await?;
    cache.merge_flush(flushed);
    for _ in 0..count {
        let (stamp, size) = stream.reader.message().await?;
        if size > limit as u64 {
            stream.reader.copy_payload(size, &mut tokio::io::sink()).await?;
        } else {
            cache.merge_load(stamp, &stream.reader.payload(size).await?, limit);
        }
    }
    Ok(())
}
