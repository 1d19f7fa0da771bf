//! One end of a transfer: a lone server or a cluster, of slotraft, Redis or Valkey, through its failovers.
//!
//! What may pass (a lost connection, a cluster that is down) is tried again until nothing has worked for
//! as long as the operator allows. A slot whose primary changed or was cut off is noted as *unsettled*:
//! Redis may have lost writes there that it had acknowledged, so the caller checks that slot again.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use parking_lot::Mutex;
use slotraft_proto::slot::SlotSet;

use super::databases::Databases;
use super::layout::{Count, Info, Layout, add_slots};
use crate::admin::client::{Client, Refused};
use crate::admin::console;
use crate::admin::endpoint::Endpoint;
use crate::admin::login::Login;
use crate::admin::value::Value;

const LONGEST_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Source,
    Target,
}

/// How to reach an end. Each thread opens a [`Site`] of its own from it.
#[derive(Clone)]
pub struct Access {
    pub end: End,
    pub seeds: Vec<Endpoint>,
    pub login: Login,
    pub databases: Databases,
    pub patience: Duration,
}

pub struct Site {
    pub access: Access,
    pub layout: Layout,
    /// It has `PEXPIRETIME`, which came with Redis 7.
    pub tells_deadlines: bool,
    /// With the database that each has selected.
    clients: HashMap<Endpoint, (Client, usize)>,
    /// The node that last described the layout.
    witness: Option<Endpoint>,
    /// Shared with this site's twins.
    unsettled: Arc<Mutex<SlotSet>>,
    known_databases: BTreeMap<usize, bool>,
    /// The `run_id` of each primary of a source that had keys when it was last asked.
    filled: BTreeMap<Endpoint, String>,
}

impl Access {
    pub fn name(&self) -> &'static str {
        if self.end == End::Source { "the source" } else { "the target" }
    }
}

/// Whether an error reply tells of a state that ends by itself.
pub fn is_passing(error: &str) -> bool {
    const CODES: [&str; 8] = [
        "BUSY",
        "CLUSTERDOWN",
        "LOADING",
        "MASTERDOWN",
        "NOREPLICAS",
        "READONLY",
        "REDIRECT",
        "TRYAGAIN",
    ];
    CODES.contains(&error.split(' ').next().unwrap_or_default())
}

/// Whether an error is a server's last word, so that trying again is of no use.
pub fn is_final(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refused>().is_some_and(|refused| !is_passing(&refused.0))
}

impl Site {
    /// Fails at once if the end cannot be reached, which is most often a mistake in the options.
    pub fn open(access: Access) -> anyhow::Result<Site> {
        let (name, mut site) = (access.name(), Site::unconnected(access));
        site.refresh().and_then(|()| site.layout.check_coverage()).context(name)?;
        site.take_unsettled();
        let is_recent = |info: &Info| {
            let major =
                info.field("redis_version").and_then(|it| it.split('.').next()?.parse().ok());
            major.is_some_and(|major: u32| major >= 7)
        };
        site.tells_deadlines = site.census()?.values().all(is_recent);
        Ok(site)
    }

    fn unconnected(access: Access) -> Site {
        Site {
            access,
            layout: Layout::default(),
            tells_deadlines: false,
            clients: HashMap::new(),
            witness: None,
            unsettled: Arc::default(),
            known_databases: BTreeMap::from([(0, true)]),
            filled: BTreeMap::new(),
        }
    }

    /// The same end, with connections of its own.
    pub fn twin(&self) -> Site {
        Site {
            layout: self.layout.clone(),
            tells_deadlines: self.tells_deadlines,
            unsettled: self.unsettled.clone(),
            ..Site::unconnected(self.access.clone())
        }
    }

    pub fn take_unsettled(&mut self) -> SlotSet {
        std::mem::take(&mut self.unsettled.lock())
    }

    /// Reads the layout anew, from the first node that answers.
    pub fn refresh(&mut self) -> anyhow::Result<()> {
        let layout = if self.layout.is_cluster { self.ask_members()? } else { self.ask_seeds()? };
        add_slots(&mut self.unsettled.lock(), &layout.changes_since(&self.layout));
        self.layout = layout;
        Ok(())
    }

