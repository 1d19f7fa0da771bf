//! Carrying out one step.
//!
//! A step is a goal. Each turn looks at the cluster afresh, and sends the one command that brings it
//! nearer. So a lost reply or a failover costs a turn, and a command is never sent on old grounds.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use serde::Deserialize;

use super::plan::Step;
use super::plan::remove::check_spare;
use super::session::Session;
use super::shared::{Listing, Wish, drifters};
use super::view::{Health, Name, Slots, View};
use crate::admin::client::Refused;
use crate::admin::console::{Progress, list};
use crate::admin::endpoint::Endpoint;

const POLL: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// How long a node may stay out of reach: enough for a restart.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(30);
/// How long a command may keep being refused: enough for a failover.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(3);
/// The most slots in one atomic move. It bounds the keys that exist twice, and the work that a failure undoes.
const SLOTS_PER_MOVE: usize = 512;

enum Turn {
    Done,
    /// With what the step is waiting for, if that is worth saying.
    Again(String),
    /// Trying again would not help, or would overrule somebody.
    Stop(String),
}

const ONWARD: anyhow::Result<Turn> = Ok(Turn::Again(String::new()));

struct Performer<'a> {
    session: &'a mut Session,
    progress: Progress,
    /// The id of the atomic move that was started last, until its outcome is known.
    started: Option<String>,
    /// What has been shared, once it has.
    shared: Option<Listing>,
}

/// A record of `CLUSTER MIGRATION STATUS`.
#[derive(Deserialize)]
struct MoveRecord {
    state: String,
    last_error: String,
}

pub fn perform(session: &mut Session, step: &Step, title: String) -> anyhow::Result<()> {
    let slots = if let Step::Move { slots, .. } = step { Some(slots.0.len()) } else { None };
    let mut performer =
        Performer { session, progress: Progress::start(title, slots), started: None, shared: None };
    let mut failing_since = None;
    loop {
        let (cause, pause) = match performer.turn(step) {
            Ok(Turn::Done) => return Ok(()),
            Ok(Turn::Stop(cause)) => bail!(cause),
            Ok(Turn::Again(cause)) => {
                failing_since = None;
                (cause, POLL)
            }
            Err(error) => {
                let is_firm =
                    error.downcast_ref().is_some_and(|it: &Refused| it.code() != "LOADING");
                let patience = if is_firm { REFUSAL_PATIENCE } else { OUTAGE_PATIENCE };
                if failing_since.get_or_insert_with(Instant::now).elapsed() > patience {
                    return Err(error);
                }
                (format!("{error:#}"), RETRY_PAUSE)
            }
        };
        performer.progress.waiting(cause);
        sleep(pause);
    }
}

