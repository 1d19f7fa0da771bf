//! How much resident memory each kind of item takes, and how much comes back when it is deleted.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use slotraft_tests::Server;

use crate::load::Operation::{self, Other};
use crate::servers::{NO_PERSISTENCE, programs, resident_bytes};
use crate::{Options, header, share_row, value_row};

/// Time for a server to finish rehashing, or to give pages back, before its memory is read.
const SETTLE: Duration = Duration::from_secs(3);

/// Each with the most that it should take, as a share of the leaner peer's.
const ITEMS: [(&str, Operation, f64); 7] = [
    ("A string", Operation::Set, 0.8),
    ("A string with a TTL", Operation::SetEx, 0.8),
    ("A counter", Other("INCRBY key:# @"), 0.7),
    ("A hash of four short fields", Other("HSET key:# name ada city london age 36 visits @"), 0.8),
    ("A member of a large sorted set", Other("ZADD z @ m:#"), 0.65),
    ("A member of a large set", Other("SADD s m:#"), 0.8),
    ("A field of a large hash", Other("HSET h f:# value:@"), 0.8),
];

pub fn measure(options: &Options) -> Result<()> {
    println!("\n## Growth in resident memory, in bytes an item\n");
    header(&["Item", "slotraft", "Redis", "Valkey", "Against the leaner peer", "Target"]);
    let mut kept = [0.0; 3];
    for (name, operation, goal) in ITEMS {
        let servers = programs()?.map(|program| Server::start_program(program, &NO_PERSISTENCE));
        let sizes = || servers.iter().map(resident_bytes).collect::<Result<Vec<_>>>();
        let empty = sizes()?;
        let growth = || {
            sleep(SETTLE);
            let sizes = sizes()?;
            anyhow::Ok([0, 1, 2].map(|at| (sizes[at] - empty[at]) / options.shape.keys as f64))
        };
        servers.iter().try_for_each(|server| options.fill(server.port(), operation))?;
        share_row(name, growth()?, goal);
        if operation == Operation::Set {
            servers.iter().try_for_each(|it| options.fill(it.port(), Other("DEL key:#")))?;
            kept = growth()?;
        }
    }
    value_row("A string, 3 s after its deletion", kept, String::new(), String::new());
    Ok(())
}
