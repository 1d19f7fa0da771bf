//! `slotraft cluster`: looks at a cluster and changes it, as a client of its nodes.
//!
//! The tool keeps no state. `session` reads the cluster's, `plan` finds the steps that are missing, and
//! `perform` takes them. Each command that it sends is complete in itself, so it may be killed at any
//! moment, and the same command line finishes the job.

mod findings;
mod perform;
mod plan;
mod session;
mod shared;
mod status;
mod view;

use std::process::ExitCode;

use anyhow::Context;
use serde_json::json;

use super::console::{self, remark, say};
use super::endpoint::Endpoint;
use super::login::{Login, LoginOptions};
use plan::add::Role;
use plan::remove::Extent;
use plan::{Plan, Step};
use session::Session;
use shared::{AclTask, ConfigTask};

const SEED_VARIABLE: &str = "SLOTRAFT_SEED";

/// Looks at a cluster and changes it. A change shows its plan first, and is safe to interrupt and run
/// again. A NODE is HOST:PORT or, for a member, the start of its id.
#[derive(clap::Parser)]
#[command(name = "slotraft cluster", bin_name = "slotraft cluster")]
pub struct Options {
    #[command(subcommand)]
    task: Task,
    /// Any member, or several to try in turn [default: SLOTRAFT_SEED]
    #[arg(long, short, global = true, value_name = "HOST:PORT", value_delimiter = ',')]
    seed: Vec<Endpoint>,
    #[command(flatten)]
    manner: Manner,
    #[command(flatten)]
    login: LoginOptions,
}

#[derive(clap::Args)]
struct Manner {
    /// Go ahead without asking
    #[arg(long, short, global = true)]
    yes: bool,
    /// Show the plan, and change nothing
    #[arg(long, global = true)]
    dry_run: bool,
    /// Print one JSON document instead of tables
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Task {
    /// List the nodes and what is wrong. Exits with 0 if nothing is, 3 on a warning, 4 if it is critical
    Status,
    /// Form a cluster of empty nodes, with each shard's copies in different zones and hosts
    Create {
        #[arg(required = true, value_name = "HOST:PORT")]
        nodes: Vec<Endpoint>,
        /// How many replicas each primary gets
        #[arg(long, default_value_t = 1)]
        replicas: usize,
    },
    /// Add an empty node, by default as a replica of the shard with the fewest copies
    Add {
        #[arg(value_name = "HOST:PORT")]
        node: Endpoint,
        /// Make it a replica in this node's shard
        #[arg(long, value_name = "NODE")]
        replica_of: Option<String>,
        /// Make it the primary of a new shard, which gets slots from `rebalance`
        #[arg(long, conflicts_with = "replica_of")]
        primary: bool,
    },
    /// Remove a node, dead or alive, once its office or else its slots have gone to others
    Remove {
        node: String,
        #[command(flatten)]
        extent: Extent,
    },
    /// Give every shard as many slots as the others, moving as few as possible
    Rebalance,
    /// Change a shard's primary
    #[command(group = clap::ArgGroup::new("goal").required(true))]
    Failover {
        /// The replica that is to lead
        #[arg(long, value_name = "NODE", group = "goal")]
        to: Option<String>,
        /// The primary that is to step down
        #[arg(long, value_name = "NODE", group = "goal")]
        from: Option<String>,
        /// If no in-sync copy is up, give up the writes that the replica lacks
        #[arg(long, conflicts_with = "from")]
        takeover: bool,
    },
    /// Rebuild Raft after most voters are lost for good. Says what may be lost first
    Recover,
    /// Keep settings alike on every node
    #[command(subcommand)]
    Config(ConfigTask),
    /// Keep users alike on every node
    #[command(subcommand)]
    Acl(AclTask),
}

pub fn run(Options { task, seed, manner, login }: Options) -> anyhow::Result<ExitCode> {
    let seeds = match &task {
        Task::Create { nodes, .. } => nodes[..1].to_vec(),
        _ if seed.is_empty() => inherited_seeds()?,
        _ => seed,
    };
    let session = &mut Session::open(Login::new(login)?, &seeds)?;
    let view = &session.view.clone();
    let plan = match task {
        Task::Status => return Ok(status::status(session, manner.json)),
        Task::Create { nodes, replicas } => {
            let nodes = nodes.iter().map(|node| session.visit(node));
            plan::create::create(view, &nodes.collect::<Result<Vec<_>, _>>()?, replicas)?
        }
        Task::Add { node, replica_of, primary } => {
            let of = replica_of.map(|member| session.member(&member)).transpose()?;
            let role = if primary { Role::Primary } else { Role::Replica(of) };
            plan::add::add(view, &session.visit(&node)?, &role)?
        }
        Task::Remove { node, extent } => match session.find(&node)? {
            Some(member) => plan::remove::remove(view, &member, extent)?,
            None => Plan::nothing(format!("{node} is not in this cluster.")),
        },
        Task::Rebalance => plan::balance::rebalance(view)?,
        Task::Failover { to: Some(node), takeover, .. } => {
            plan::failover::promote(view, &session.member(&node)?, takeover)?
        }
        Task::Failover { from, .. } => {
            plan::failover::demote(view, &session.member(&from.unwrap_or_default())?)?
        }
        Task::Recover => {
            let forecast = session.order(&session.witness()?, &["CLUSTER", "RECOVER", "DRYRUN"])?;
            plan::recover::recover(view, forecast.decode()?)
        }
        Task::Config(task) => match task.wish()? {
            Some(wish) => shared::plan(session, wish)?,
            None => return shared::show(session, "setting", manner.json),
        },
        Task::Acl(task) => match task.wish()? {
            Some(wish) => shared::plan(session, wish)?,
            None => return shared::show(session, "user", manner.json),
        },
    };
    carry_out(session, &plan, &manner).map(|()| ExitCode::SUCCESS)
}

fn inherited_seeds() -> anyhow::Result<Vec<Endpoint>> {
    let list = std::env::var(SEED_VARIABLE).ok().filter(|it| !it.is_empty());
    let list = list.with_context(|| {
        format!("name any node of the cluster, with --seed HOST:PORT or in {SEED_VARIABLE}")
    })?;
    let seeds = list.split(',').map(str::parse).collect::<Result<_, _>>();
    seeds.map_err(anyhow::Error::msg).context(SEED_VARIABLE)
}

fn carry_out(session: &mut Session, plan: &Plan, manner: &Manner) -> anyhow::Result<()> {
    for node in plan.steps.iter().filter_map(Step::addressee) {
        session.on(node, |_| Ok(())).context("nothing was changed, as a node is out of reach")?;
    }
    let (total, acts) = (plan.steps.len(), !manner.dry_run && !plan.steps.is_empty());
    let asks = acts && !manner.yes;
    match manner.json {
        false if total > 0 => say(plan),
        true if asks => remark(plan),
        _ => {}
    }
    if asks {
        console::confirm()?;
    }
    for (number, step) in (1..).zip(&plan.steps).filter(|_| acts) {
        perform::perform(session, step, format!("[{number}/{total}] {step}")).with_context(
            || format!("stopped at step {number} of {total}; the same command goes on from there"),
        )?;
    }
    if manner.json {
        let mut document = json!(plan);
        document["changed"] = json!(acts);
        say(format_args!("{document:#}"));
    } else if total == 0 {
        say(format_args!("Nothing to do. {}", plan.outcome));
    } else {
        say(if acts { &plan.outcome } else { "Nothing was changed." });
    }
    Ok(())
}
