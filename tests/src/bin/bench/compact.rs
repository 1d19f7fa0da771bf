//! The two compact ways to count users: what a bitmap takes, and how far off a HyperLogLog is.

use anyhow::{Context, Result};
use slotraft_tests::{Client, Server};

use crate::servers::{NO_PERSISTENCE, programs};
use crate::{header, row};

const USERS: usize = 10_000_000;
/// The bitmap grows by a thousand steps, as one does whose users sign up in turn.
const STEP: usize = USERS / 1000;
/// With this many, the measured error is itself within about 5% of the true one.
const COUNTERS: usize = 200;
const VISITORS: usize = 100_000;
const VISITORS_PER_COMMAND: usize = 1000;

type Measure = fn(&mut Client) -> Result<String>;

pub fn measure() -> Result<()> {
    println!("\n## Bitmaps and HyperLogLog\n");
    header(&["Figure", "slotraft", "Redis", "Valkey", "In theory"]);
    let servers = programs()?.map(|program| Server::start_program(program, &NO_PERSISTENCE));
    let figures: [(&str, Measure, &str); 2] = [
        ("A bitmap of 10M users, by `MEMORY USAGE`", bitmap_size, "1.19 MB"),
        ("HyperLogLog's standard error at 100,000", standard_error, "0.81%"),
    ];
    for (name, measure, theory) in figures {
        let cells = servers.iter().map(|server| measure(&mut server.client()));
        let cells = cells.collect::<Result<Vec<_>>>()?;
        row([name.to_owned()].into_iter().chain(cells).chain([theory.to_owned()]));
    }
    Ok(())
}

fn number(client: &mut Client, command: &[impl AsRef<[u8]>]) -> Result<f64> {
    let reply = client.call(command)?;
    Ok(reply.integer().with_context(|| format!("wrong reply: {reply}"))? as f64)
}

fn bitmap_size(client: &mut Client) -> Result<String> {
    for user in (STEP - 1..USERS).step_by(STEP) {
        number(client, &["SETBIT", "users", &user.to_string(), "1"])?;
    }
    Ok(format!("{:.2} MB", number(client, &["MEMORY", "USAGE", "users"])? / f64::from(1 << 20)))
}

fn standard_error(client: &mut Client) -> Result<String> {
    let mut squares = 0.0;
    for counter in 0..COUNTERS {
        let key = format!("views:{counter}");
        for first in (0..VISITORS).step_by(VISITORS_PER_COMMAND) {
            let visitors =
                (first..first + VISITORS_PER_COMMAND).map(|it| format!("{counter}:{it}"));
            number(
                client,
                &Vec::from_iter(["PFADD".into(), key.clone()].into_iter().chain(visitors)),
            )?;
        }
        squares += (number(client, &["PFCOUNT", &key])? / VISITORS as f64 - 1.0).powi(2);
    }
    Ok(format!("{:.2}%", (squares / COUNTERS as f64).sqrt() * 100.0))
}
