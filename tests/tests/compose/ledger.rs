//! A writer on the host that uses the `redis` crate, and remembers what was acknowledged.
//!
//! It sets each key to its own name, which does no harm if the library sends it twice.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use redis::{ConnectionLike, RedisResult};
use slotraft_tests::wait_until;
use slotraft_tests::writers::TAGS;

/// How long a client waits for a node, which may be paused.
pub const TIMEOUT: Duration = Duration::from_secs(1);
/// Leaves the processor to the servers.
const PACE: Duration = Duration::from_millis(2);
const KEYS_PER_CHECK: usize = 500;

pub struct Ledger {
    shared: Arc<Shared>,
    writer: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    /// The keys below this number. A write is repeated until it is acknowledged.
    acknowledged: AtomicUsize,
    stop: AtomicBool,
}

/// Consecutive keys are in different shards.
fn key(number: usize) -> String {
    format!("{}{number}", TAGS[number % TAGS.len()])
}

impl Ledger {
    pub fn start<C: ConnectionLike>(
        connect: impl Fn() -> RedisResult<C> + Send + 'static,
    ) -> Ledger {
        let shared = Arc::new(Shared::default());
        let state = shared.clone();
        let write = move || {
            let mut kept = None;
            while !state.stop.load(SeqCst) {
                let key = key(state.acknowledged.load(SeqCst));
                if let Ok(mut connection) = kept.take().map_or_else(&connect, Ok)
                    && redis::cmd("SET").arg(&key).arg(&key).exec(&mut connection).is_ok()
                {
                    state.acknowledged.fetch_add(1, SeqCst);
                    kept = Some(connection);
                }
                thread::sleep(PACE);
            }
        };
        Ledger { shared, writer: Some(thread::spawn(write)) }
    }

    /// Waits until every shard has acknowledged writes from now on.
    #[track_caller]
    pub fn wait_for_progress(&self) {
        let goal = self.shared.acknowledged.load(SeqCst) + 10 * TAGS.len();
        wait_until("writes are acknowledged", || self.shared.acknowledged.load(SeqCst) >= goal);
    }

    pub fn stop(&mut self) {
        self.shared.stop.store(true, SeqCst);
        self.writer.take().unwrap().join().unwrap();
    }

    #[track_caller]
    pub fn verify<C: ConnectionLike>(&self, connect: impl Fn() -> RedisResult<C>) {
        let count = self.shared.acknowledged.load(SeqCst);
        for shard in 0..TAGS.len() {
            let keys = Vec::from_iter((shard..count).step_by(TAGS.len()).map(key));
            for keys in keys.chunks(KEYS_PER_CHECK) {
                let mut values: Vec<Option<String>> = vec![];
                wait_until("the keys are read", || {
                    let read =
                        connect().and_then(|mut it| redis::cmd("MGET").arg(keys).query(&mut it));
                    read.map(|read| values = read).is_ok()
                });
                assert_eq!(values, Vec::from_iter(keys.iter().cloned().map(Some)));
            }
        }
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.shared.stop.store(true, SeqCst);
    }
}
