//! Client libraries with their default settings, through a hand-over, both kinds of slot move and a
//! crash. A client appends numbers to lists all the while, and each must stay where its reply put it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use redis::cluster::ClusterClient;
use slotraft_tests::server::PATIENCE;
use slotraft_tests::{Cluster, Value, tools, wait_until};
use tokio::runtime::Runtime;

use crate::{Running, address, faults, script};

/// The first two share the slot that meets the faults.
const LISTS: [&str; 3] = ["{bar}:first", "{bar}:second", "foo"];

/// What came of `RPUSH`: the list's length, or the error that the application saw.
type Outcome = Result<usize, String>;

/// Where a library falls short of the rest, as it would with Redis.
#[derive(PartialEq)]
enum Quirk {
    None,
    /// Its time limit is so short that any command may miss it on a busy machine.
    Impatient,
    /// It asks for the topology only after a redirect, so a dead primary must come back first.
    AwaitsDeadNode,
    /// After `ASK` it sends the command to the old node again, so slots must move atomically.
    CannotFollowAsk,
}

/// A thread that pushes one number after another through a client.
struct Pusher {
    outcomes: Receiver<(usize, Outcome)>,
    acknowledged: Vec<(usize, usize)>,
    errors: Vec<String>,
}

impl Pusher {
    fn start(mut push: impl FnMut(&str, usize) -> Outcome + Send + 'static) -> Pusher {
        let (sender, outcomes) = mpsc::channel();
        thread::spawn(move || {
            (0..).try_for_each(|number| {
                // Leaves the nodes some of the processor, and keeps the lists short.
                thread::sleep(Duration::from_millis(2));
                sender.send((number, push(LISTS[number % LISTS.len()], number)))
            })
        });
        Pusher { outcomes, acknowledged: vec![], errors: vec![] }
    }

    /// Waits for a run of successes on every list that began after this call.
    #[track_caller]
    fn wait_for_progress(&mut self) {
        let earlier = Vec::from_iter(self.outcomes.try_iter());
        earlier.into_iter().for_each(|outcome| _ = self.record(outcome));
        let mut run = 0;
        wait_until("the client's writes succeed", || {
            let outcome = self.outcomes.recv_timeout(PATIENCE).expect("the client is stuck");
            run = if self.record(outcome) { run + 1 } else { 0 };
            run > 3 * LISTS.len()
        });
    }

    fn record(&mut self, (number, outcome): (usize, Outcome)) -> bool {
        match &outcome {
            Ok(length) => self.acknowledged.push((number, *length)),
            Err(error) if self.errors.last() == Some(error) => {}
            Err(error) => {
                eprintln!("push {number} failed: {error}");
                self.errors.push(error.clone());
            }
        }
        outcome.is_ok()
    }
}

fn exercise(mut cluster: Cluster, mut pusher: Pusher, quirk: Quirk) {
    let key = LISTS[0];
    pusher.wait_for_progress();
    faults::hand_over(&cluster, key);
    pusher.wait_for_progress();
    faults::move_atomically(&cluster, key);
    pusher.wait_for_progress();
    if quirk != Quirk::CannotFollowAsk {
        faults::move_key_by_key(&cluster, &LISTS[..2], || pusher.wait_for_progress());
        pusher.wait_for_progress();
    }
    let excused = |error: &String| quirk == Quirk::Impatient && error.contains("timed out");
    assert!(pusher.errors.iter().all(excused), "a planned change showed: {:?}", pusher.errors);

    let killed = faults::kill_primary(&mut cluster, key);
    if quirk == Quirk::AwaitsDeadNode {
        wait_until("the replica takes over", || cluster.copies(key)[0] != killed);
        cluster.nodes[killed].restart();
    }
    pusher.wait_for_progress();

    let mut router = cluster.router(PATIENCE);
    let lists = LISTS.map(|list| router.insist(&["LRANGE", list, "0", "-1"]));
    for (number, length) in pusher.acknowledged {
        let found = lists[number % LISTS.len()].items().unwrap().get(length - 1);
        assert_eq!(found, Some(&Value::bulk(number.to_string())), "at place {length}");
    }
}