    /// Sticks to one witness, since two may differ for a while.
    fn ask_members(&mut self) -> anyhow::Result<Layout> {
        let known = [&self.layout.primaries, &self.layout.replicas, &self.access.seeds];
        let mut members = Vec::from_iter(known.into_iter().flatten().cloned());
        fastrand::shuffle(&mut members);
        let mut failure = anyhow!("it has no nodes");
        for node in self.witness.take().into_iter().chain(members) {
            match self.on(&node, |client| Layout::of_cluster(client, &node)) {
                Ok(layout) => {
                    self.witness = Some(node);
                    return Ok(layout);
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Of lone servers the primary counts. A source that is named alone may be a replica.
    fn ask_seeds(&mut self) -> anyhow::Result<Layout> {
        let Access { end, seeds, .. } = &self.access;
        let takes_replica = *end == End::Source && seeds.len() == 1;
        let mut failure = None;
        for node in [&self.layout.primaries[..], seeds].concat() {
            let described = self.on(&node, |client| {
                let info = Info(client.ask(&["INFO"])?.into_text());
                if info.field("cluster_enabled") == Some("1") {
                    return Layout::of_cluster(client, &node).map(Some);
                }
                let serves = takes_replica || info.field("role") == Some("master");
                Ok(serves.then(|| Layout::of_lone(node.clone())))
            });
            match described {
                Ok(Some(layout)) => return Ok(layout),
                Ok(None) => {}
                Err(error) => failure = Some(error),
            }
        }
        let seeds = console::list(&self.access.seeds);
        Err(failure.unwrap_or_else(|| anyhow!("there is no primary at {seeds}")))
    }

    /// Does something on a node's connection, which is given up unless it ends in step.
    pub fn on<T>(
        &mut self,
        node: &Endpoint,
        act: impl FnOnce(&mut Client) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        if !self.clients.contains_key(node) {
            let client = self.connect(node).with_context(|| node.to_string())?;
            self.clients.insert(node.clone(), (client, 0));
        }
        let outcome = act(&mut self.clients.get_mut(node).expect("it was just added").0);
        if outcome.as_ref().is_err_and(|error| !error.is::<Refused>()) {
            self.clients.remove(node);
            add_slots(&mut self.unsettled.lock(), &self.layout.slots_of(node));
        }
        outcome.with_context(|| node.to_string())
    }

    /// A source that has restarted without its data would have us delete the last copy of that.
    fn connect(&self, node: &Endpoint) -> anyhow::Result<Client> {
        let mut client = self.access.login.open_plain(node)?;
        if let Some(run) = self.filled.get(node).filter(|_| self.layout.primaries.contains(node)) {
            let info = Info(client.ask(&["INFO", "all"])?.into_text());
            if info.field("run_id") != Some(run) && info.databases().is_empty() {
                let is_settled = info.field("loading") != Some("1")
                    && info.field("role") == Some("master")
                    && info.field("slotraft_ready").is_none_or(|verdict| verdict == "ok");
                ensure!(is_settled, "it has restarted, and does not serve yet");
                bail!(Refused("it has come back empty, so the target is left as it is".into()));
            }
        }
        Ok(client)
    }

    /// How long one reply may take: half of the patience, to leave time for another node.
    pub fn reply_patience(&self) -> Duration {
        self.access.patience / 2
    }

    pub fn call(&mut self, node: &Endpoint, command: &[impl AsRef<[u8]>]) -> anyhow::Result<Value> {
        let patience = self.reply_patience();
        self.on(node, |client| client.exchange(command, patience))
    }

    /// Waits for the answer, so that nothing can land in another database.
    pub fn select(&mut self, node: &Endpoint, db: usize) -> anyhow::Result<()> {
        let db = self.access.databases.here(db).expect("only chosen databases are used");
        if self.clients.get(node).map_or(0, |(_, selected)| *selected) != db {
            self.call(node, &["SELECT", &db.to_string()])?;
            self.clients.entry(node.clone()).and_modify(|(_, selected)| *selected = db);
        }
        Ok(())
    }

    /// Whether this end has a place for a database of the source.
    pub fn has_database(&mut self, db: usize) -> anyhow::Result<bool> {
        let Some(own) = self.access.databases.here(db) else { return Ok(false) };
        if let Some(&known) = self.known_databases.get(&own) {
            return Ok(known);
        }
        let exists = self.persist(|site| match site.select(&site.any_primary()?, db) {
            Err(error) if is_final(&error) => Ok(false),
            selected => selected.map(|()| true),
        })?;
        self.known_databases.insert(own, exists);
        Ok(exists)
    }

    pub fn any_primary(&self) -> anyhow::Result<Endpoint> {
        self.layout.primaries.first().cloned().context("it has no primary")
    }

    /// Repeats something that is harmless to repeat, until it works or patience ends.
    pub fn persist<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Site) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut outage = Outage::start();
        loop {
            match attempt(self) {
                Ok(result) => return Ok(result),
                Err(error) => self.recover(&mut outage, error)?,
            }
        }
    }

    /// Waits a little after a failure and looks for the new layout, or gives up.
    pub fn recover(&mut self, outage: &mut Outage, error: anyhow::Error) -> anyhow::Result<()> {
        let (name, patience) = (self.access.name(), self.access.patience);
        if is_final(&error) {
            return Err(error.context(name));
        } else if outage.since.elapsed() >= patience {
            bail!("{name} has not worked for {} s: {error:#}", patience.as_secs());
        }
        std::thread::sleep(outage.pause);
        outage.pause = (2 * outage.pause + Duration::from_millis(1)).min(LONGEST_PAUSE);
        // It may be the one that is cut off from the others.
        self.witness = None;
        // The next attempt meets whatever is wrong.
        let _ = self.refresh();
        Ok(())
    }

    /// Does something on every primary, and starts over if one of them fails.
    pub fn on_each<T>(
        &mut self,
        mut act: impl FnMut(&mut Site, &Endpoint) -> anyhow::Result<T>,
    ) -> anyhow::Result<BTreeMap<Endpoint, T>> {
        self.persist(|site| {
            let nodes = site.layout.primaries.clone().into_iter();
            nodes.map(|node| act(site, &node).map(|result| (node, result))).collect()
        })
    }

    /// Each primary's `INFO`, once all have their data.
    pub fn census(&mut self) -> anyhow::Result<BTreeMap<Endpoint, Info>> {
        self.on_each(|site, node| {
            let info = Info(site.call(node, &["INFO"])?.into_text());
            if info.field("loading") == Some("1") {
                bail!("{node} is loading its data");
            } else if site.layout.is_cluster && info.field("role") != Some("master") {
                bail!("{node} is no longer a primary");
            }
            let is_filled = site.access.end == End::Source && !info.databases().is_empty();
            match info.field("run_id").filter(|_| is_filled) {
                Some(run) => site.filled.insert(node.clone(), run.into()),
                None => site.filled.remove(node),
            };
            Ok(info)
        })
    }

    /// A node's chosen databases that have keys, by the source's numbers.
    pub fn databases_in(&self, info: &Info) -> Vec<(usize, Count)> {
        let renumber = |(db, count)| Some((self.access.databases.there(db)?, count));
        info.databases().into_iter().filter_map(renumber).collect()
    }

    /// The keys in the chosen databases of all primaries.
    pub fn count(&mut self) -> anyhow::Result<Count> {
        let mut total = Count::default();
        for (_, count) in self.census()?.values().flat_map(|info| self.databases_in(info)) {
            total.keys += count.keys;
            total.with_deadline += count.with_deadline;
        }
        Ok(total)
    }
}

/// A run of failures.
pub struct Outage {
    since: Instant,
    pause: Duration,
}

impl Outage {
    pub fn start() -> Outage {
        Outage { since: Instant::now(), pause: Duration::ZERO }
    }
}
