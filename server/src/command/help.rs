//! The `HELP` subcommand of any container, written from the declarations of its subcommands.

use super::{Args, Arity, Command, Flag, Outcome, Replied, Reply, find};
use crate::client::Client;

impl Command {
    /// Declares a container's `HELP`. `name` is in full: `config|help`.
    pub const fn help(name: &'static str) -> Command {
        Command::on_client(name, help)
            .summary("Lists the subcommands.")
            .since("5.0.0")
            .arity(Arity::Exactly(2))
            .flags(&[Flag::Loading, Flag::Stale])
    }

    pub fn list_subcommands(&self, reply: Reply<'_>) -> Replied {
        let prefix = self.name.to_uppercase() + " ";
        reply.array(|lines| {
            lines.item().status(&format!("{prefix}<subcommand> [argument ...], which is one of:"));
            for subcommand in self.subcommands {
                lines.item().status(&subcommand.usage()[prefix.len()..]);
                lines.item().status(&format!("    {}", subcommand.summary));
            }
        })
    }
}

fn help(_: &mut Client, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let container = find(args.command_name()).expect("the request was dispatched by this name");
    Ok(container.list_subcommands(reply))
}
