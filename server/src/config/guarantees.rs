//! What the settings in force promise, in words.
//!
//! A copied `redis.conf` often weakens a promise. The server obeys it, and says what is left.

use std::time::Duration;

use slotraft_proto::aof::Fsync;

use super::Config;

/// The time allowed for agreeing on a new primary and for its taking office.
const TAKEOVER: Duration = Duration::from_millis(500);

/// Statements for the start-up log and `INFO`. They hold no commas, colons or line breaks, which
/// clients treat as separators in `INFO`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guarantees {
    /// What an acknowledged write survives.
    pub durability: String,
    /// How long a failover can take; `None` for a lone server.
    pub failover: Option<String>,
}

impl Config {
    pub fn guarantees(&self) -> Guarantees {
        Guarantees {
            durability: format!("an acknowledged write {}", durability(self)),
            failover: self.has_peers().then(|| failover(self)),
        }
    }
}

fn durability(config: &Config) -> String {
    let cluster = config.has_peers();
    if !config.appendonly {
        let keeper = if cluster { "one in-sync copy" } else { "the process" };
        return format!(
            "survives only while {keeper} stays up; otherwise data goes back to the last snapshot \
             if there is one"
        );
    }
    let at_risk = match config.appendfsync {
        Fsync::Always if cluster => return "survives a power cut on every node".into(),
        Fsync::Always => return "survives a power cut".into(),
        Fsync::EverySecond => "the last second",
        Fsync::No => "what the OS had not flushed",
    };
    if cluster {
        format!(
            "survives a crash of any process and the loss of any one machine while a replica is \
             in sync; a power cut on all copies can lose {at_risk}"
        )
    } else {
        format!("survives a crash of the process; a power cut can lose {at_risk}")
    }
}

fn failover(config: &Config) -> String {
    if config.cluster_replica_no_failover {
        return "as a replica this node takes over only when told to".into();
    }
    let seconds = (config.cluster_node_timeout + TAKEOVER).as_secs_f64();
    format!("failover to an in-sync replica takes up to about {seconds:.1} s")
}
