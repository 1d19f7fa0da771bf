//! The sections of `INFO` with a line for each command or error.

use super::Report;
use crate::server::Server;
use crate::stats::CommandStats;

pub(super) fn calls(server: &Server, report: &mut Report) {
    for CommandStats { name, calls, time, rejected, failed, .. } in server.stats.ledger().commands()
    {
        let (micros, mean) = (time.as_micros(), time.as_secs_f64() * 1e6 / *calls.max(&1) as f64);
        let line = format_args!(
            "calls={calls},usec={micros},usec_per_call={mean:.2},rejected_calls={rejected},\
             failed_calls={failed}"
        );
        report.field(format_args!("cmdstat_{name}"), line);
    }
}

pub(super) fn errors(server: &Server, report: &mut Report) {
    for (code, count) in server.stats.ledger().errors {
        // A script's error may have any code, and these would end the field's name or the line.
        let code = code.replace(['#', ':', '\r', '\n'], "_");
        report.field(format_args!("errorstat_{code}"), format_args!("count={count}"));
    }
}

pub(super) fn latencies(server: &Server, report: &mut Report) {
    let (config, ledger) = (server.settings.current(), server.stats.ledger());
    for CommandStats { name, nanos, .. } in ledger.commands().filter(|stats| stats.calls > 0) {
        let percentiles = config.latency_tracking_info_percentiles.iter().map(|&percentile| {
            format!("p{percentile}={:.3}", nanos.value_at_percentile(percentile) as f64 / 1000.0)
        });
        if config.latency_tracking {
            let line = Vec::from_iter(percentiles).join(",");
            report.field(format_args!("latency_percentiles_usec_{name}"), line);
        }
    }
}
