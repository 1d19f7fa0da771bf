//! What can stop a command before it runs, wherever its keys are: its user's rules, a pause, or the state
//! of its connection.

use slotraft_proto::reply::Protocol;

use super::dispatch::{Round, Stop};
use crate::batch::Call;
use crate::client::{Client, Paused};
use crate::command::{Command, CommandError, Flag, Handler};

/// In RESP2 a reply to any other command could not be told from a message.
const FOR_SUBSCRIBERS: [&str; 9] = [
    "subscribe",
    "psubscribe",
    "ssubscribe",
    "unsubscribe",
    "punsubscribe",
    "sunsubscribe",
    "ping",
    "quit",
    "reset",
];
/// Not flagged as writes, but they may write or publish.
const MAY_WRITE: [&str; 6] = ["eval", "evalsha", "fcall", "publish", "spublish", "pfcount"];

const MONITORING: CommandError =
    CommandError::fixed("ERR Replica can't interact with the keyspace");

pub(super) fn may_write(command: &Command) -> bool {
    command.has(Flag::Write) || MAY_WRITE.contains(&command.name)
}

/// A refused `EXEC` ends its transaction.
fn refuse(client: &mut Client, command: &Command, cause: CommandError) -> CommandError {
    if !matches!(command.handler, Handler::Exec) {
        return cause;
    }
    client.end_transaction();
    CommandError::new(format!("EXECABORT Transaction discarded because of: {cause}"))
}

impl Round<'_> {
    #[inline(always)]
    pub(super) fn screen(&self, client: &mut Client, call: &Call<'_>) -> Result<(), Stop> {
        match client.listens | client.login.is_restricted | self.server.pause.may_be_on() {
            true => self.screen_fully(client, call),
            false => Ok(()),
        }
    }

    #[cold]
    fn screen_fully(&self, client: &mut Client, call: &Call<'_>) -> Result<(), Stop> {
        let command = call.command;
        if client.login.is_restricted {
            client.authorize(call).map_err(|cause| refuse(client, command, cause))?;
        }
        if client.is_resp2_subscriber() && !FOR_SUBSCRIBERS.contains(&command.name) {
            return Err(Stop::Failed(CommandError::general(format_args!(
                "Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET \
                 are allowed in this context",
                command.name
            ))));
        }
        let touches_keys = may_write(command) || command.has(Flag::ReadOnly);
        if touches_keys && client.listens && client.handle.profile.lock().is_monitor {
            return Err(MONITORING.into());
        }
        let queued = client.transaction.iter().filter(|_| matches!(command.handler, Handler::Exec));
        let mut commands =
            queued.flat_map(|it| &it.calls).map(|call| call.command).chain([command]);
        match self.server.pause.current() {
            Some(Paused::All) => Err(Stop::Paused),
            Some(Paused::Writes) if commands.any(may_write) => Err(Stop::Paused),
            _ => Ok(()),
        }
    }
}

impl Client {
    pub fn is_resp2_subscriber(&self) -> bool {
        self.protocol == Protocol::Resp2 && self.handle.is_subscriber()
    }
}
