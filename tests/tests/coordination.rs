//! Transactions and blocking commands between many clients, across restarts and failovers.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use slotraft_tests::{Client, Cluster, Server, Value, wait_until};

const ACCOUNTS: [&str; 4] = ["{bank}a", "{bank}b", "{bank}c", "{bank}d"];

fn number(value: &Value) -> i64 {
    value.text().map_or(0, |text| text.parse().unwrap())
}

fn total(client: &mut Client) -> i64 {
    let balances = client.call(&[&["MGET"][..], &ACCOUNTS].concat()).unwrap();
    balances.items().unwrap().iter().map(number).sum()
}

fn transaction(client: &mut Client, commands: &[&[&str]]) -> Value {
    client.send(&["MULTI"]).unwrap();
    commands.iter().for_each(|command| client.send(command).unwrap());
    (0..=commands.len()).for_each(|_| assert_eq!(client.receive().unwrap().error(), None));
    client.call(&["EXEC"]).unwrap()
}

fn wait_for_blocked(server: &Server, count: usize) {
    let mut client = server.client();
    wait_until("the clients are blocked", || {
        client.call(&["INFO", "clients"]).unwrap().field("blocked_clients")
            == Some(&count.to_string())
    });
}

#[test]
fn optimistic_increments_are_never_lost_and_replay_in_their_databases() {
    let mut server = Server::start(&["--io-threads", "4"]);
    thread::scope(|scope| {
        for mut client in (0..4).map(|_| server.client()) {
            scope.spawn(move || {
                let mut done = 0;
                while done < 50 {
                    client.call(&["WATCH", "count"]).unwrap();
                    let next = (number(&client.call(&["GET", "count"]).unwrap()) + 1).to_string();
                    let commands: [&[&str]; 4] = [
                        &["SET", "count", &next],
                        &["SELECT", "3"],
                        &["INCR", "count"],
                        &["SELECT", "0"],
                    ];
                    done += usize::from(!transaction(&mut client, &commands).is_null());
                }
            });
        }
    });
    server.restart();
    let mut client = server.client();
    for db in ["0", "3"] {
        client.call(&["SELECT", db]).unwrap();
        assert_eq!(client.call(&["GET", "count"]).unwrap(), Value::bulk("200"));
    }
}

#[test]
fn the_expiry_of_a_watched_key_cancels_the_transaction() {
    let server = Server::start(&[]);
    let mut client = server.client();
    // Until the key is still there when the watch begins.
    wait_until("a key is watched before it expires", || {
        client.call(&["UNWATCH"]).unwrap();
        client.call(&["SET", "lease", "1", "PX", "200"]).unwrap();
        client.call(&["WATCH", "lease"]).unwrap();
        client.call(&["EXISTS", "lease"]).unwrap() == Value::Integer(1)
    });
    wait_until("it expires", || client.call(&["DBSIZE"]).unwrap() == Value::Integer(0));
    assert!(transaction(&mut client, &[&["PING"]]).is_null());
}

#[test]
fn neither_copy_ever_shows_half_a_transaction() {
    let cluster = Cluster::form(1, 1, &["--io-threads", "2"]);
    let (mut writer, mut readers) =
        (cluster.nodes[0].client(), [0, 1].map(|node| cluster.nodes[node].client()));
    readers[1].call(&["READONLY"]).unwrap();
    thread::scope(|scope| {
        let writing = scope.spawn(|| {
            for turn in 0..200 {
                let mut commands: Vec<&[&str]> = vec![&["DECR", "{bank}a"]; 100];
                let deposit = ["INCRBY", ACCOUNTS[1 + turn % 3], "100"];
                commands.push(&deposit);
                assert_eq!(transaction(&mut writer, &commands).items().unwrap().len(), 101);
            }
        });
        while !writing.is_finished() {
            readers.iter_mut().for_each(|reader| assert_eq!(total(reader), 0));
        }
    });
    assert_eq!(writer.call(&["WAIT", "1", "0"]).unwrap(), Value::Integer(1));
    assert_eq!(readers[1].call(&["GET", "{bank}a"]).unwrap(), Value::bulk("-20000"));
}

#[test]
fn a_cluster_refuses_transactions_across_slots_or_on_the_wrong_node() {
    let cluster = Cluster::form(1, 1, &[]);
    let (mut primary, mut replica) = (cluster.nodes[0].client(), cluster.nodes[1].client());
    let crossing = transaction(&mut primary, &[&["SET", "a", "1"], &["SET", "b", "1"]]);
    assert!(crossing.error().unwrap().starts_with("CROSSSLOT"));
    assert_eq!(primary.call(&["DBSIZE"]).unwrap(), Value::Integer(0));
    replica.call(&["MULTI"]).unwrap();
    assert!(replica.call(&["SET", "a", "1"]).unwrap().error().unwrap().starts_with("MOVED"));
    assert!(replica.call(&["EXEC"]).unwrap().error().unwrap().starts_with("EXECABORT"));
}

