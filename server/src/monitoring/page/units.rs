//! Figures as people read them.

use std::time::Duration;

use maud::{Markup, html};
use slotraft_cluster::Address;
use slotraft_proto::slot::SlotSet;

use crate::monitoring::history::TRAFFIC_SECONDS;

const RANGES_SHOWN: usize = 2;

pub fn number(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", self::number(number / 1000), number % 1000),
    }
}

pub fn count(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(count as u64), if count == 1 { "" } else { "s" })
}

pub fn bytes(bytes: u64) -> String {
    match bytes.max(1).ilog(1024).min(4) {
        0 => format!("{bytes} B"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB"][power as usize - 1];
            format!("{:.1} {unit}", bytes as f64 / 1024f64.powi(power as i32))
        }
    }
}

pub fn span(time: Duration) -> String {
    match time.as_secs() {
        seconds @ 0..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds @ 7200..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// A node that has met no other has no host yet.
pub fn address(Address { host, port, .. }: &Address) -> String {
    if host.is_empty() { format!("port {port}") } else { format!("{host}:{port}") }
}

pub fn ranges(slots: &SlotSet) -> String {
    let shown = slots.ranges().iter().take(RANGES_SHOWN).map(|range| match range.start() {
        only if only == range.end() => only.to_string(),
        first => format!("{first}–{}", range.end()),
    });
    let more = (slots.ranges().len() > RANGES_SHOWN).then(|| "…".to_owned());
    Vec::from_iter(shown.chain(more)).join(", ")
}

/// The last minute's rates, newest first, drawn so that `top` reaches the top.
pub fn chart(rates: &[u64], top: u64) -> Markup {
    let (width, rates) = (TRAFFIC_SECONDS - 1, &rates[..rates.len().min(TRAFFIC_SECONDS)]);
    let points = rates.iter().enumerate().map(|(age, &rate)| {
        format!("{},{:.0} ", width - age, 96.0 - 92.0 * rate as f64 / top.max(1) as f64)
    });
    let (line, left) = (points.collect::<String>(), TRAFFIC_SECONDS - rates.len().max(1));
    html! {
        svg.chart viewBox={ "0 0 " (width) " 100" } preserveAspectRatio="none" aria-hidden="true" {
            polygon points={ (line) (left) ",100 " (width) ",100" } {}
            polyline points=(line) {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_spelled_for_people() {
        assert_eq!([999, 1000, 12_004_056].map(number), ["999", "1,000", "12,004,056"]);
        assert_eq!([0, 1536, 5 << 30].map(bytes), ["0 B", "1.5 KiB", "5.0 GiB"]);
        let spans = [119, 120, 7200, 172_800].map(Duration::from_secs).map(span);
        assert_eq!(spans, ["119 s", "2 min", "2 h", "2 days"]);
    }
}
