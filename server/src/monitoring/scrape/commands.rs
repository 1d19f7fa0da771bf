//! The metrics of commands, from the counts that each worker keeps for `INFO`.

use std::collections::BTreeMap;

use super::Sheet;
use crate::server::Server;
use crate::stats::CommandStats;

/// Few, since every command that has run has a series for each.
const BUCKETS: [f64; 10] = [1e-6, 4e-6, 1.6e-5, 6.4e-5, 2.5e-4, 0.001, 0.004, 0.016, 0.064, 0.25];

/// A script can make up a code from a key or a value, so any but these is counted as `other`.
const ERROR_CODES: &str = "ASK BUSY BUSYGROUP BUSYKEY CLUSTERDOWN CROSSSLOT ERR EXECABORT INVALIDOBJ \
    IOERR LOADING MISCONF MOVED NOAUTH NOGROUP NOPERM NOPROTO NOREPLICAS NOSCRIPT NOTBUSY OOM READONLY \
    TRYAGAIN UNBLOCKED UNKILLABLE WRONGPASS WRONGTYPE other";

pub fn write(server: &Server, sheet: &mut Sheet) {
    let (ledger, total) = (server.stats.ledger(), server.stats.total());
    let mut by_command = |name, help, count: fn(&CommandStats) -> u64| {
        let mut family = sheet.counters(name, help);
        ledger.commands().for_each(|it| family.add(&[("command", it.name)], count(it)));
    };
    by_command("slotraft_commands_total", "Commands run.", |it| it.calls);
    by_command("slotraft_commands_failed_total", "Those that ended in an error.", |it| it.failed);
    by_command("slotraft_commands_rejected_total", "Commands refused unrun.", |it| it.rejected);

    let help = "The time that commands ran, without waiting for their commit.";
    let mut times = sheet.histograms("slotraft_command_duration_seconds", help);
    for CommandStats { name, time, nanos, .. } in ledger.commands() {
        let mut counts = [0; BUCKETS.len() + 1];
        for step in nanos.iter_recorded() {
            let seconds = step.value_iterated_to() as f64 / 1e9;
            counts[BUCKETS.partition_point(|&bound| bound < seconds)] += step.count_at_value();
        }
        times.add_histogram(&[("command", name)], &BUCKETS, &counts, time.as_secs_f64());
    }

    let mut errors = BTreeMap::from_iter(ERROR_CODES.split(' ').map(|code| (code, 0)));
    for (code, count) in &ledger.errors {
        let code = if errors.contains_key(code.as_str()) { code } else { "other" };
        *errors.entry(code).or_default() += count;
    }
    let mut family = sheet.counters("slotraft_errors_total", "Error replies.");
    errors.into_iter().for_each(|(code, count)| family.add(&[("code", code)], count));

    sheet.counter("slotraft_keyspace_hits_total", "Reads that found their key.", total.hits);
    sheet.counter("slotraft_keyspace_misses_total", "Reads that did not.", total.misses);
    sheet.counter("slotraft_expired_keys_total", "Keys deleted at their deadline.", total.expired);
    sheet.counter("slotraft_net_input_bytes_total", "Bytes read from clients.", total.bytes_in);
    sheet.counter("slotraft_net_output_bytes_total", "Bytes sent to clients.", total.bytes_out);
}
