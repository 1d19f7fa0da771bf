//! Asking every node how it is doing, over the bus, so that any node's page shows the whole cluster.
//!
//! Nodes are asked only while someone looks at the page, and however many do, at most once a second.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use slotraft_cluster::{Cluster, NodeId, Service};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Node;
use super::health::Check;

const FRESH_FOR: Duration = Duration::from_secs(1);
/// A node that has not answered by then is shown without figures.
const PATIENCE: Duration = Duration::from_secs(1);
/// Each takes a file descriptor. The others wait their turn.
static QUESTIONS: Semaphore = Semaphore::const_new(16);

/// What a node says of itself.
#[derive(Serialize, Deserialize)]
pub struct Glance {
    /// Why it is not ready.
    pub problem: Option<String>,
    /// Commands a second, newest first.
    pub traffic: Vec<u64>,
    pub clients: u64,
    pub memory: u64,
    /// On a primary, the bytes that each connected replica has yet to confirm.
    pub lags: BTreeMap<NodeId, u64>,
}

pub type Survey = BTreeMap<NodeId, Glance>;

#[derive(Default)]
pub struct Surveyor(Mutex<Option<(Instant, Arc<Survey>)>>);

/// Answers other nodes, on the caller's runtime.
pub(super) fn offer(node: &Arc<Node>) {
    let Some(cluster) = &node.server.cluster else { return };
    let (mut callers, node) = (cluster.offer(Service::Status), node.clone());
    tokio::spawn(async move {
        loop {
            let (_, mut caller) = callers.next().await;
            let _ = timeout(PATIENCE, caller.send(&node.glance())).await;
        }
    });
}

impl Node {
    fn glance(&self) -> Glance {
        let (server, summary) = (&self.server, self.server.shard.summary());
        let lags = summary.replicas.iter().map(|(id, it)| (*id, summary.end.ahead_of(it.held)));
        Glance {
            problem: Check::Ready.run(Some(server)).err().map(|problem| problem.to_string()),
            traffic: self.history.lock().traffic.clone().into(),
            clients: server.clients.count() as u64,
            memory: crate::memory::used() as u64,
            lags: lags.collect(),
        }
    }

    pub(super) async fn survey(&self) -> Arc<Survey> {
        let mut last = self.surveyor.0.lock().await;
        if let Some((_, survey)) = last.as_ref().filter(|(taken, _)| taken.elapsed() < FRESH_FOR) {
            return survey.clone();
        }
        let (view, mut questions) = (self.server.shard.view(), JoinSet::new());
        if let Some(cluster) = &self.server.cluster {
            let is_up = |id: &&NodeId| {
                !view.suspected.nodes.contains(id) && !view.failed.nodes.contains(id)
            };
            for &id in view.topology.nodes.keys().filter(is_up).filter(|&&id| id != view.me) {
                questions.spawn(timeout(PATIENCE, ask(cluster.clone(), id)));
            }
        }
        let answers = questions.join_all().await.into_iter().flatten().flatten();
        let survey = Survey::from_iter(answers.chain([(view.me, self.glance())]));
        last.insert((Instant::now(), survey.into())).1.clone()
    }
}

async fn ask(cluster: Arc<Cluster>, id: NodeId) -> io::Result<(NodeId, Glance)> {
    let _turn = QUESTIONS.acquire().await;
    Ok((id, cluster.connect(id, Service::Status).await?.reader.receive().await?))
}