impl Performer<'_> {
    fn turn(&mut self, step: &Step) -> anyhow::Result<Turn> {
        let view = &match step {
            // Its witness may have moved to the new group.
            Step::Recover { .. } => self.session.follow(&self.session.witness()?)?,
            _ => self.session.look()?,
        }
        .clone();
        match step {
            Step::Recover { dead, .. } => self.recover(view, dead),
            _ if !view.majority => view.require_majority().and(ONWARD),
            Step::Reset { node } => self.reset(node),
            Step::Join { node } => self.join(view, node),
            Step::Replicate { node, of } => self.replicate(view, node, of),
            Step::Assign { slots, to } => self.assign(view, slots, to),
            Step::Move { slots, from, to } => self.move_slots(view, slots, from, to),
            Step::Promote { node, takeover } => self.promote(view, node, *takeover),
            Step::Forget { node, abandon } => self.forget(view, node, *abandon),
            Step::Share { wish, .. } => self.share(view, wish),
        }
    }

    fn order(&mut self, node: &Name, command: &[&str]) -> anyhow::Result<Turn> {
        self.session.order(node, command).and(ONWARD)
    }

    fn reset(&mut self, node: &Name) -> anyhow::Result<Turn> {
        match self.session.visit(&node.endpoint)?.view.removed {
            true => self.order(node, &["CLUSTER", "RESET", "SOFT"]),
            false => Ok(Turn::Done),
        }
    }

    fn join(&mut self, view: &View, node: &Name) -> anyhow::Result<Turn> {
        if view.node(&node.id).is_some() {
            // What follows may count on automatic failover.
            let up = view.nodes().filter(|it| it.health == Health::Up).count();
            let has_voters = up < 3 || view.nodes().filter(|it| it.voter).count() >= 3;
            ensure!(has_voters, "Raft has yet to choose its voters");
            return Ok(Turn::Done);
        }
        let (_, member) = view.locate(&self.session.witness()?)?;
        let bus = Endpoint { host: member.bus_host.clone(), port: member.bus_port };
        let [port, bus_port] = [member.name.endpoint.port, bus.port].map(|it| it.to_string());
        let mut outcome = Err(anyhow!("{bus} has no address"));
        // `MEET` takes no names.
        for ip in bus.resolve()?.iter().map(|address| address.ip().to_string()) {
            let meet = ["CLUSTER", "MEET", &ip, &port, &bus_port];
            outcome = outcome.or_else(|_| self.order(node, &meet));
        }
        outcome
    }

    fn replicate(&mut self, view: &View, node: &Name, of: &Name) -> anyhow::Result<Turn> {
        let ((own, state), (shard, _)) = (view.locate(node)?, view.locate(of)?);
        if own.id == shard.id && state.in_sync {
            return Ok(Turn::Done);
        }
        let primary = live_primary(view, of)?;
        ensure!(!state.is_down(), "{node} is down");
        if own.id == shard.id {
            return Ok(Turn::Again(format!("it is copying the data of {primary}")));
        }
        check_spare(own, node)?;
        self.order(node, &["CLUSTER", "REPLICATE", &primary.id])
    }

    fn assign(&mut self, view: &View, slots: &Slots, to: &Name) -> anyhow::Result<Turn> {
        let missing = slots.without(&view.locate(to)?.0.slots);
        if missing.0.is_empty() {
            return Ok(Turn::Done);
        }
        let bounds = bounds(&missing);
        self.order(live_primary(view, to)?, &with(&["CLUSTER", "ADDSLOTSRANGE"], &bounds))
    }

    fn move_slots(
        &mut self,
        view: &View,
        slots: &Slots,
        from: &Name,
        to: &Name,
    ) -> anyhow::Result<Turn> {
        let missing = slots.without(&view.locate(to)?.0.slots);
        self.progress.slots_left(missing.0.len());
        if missing.0.is_empty() {
            return Ok(Turn::Done);
        }
        let (_, target) = (live_primary(view, from)?, live_primary(view, to)?);
        if let Some(open) = view.moves.iter().find(|it| !it.slots.within(&missing).0.is_empty()) {
            return Ok(match open.atomic {
                true => Turn::Again(open.last_error.clone()),
                false => Turn::Stop(format!("something else is moving slot {}", open.slots)),
            });
        } else if let Some(id) = &self.started {
            let status = ["CLUSTER", "MIGRATION", "STATUS", "ID", id];
            let mut records: Vec<MoveRecord> =
                self.session.on(target, |client| client.ask(&status)?.decode())?;
            match records.pop().as_ref().map(|it| (&*it.state, &it.last_error)) {
                Some(("failed", why)) => return Ok(Turn::Stop(format!("{target}: {why}"))),
                Some(("canceled", _)) => return Ok(Turn::Stop("the move was cancelled".into())),
                Some(("completed", _)) | None => self.started = None,
                Some(_) => {}
            }
            return ONWARD;
        }
        let strayed = missing.without(&view.locate(from)?.0.slots);
        ensure!(strayed.0.is_empty(), Refused(format!("{from} no longer has slots {strayed}")));
        let bounds = bounds(&missing.0.iter().take(SLOTS_PER_MOVE).collect());
        let id = self.session.order(target, &with(&["CLUSTER", "MIGRATION", "IMPORT"], &bounds))?;
        self.started = Some(id.into_text());
        ONWARD
    }

    fn promote(&mut self, view: &View, node: &Name, takeover: bool) -> anyhow::Result<Turn> {
        let (shard, _) = view.locate(node)?;
        let mode: &[&str] = match shard.primary().is_down() {
            _ if shard.is_led_by(node) => return live_primary(view, node).map(|_| Turn::Done),
            _ if takeover && shard.sound().next().is_none() => &["TAKEOVER"],
            true => &["FORCE"],
            false => &[],
        };
        self.order(node, &[&["CLUSTER", "FAILOVER"], mode].concat())
    }

    fn forget(&mut self, view: &View, node: &Name, abandon: bool) -> anyhow::Result<Turn> {
        let Ok((shard, _)) = view.locate(node) else { return Ok(Turn::Done) };
        // A node may have died, or come back, since the plan was made.
        if !abandon {
            check_spare(shard, node)?;
        } else if let Some(back) = shard.nodes.iter().find(|it| !it.is_down()) {
            return Ok(Turn::Stop(format!("{} is up again, so its keys were kept", back.name)));
        }
        // The cluster may have lent a spare replica to a shard that was being drained.
        if let Some(lent) =
            shard.replicas().first().filter(|_| shard.is_led_by(node) && !shard.has_slots())
        {
            let homes = view.shards.iter().filter(|it| it.has_slots() && !it.primary().is_down());
            let home = homes.min_by_key(|it| it.nodes.len()).context("no other shard is up")?;
            return self.order(&lent.name, &["CLUSTER", "REPLICATE", &home.primary().name.id]);
        }
        let others = view.nodes().filter(|it| it.name.id != node.id && !it.is_down());
        let asked = others.min_by_key(|it| it.name.id != view.myself);
        self.order(&asked.context("no other node is up")?.name, &["CLUSTER", "FORGET", &node.id])
    }

    fn share(&mut self, view: &View, wish: &Wish) -> anyhow::Result<Turn> {
        let shared = match &mut self.shared {
            Some(shared) => shared,
            unsent => unsent.insert(wish.send(self.session, false)?),
        };
        let listings = self.session.on_all(Listing::read);
        for node in view.nodes().filter(|node| !node.is_down()).map(|node| &node.name) {
            let lags =
                matches!(listings.get(&node.id), Some(Ok(its)) if its.version < shared.version);
            ensure!(!lags, "{node} has not learned of the change");
        }
        for item in &shared.items {
            if let refusers @ [_, ..] = &drifters(view, &listings, item)[..] {
                return Ok(Turn::Stop(format!(
                    "the {item} is shared, but was not taken by {}: see the log there, and \
                     whether cluster-ignore-shared is set",
                    list(refusers)
                )));
            }
        }
        Ok(Turn::Done)
    }

    fn recover(&mut self, view: &View, dead: &[Name]) -> anyhow::Result<Turn> {
        if dead.iter().all(|node| view.node(&node.id).is_none()) {
            return view.require_majority().map(|()| Turn::Done);
        }
        let ids = Vec::from_iter(dead.iter().map(|node| node.id.clone()));
        self.order(&self.session.witness()?, &with(&["CLUSTER", "RECOVER", "DEAD"], &ids))
    }
}

/// Whoever leads `member`'s shard by now.
fn live_primary<'a>(view: &'a View, member: &Name) -> anyhow::Result<&'a Name> {
    let primary = view.locate(member)?.0.primary();
    ensure!(!primary.is_down(), "the primary {} is down", primary.name);
    Ok(&primary.name)
}

fn bounds(slots: &Slots) -> Vec<String> {
    slots.bounds().flatten().map(|slot| slot.to_string()).collect()
}

fn with<'a>(command: &[&'a str], arguments: &'a [String]) -> Vec<&'a str> {
    command.iter().copied().chain(arguments.iter().map(String::as_str)).collect()
}
