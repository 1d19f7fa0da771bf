//! Commands on a guarded slot: one that is moving key by key, or has keys that are being copied.

use slotraft_cluster::moves::{Intent, Verdict};
use slotraft_cluster::{Access, Route};
use slotraft_proto::slot::Slot;

use super::dispatch::{Round, Stop};
use super::redirect::redirection;
use crate::batch::Call;
use crate::client::Client;
use crate::command::{CommandError, Flag, Handler};
use crate::commands::stands_for_present_key;
use crate::keyspace::{Db, Locks};

const TRY_AGAIN: CommandError =
    CommandError::fixed("TRYAGAIN Multiple keys request during rehashing of slot");

impl Round<'_> {
    /// Turns guarded access into a primary's, if these calls may run together. Any other stays as it is.
    #[inline(always)]
    pub(super) fn pass<'c>(
        &mut self,
        client: &Client,
        access: Access,
        locks: &mut Locks<'_>,
        calls: impl IntoIterator<Item = Call<'c>>,
    ) -> Result<Access, Stop> {
        let Access::Guarded(epoch) = access else { return Ok(access) };
        // Without its lease this node knows nothing about the keys, and admission will say so.
        if self.leased && epoch == self.tenure.epoch() {
            self.judge(client, locks, &Vec::from_iter(calls))?;
        }
        Ok(Access::Primary(epoch))
    }

    #[cold]
    fn judge(
        &mut self,
        client: &Client,
        locks: &mut Locks<'_>,
        calls: &[Call<'_>],
    ) -> Result<(), Stop> {
        let any = |test: fn(&Call<'_>) -> bool| calls.iter().any(test);
        let intent = Intent {
            writes: any(|call| call.command.has(Flag::Write)),
            asking: (client.asking > 0 || any(|call| call.command.has(Flag::Asking)))
                && !any(|call| call.command.has(Flag::PubSub)),
            scripted: any(|call| matches!(call.command.handler, Handler::Script(_))),
            migrates: calls.iter().all(|call| call.command.name == "migrate"),
        };
        let located = |call| names(call).map(move |name| (Slot::of_key(name), name, call));
        let mut keys = Vec::from_iter(calls.iter().flat_map(located));
        keys.sort_by_key(|&(slot, ..)| slot);
        for keys in keys.chunk_by(|one, other| one.0 == other.0) {
            let (slot, data) = (keys[0].0, locks.slot(keys[0].0));
            let found = Vec::from_iter(keys.iter().map(|&(_, name, call)| {
                let exists = stands_for_present_key(call, data.door.part());
                (name, exists.unwrap_or_else(|| data.entry(client.db, name).is_some()))
            }));
            let error = match data.door.judge(intent, found) {
                Verdict::Serve => continue,
                Verdict::Wait => return Err(Stop::Contended),
                Verdict::Unavailable => return Err(Stop::Unavailable(Some(slot))),
                Verdict::TryAgain => TRY_AGAIN,
                Verdict::Ask => {
                    let view = self.server.shard.view();
                    match view.route_asked(slot) {
                        Route::Moved(to) => redirection(client, &view, "ASK", slot, to),
                        _ => return Err(Stop::Unavailable(Some(slot))),
                    }
                }
            };
            // That a key has left is a write like any other, and could still be lost.
            self.depends_on = self.depends_on.max(data.last_write);
            return Err(error.into());
        }
        Ok(())
    }
}

/// Whether a script that runs under `access` may make a call on a held slot that is guarded. The keys that
/// it has declared were judged before it began.
#[cold]
pub(super) fn lets_script_in<'k>(
    db: &mut Db<'_>,
    access: Access,
    (slot, call): (Slot, &Call<'_>),
    declared: impl Iterator<Item = &'k [u8]> + Clone,
) -> bool {
    let data = db.slot(slot);
    matches!(data.access, Access::Guarded(epoch) if access == Access::Primary(epoch))
        && names(call).all(|name| {
            call.command.has(Flag::PubSub)
                || data.door.allows_unnamed(name, data.entry(0, name).is_some())
                || declared.clone().any(|key| key == name)
        })
}

fn names<'a>(call: &Call<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let request = call.request;
    let positions = call.command.keys.iter().flat_map(move |spec| spec.positions(request));
    positions.filter_map(move |position| request.arg(position))
}
