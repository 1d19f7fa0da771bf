//! A replica: it matches its log to the primary's, confirms what arrives, and applies what is committed.

use std::time::Duration;

use super::election::Candidacy;
use super::local::Local;
use super::{Action, BEAT, LinkId, Message, PROMISE, Progress};
use crate::clock::Moment;
use crate::detector::Observation;
use crate::ids::{Epoch, Offset};
use crate::log::History;
use crate::rules::{Rule, kept};
use crate::store::Access;

#[derive(Default)]
pub(super) struct Follower {
    upstream: Option<Upstream>,
    /// A primary that is answered once its epoch is stored, and the disk works.
    caller: Option<(LinkId, Epoch, History)>,
    /// Whether the data is this shard's, and so fit for reads that accept lag.
    has_shard_data: bool,
    candidacy: Candidacy,
    /// Whether it has set out to take over since a primary last called.
    was_heir: bool,
}

struct Upstream {
    link: LinkId,
    epoch: Epoch,
    /// Whether the log is a prefix of the primary's. Otherwise a snapshot is on its way.
    matched: bool,
    /// The primary's end when it began to stream.
    whole_at: Option<Offset>,
    beat: Moment,
    eager: bool,
    reported: Progress,
    reported_at: Moment,
}

impl Follower {
    pub fn readable() -> Follower {
        Follower { has_shard_data: true, ..Follower::default() }
    }

    pub fn is_streaming(&self) -> bool {
        self.upstream.as_ref().is_some_and(|upstream| upstream.whole_at.is_some())
    }

    /// A promotion can commit after its plan has lapsed. The old primary then hangs up and redirects
    /// its clients here, perhaps before the record arrives, and they must not be sent back.
    pub fn is_taking_over(&self) -> bool {
        self.candidacy.is_planned() || (self.was_heir && self.upstream.is_none())
    }

    pub fn hear_lead(&mut self, local: &mut Local, link: LinkId, epoch: Epoch, primary: History) {
        self.stop_following(local);
        self.caller = Some((link, epoch, primary));
    }

    fn follow(&mut self, local: &mut Local, link: LinkId, epoch: Epoch, primary: &History) {
        self.was_heir = false;
        // Data that shows a part to be cut can be rebuilt only from a log on disk.
        let rebuildable = local.tuning.fsync.is_some();
        let from = local.log.history().shared_with(primary).filter(|&shared| {
            shared >= local.log.committed() && (shared >= local.handed || rebuildable)
        });
        if let Some(shared) = from.filter(|&shared| shared < local.log.end()) {
            local.cut(shared);
        }
        local.send(link, Message::Follow { from });
        self.has_shard_data = from.is_some();
        self.upstream = Some(Upstream {
            link,
            epoch,
            matched: from.is_some(),
            whole_at: None,
            beat: Moment::PAST,
            eager: false,
            reported: Progress::default(),
            reported_at: local.now,
        });
    }

    pub fn stop_following(&mut self, local: &mut Local) {
        let caller = self.caller.take().map(|(link, ..)| link);
        if let Some(link) = self.upstream.take().map(|upstream| upstream.link).or(caller) {
            local.act(Action::Disconnect(link));
        }
    }

    pub fn link_closed(&mut self, link: LinkId) {
        self.upstream.take_if(|upstream| upstream.link == link);
        self.caller.take_if(|(calling, ..)| *calling == link);
    }

    pub fn receive(&mut self, local: &mut Local, link: LinkId, message: Message) {
        let Some(upstream) = self.upstream.as_mut().filter(|it| it.link == link) else { return };
        let streaming = upstream.whole_at.is_some();
        match message {
            Message::Snapshot(stamp) if !streaming => {
                local.install(stamp);
                (upstream.matched, self.has_shard_data) = (true, true);
            }
            Message::Welcome { end } if upstream.matched => upstream.whole_at = Some(end),
            Message::Batch { batch, committed } if streaming && local.log.is_next(&batch) => {
                local.append(batch);
                local.log.commit(committed);
            }
            Message::Commit(committed) if streaming => local.log.commit(committed),
            Message::Beat { sent, eager } if streaming => {
                local.promised_until = local.now + PROMISE;
                (upstream.beat, upstream.eager) = (sent, eager);
            }
            Message::Resign { leaving } if streaming => {
                local.promised_until = local.now;
                self.take_over(local, leaving);
            }
            _ => self.stop_following(local),
        }
    }

    pub fn take_over(&mut self, local: &mut Local, primary_leaves: bool) {
        self.was_heir = true;
        self.candidacy.plan(local, primary_leaves);
    }

    pub fn tick(&mut self, local: &mut Local, seen: &Observation) {
        self.candidacy.review(local, seen);
        // The primary drops a link that is silent, and reading may be paused for a long load.
        self.report(local, BEAT * 2);
    }

    /// Does what the last event made possible, and says what clients may do now.
    pub fn advance(&mut self, local: &mut Local) -> Access {
        if local.has_stored_memory()
            && !local.disk_failed
            && let Some((link, epoch, history)) = self.caller.take()
        {
            match epoch >= local.memory.epoch || !kept(Rule::RefuseOldEpochs) {
                true => self.follow(local, link, epoch, &history),
                false => local.act(Action::Disconnect(link)),
            }
        }
        let superseded = |upstream: &Upstream| upstream.epoch < local.memory.epoch;
        if local.closed_at.is_some()
            || (self.upstream.is_some() && local.disk_failed)
            || (self.upstream.as_ref().is_some_and(superseded) && kept(Rule::RefuseOldEpochs))
        {
            self.stop_following(local);
        }
        let whole_at = self.upstream.as_ref().and_then(|upstream| upstream.whole_at);
        if whole_at.is_some_and(|end| local.held_as_replica() >= end) {
            local.clear_suspicion();
        }
        local.apply_through(local.log.committed());
        self.report(local, Duration::MAX);
        // A former primary's data shows all that it wrote, committed or not.
        let readable = self.has_shard_data && local.handed <= local.log.committed();
        if readable { Access::Replica } else { Access::Closed }
    }

    /// Reports progress if the primary needs it, or has had no report for `silence`.
    fn report(&mut self, local: &mut Local, silence: Duration) {
        let Some(upstream) = &mut self.upstream else { return };
        let progress = match upstream.matched {
            true => Progress {
                held: local.held_as_replica(),
                synced: local.synced(),
                applied: local.applied,
                beat: upstream.beat,
                ready: local.may_lead() && local.pending_loads == 0,
            },
            false => Progress::default(),
        };
        let urgent = |it: &Progress| (it.held, it.beat, it.ready);
        if urgent(&progress) != urgent(&upstream.reported)
            || (upstream.eager && progress != upstream.reported)
            || local.now.since(upstream.reported_at) >= silence
        {
            (upstream.reported, upstream.reported_at) = (progress, local.now);
            local.send(upstream.link, Message::Progress(progress));
        }
    }
}
