//! `slotraft import` of an RDB, against `redis-cli --pipe` of the same keys into Redis and Valkey.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use slotraft_proto::rdb::{Item, Reader};
use slotraft_tests::client::encode;
use slotraft_tests::{Server, tools};

use crate::load::{Load, Operation, Shape};
use crate::servers::{NO_PERSISTENCE, programs, resident_bytes_of};
use crate::{FILL_PIPELINE, Options, header, median, rate_row, row, verdict};

/// A rewrite would fall into one turn and not into another.
const DURABLE: &str =
    "--appendonly yes --appendfsync always --auto-aof-rewrite-percentage 0 --save ";
/// The smaller file has this many times fewer keys.
const SCALE: u64 = 4;
const MB: f64 = (1 << 20) as f64;

pub fn measure(options: &Options) -> Result<()> {
    let ([ours, redis, valkey], folder) = (programs()?, tempfile::tempdir()?);
    let (shape, cli) = (options.shape, tools::redis_cli().context("redis-cli is missing")?);
    let rdb = save(&redis, shape, folder.path())?;
    let commands = as_commands(&rdb)?;
    let pipe = |server: &Server| {
        let mut command = Command::new(&cli);
        command.args(["-p", &server.port().to_string(), "--pipe"]).stdin(File::open(&commands)?);
        Ok(command)
    };

    println!("\n## Loading {} keys from a file, in thousands of keys a second\n", shape.keys);
    header(&[
        "Durability",
        "`slotraft import`",
        "The same, and its comparison",
        "`--pipe` into Redis",
        "`--pipe` into Valkey",
        "Against the better peer",
        "Target",
    ]);
    let durable = Vec::from_iter(DURABLE.split(' '));
    for (name, flags) in [("None", &NO_PERSISTENCE[..]), ("`appendfsync always`", &durable)] {
        let time = |program: &PathBuf, loader: &dyn Fn(&Server) -> Result<Command>| {
            let server = Server::start_program(program, flags);
            let (mut command, started) = (loader(&server)?, Instant::now());
            let output = command.output()?;
            let rate = shape.keys as f64 / started.elapsed().as_secs_f64();
            ensure!(output.status.success(), "{command:?} failed: {output:?}");
            let size = server.client().call(&["DBSIZE"])?;
            ensure!(size.integer() == Some(shape.keys as i64), "{command:?} left {size} keys");
            Ok(rate)
        };
        let mut rates = [const { vec![] }; 4];
        for _ in 0..options.rounds {
            rates[0].push(time(&ours, &|it| Ok(import(&rdb, it, &["--no-compare"])))?);
            rates[1].push(time(&ours, &|it| Ok(import(&rdb, it, &[])))?);
            rates[2].push(time(&redis, &pipe)?);
            rates[3].push(time(&valkey, &pipe)?);
        }
        let rates = rates.map(median);
        let ratio = rates[0] / rates[2].max(rates[3]);
        rate_row(name.into(), &rates, ratio, verdict("1x", ratio >= 1.0));
    }

    println!("\n## The memory that `slotraft import` takes, with its comparison\n");
    header(&["Keys", "File", "Most resident"]);
    let smaller = Shape { keys: shape.keys / SCALE, ..shape };
    for (keys, rdb) in [(smaller.keys, save(&redis, smaller, folder.path())?), (shape.keys, rdb)] {
        let sizes = [fs::metadata(&rdb)?.len() as f64, peak_memory(&rdb)?];
        row([keys.to_string()].into_iter().chain(sizes.map(|it| format!("{:.0} MB", it / MB))));
    }
    Ok(())
}

/// An RDB that Redis wrote.
fn save(redis: &Path, shape: Shape, folder: &Path) -> Result<PathBuf> {
    let server = Server::start_program(redis, &NO_PERSISTENCE);
    Load::new(shape, Operation::Set, FILL_PIPELINE).fill(server.port())?;
    ensure!(server.client().call(&["SAVE"])?.is_ok(), "Redis did not save");
    let path = folder.join(format!("{}.rdb", shape.keys));
    fs::copy(server.dir().join("dump.rdb"), &path)?;
    Ok(path)
}

/// The same keys in the same order, as `SET` commands.
fn as_commands(rdb: &Path) -> Result<PathBuf> {
    let (path, mut file) = (rdb.with_extension("resp"), File::open(rdb)?);
    let (mut out, mut reader) = (BufWriter::new(File::create(&path)?), Reader::new(&mut file)?);
    while let Some(item) = reader.next_item()? {
        if let Item::Record(record, source) = item {
            out.write_all(&encode(&[&b"SET"[..], record.key, &source.owned_string()?]))?;
        }
    }
    out.flush()?;
    Ok(path)
}

fn import(rdb: &Path, server: &Server, options: &[&str]) -> Command {
    let mut command = Command::new(tools::slotraft());
    command.arg("import").arg(rdb).args(["--to", &format!("127.0.0.1:{}", server.port())]);
    command.args(options);
    command
}

fn peak_memory(rdb: &Path) -> Result<f64> {
    let (server, mut peak) = (Server::start(&NO_PERSISTENCE), 0.0);
    let mut tool = import(rdb, &server, &[]).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    while tool.try_wait()?.is_none() {
        peak = resident_bytes_of(tool.id()).unwrap_or(0.0).max(peak);
    }
    ensure!(tool.wait()?.success(), "the import failed");
    Ok(peak)
}
