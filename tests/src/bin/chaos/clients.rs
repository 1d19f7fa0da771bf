//! The clients, and the objects that they share.
//!
//! Each workload has two writers and a reader, who work on one object until its history is as long as
//! the checker can decide quickly, and then on a new one. An old object is read again at the end of
//! its round and of the run, so it still shows a write that is lost much later.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, Scope};
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use fastrand::Rng;

use crate::history::{self, Entry};
use crate::journal::{Journal, Tally, Time};
use crate::model::Op;
use crate::network::{READERS, WRITERS};
use crate::router::{Miss, Router};
use crate::run::insist;
use crate::workload::{Memory, Workload};

/// Few, so that a slot that moves is likely to be in use. Each sixth of the slots has two.
pub const TAGS: [&str; 12] =
    ["{3}", "{7}", "{b}", "{f}", "{c}", "{z}", "{1}", "{5}", "{d}", "{h}", "{a}", "{e}"];
const MAX_ENTRIES: usize = 150;
/// Each can double the checker's work.
const MAX_UNKNOWN: usize = 4;
/// Shorter and longer than a node holds a command during a failover.
const HASTY: Duration = Duration::from_millis(400);
const PATIENT: Duration = Duration::from_secs(2);

pub struct Object {
    key: String,
    workload: Workload,
    last_value: AtomicI64,
    history: Mutex<Vec<Entry>>,
}

impl Object {
    fn is_worn(&self) -> bool {
        let history = self.history.lock().unwrap();
        let unknown = history.iter().filter(|entry| entry.answer.is_err()).count();
        history.len() >= MAX_ENTRIES || unknown >= MAX_UNKNOWN
    }
}

pub struct Clients<'a> {
    journal: &'a Journal,
    pace: Duration,
    objects: Mutex<Vec<Arc<Object>>>,
}

struct Client {
    number: u32,
    router: Router,
    memory: Memory,
}

impl Client {
    fn new(number: u32, host: usize, timeout: Duration) -> Client {
        Client { number, router: Router::new(host, timeout), memory: Memory::default() }
    }
}

impl<'a> Clients<'a> {
    pub fn new(journal: &'a Journal, pace: Duration) -> Clients<'a> {
        Clients { journal, pace, objects: Mutex::default() }
    }

    pub fn object_count(&self) -> usize {
        self.objects.lock().unwrap().len()
    }

    pub fn start<'s>(&'s self, scope: &'s Scope<'s, '_>, rng: &mut Rng, stop: &'s AtomicBool) {
        let mut numbers = 1..;
        for &workload in Workload::value_variants() {
            let shared = Arc::new(Mutex::new(self.create(workload, rng)));
            let roles = [(WRITERS, HASTY), (WRITERS, PATIENT), (READERS, PATIENT)];
            for ((host, timeout), number) in roles.into_iter().zip(&mut numbers) {
                let (client, shared) = (Client::new(number, host, timeout), shared.clone());
                let rng = rng.fork();
                scope.spawn(move || self.work(client, host == WRITERS, &shared, rng, stop));
            }
        }
    }

    fn create(&self, workload: Workload, rng: &mut Rng) -> Arc<Object> {
        let mut objects = self.objects.lock().unwrap();
        let tag = TAGS[rng.usize(..TAGS.len())];
        let key = format!("{tag}{}-{}", crate::name_of(&workload), objects.len());
        let (last_value, history) = Default::default();
        let object = Arc::new(Object { key, workload, last_value, history });
        objects.push(object.clone());
        object
    }

    fn work(
        &self,
        mut client: Client,
        writes: bool,
        shared: &Mutex<Arc<Object>>,
        mut rng: Rng,
        stop: &AtomicBool,
    ) {
        let mut object = shared.lock().unwrap().clone();
        while !stop.load(Relaxed) {
            let mut current = shared.lock().unwrap();
            if current.is_worn() {
                *current = self.create(object.workload, &mut rng);
            }
            if !Arc::ptr_eq(&object, &current) {
                (object, client.memory) = (current.clone(), Memory::default());
            }
            drop(current);
            let fresh = object.last_value.fetch_add(1, Relaxed) + 1;
            let op = match writes {
                true => object.workload.choose(&mut rng, fresh, &mut client.memory),
                false => Op::Read,
            };
            // Half go at once, so that operations overlap although the load is light.
            if self.perform(&mut client, &object, op).is_err() || rng.bool() {
                thread::sleep(self.pace.mul_f64(4.0 * rng.f64()));
            }
        }
    }

    fn perform(&self, client: &mut Client, object: &Object, mut op: Op) -> Result<()> {
        let (Client { number, router, memory }, Object { key, workload, .. }) = (client, object);
        if op == Op::ReadLagging {
            router.forget(key);
        }
        let began = Time::now();
        let outcome = router.run(key, |link| workload.perform(&mut op, key, link, memory));
        let ended = Time::now();
        let answer = match outcome.map_err(|miss| if op.is_read() { miss.harmless() } else { miss })
        {
            Ok(answer) => Ok(answer),
            Err(Miss::Unknown(why)) => Err(why),
            Err(Miss::Refused(why)) => {
                self.journal.count(Tally::Refused, &why);
                return Err(anyhow!("{key} at node {}: {why}", router.node));
            }
            Err(Miss::Redirected { .. }) => unreachable!("the router follows redirects"),
        };
        match &answer {
            Ok(_) => self.journal.count(Tally::Answered, &crate::name_of(workload)),
            Err(why) => self.journal.count(Tally::Unknown, why),
        }
        let entry = Entry { client: *number, node: router.node, began, ended, op, answer };
        object.history.lock().unwrap().push(entry);
        Ok(())
    }

    /// Checks the history of each object from the `first` on, after a last read if `reads`.
    pub fn verify(&self, first: usize, reads: bool, folder: &Path) -> Result<()> {
        let mut client = Client::new(0, READERS, PATIENT);
        for object in &self.objects.lock().unwrap()[first..] {
            if reads {
                insist("an object cannot be read", || self.perform(&mut client, object, Op::Read))?;
            }
            let name = object.key.replace('{', "").replace('}', "-");
            let (history, path) = (object.history.lock().unwrap(), folder.join(name + ".txt"));
            history::check(&history, object.workload == Workload::Lease, &path)?;
        }
        Ok(())
    }
}

/// Returns once a new client has had a write acknowledged in every slot that is in use.
pub fn await_service() -> Result<()> {
    let probe = |tag| {
        let mut router = Router::new(WRITERS, HASTY);
        insist("a shard is stuck", || {
            let outcome = router.run(tag, |link| link.call(&format!("INCR {tag}probe")));
            outcome.map(drop).map_err(|miss| anyhow!("{tag} at node {}: {miss:?}", router.node))
        })
    };
    thread::scope(|scope| {
        let probes = TAGS.map(|tag| scope.spawn(move || probe(tag)));
        probes.into_iter().try_for_each(|probe| probe.join().expect("a probe panicked"))
    })
}

#[cfg(test)]
mod tests {
    use slotraft_proto::slot::{SLOT_COUNT, Slot};

    #[test]
    fn the_tags_are_spread_evenly() {
        let sixths = super::TAGS.map(|tag| Slot::of_key(tag.as_bytes()).index() * 6 / SLOT_COUNT);
        assert_eq!(sixths, [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5]);
    }
}
