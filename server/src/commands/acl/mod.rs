//! `ACL`. The users themselves, and the decisions, are in `crate::access`.

mod inquire;
mod users;

use crate::command::*;

pub const FAMILY: Family = Family { group: "server", commands: &[ACL] };

const FLAGS: &[Flag] = &[Flag::NoScript, Flag::Loading, Flag::Stale];
const ADMIN_FLAGS: &[Flag] = &[Flag::Admin, Flag::NoScript, Flag::Loading, Flag::Stale];

const ACL: Command = Command::container(
    "acl",
    &[
        users::SETUSER,
        users::DELUSER,
        users::GETUSER,
        users::LIST,
        users::USERS,
        users::LOAD,
        users::SAVE,
        inquire::WHOAMI,
        inquire::CAT,
        inquire::DRYRUN,
        inquire::LOG,
        inquire::GENPASS,
        Command::help("acl|help").since("6.0.0"),
    ],
)
.summary("Manages this node's users and what they may do.")
.since("6.0.0");
