//! Pub/sub: how many messages reach their subscribers, and how soon an expiry is announced.

use std::io::Read;
use std::net::{Ipv4Addr, TcpStream};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use slotraft_tests::Server;
use slotraft_tests::client::encode;

use crate::load::{Load, Operation, Shape};
use crate::servers::{NO_PERSISTENCE, on_core, programs};
use crate::{FILL_PIPELINE, Options, header, median, rate_row, row, verdict};

const MESSAGE: &str = "a-message-of-thirty-two-letters!";
const PUBLISH: &str = "PUBLISH news a-message-of-thirty-two-letters!";
/// Each turn delivers about this many, so that more subscribers do not make it longer.
const DELIVERIES: u64 = 1_000_000;

const LIVE_KEYS: u64 = 1_000_000;
const EXPIRING_KEYS: u64 = 2000;
const ON_TIME: Duration = Duration::from_millis(100);
/// How long after the last deadline events are waited for.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn measure(options: &Options) -> Result<()> {
    throughput(options)?;
    expiry(options)
}

fn throughput(options: &Options) -> Result<()> {
    println!("\n## Messages published and delivered, one core, in thousands a second\n");
    header(&["Work", "slotraft", "Redis", "Valkey", "Against the better peer", "Target"]);
    let flags = [&NO_PERSISTENCE[..], &["--client-output-buffer-limit", "pubsub 0 0 0"]].concat();
    let servers = on_core(0, || Ok(programs()?.map(|it| Server::start_program(it, &flags))))?;
    for (subscribers, pipeline) in [(1, 1), (1, 64), (20, 1), (20, 64)] {
        let keys = (DELIVERIES / subscribers).min(100_000 * pipeline).next_multiple_of(pipeline);
        let load = Load::new(
            Shape { keys, ..options.shape },
            Operation::Other(PUBLISH),
            pipeline as usize,
        );
        let mut rates = [const { vec![] }; 3];
        for _ in 0..options.rounds {
            for (server, rates) in servers.iter().zip(&mut rates) {
                rates.push(on_core(1, || deliver(server.port(), load, subscribers))?);
            }
        }
        let rates = rates.map(median);
        let ratio = rates[0] / rates[1].max(rates[2]);
        rate_row(
            format!("To {subscribers}, pipeline {pipeline}"),
            &rates,
            ratio,
            verdict("1x", ratio >= 1.0),
        );
    }
    Ok(())
}

/// Returns the messages a second, counted until the last subscriber has the last one.
fn deliver(port: u16, load: Load, subscribers: u64) -> Result<f64> {
    let subscribe = |_| {
        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        std::io::Write::write_all(&mut socket, &encode(&["SUBSCRIBE", "news"]))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.read_exact(&mut [0; b"*3\r\n$9\r\nsubscribe\r\n$4\r\nnews\r\n:1\r\n".len()])?;
        Ok(socket)
    };
    let sockets = (0..subscribers).map(subscribe).collect::<Result<Vec<_>>>()?;
    let (message, count) = (encode(&["message", "news", MESSAGE]), load.shape.keys as usize);
    let (expected, started) = (message.repeat(1024), Instant::now());
    thread::scope(|scope| {
        let listen = |mut socket: TcpStream| {
            let (mut buffer, mut received) = (vec![0; expected.len() - message.len()], 0);
            while received < count * message.len() {
                let size = socket.read(&mut buffer)?;
                let is_right = expected[received % message.len()..].starts_with(&buffer[..size]);
                ensure!(size > 0 && is_right, "a subscriber got a wrong message, or none");
                received += size;
            }
            Ok(())
        };
        let listeners =
            Vec::from_iter(sockets.into_iter().map(|it| scope.spawn(move || listen(it))));
        load.fill(port)?;
        listeners.into_iter().try_for_each(|listener| listener.join().expect("it does not panic"))
    })?;
    Ok(count as f64 / started.elapsed().as_secs_f64())
}

fn expiry(options: &Options) -> Result<()> {
    println!("\n## Events of {EXPIRING_KEYS} keys that expire among {LIVE_KEYS} live ones\n");
    header(&["Server", "Announced", "Within 100 ms", "Latest, in ms", "Target"]);
    let flags = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""];
    let flags =
        [&flags[..], &["--auto-aof-rewrite-percentage", "0", "--notify-keyspace-events", "Ex"]];
    for (name, program) in ["slotraft", "Redis", "Valkey"].into_iter().zip(programs()?) {
        let server = Server::start_program(program, &flags.concat());
        let shape = Shape { keys: LIVE_KEYS, ..options.shape };
        Load::new(shape, Operation::SetEx, FILL_PIPELINE).fill(server.port())?;
        let delays = expiry_delays(&server)?;
        let on_time = delays.iter().filter(|&&delay| delay <= ON_TIME).count();
        let latest = delays.iter().max().map_or("-".into(), |delay| delay.as_millis().to_string());
        let target = verdict("all within 100 ms", on_time as u64 == EXPIRING_KEYS);
        let target = if name == "slotraft" { target } else { String::new() };
        row([name.into(), delays.len().to_string(), on_time.to_string(), latest, target]);
    }
    Ok(())
}

/// Each key is named after its deadline. They lie a millisecond apart.
fn expiry_delays(server: &Server) -> Result<Vec<Duration>> {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let (mut listener, mut writer) = (server.client(), server.client());
    listener.call(&["SUBSCRIBE", "__keyevent@0__:expired"])?;
    let first = now().as_millis() as u64 + 1000;
    let deadlines = (first..first + EXPIRING_KEYS).map(|deadline| deadline.to_string());
    writer.send_raw(&Vec::from_iter(
        deadlines.flat_map(|it| encode(&["SET", &it, "v", "PXAT", &it])),
    ))?;
    for _ in 0..EXPIRING_KEYS {
        ensure!(writer.receive()?.is_ok(), "a key was refused");
    }
    let (end, mut delays) = (Duration::from_millis(first + EXPIRING_KEYS) + PATIENCE, vec![]);
    while delays.len() < EXPIRING_KEYS as usize && now() < end {
        listener.set_timeout(end.saturating_sub(now()) + Duration::from_millis(1))?;
        let Ok(event) = listener.receive() else { break };
        let key = event.items().and_then(|items| items.last()?.text()).context("not an event")?;
        delays.push(now().saturating_sub(Duration::from_millis(key.parse()?)));
    }
    Ok(delays)
}
