//! `LATENCY`: the latency monitor's events, and how long each command takes.

use std::fmt::Write;

use crate::client::Client;
use crate::command::*;
use crate::diagnostics::Sample;
use crate::keyspace::now;
use crate::stats::CommandStats;

pub(super) const LATENCY: Command = Command::container(
    "latency",
    &[LATEST, HISTORY, GRAPH, DOCTOR, RESET, HISTOGRAM, Command::help("latency|help").since(SINCE)],
)
.summary("Reports delays of at least `latency-monitor-threshold`, and the times of commands.")
.since(SINCE);

const SINCE: &str = "2.8.13";
const GRAPH_WIDTH: usize = 60;

const fn report(name: &'static str, handler: ClientHandler, arity: Arity) -> Command {
    Command::on_client(name, handler)
        .since(SINCE)
        .arity(arity)
        .flags(&[Flag::Admin, Flag::NoScript, Flag::Loading, Flag::Stale])
        .tips(&["nondeterministic_output", "request_policy:all_nodes", "response_policy:special"])
}

const LATEST: Command = report("latency|latest", latest, Arity::Exactly(2))
    .summary("Returns each event's latest delay, with its time, and its worst.");

fn latest(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.array(|events| {
        for (event, history) in client.server.diagnostics.latency.events() {
            let Some(last) = history.samples.back() else { continue };
            events.item().array(|items| {
                items.field(event).integer(last.unix_seconds);
                items.item().count(last.millis);
                items.item().count(history.worst_ever);
            });
        }
    }))
}

const HISTORY: Command = report("latency|history", history, Arity::Exactly(3))
    .summary("Returns an event's recent delays, each with its time.")
    .args(&[Arg::string("event")]);

fn history(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let event = String::from_utf8_lossy(args.bytes()?);
    let history = client.server.diagnostics.latency.events().remove(&*event).unwrap_or_default();
    Ok(reply.array(|samples| {
        for Sample { unix_seconds, millis } in history.samples {
            samples.item().array(|pair| {
                pair.item().integer(unix_seconds);
                pair.item().count(millis);
            });
        }
    }))
}

const GRAPH: Command = report("latency|graph", graph, Arity::Exactly(3))
    .summary("Draws an event's recent delays as text.")
    .args(&[Arg::string("event")]);

fn graph(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let event = String::from_utf8_lossy(args.bytes()?);
    let Some(history) = client.server.diagnostics.latency.events().remove(&*event) else {
        return Err(CommandError::general(format_args!(
            "No samples available for event '{event}'"
        )));
    };
    let delays = history.samples.iter().map(|sample| sample.millis);
    let (low, high) = (delays.clone().min().unwrap_or(0), delays.max().unwrap_or(0));
    let mut text = format!(
        "{event} - high {high} ms, low {low} ms (all time high {} ms)\n",
        history.worst_ever
    );
    for Sample { unix_seconds, millis } in history.samples {
        let bar = "#".repeat((millis * GRAPH_WIDTH).div_ceil(high.max(1)));
        let age = now().seconds() - unix_seconds;
        writeln!(text, "{age:>7} s ago {millis:>6} ms {bar}").expect("a String takes any text");
    }
    Ok(reply.text(&text))
}

const DOCTOR: Command = report("latency|doctor", doctor, Arity::Exactly(2))
    .summary("Sums the recent delays up in words, and says where to look.");

fn doctor(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    let events = client.server.diagnostics.latency.events();
    let findings = events.iter().map(|(event, history)| {
        let count = history.samples.len();
        let mean = history.samples.iter().map(|sample| sample.millis).sum::<usize>() / count;
        let advice = match *event {
            "command" => "SLOWLOG GET names the commands.",
            "expire-cycle" => "Many keys share a deadline. Spread their deadlines out.",
            _ => {
                "These commands do little work, so the machine is probably short of CPU or memory."
            }
        };
        let worst = history.worst_ever;
        format!(
            "{event}: {count} delays of {mean} ms on average, and {worst} ms at worst. {advice}\n"
        )
    });
    Ok(reply.text(&match client.server.settings.current().latency_monitor_threshold.as_millis() {
        _ if !events.is_empty() => String::from_iter(findings),
        0 => {
            "The monitor is off. Start it with CONFIG SET latency-monitor-threshold <ms>.\n".into()
        }
        threshold => format!("No delay has reached {threshold} ms.\n"),
    }))
}

const RESET: Command = report("latency|reset", reset, Arity::AtLeast(2))
    .summary("Forgets these events, or all, and counts them.")
    .tips(&["request_policy:all_nodes", "response_policy:agg_sum"])
    .args(&[Arg::string("event").optional().multiple()]);

fn reset(client: &mut Client, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.count(client.server.diagnostics.latency.forget(|event| is_asked_for(&args, event))))
}

fn is_asked_for(args: &Args<'_>, name: &str) -> bool {
    args.is_empty() || args.clone().any(|arg| arg.eq_ignore_ascii_case(name.as_bytes()))
}

const HISTOGRAM: Command = report("latency|histogram", histogram, Arity::AtLeast(2))
    .summary(
        "Counts how many calls of these commands, or of all, took at most 1, 2, 4... microseconds.",
    )
    .since("7.0.0")
    .args(&[Arg::string("command").optional().multiple()]);

fn histogram(client: &mut Client, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    client.laps.flush();
    let ledger = client.server.stats.ledger();
    let is_listed = |&&CommandStats { name, calls, .. }: &&CommandStats| {
        let container = name.split_once('|').map_or(name, |(container, _)| container);
        calls > 0 && (is_asked_for(&args, name) || is_asked_for(&args, container))
    };
    Ok(reply.map(|commands| {
        for CommandStats { name, calls, nanos, .. } in ledger.commands().filter(is_listed) {
            commands.field(name).map(|map| {
                map.field("calls").count(*calls as usize);
                map.field("histogram_usec").map(|buckets| {
                    let mut total = 0;
                    for bucket in nanos.iter_log(1024, 2.0) {
                        if let more @ 1.. = bucket.count_since_last_iteration() as usize {
                            total += more;
                            buckets.item().count(bucket.value_iterated_to() as usize / 1000);
                            buckets.item().count(total);
                        }
                    }
                });
            });
        }
    }))
}
