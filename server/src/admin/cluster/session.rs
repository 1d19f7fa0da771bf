//! Connections to a cluster's nodes, and the best view of it that they give.
//!
//! A command reaches only the node that it is meant for: whoever answers at an address is asked for its
//! id first. Every error starts with the address of the node that it is about.

use std::collections::HashMap;
use std::thread;

use anyhow::{Context, anyhow, ensure};

use super::view::{Name, View};
use crate::admin::client::{Client, Refused};
use crate::admin::endpoint::Endpoint;
use crate::admin::login::Login;
use crate::admin::value::Value;

/// How many nodes are asked for a view before none is taken to hear a majority. More than can vote.
const MAX_WITNESSES: usize = 8;
/// How many nodes are asked something at once.
const MAX_THREADS: usize = 32;

pub struct Session {
    links: Links,
    pub view: View,
}

struct Links {
    login: Login,
    /// By id. Where the operator said that a node is prevails over what it announces.
    given: HashMap<String, Endpoint>,
    open: HashMap<String, Client>,
}

/// A node that the operator named, as it describes itself. It need not be a member.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub name: Name,
    pub view: View,
    pub holds_keys: bool,
}

impl Session {
    /// Starts from the first of `seeds` that answers.
    pub fn open(login: Login, seeds: &[Endpoint]) -> anyhow::Result<Session> {
        let (mut links, mut failures) =
            (Links { login, given: HashMap::new(), open: HashMap::new() }, vec![]);
        for seed in seeds {
            match links.visit(seed) {
                Ok(view) => {
                    let mut session = Session { links, view };
                    let Err(error) = session.look() else { return Ok(session) };
                    // It may have been removed, while a later seed is a member.
                    failures.push(format!("{error:#}"));
                    links = session.links;
                }
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        Err(anyhow!(failures.join("; ")))
    }

    /// Renews the view, from Raft's leader if possible, since any other node may lag.
    pub fn look(&mut self) -> anyhow::Result<&View> {
        let known = &self.view;
        let mut witnesses = Vec::from_iter(known.nodes());
        witnesses.sort_by_key(|it| {
            let (id, leader) = (&it.name.id, known.leader.as_ref());
            (it.is_down(), Some(id) != leader, *id != known.myself, !it.voter)
        });
        let (mut best, mut failure) = (None, None);
        for witness in witnesses.into_iter().take(MAX_WITNESSES) {
            match self.links.on(&witness.name, read_view) {
                Ok(view) if view.removed || view.cluster != known.cluster => {}
                Ok(view) if view.majority => {
                    best = Some(view);
                    break;
                }
                Ok(view) => best = best.or(Some(view)),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        let gone = || anyhow!("the seed has left its cluster: name a member with --seed");
        self.view = best.ok_or_else(|| failure.filter(|_| !known.removed).unwrap_or_else(gone))?;
        Ok(&self.view)
    }

    /// Takes one node's view, even if that is now of another Raft group.
    pub fn follow(&mut self, node: &Name) -> anyhow::Result<&View> {
        self.view = self.on(node, read_view)?;
        Ok(&self.view)
    }

    /// The node that the view came from.
    pub fn witness(&self) -> anyhow::Result<Name> {
        Ok(self.view.node(&self.view.myself).context("the seed is still joining")?.name.clone())
    }

    pub fn visit(&mut self, endpoint: &Endpoint) -> anyhow::Result<Candidate> {
        let view = self.links.visit(endpoint)?;
        let name = Name { id: view.myself.clone(), endpoint: endpoint.clone() };
        let (keys, _) = self.on(&name, Client::usage)?;
        Ok(Candidate { name, view, holds_keys: keys > 0 })
    }

    /// The member that an operator means by an id or an address, which may be another of its names.
    pub fn find(&mut self, text: &str) -> anyhow::Result<Option<Name>> {
        if let Some(node) = self.view.search(text)? {
            return Ok(Some(node.name.clone()));
        }
        let Ok(endpoint) = text.parse::<Endpoint>() else { return Ok(None) };
        if let Ok(its) = self.links.visit(&endpoint) {
            return Ok(self.view.node(&its.myself).map(|node| node.name.clone()));
        }
        for address in endpoint.resolve()? {
            if let Some(node) = self.view.search(&address.to_string())? {
                return Ok(Some(node.name.clone()));
            }
        }
        Ok(None)
    }

    pub fn member(&mut self, text: &str) -> anyhow::Result<Name> {
        self.find(text)?.with_context(|| {
            format!("{text} is not in this cluster: `slotraft cluster status` lists its nodes")
        })
    }

    pub fn on<T>(
        &mut self,
        node: &Name,
        talk: impl FnOnce(&mut Client) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        self.links.on(node, talk)
    }

    pub fn order(&mut self, node: &Name, command: &[&str]) -> anyhow::Result<Value> {
        self.on(node, |client| client.order(command))
    }

    /// Talks to every member, many at a time, and gives the outcomes by id.
    pub fn on_all<T: Send>(
        &mut self,
        talk: impl Fn(&mut Client) -> anyhow::Result<T> + Sync,
    ) -> HashMap<String, anyhow::Result<T>> {
        let (mut outcomes, talk) = (HashMap::new(), &talk);
        for nodes in Vec::from_iter(self.view.nodes().map(|it| &it.name)).chunks(MAX_THREADS) {
            let clients = Vec::from_iter(nodes.iter().map(|it| self.links.open.remove(&it.id)));
            let links = &self.links;
            let finished = thread::scope(|scope| {
                let start = |(&node, client)| scope.spawn(move || links.talk(node, client, talk));
                let threads = Vec::from_iter(nodes.iter().zip(clients).map(start));
                Vec::from_iter(threads.into_iter().map(|it| it.join().expect("a panic aborts")))
            });
            for (node, (client, outcome)) in nodes.iter().zip(finished) {
                self.links.open.extend(client.map(|client| (node.id.clone(), client)));
                outcomes.insert(node.id.clone(), outcome);
            }
        }
        outcomes
    }
}

impl Links {
    fn visit(&mut self, endpoint: &Endpoint) -> anyhow::Result<View> {
        let mut client = self.login.open(endpoint).with_context(|| endpoint.to_string())?;
        let view = read_view(&mut client).with_context(|| endpoint.to_string())?;
        self.given.insert(view.myself.clone(), endpoint.clone());
        self.open.insert(view.myself.clone(), client);
        Ok(view)
    }

    fn on<T>(
        &mut self,
        node: &Name,
        talk: impl FnOnce(&mut Client) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let client = self.open.remove(&node.id);
        let (client, outcome) = self.talk(node, client, talk);
        self.open.extend(client.map(|client| (node.id.clone(), client)));
        outcome
    }

    /// Gives the connection back if it is still of use.
    fn talk<T>(
        &self,
        node: &Name,
        client: Option<Client>,
        talk: impl FnOnce(&mut Client) -> anyhow::Result<T>,
    ) -> (Option<Client>, anyhow::Result<T>) {
        let mut kept = None;
        let outcome = client.map_or_else(|| self.connect(node), Ok).and_then(|mut client| {
            let outcome = talk(&mut client);
            kept = outcome.as_ref().err().is_none_or(|it| it.is::<Refused>()).then_some(client);
            outcome
        });
        (kept, outcome.with_context(|| node.to_string()))
    }

    fn connect(&self, node: &Name) -> anyhow::Result<Client> {
        let mut client = self.login.open(self.given.get(&node.id).unwrap_or(&node.endpoint))?;
        let id = client.ask(&["CLUSTER", "MYID"])?.into_text();
        ensure!(id == node.id, "node {id} answers there, in place of {}", node.short_id());
        Ok(client)
    }
}

fn read_view(client: &mut Client) -> anyhow::Result<View> {
    let explain = |error: anyhow::Error| match error.downcast_ref() {
        Some(Refused(text)) if text.contains("cluster support disabled") => {
            anyhow!("it is a lone server: start it with --cluster-enabled yes")
        }
        Some(Refused(text)) if text.contains("unknown") => anyhow!("it is not a slotraft node"),
        _ => error,
    };
    View::read(client.ask(&["CLUSTER", "VIEW"]).map_err(explain)?)
}
