//! `INFO`, with Redis's sections and field names.
//!
//! Every value is measured or is a fact about this server. A field of Redis's that we have no figure
//! for is left out. Fields of our own start with `slotraft_`.

mod commands;
mod health;
mod process;
mod replication;
mod scripts;
mod sections;

use std::fmt::{Display, Write};

use super::unless_scripted;
use crate::client::Client;
use crate::command::*;
use crate::contact::Viewpoint;
use crate::server::Server;

type Section = (&'static str, fn(&Server, &mut Report));

const SECTIONS: &[Section] = &[
    ("Server", sections::server),
    ("Clients", sections::clients),
    ("Memory", |server, report| {
        process::memory(server, report);
        scripts::memory(server, report);
    }),
    ("Persistence", sections::persistence),
    ("Stats", sections::stats),
    ("Replication", replication::replication),
    ("CPU", process::cpu),
    ("Commandstats", commands::calls),
    ("Errorstats", commands::errors),
    ("Latencystats", commands::latencies),
    ("Cluster", sections::cluster),
    ("Health", health::checks),
    ("Keyspace", sections::keyspace),
];
/// These are long or our own, so they are given only if asked for.
const NOT_BY_DEFAULT: &[&str] = &["Commandstats", "Latencystats", "Health"];

pub(super) const INFO: Command = Command::waiting("info", info)
    .summary("Reports on the server, in all sections or in those named.")
    .arity(Arity::AtLeast(1))
    .flags(&[Flag::Loading, Flag::Stale])
    .acl(&[Acl::Dangerous])
    .tips(&["nondeterministic_output", "request_policy:all_shards", "response_policy:special"])
    .args(&[Arg::string("section").optional().multiple()]);

fn info<'a>(client: &'a mut Client, args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    let named = |name: &str| args.clone().any(|arg| arg.eq_ignore_ascii_case(name.as_bytes()));
    let (all, default) = (named("all") || named("everything"), args.is_empty() || named("default"));
    let is_wanted = |title| all || named(title) || (default && !NOT_BY_DEFAULT.contains(&title));
    let mut sections = Vec::from_iter(SECTIONS.iter().filter(|(title, _)| is_wanted(title)));
    let (server, may_lock) = (client.server.clone(), !client.in_script);
    sections.retain(|(title, _)| may_lock || *title != "Keyspace");
    let viewpoint = client.viewpoint();
    let make = move || report(&server, &sections, viewpoint, may_lock);
    Box::pin(async move { Ok(reply.text(&unless_scripted(client, make).await)) })
}

fn report(server: &Server, sections: &[&Section], viewpoint: Viewpoint, may_lock: bool) -> String {
    let texts = sections.iter().map(|(title, fill)| {
        let mut report = Report { text: format!("# {title}\r\n"), viewpoint, may_lock };
        fill(server, &mut report);
        report.text
    });
    Vec::from_iter(texts).join("\r\n")
}

/// One section.
struct Report {
    text: String,
    /// Of the client that asked.
    viewpoint: Viewpoint,
    /// False for a script, which would wait for its own slots. Figures about keys are then left out.
    may_lock: bool,
}

impl Report {
    fn field(&mut self, name: impl Display, value: impl Display) {
        write!(self.text, "{name}:{value}\r\n").expect("a String takes any text");
    }

    fn flag(&mut self, name: &str, value: bool) {
        self.field(name, u8::from(value));
    }
}
