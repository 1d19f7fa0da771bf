//! How a command is declared. Dispatch, the arity check, locking, routing, `COMMAND` and the docs all
//! read the one [`Command`] value that stands above each handler in `commands/`.

mod args;
mod describe;
mod error;
mod help;
mod keys;
mod lookup;
mod syntax;

use std::pin::Pin;

use crate::client::Client;
use crate::keyspace::Db;

pub use args::Args;
pub use error::CommandError;
pub use keys::{Find, KeySpec, KeyUse};
pub use lookup::{find, named, resolve, unknown_command};
pub use slotraft_proto::reply::{Replied, Reply};
pub use syntax::{Arg, ArgKind};

pub type Outcome = Result<Replied, CommandError>;
pub type Pending<'a> = Pin<Box<dyn Future<Output = Outcome> + Send + 'a>>;

pub type DataHandler = fn(&mut Db<'_>, Args<'_>, Reply<'_>) -> Outcome;
pub type ClientHandler = fn(&mut Client, Args<'_>, Reply<'_>) -> Outcome;
pub type ClientDataHandler = fn(&mut Client, &mut Db<'_>, Args<'_>, Reply<'_>) -> Outcome;
pub type WaitingHandler = for<'a> fn(&'a mut Client, Args<'a>, Reply<'a>) -> Pending<'a>;

#[derive(Clone, Copy)]
pub enum Handler {
    /// Runs with the slots of its keys locked or, if it has no keys, as the roamer.
    Data(DataHandler),
    /// Concerns the connection or the server, and locks no slot.
    Client(ClientHandler),
    /// Like `Data`, but also concerns the connection.
    ClientData(ClientDataHandler),
    /// Like `Client`, but takes time. Its connection waits, and the worker does not.
    Waiting(WaitingHandler),
    /// Runs a script or function.
    Script(crate::scripting::Naming),
    /// Runs the connection's queued commands.
    Exec,
    /// Has nothing but subcommands.
    Container,
}

/// The number of arguments, counting the name and any subcommand.
#[derive(Clone, Copy, Debug)]
pub enum Arity {
    Exactly(usize),
    AtLeast(usize),
}

/// In the order that `COMMAND` lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    Write,
    ReadOnly,
    DenyOom,
    Admin,
    PubSub,
    NoScript,
    /// It may wait without end, and is abandoned if its client disconnects.
    Blocking,
    Loading,
    Stale,
    SkipMonitor,
    SkipSlowlog,
    /// It runs as if after `ASKING`.
    Asking,
    Fast,
    NoAuth,
    NoMandatoryKeys,
    NoAsyncLoading,
    NoMulti,
    AllowBusy,
}

/// The ACL categories that do not follow from the flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acl {
    Keyspace,
    Set,
    SortedSet,
    List,
    Hash,
    String,
    Bitmap,
    HyperLogLog,
    Geo,
    Stream,
    Admin,
    Dangerous,
    Connection,
    Transaction,
    Scripting,
}

#[derive(Clone, Copy)]
pub struct Command {
    /// In lower case. A subcommand's is in full: `config|get`.
    pub name: &'static str,
    pub handler: Handler,
    pub summary: &'static str,
    /// The version of Redis that introduced it.
    pub since: &'static str,
    pub arity: Arity,
    pub flags: &'static [Flag],
    /// A bit for each of the flags. [`Self::flags`] sets this and the next.
    pub flag_bits: u32,
    /// Whether its time depends only on the sizes of its request and its reply.
    pub is_quick: bool,
    pub acl: &'static [Acl],
    pub keys: &'static [KeySpec],
    /// What one call does with its keys, for a command whose specs say `VariableFlags`.
    pub key_uses: Option<fn(Args<'_>) -> &'static [KeyUse]>,
    /// Hints for cluster clients and proxies, such as `request_policy:all_shards`.
    pub tips: &'static [&'static str],
    pub args: &'static [Arg],
    /// The argument that usually names a member of its key, for prefetching. [`Self::args`] sets it.
    pub member_at: Option<usize>,
    pub subcommands: &'static [Command],
}

/// The commands of one file or folder in `commands/`.
pub struct Family {
    /// Its group in `COMMAND DOCS`.
    pub group: &'static str,
    pub commands: &'static [Command],
}

impl Command {
    pub const fn new(name: &'static str, handler: DataHandler) -> Command {
        Command::with_handler(name, Handler::Data(handler))
    }

    pub const fn on_client(name: &'static str, handler: ClientHandler) -> Command {
        Command::with_handler(name, Handler::Client(handler))
    }

    pub const fn waiting(name: &'static str, handler: WaitingHandler) -> Command {
        Command::with_handler(name, Handler::Waiting(handler))
    }

    pub const fn container(name: &'static str, subcommands: &'static [Command]) -> Command {
        Command::with_handler(name, Handler::Container)
            .arity(Arity::AtLeast(2))
            .subcommands(subcommands)
    }

    pub const fn with_handler(name: &'static str, handler: Handler) -> Command {
        Command {
            name,
            handler,
            summary: "",
            since: "1.0.0",
            arity: Arity::Exactly(1),
            flags: &[],
            flag_bits: 0,
            is_quick: false,
            acl: &[],
            keys: &[],
            key_uses: None,
            tips: &[],
            args: &[],
            member_at: None,
            subcommands: &[],
        }
    }

    pub const fn summary(self, summary: &'static str) -> Command {
        Command { summary, ..self }
    }

    pub const fn since(self, since: &'static str) -> Command {
        Command { since, ..self }
    }

    pub const fn arity(self, arity: Arity) -> Command {
        Command { arity, ..self }
    }

    pub const fn flags(self, flags: &'static [Flag]) -> Command {
        let (mut flag_bits, mut rest) = (0, flags);
        while let [flag, others @ ..] = rest {
            (flag_bits, rest) = (flag_bits | 1 << *flag as u32, others);
        }
        // Redis withholds the flag from SET, since it may have to free a large value. We do that elsewhere.
        let is_quick =
            flag_bits >> Flag::Fast as u32 & 1 == 1 || matches!(self.name.as_bytes(), b"set");
        Command { flags, flag_bits, is_quick, ..self }
    }

    pub const fn acl(self, acl: &'static [Acl]) -> Command {
        Command { acl, ..self }
    }

    pub const fn keys(self, keys: &'static [KeySpec]) -> Command {
        Command { keys, ..self }
    }

    pub const fn key_uses(self, key_uses: fn(Args<'_>) -> &'static [KeyUse]) -> Command {
        Command { key_uses: Some(key_uses), ..self }
    }

    pub const fn tips(self, tips: &'static [&'static str]) -> Command {
        Command { tips, ..self }
    }

    pub const fn args(self, args: &'static [Arg]) -> Command {
        Command { args, member_at: syntax::member_position(args, 1), ..self }
    }

    pub const fn subcommands(self, subcommands: &'static [Command]) -> Command {
        Command { subcommands, ..self }
    }

    #[inline]
    pub fn has(&self, flag: Flag) -> bool {
        self.flag_bits >> flag as u32 & 1 == 1
    }
}
