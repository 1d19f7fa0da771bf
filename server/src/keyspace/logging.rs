//! The end of a command: its effects go to the log and its posts to the hub, with its slots still locked.

use slotraft_cluster::{Offset, Shard};
use slotraft_proto::request::Request;

use super::{Db, Locks, Mode};
use crate::batch::Call;
use crate::client::{Client, Commit};
use crate::pubsub::{Origin, Post};

impl Db<'_> {
    /// Logs this instead of the command as received. A command may log several.
    pub fn log_as(&mut self, command: &[&[u8]]) {
        self.logged = true;
        self.record(command);
    }

    /// Logs what was done. `request` is the command as received. Returns the offset that
    /// the reply depends on, and whether that is this command's own entry.
    #[inline(always)]
    pub fn finish(&mut self, request: &[u8]) -> (Offset, bool) {
        let Mode::Primary(shard) = self.mode() else { return (Offset(0), false) };
        self.finish_in(shard, request)
    }

    /// The same in any mode.
    #[inline(always)]
    pub fn finish_in(&mut self, shard: &Shard, request: &[u8]) -> (Offset, bool) {
        let (offset, appended) = self.log(shard, request);
        if !self.journal.posts.is_empty() {
            self.deliver_posts(shard, offset);
        }
        (offset, appended)
    }

    /// Publishes a message along with the command's effects.
    pub fn post(&mut self, post: Post, channel: &[u8], message: &[u8]) {
        self.journal.posts.push(post, channel, message);
    }

    #[inline(never)]
    fn deliver_posts(&mut self, shard: &Shard, offset: Offset) {
        let posts = &mut self.journal.posts;
        let commit = Commit::pending(&shard.tenure(), offset.max(posts.floor));
        self.keyspace.hub.deliver(posts, Origin::Executed(commit.as_ref()));
    }

    /// Call once a command has run for `client`, before the next. It takes what the command has published,
    /// and has its reads tracked.
    #[inline]
    pub fn attribute(&mut self, client: &mut Client, call: &Call<'_>) {
        if client.reads.are_remembered() {
            self.remember_reads(&client.handle, call);
        }
        if !client.posts.is_empty() {
            self.journal.posts.append(&mut client.posts);
        }
    }

    #[inline(always)]
    fn log(&mut self, shard: &Shard, request: &[u8]) -> (Offset, bool) {
        let verbatim = self.verbatim(request);
        if let Some(end) = self.journal.append(shard, self.index, verbatim) {
            self.locks.for_each(|data| data.last_write = end);
            return (end, true);
        }
        let mut latest = Offset(0);
        match self.locks {
            Locks::Several(_, Some(_)) => latest = shard.end(),
            _ => self.locks.for_each(|data| latest = latest.max(data.last_write)),
        }
        (latest, false)
    }

    /// The request, if it is to be logged as it is.
    #[inline(always)]
    fn verbatim<'r>(&self, request: &'r [u8]) -> &'r [u8] {
        if self.changed && !self.logged && self.is_recording() { request } else { b"" }
    }

    /// Whether anything reads the log, so that a costly entry is worth making.
    #[inline(always)]
    pub fn is_recording(&self) -> bool {
        matches!(self.mode(), Mode::Primary(shard) if shard.is_recording())
            || self.journal.logs_replay
    }

    /// Whether the commands are effects that slotraft logged, so that what settings decide has been decided.
    pub fn replays_own_log(&self) -> bool {
        matches!(self.mode(), Mode::Replay) && !self.journal.logs_replay
    }

    /// Runs several commands, each through [`Self::step`], that are logged as one. None of them waits.
    pub fn transaction<T>(&mut self, run: impl FnOnce(&mut Self) -> T) -> T {
        self.in_transaction = true;
        let result = run(self);
        self.journal.make_atomic();
        result
    }

    pub fn step<T>(
        &mut self,
        index: usize,
        request: Request<'_>,
        run: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.in_database(index, |db| {
            let result = run(db);
            db.journal.record_verbatim(db.verbatim(request.encoded()));
            (db.changed, db.logged, db.last_used) = (false, false, None);
            result
        })
    }

    pub(super) fn record(&mut self, command: &[&[u8]]) {
        if self.is_recording() {
            self.journal.record(command);
        }
    }
}