/// Runs a program from `tests/clients/` that reads lines of `KEY NUMBER`, and answers each with the
/// list's length or an error.
fn exercise_program(program: &mut Command, quirk: Quirk) {
    let cluster = Cluster::of_six(&[]);
    program.current_dir(script::folder()).arg(cluster.nodes[0].port().to_string());
    let mut child = Running(program.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let mut requests = child.0.stdin.take().unwrap();
    let mut answers = BufReader::new(child.0.stdout.take().unwrap()).lines();
    let pusher = Pusher::start(move |list, number| {
        requests.write_all(format!("{list} {number}\n").as_bytes()).map_err(|it| it.to_string())?;
        let answer = answers.next().and_then(Result::ok).ok_or("the program has ended")?;
        answer.parse().map_err(|_| answer)
    });
    exercise(cluster, pusher, quirk);
}

#[test]
fn redis_py() {
    let Some(python) = tools::python() else { return };
    exercise_program(Command::new(python).args(["push.py", "redis"]), Quirk::None);
}

#[test]
fn redis_py_with_asyncio() {
    let Some(python) = tools::python() else { return };
    exercise_program(Command::new(python).args(["push.py", "asyncio"]), Quirk::None);
}

#[test]
fn valkey_glide() {
    let Some(python) = tools::python_with_glide() else { return };
    exercise_program(Command::new(python).args(["push.py", "glide"]), Quirk::Impatient);
}

#[test]
fn node_redis() {
    let Some(mut node) = tools::node_with_redis() else { return };
    exercise_program(node.arg("push.js"), Quirk::AwaitsDeadNode);
}

fn redis_client(cluster: &Cluster) -> ClusterClient {
    ClusterClient::new([format!("redis://{}", address(&cluster.nodes[0]))]).unwrap()
}

#[test]
fn the_redis_crate() {
    let cluster = Cluster::of_six(&[]);
    let mut connection = redis_client(&cluster).get_connection().unwrap();
    let push = move |list: &str, number| {
        redis::Commands::rpush(&mut connection, list, number).map_err(|it| it.to_string())
    };
    exercise(cluster, Pusher::start(push), Quirk::AwaitsDeadNode);
}

#[test]
fn the_redis_crate_with_tokio() {
    let (cluster, runtime) = (Cluster::of_six(&[]), Runtime::new().unwrap());
    let mut connection = runtime.block_on(redis_client(&cluster).get_async_connection()).unwrap();
    let push = move |list: &str, number| {
        let reply = redis::AsyncCommands::rpush(&mut connection, list, number);
        runtime.block_on(reply).map_err(|it| it.to_string())
    };
    exercise(cluster, Pusher::start(push), Quirk::None);
}

#[test]
fn the_fred_crate() {
    use fred::prelude::{Builder, ClientLike, Config, ListInterface, ReconnectPolicy};

    let cluster = Cluster::of_six(&[]);
    let seed = format!("redis-cluster://{}", address(&cluster.nodes[0]));
    let mut builder = Builder::from_config(Config::from_url(&seed).unwrap());
    // By default it has no policy, and gives up for good when a connection breaks.
    builder.set_policy(ReconnectPolicy::default());
    let (client, runtime) = (builder.build().unwrap(), Runtime::new().unwrap());
    runtime.block_on(client.init()).unwrap();
    let push = move |list: &str, number: usize| {
        runtime.block_on(client.rpush(list, number.to_string())).map_err(|it| it.to_string())
    };
    exercise(cluster, Pusher::start(push), Quirk::CannotFollowAsk);
}

#[test]
fn bullmq_loses_no_job() {
    let Some(python) = tools::python_with_bullmq() else { return };
    script::run(Command::new(python).arg("bull.py"), Cluster::of_six(&[]));
}
