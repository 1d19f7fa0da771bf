//! The subscriber's end of a link: it says what this node wants, and hands out what arrives.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use slotraft_cluster::{PeerReader, PeerStream};
use slotraft_proto::request::encode;
use tokio::io::AsyncWrite;
use tokio::sync::watch;
use tokio::time::timeout;

use super::{CHANGES, KEEP_ALIVE, SILENCE, for_pairs, receive, scope, send};
use crate::client::{Mail, Mailbox};
use crate::pubsub::{Hub, Kind};

/// The nodes that send us messages.
#[derive(Default)]
pub(super) struct Publishers(Mutex<Vec<Arc<Publisher>>>);

struct Publisher {
    /// A publisher that takes none of them is dropped after [`SILENCE`], which bounds these.
    changes: Mailbox,
    /// The bytes of changes that it has been told of, and that it has applied.
    announced: AtomicU64,
    applied: watch::Sender<u64>,
}

impl Publisher {
    fn announce(&self, kind: Kind, name: &[u8], wanted: bool) {
        self.changes.send(None, |out| {
            let start = out.len();
            encode(out, &[CHANGES[kind as usize][usize::from(wanted)], name]);
            self.announced.fetch_add((out.len() - start) as u64, Relaxed);
        });
    }
}

impl Publishers {
    pub fn announce(&self, kind: Kind, name: &[u8], wanted: bool) {
        self.0.lock().iter().for_each(|publisher| publisher.announce(kind, name, wanted));
    }

    /// Resolves once each has applied all changes so far, or has lost its link. It then asks anew
    /// before it sends anything.
    pub async fn settled(&self) {
        let publishers = self.0.lock().clone();
        for publisher in publishers {
            let announced = publisher.announced.load(Relaxed);
            let _ = publisher.applied.subscribe().wait_for(|&applied| applied >= announced).await;
        }
    }
}

pub(super) async fn serve(hub: &Hub, stream: PeerStream) -> io::Result<Infallible> {
    let PeerStream { mut reader, mut writer } = stream;
    let is_sharded: bool = timeout(SILENCE, reader.receive()).await??;
    let kind = if is_sharded { Kind::Shard } else { Kind::Channel };
    let publishers = &hub.relay.get().expect("it offered this service").publishers[scope(kind)];
    let publisher = Arc::new(Publisher {
        changes: Mailbox::new(usize::MAX),
        announced: AtomicU64::new(0),
        applied: watch::Sender::new(0),
    });
    {
        // Changes are announced under this lock, so none falls between the list and the joining.
        let subscribers = hub.subscribers();
        for listed in Kind::ALL.into_iter().filter(|&listed| scope(listed) == scope(kind)) {
            subscribers.names(listed).for_each(|name| publisher.announce(listed, name, true));
        }
        publishers.0.lock().push(publisher.clone());
    }
    let ended = tokio::try_join!(
        send_changes(&publisher, &mut writer),
        take_messages(hub, kind, &publisher, &mut reader)
    );
    publishers.0.lock().retain(|other| !Arc::ptr_eq(other, &publisher));
    publisher.applied.send_replace(u64::MAX);
    ended.map(|(never, _)| never)
}

async fn send_changes(
    publisher: &Publisher,
    writer: &mut (impl AsyncWrite + Unpin),
) -> io::Result<Infallible> {
    let mut changes = Mail::default();
    loop {
        publisher.changes.take(&mut changes).map_err(io::Error::other)?;
        send(writer, 0, &changes.bytes).await?;
        let _ = timeout(KEEP_ALIVE, publisher.changes.news()).await;
    }
}

async fn take_messages(
    hub: &Hub,
    kind: Kind,
    publisher: &Publisher,
    reader: &mut PeerReader,
) -> io::Result<Infallible> {
    let mut pairs = vec![];
    loop {
        publisher.applied.send_replace(receive(reader, &mut pairs).await?);
        for_pairs(&pairs, |pairs| {
            hub.deliver_here(pairs.map(|(channel, message)| (kind, channel, message)), None);
        })?;
    }
}
