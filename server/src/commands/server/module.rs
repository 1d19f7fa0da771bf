//! `MODULE`. None can be loaded, but tools ask for the list to learn which commands there are.

use crate::client::Client;
use crate::command::*;

pub(super) const MODULE: Command =
    Command::container("module", &[LIST, Command::help("module|help")])
        .summary("Says that there are no modules.")
        .since("4.0.0");

const LIST: Command = Command::on_client("module|list", list)
    .summary("Returns an empty list, since this server loads no modules.")
    .since("4.0.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::Admin, Flag::NoScript])
    .tips(&["nondeterministic_output_order"]);

fn list(_: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.array(|_| {}))
}
