//! `slotraft cluster config` and `acl`. The nodes do the checking, and never reply with a password or hash.

use std::collections::HashMap;
use std::fmt;
use std::process::ExitCode;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::plan::{Plan, Step};
use super::session::Session;
use super::view::{Name, View, flag};
use crate::admin::client::Client;
use crate::admin::console::{list, say, table};

#[derive(clap::Subcommand)]
pub enum ConfigTask {
    /// Show the shared settings, and the nodes that differ
    List,
    /// Give settings a value on every node, present and future
    Set {
        /// As for CONFIG SET
        #[arg(required = true, value_names = ["NAME", "VALUE"], num_args = 2.., allow_negative_numbers = true)]
        pairs: Vec<String>,
    },
    /// Stop sharing settings. Each node goes back to its own value
    Unset {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
}

#[derive(clap::Subcommand)]
pub enum AclTask {
    /// Show the shared users, and the nodes that differ
    List,
    /// Apply rules to a user on every node, present and future, as ACL SETUSER does on one
    Set {
        name: String,
        /// In quotes, as in 'on >password ~app:* +@all -@admin', or - to read them from standard input
        #[arg(allow_hyphen_values = true, default_value = "", hide_default_value = true)]
        rules: String,
        /// Taken so that no error about them quotes a password.
        #[arg(hide = true)]
        more: Vec<String>,
    },
    /// Delete a user from every node, even one that has it in its files
    Delete { name: String },
    /// Stop sharing a user. Each node goes back to its own, if it has one
    Unset { name: String },
}

/// A reply of `CLUSTER SHARED`.
#[derive(Default, Deserialize)]
pub struct Listing {
    pub version: u64,
    pub items: Vec<Item>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    pub kind: String,
    pub name: String,
    /// `None` if it is to stop being shared. Empty for a deleted user.
    pub value: Option<String>,
    /// What it is compared with.
    #[serde(skip_serializing)]
    pub present: Option<String>,
    #[serde(deserialize_with = "flag", skip_serializing)]
    pub differs: bool,
}

/// The arguments of `CLUSTER SHARED`, which may hold passwords.
pub struct Wish(Vec<String>);

impl ConfigTask {
    /// `None` for a listing.
    pub fn wish(self) -> anyhow::Result<Option<Wish>> {
        Ok(match self {
            ConfigTask::List => None,
            ConfigTask::Set { pairs } => {
                ensure!(
                    pairs.len() % 2 == 0,
                    "each name takes one value: quote one that has spaces"
                );
                Some(Wish::new("SET", pairs))
            }
            ConfigTask::Unset { names } => Some(Wish::new("UNSET", names)),
        })
    }
}

impl AclTask {
    pub fn wish(self) -> anyhow::Result<Option<Wish>> {
        Ok(match self {
            AclTask::List => None,
            AclTask::Set { name, mut rules, more } => {
                if rules == "-" {
                    rules = std::io::read_to_string(std::io::stdin())?;
                }
                let rules =
                    [&rules].into_iter().chain(&more).flat_map(|it| it.split_ascii_whitespace());
                Some(Wish::new("SETUSER", [name].into_iter().chain(rules.map(String::from))))
            }
            AclTask::Delete { name } => Some(Wish::new("DELUSER", [name])),
            AclTask::Unset { name } => Some(Wish::new("UNSETUSER", [name])),
        })
    }
}

impl Wish {
    fn new(action: &str, arguments: impl IntoIterator<Item = String>) -> Wish {
        Wish([action.into()].into_iter().chain(arguments).collect())
    }

    pub fn send(&self, session: &mut Session, is_trial: bool) -> anyhow::Result<Listing> {
        let mut command = vec!["CLUSTER", "SHARED"];
        command.extend(is_trial.then_some("DRYRUN"));
        command.extend(self.0.iter().map(String::as_str));
        session.order(&session.witness()?, &command)?.decode()
    }
}

impl fmt::Debug for Wish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0[0])
    }
}

impl Listing {
    /// What is shared, compared with what the node has.
    pub fn read(client: &mut Client) -> anyhow::Result<Listing> {
        client.ask(&["CLUSTER", "SHARED", "LIST"])?.decode()
    }

    pub fn drifts_from(&self, item: &Item) -> bool {
        self.items.iter().any(|it| it.differs && (&it.kind, &it.name) == (&item.kind, &item.name))
    }
}

impl Item {
    /// The subcommand that shares it again.
    pub fn command(&self) -> String {
        match (&*self.kind, &self.name, self.value.as_deref().unwrap_or_default()) {
            ("user", name, "") => format!("acl delete {name}"),
            ("user", name, _) => format!("acl set {name}"),
            (_, name, value) => format!("config set {name} '{value}'"),
        }
    }

    pub fn show(&self, value: &Option<String>) -> String {
        match value.as_deref() {
            None => "(not shared)".into(),
            Some("") if self.kind == "user" => "(deleted)".into(),
            Some("") => "\"\"".into(),
            Some(value) => value.into(),
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// By id.
pub type Listings = HashMap<String, anyhow::Result<Listing>>;

/// The nodes that answered and have something else.
pub fn drifters<'a>(view: &'a View, listings: &Listings, item: &Item) -> Vec<&'a Name> {
    let drifts =
        |it: &&Name| matches!(listings.get(&it.id), Some(Ok(its)) if its.drifts_from(item));
    view.nodes().map(|node| &node.name).filter(drifts).collect()
}

/// `kind` is `setting` or `user`.
pub fn show(session: &mut Session, kind: &str, as_json: bool) -> anyhow::Result<ExitCode> {
    let shared = session.on(&session.witness()?, Listing::read)?;
    let (listings, view) = (session.on_all(Listing::read), &session.view);
    let items = Vec::from_iter(shared.items.iter().filter(|item| item.kind == kind));
    let differing = |item| drifters(view, &listings, item);
    if as_json {
        let entry = |it| json!({ "item": it, "differs-on": differing(it) });
        say(format_args!(
            "{:#}",
            json!({ "shared": Vec::from_iter(items.into_iter().map(entry)) })
        ));
    } else if items.is_empty() {
        say(format_args!("No {kind} is shared."));
    } else {
        let rows =
            items.into_iter().map(|it| [it.name.clone(), it.show(&it.value), list(differing(it))]);
        say(table([&kind.to_uppercase(), "VALUE", "DIFFERS ON"], rows.collect()));
    }
    Ok(ExitCode::SUCCESS)
}

pub fn plan(session: &mut Session, wish: Wish) -> anyhow::Result<Plan> {
    session.view.require_majority()?;
    let items = wish.send(session, true)?.items;
    // This also logs in everywhere, while the password that the tool was given still holds.
    let (listings, view) = (session.on_all(Listing::read), &session.view);
    if items.iter().all(|it| !it.differs && drifters(view, &listings, it).is_empty()) {
        return Ok(Plan::nothing("The cluster has that already.".into()));
    }
    let row = |it: &Item| [it.to_string(), it.show(&it.present), it.show(&it.value)];
    let late = view.nodes().filter(|node| node.is_down());
    let warn = |name| format!("{name} is down. It takes the change once it is back in touch.");
    Ok(Plan {
        preview: Some(table(["ITEM", "NOW", "AFTER"], items.iter().map(row).collect())),
        warnings: late.map(|node| warn(&node.name)).collect(),
        outcome: "The change holds on every node that is up, and will on any that starts or joins."
            .into(),
        steps: vec![Step::Share { items, wish }],
    })
}
