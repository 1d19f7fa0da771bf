//! Holding a move at one of its steps, so that a test can kill a node exactly there.

use slotraft_cluster::moves::Step;

use super::at_once;
use crate::client::Client;
use crate::command::*;

const STEPS: &[(&str, Option<Step>)] = &[
    ("COPYING", Some(Step::Copying)),
    ("STOPPED", Some(Step::Stopped)),
    ("CONFIRMED", Some(Step::Confirmed)),
    ("SWEEPING", Some(Step::Sweeping)),
    ("TRANSFERRED", Some(Step::Transferred)),
    ("DRAINED", Some(Step::Drained)),
    ("NONE", None),
];

pub(super) fn pause<'a>(
    client: &'a mut Client,
    mut args: Args<'a>,
    reply: Reply<'a>,
) -> Pending<'a> {
    at_once(match (&client.server.mover, args.choice(STEPS)) {
        (None, _) => Err(CommandError::NO_CLUSTER),
        (_, None) => Err(CommandError::SYNTAX),
        (Some(mover), Some(step)) => {
            mover.pause_at(step);
            Ok(reply.ok())
        }
    })
}
