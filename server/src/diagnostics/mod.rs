//! What operators watch commands with: `MONITOR`, `SLOWLOG`, `LATENCY` and the statistics of each command.
//!
//! Every command that has run, in a transaction or script too, is reported to [`Client::note_ran`].

mod latency;
mod monitor;
mod slowlog;

use std::time::{Duration, Instant};

use slotraft_proto::request::Request;

use crate::batch::Call;
use crate::client::Client;
use crate::command::{CommandError, Flag};
use crate::config::Config;

pub use latency::{Latency, Sample};
pub use monitor::{Monitors, Source};
pub use slowlog::{SlowEntry, SlowLog};

/// With a threshold below this, even a quick command could be slow, so each is timed by itself.
const FINE_THRESHOLD: i64 = 1000;
const SECRET_SETTINGS: [&str; 6] = [
    "requirepass",
    "masterauth",
    "primaryauth",
    "cluster-previous-secret",
    "tls-key-file-pass",
    "tls-client-key-file-pass",
];

#[derive(Default)]
pub struct Diagnostics {
    pub monitors: Monitors,
    pub slowlog: SlowLog,
    pub latency: Latency,
}

impl Diagnostics {
    /// Whether a run of the same quick command may be reported as one, which saves reading the clock.
    #[inline]
    pub fn allows_runs(&self, config: &Config) -> bool {
        !self.monitors.any() && !(0..FINE_THRESHOLD).contains(&config.slowlog_log_slower_than)
    }
}

impl Client {
    /// Notes that `count` commands like this one have run since `started`, and returns the time now.
    #[inline]
    pub fn note_ran(
        &mut self,
        call: &Call<'_>,
        count: u32,
        started: Instant,
        config: &Config,
    ) -> Instant {
        let now = Instant::now();
        let duration = now - started;
        self.laps.ran(call.command, count, duration);
        if duration.as_micros() as u64 >= config.slowlog_log_slower_than as u64
            || !config.latency_monitor_threshold.is_zero()
        {
            self.note_slow(call, duration, config);
        }
        now
    }

    #[cold]
    fn note_slow(&self, call: &Call<'_>, duration: Duration, config: &Config) {
        let Diagnostics { slowlog, latency, .. } = &self.server.diagnostics;
        let event = if call.command.has(Flag::Fast) { "fast-command" } else { "command" };
        latency.observe(event, duration, config);
        if !call.command.has(Flag::SkipSlowlog) {
            slowlog.observe(call.request, duration, &self.handle, config);
        }
    }

    /// Shows a command to any monitors.
    #[inline]
    pub fn show_monitors(&self, call: &Call<'_>, source: Source) {
        let monitors = &self.server.diagnostics.monitors;
        if monitors.any() {
            monitors.show(self, call, source);
        }
    }

    /// Counts an error reply inside a transaction's or script's, or as the whole reply.
    pub fn note_error(&mut self, call: &Call<'_>, error: &CommandError) {
        self.laps.failed(Some(call.command), error);
    }
}

/// A request's arguments, with those that may be passwords replaced.
fn without_secrets(request: Request<'_>) -> impl ExactSizeIterator<Item = &[u8]> {
    let is = move |index: Option<usize>, word: &str| {
        let arg = index.and_then(|index| request.arg(index));
        arg.is_some_and(|arg| arg.eq_ignore_ascii_case(word.as_bytes()))
    };
    request.args().enumerate().map(move |(index, arg)| {
        let (named, after) =
            (|name| is(Some(0), name), |gap, word| is(index.checked_sub(gap), word));
        let is_secret = (named("auth") && index > 0)
            || (named("hello") && (after(1, "auth") || after(2, "auth")))
            || (named("migrate") && (after(1, "auth") || after(1, "auth2") || after(2, "auth2")))
            || (named("acl")
                && index > 1
                && ["setuser", "deluser", "getuser"].iter().any(|it| is(Some(1), it)))
            || (named("cluster") && index > 2 && is(Some(1), "shared"))
            || (named("config") && SECRET_SETTINGS.iter().any(|it| after(1, it)));
        if is_secret { b"(redacted)" } else { arg }
    })
}
