//! One run: a new cluster, and rounds of faults with every check after each.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use slotraft_tests::tools;

use crate::clients::{self, Clients};
use crate::envelope::Envelope;
use crate::journal::{Journal, Report};
use crate::layout::{self, Layout, Shard};
use crate::nemesis::Nemesis;
use crate::network::{self, NODES, Network, SEATS};
use crate::node::Node;
use crate::operator::{Errand, Operator};
use crate::router::ask;
use crate::schedule;
use crate::setup::Setup;

/// What takes longer than this is stuck, and not just slow because the machine is busy.
pub const PATIENCE: Duration = slotraft_tests::server::PATIENCE;
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Tries until it succeeds, or fails with `complaint` and the last error.
pub fn insist<T>(complaint: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => sleep(RETRY_PAUSE),
            outcome => return outcome.context(complaint.to_owned()),
        }
    }
}

struct Run<'a> {
    setup: &'a Setup,
    folder: &'a Path,
    journal: &'a Journal,
    clients: &'a Clients<'a>,
    nodes: Vec<Node>,
    network: Network,
    rng: Rng,
}

/// Must be called in a sandbox. The nodes' files and logs, and the run's own, go into `folder`.
pub fn run(setup: &Setup, folder: &Path) -> Result<Report> {
    let journal = &Journal::create(&folder.join("events.log"))?;
    let count = if setup.is_redis { SEATS } else { NODES };
    let nodes = (0..count).map(|it| Node::prepare(it, setup, folder)).collect::<Result<_>>()?;
    let (clients, rng) = (&Clients::new(journal, setup.pace), Rng::with_seed(setup.seed));
    let mut run = Run { setup, folder, journal, clients, nodes, network: Network::build()?, rng };
    let outcome = run.play();
    // A panic explains whatever else went wrong.
    let outcome = run.nodes.iter().try_for_each(Node::check_for_panics).and(outcome);
    if let Err(error) = &outcome {
        journal.note(format!("FAILED: {error:#}"));
        run.describe_nodes();
    }
    let failures = outcome.err().map(|error| format!("{setup}: {error:#}")).into_iter().collect();
    Ok(Report { failures, ..journal.take_report() })
}

impl Run<'_> {
    fn play(&mut self) -> Result<()> {
        let mut layout = self.form()?;
        for round in 1..=self.setup.rounds {
            self.journal.note(format!("round {round} of {}, in {layout}", self.setup));
            let first = self.clients.object_count();
            let mended = self.storm(layout).and_then(|()| self.mend());
            self.nodes.iter_mut().try_for_each(Node::supervise)?;
            // A wrong answer is worse than a cluster that does not mend, and may be what shows why.
            self.clients.verify(first, mended.is_ok(), self.folder)?;
            layout = mended?;
        }
        self.clients.verify(0, true, self.folder)
    }

    fn form(&mut self) -> Result<Layout> {
        self.nodes.iter_mut().try_for_each(Node::start)?;
        for node in 0..self.nodes.len() {
            insist(&format!("node {node} does not start"), || ask(node, "PING", layout::TIMEOUT))?;
        }
        if self.setup.is_redis {
            let mut create = Command::new(tools::redis_cli().context("found no redis-cli")?);
            let seats = (0..SEATS).map(|node| network::address(node).to_string());
            create.args(["--cluster", "create"]).args(seats).arg("--cluster-yes");
            let replicas = (self.setup.copies - 1).to_string();
            network::run(create.args(["--cluster-replicas", &replicas]), "")?;
        }
        let layout = insist("the cluster does not form", || Layout::when_whole(self.setup))?;
        if self.setup.broken_rule.is_some() {
            let obeys = self.nodes[0].log()?.contains("is broken on purpose");
            ensure!(obeys, "only a debug build can break a rule");
        }
        clients::await_service().map(|()| layout)
    }

    /// Lets the clients and the operator work through a round's faults, and until service is back.
    fn storm(&mut self, layout: Layout) -> Result<()> {
        let Run { setup, journal, clients, ref mut rng, .. } = *self;
        let faults = schedule::round(rng, &setup.kinds);
        let (envelope, calm, stop) =
            (&Envelope::new(setup), &AtomicBool::new(false), &false.into());
        let errand = Errand::choose(&layout, rng);
        let (operator, layout) = (Operator { setup, journal, envelope, errand, calm }, &layout);
        thread::scope(|scope| {
            clients.start(scope, rng, stop);
            let [chores, moves, members] = [(); 3].map(|()| rng.fork());
            let members = setup.has_operator.then(|| {
                scope.spawn(move || operator.do_chores(chores));
                scope.spawn(move || operator.move_slots(moves));
                scope.spawn(move || operator.change_members(layout, members))
            });
            let machines = (&mut self.nodes[..], &mut self.network);
            let mut outcome =
                Nemesis::new(setup, journal, envelope, machines, layout.clone()).rage(&faults);
            let (ended, awaits) = (Instant::now(), outcome.is_ok());
            calm.store(true, Relaxed);
            journal.note("the faults have ended");
            let service = scope.spawn(move || {
                let outcome = awaits.then(clients::await_service);
                stop.store(true, Relaxed);
                outcome.map_or(Ok(()), |it| it.map(|()| journal.recovered(ended.elapsed())))
            });
            let waits = Vec::from_iter([service].into_iter().chain(members));
            while !waits.iter().all(|thread| thread.is_finished()) {
                outcome = outcome.and(self.nodes.iter_mut().try_for_each(Node::supervise));
                if stop.load(Relaxed) {
                    // The tool waits for open slots.
                    let _ = operator.finish_moves(&mut Rng::new());
                }
                sleep(RETRY_PAUSE);
            }
            waits.into_iter().fold(outcome, |all, it| all.and(it.join().expect("it panicked")))
        })
    }

    fn mend(&self) -> Result<Layout> {
        let Run { setup, journal, .. } = *self;
        let (envelope, calm) = (&Envelope::new(setup), &AtomicBool::new(true));
        insist("the cluster does not mend", || {
            Operator { setup, journal, envelope, errand: None, calm }
                .finish_moves(&mut Rng::new())?;
            let layout = Layout::when_whole(setup)?;
            let equal = layout.shards.iter().try_for_each(Shard::check_copies_equal);
            equal.context("copies differ").map(|()| layout)
        })
    }

    fn describe_nodes(&self) {
        for node in 0..self.nodes.len() {
            for question in ["CLUSTER INFO", "CLUSTER NODES", "INFO replication"] {
                let answer = ask(node, question, layout::TIMEOUT);
                let answer =
                    answer.map_or_else(|it| it.to_string(), |it| it.text().unwrap_or("").into());
                self.journal.note(format!("node {node}, {question}:\n{}", answer.trim()));
            }
        }
    }
}