#[test]
fn a_failover_redirects_waiters_and_cancels_watches() {
    let cluster = Cluster::form(1, 1, &[]);
    let [mut waiter, mut watcher, mut queuer] = [0; 3].map(|node| cluster.nodes[node].client());
    watcher.call(&["WATCH", "a"]).unwrap();
    queuer.call(&["MULTI"]).unwrap();
    queuer.call(&["SET", "a", "queued"]).unwrap();
    waiter.send(&["BLPOP", "jobs", "0"]).unwrap();
    wait_for_blocked(&cluster.nodes[0], 1);

    cluster.order(1, &["CLUSTER", "FAILOVER"]);
    let moved = |reply: Value| {
        reply.error().is_some_and(|it| it.ends_with(&format!(":{}", cluster.nodes[1].port())))
    };
    assert!(moved(waiter.receive().unwrap()));
    assert!(moved(queuer.call(&["EXEC"]).unwrap()));
    assert_eq!(queuer.call(&["PING"]).unwrap().text(), Some("PONG"));

    // The key changes while the watcher's node is not there to see it.
    cluster.router(Duration::from_secs(2)).insist(&["SET", "a", "elsewhere"]);
    cluster.wait_until_healthy();
    cluster.order(0, &["CLUSTER", "FAILOVER"]);
    assert!(transaction(&mut watcher, &[&["SET", "a", "stale"]]).is_null());
}

#[test]
fn a_waiter_gets_nothing_that_is_not_committed() {
    let mut cluster =
        Cluster::form(1, 1, &["--replica-ack-timeout", "60000", "--cluster-node-timeout", "60000"]);
    let [mut waiter, mut pusher] = [0; 2].map(|node| cluster.nodes[node].client());
    waiter.send(&["BLPOP", "jobs", "0"]).unwrap();
    wait_for_blocked(&cluster.nodes[0], 1);
    cluster.nodes[1].freeze();
    pusher.send(&["RPUSH", "jobs", "one"]).unwrap();
    // If the lease ran out first, the push is refused and the waiter stays. Either way it gets nothing.
    wait_until("the push has had its turn", || {
        pusher.set_timeout(Duration::from_millis(10)).unwrap();
        cluster.ask(0, &["INFO", "clients"]).unwrap().field("blocked_clients") == Some("0")
            || pusher.receive().is_ok()
    });
    cluster.nodes[0].kill();
    assert!(waiter.receive().is_err());
}

#[test]
fn each_job_goes_to_one_waiter_on_any_worker_and_none_to_one_that_left() {
    const JOBS: usize = 2000;
    let mut server = Server::start(&["--io-threads", "4"]);
    let mut quitter = server.client();
    quitter.send(&["BLPOP", "jobs", "0"]).unwrap();
    wait_for_blocked(&server, 1);
    drop(quitter);
    wait_for_blocked(&server, 0);

    let taken = thread::scope(|scope| {
        // Half of them time out all the time, so that timeouts race with pushes.
        let workers = ["0", "0.001"].repeat(4).into_iter().map(|timeout| {
            let mut client = server.client();
            scope.spawn(move || {
                let replies =
                    std::iter::repeat_with(|| client.call(&["BLPOP", "jobs", timeout]).unwrap());
                let jobs = replies.filter_map(|reply| Some(number(&reply.items()?[1])));
                Vec::from_iter(jobs.take_while(|&job| job >= 0))
            })
        });
        let (workers, mut pusher) = (Vec::from_iter(workers), server.client());
        let jobs = Vec::from_iter((0..JOBS as i64).chain([-1; 8]).map(|job| job.to_string()));
        for few in jobs.chunks(3) {
            let push = ["RPUSH", "jobs"].into_iter().chain(few.iter().map(String::as_str));
            pusher.call(&Vec::from_iter(push)).unwrap();
        }
        Vec::from_iter(workers.into_iter().flat_map(|worker| worker.join().unwrap()))
    });
    assert_eq!((taken.len(), BTreeSet::from_iter(&taken).len()), (JOBS, JOBS));
    server.restart();
    assert_eq!(server.client().call(&["DBSIZE"]).unwrap(), Value::Integer(0));
}
