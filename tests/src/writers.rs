//! Concurrent writers that remember what was acknowledged, and check that none of it is taken back.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::cluster::Router;
use crate::{Cluster, Value, wait_until};

/// Hash tags in the first, second and last third of the slots.
pub const TAGS: [&str; 3] = ["{b}", "{c}", "{a}"];
const WRITERS_PER_TAG: usize = 2;
/// Longer than a node holds a command during a failover.
const TIMEOUT: Duration = Duration::from_secs(2);
/// Bounds a writer whose test hangs.
const MAX_WRITES: u64 = 1_000_000;
const KEYS_PER_CHECK: usize = 500;

pub struct Writers {
    stop: Arc<AtomicBool>,
    writers: Vec<(Arc<AtomicU64>, JoinHandle<Ledger>)>,
}

/// What one writer did. It sets a new key each turn, and increments a counter of its own.
#[derive(Default)]
struct Ledger {
    counter: String,
    acknowledged: Vec<String>,
    /// The counter's last acknowledged value, and the increments since then whose outcome is unknown.
    count: i64,
    unknown: i64,
    failures: Vec<String>,
}

impl Writers {
    pub fn start(cluster: &Cluster) -> Writers {
        let (stop, run) = (Arc::new(AtomicBool::new(false)), fastrand::u32(..));
        let start = |number: usize| {
            let counter = format!("{}{run}:{number}", TAGS[number % TAGS.len()]);
            let (mut router, stop) = (cluster.router(TIMEOUT), stop.clone());
            let progress = Arc::new(AtomicU64::new(0));
            let shared = progress.clone();
            let writer = thread::spawn(move || {
                let mut ledger = Ledger { counter, ..Ledger::default() };
                for turn in (0..MAX_WRITES).take_while(|_| !stop.load(SeqCst)) {
                    match ledger.write(&mut router, turn) {
                        true => drop(shared.fetch_add(1, SeqCst)),
                        false => thread::sleep(Duration::from_millis(5)),
                    }
                }
                ledger
            });
            (progress, writer)
        };
        let writers =
            Writers { writers: (0..TAGS.len() * WRITERS_PER_TAG).map(start).collect(), stop };
        writers.wait_for_progress();
        writers
    }

    /// Waits until every writer, and so every shard, has had writes acknowledged from now on.
    #[track_caller]
    pub fn wait_for_progress(&self) {
        let goals = Vec::from_iter(self.writers.iter().map(|(done, _)| done.load(SeqCst) + 20));
        wait_until("every shard acknowledges writes", || {
            let mut writers = self.writers.iter().zip(&goals);
            writers.all(|((done, writer), &goal)| done.load(SeqCst) >= goal || writer.is_finished())
        });
    }

    /// Stops, checks every acknowledged write, and returns the errors that the writers met.
    #[track_caller]
    pub fn verify(mut self, cluster: &Cluster) -> Vec<String> {
        self.wait_for_progress();
        self.stop.store(true, SeqCst);
        let (mut router, mut failures) = (cluster.router(TIMEOUT), vec![]);
        for (_, writer) in self.writers.drain(..) {
            let mut ledger = writer.join().expect("a writer saw a write taken back");
            for keys in ledger.acknowledged.chunks(KEYS_PER_CHECK) {
                let command =
                    Vec::from_iter(["MGET"].into_iter().chain(keys.iter().map(String::as_str)));
                let expected = Value::Array(keys.iter().map(Value::bulk).collect());
                assert!(
                    router.insist(&command) == expected,
                    "a write among {}... was lost",
                    keys[0]
                );
            }
            let count = router.insist(&["GET", &ledger.counter]);
            ledger.check_count(count.text().and_then(|count| count.parse().ok()).unwrap_or(0));
            failures.append(&mut ledger.failures);
        }
        failures
    }
}

impl Drop for Writers {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
    }
}

impl Ledger {
    fn write(&mut self, router: &mut Router, turn: u64) -> bool {
        let key = format!("{}:{turn}", self.counter);
        match router.call(&["SET", &key, &key]) {
            Ok(reply) if reply.is_ok() => self.acknowledged.push(key),
            failure => {
                self.failures.push(format!("{failure:?}"));
                return false;
            }
        }
        match router.call(&["INCR", &self.counter]) {
            Ok(Value::Integer(count)) => {
                self.check_count(count - 1);
                self.unknown -= count - 1 - self.count;
                self.count = count;
                true
            }
            failure => {
                self.unknown += i64::from(
                    failure.as_ref().is_err_and(|it| it.kind() != ErrorKind::ConnectionRefused),
                );
                self.failures.push(format!("{failure:?}"));
                false
            }
        }
    }

    #[track_caller]
    fn check_count(&self, count: i64) {
        let possible = self.count..=self.count + self.unknown;
        assert!(possible.contains(&count), "{} is {count}, outside {possible:?}", self.counter);
    }
}
