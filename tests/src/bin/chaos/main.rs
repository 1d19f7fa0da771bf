//! Faults on real processes. Each run starts a cluster in a sandbox, injects a seeded schedule of faults
//! while clients and an operator use it, and checks every answer. docs/testing.md has the method.

mod clients;
mod envelope;
mod history;
mod journal;
mod layout;
mod model;
mod nemesis;
mod network;
mod node;
mod operator;
mod router;
mod run;
mod schedule;
mod setup;
mod workload;

use std::path::{self, PathBuf};
use std::process::{self, ExitCode, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use journal::{Report, Tally};
use schedule::Kind;
use setup::{Persistence, Setup};

/// The exit status if the machine lacks something.
const UNFIT: u8 = 77;

/// Injects faults into real clusters, and checks that no reply is taken back. Exits with 1 if a check
/// fails, and with 77 if this machine cannot run it.
#[derive(Parser)]
#[command(args_override_self = true)]
struct Options {
    /// Start runs until this many faults have struck
    #[arg(long, default_value_t = 1000)]
    faults: u64,
    /// Make this many runs instead
    #[arg(long)]
    runs: Option<u64>,
    /// The rounds in a run. Each has 5 s of faults
    #[arg(long, default_value_t = 6)]
    rounds: usize,
    /// How many runs go on at once
    #[arg(long, default_value_t = 1)]
    jobs: usize,
    /// The first run's. Each further run takes the next
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// In each shard [default: by the seed]
    #[arg(long, value_parser = clap::value_parser!(u8).range(2..=3))]
    copies: Option<u8>,
    /// [default: by the seed]
    #[arg(long)]
    persistence: Option<Persistence>,
    /// Inject no other kinds of fault
    #[arg(long, value_delimiter = ',', value_name = "KINDS")]
    only: Vec<Kind>,
    /// No slot moves, hand-overs, rewrites or changes of membership
    #[arg(long)]
    no_operator: bool,
    /// The mean pause between the commands of each of the 24 clients
    #[arg(long, default_value_t = 20, value_name = "MS")]
    pace: u64,
    /// Fail if service takes longer to return. A shard is stuck after 30 s in any case
    #[arg(long, default_value_t = 2000, value_name = "MS")]
    recovery_limit: u64,
    /// Test Redis Cluster, which should fail
    #[arg(long, conflicts_with = "break_rule")]
    redis: bool,
    /// Turn off a rule in a debug build, such as R6 or M7, which should fail
    #[arg(long = "break", value_name = "RULE")]
    break_rule: Option<String>,
    /// Where each run has a folder, which is kept if it fails
    #[arg(long, default_value = "target/chaos")]
    dir: PathBuf,
}

impl Options {
    fn folder(&self, seed: u64) -> io::Result<PathBuf> {
        path::absolute(self.dir.join(format!("seed-{seed}")))
    }
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    if network::is_in_sandbox() {
        return run_inside(&options).map(|()| ExitCode::SUCCESS);
    } else if let Err(lack) = network::check_machine() {
        eprintln!("{lack:#}");
        return Ok(UNFIT.into());
    }
    let (started, progress) = (Instant::now(), Mutex::new((0, Report::default())));
    let next_seed = || {
        let (runs, report) = &mut *progress.lock().unwrap();
        // A failure may come before any fault.
        let is_short = report.total(Tally::Faults) < options.faults && report.failures.len() < 10;
        let is_due = options.runs.map_or(is_short, |wanted| *runs < wanted);
        *runs += 1;
        is_due.then_some(options.seed + *runs - 1)
    };
    let work = || -> Result<()> {
        while let Some(seed) = next_seed() {
            let report = launch(&options, seed)?;
            progress.lock().unwrap().1.merge(report);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let jobs = Vec::from_iter((0..options.jobs).map(|_| scope.spawn(work)));
        jobs.into_iter().try_for_each(|job| job.join().expect("a job panicked"))
    })?;
    let (_, report) = progress.into_inner()?;
    print!("\nIn {} s\n{report}", started.elapsed().as_secs());
    Ok(if report.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Runs this program again in a sandbox, for one seed.
fn launch(options: &Options, seed: u64) -> Result<Report> {
    let (setup, folder) = (Setup::new(options, seed)?, options.folder(seed)?);
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    let mut command = network::sandbox();
    command.arg(env::current_exe()?).args(env::args_os().skip(1)).arg(format!("--seed={seed}"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let _lifeline = child.stdin.take();
    let mut report: Report = serde_json::from_slice(&child.wait_with_output()?.stdout)
        .with_context(|| format!("{setup} broke off"))?;

    let slowest = report.recoveries.iter().max().copied().unwrap_or_default();
    let millis = slowest.as_millis();
    if slowest > Duration::from_millis(options.recovery_limit) {
        report.failures.push(format!("{setup}: service took {millis} ms to return"));
    }
    let [faults, answers] = [Tally::Faults, Tally::Answered].map(|tally| report.total(tally));
    println!("{setup}: {faults} faults, {answers} answers, service back within {millis} ms");
    match report.failures.first() {
        Some(failure) => println!("FAILED {failure}\n  see {}", folder.display()),
        None => fs::remove_dir_all(&folder)?,
    }
    Ok(report)
}

fn run_inside(options: &Options) -> Result<()> {
    network::end_with_parent();
    // The other threads would go on for ever.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        process::exit(101);
    }));
    let report = run::run(&Setup::new(options, options.seed)?, &options.folder(options.seed)?)?;
    println!("{}", serde_json::to_string(&report)?);
    Ok(())
}

/// As the options spell it.
fn name_of(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is skipped").get_name().into()
}
