//! Carrying messages between nodes, and only to those that have a subscriber for them.
//!
//! A node that has something to publish dials each other node (`outbound`), which answers with all that
//! its clients subscribe to, and from then on with each change (`inbound`). Until that answer the publisher
//! keeps its messages, and `SUBSCRIBE` returns only when every linked publisher has confirmed it. So no
//! message published after that is missed, unless a link breaks. A cluster that publishes nothing has
//! no links. Shard channels have links of their own, within the shard.
//!
//! Each frame on a link holds a count and a run of RESP arrays. To the subscriber go `[channel, message]`
//! and the bytes of changes applied so far; to the publisher go `[change, name]`.

mod inbound;
mod outbound;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use slotraft_cluster::{Cluster, Lobby, PeerReader, Service, frame};
use slotraft_proto::request::Parser;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use super::{Hub, Kind};
use crate::client::Commit;
use inbound::Publishers;
use outbound::Routes;

/// A link on which nothing moves for this long is broken.
const SILENCE: Duration = Duration::from_secs(3);
/// How often the subscriber's end shows that it is there. Each frame is answered.
const KEEP_ALIVE: Duration = Duration::from_secs(1);
/// How soon the subscribers of a shard channel learn that its slot has left.
const SLOT_CHECK: Duration = Duration::from_millis(20);
const PIECE: usize = 1 << 20;

/// What each change of subscription is called on a link, by kind: its end, and its start.
const CHANGES: [[&[u8]; 2]; 3] = [[b"-c", b"+c"], [b"-p", b"+p"], [b"-s", b"+s"]];

pub struct Relay {
    /// Each for plain channels and for shard channels: see [`scope`].
    routes: [Arc<Routes>; 2],
    publishers: [Publishers; 2],
    _runtime: Runtime,
}

/// What a link's tasks need.
#[derive(Clone)]
struct Node {
    cluster: Arc<Cluster>,
    lobby: Arc<Lobby>,
    runtime: tokio::runtime::Handle,
}

fn scope(kind: Kind) -> usize {
    usize::from(kind == Kind::Shard)
}

impl Hub {
    /// Joins this hub to those of the other nodes, on a thread of its own.
    pub fn start_relay(self: &Arc<Self>, cluster: &Arc<Cluster>) -> io::Result<()> {
        let mut builder = Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).thread_name("messages").enable_all().build()?;
        let (handle, shard) = (runtime.handle().clone(), cluster.shard().clone());
        let node = Node { cluster: cluster.clone(), lobby: shard.lobby(&handle), runtime: handle };
        let routes = [Kind::Channel, Kind::Shard].map(|kind| Routes::new(node.clone(), kind));
        self.relay.get_or_init(|| Relay {
            routes,
            publishers: Default::default(),
            _runtime: runtime,
        });

        let (hub, mut callers) = (self.clone(), cluster.offer(Service::Messages));
        node.runtime.spawn(async move {
            loop {
                let ((from, stream), hub) = (callers.next().await, hub.clone());
                tokio::spawn(async move {
                    let Err(error) = inbound::serve(&hub, stream).await;
                    tracing::debug!("No longer taking messages from {from}: {error}");
                });
            }
        });
        let hub = self.clone();
        node.runtime.spawn(async move {
            loop {
                tokio::time::sleep(SLOT_CHECK).await;
                let slots = shard.view().my_shard().map(|mine| mine.slots.clone());
                hub.keep_only(&slots.unwrap_or_default());
            }
        });
        Ok(())
    }
}

impl Relay {
    /// Tells publishers that a name has gained its first subscriber here, or lost its last.
    pub fn announce(&self, kind: Kind, name: &[u8], wanted: bool) {
        self.publishers[scope(kind)].announce(kind, name, wanted);
    }

    pub async fn settled(&self, kind: Kind) {
        self.publishers[scope(kind)].settled().await;
    }

    pub fn forward<'a>(
        &self,
        messages: impl Iterator<Item = (Kind, &'a [u8], &'a [u8])>,
        commit: Option<&Commit>,
    ) {
        let mut refreshed = [false; 2];
        for (kind, channel, message) in messages {
            let routes = &self.routes[scope(kind)];
            if !std::mem::replace(&mut refreshed[scope(kind)], true) {
                routes.refresh();
            }
            routes.forward(channel, message, commit);
        }
    }

    #[inline]
    pub fn is_congested(&self) -> bool {
        self.routes.iter().any(|routes| routes.is_congested())
    }
}

async fn send(writer: &mut (impl AsyncWrite + Unpin), count: u64, pairs: &[u8]) -> io::Result<()> {
    let (first, rest) = pairs.split_at(pairs.len().min(PIECE));
    let first = [&frame(&count, pairs.len() as u64), first].concat();
    for piece in std::iter::once(&first[..]).chain(rest.chunks(PIECE)) {
        timeout(SILENCE, writer.write_all(piece)).await??;
    }
    Ok(())
}

/// Replaces `pairs` with the next frame's, and returns its count.
async fn receive(reader: &mut PeerReader, pairs: &mut Vec<u8>) -> io::Result<u64> {
    let (count, size) = timeout(SILENCE, reader.message::<u64>()).await??;
    pairs.clear();
    pairs.shrink_to(PIECE);
    while let left @ 1.. = size - pairs.len() as u64 {
        pairs.extend_from_slice(&timeout(SILENCE, reader.payload(left.min(PIECE as u64))).await??);
    }
    Ok(count)
}

/// Parses a run of pairs, and lends them to `visit` a batch at a time.
fn for_pairs(
    mut bytes: &[u8],
    mut visit: impl FnMut(&mut dyn Iterator<Item = (&[u8], &[u8])>),
) -> io::Result<()> {
    let mut parser = Parser::new(usize::MAX);
    while !bytes.is_empty() {
        let size @ 1.. = parser.parse(bytes, 256).map_err(io::Error::other)? else {
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        let requests = (0..parser.count()).map(|index| parser.request(index, bytes));
        visit(&mut requests.map(|pair| (pair.name(), pair.arg(1).unwrap_or_default())));
        bytes = &bytes[size..];
    }
    Ok(())
}
