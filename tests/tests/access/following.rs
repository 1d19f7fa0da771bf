//! Passwords, users and TLS between a follower and its source.

use slotraft_tests::following::{follow, info};
use slotraft_tests::port::Ports;
use slotraft_tests::{Server, Value, tools, wait_until};

use crate::authority::Authority;
use crate::{assert_closed, call, logged_in, order, refused, words};

fn wait_for_error(follower: &Server, cause: &str) {
    wait_until(cause, || info(follower, "slotraft_following_error").contains(cause));
}

#[test]
fn a_follower_logs_in_to_redis_and_says_what_keeps_it_out() {
    let Some(redis) = tools::redis_server() else { return };
    let source =
        Server::start_program(redis, &words("--requirepass admin --repl-diskless-sync no"));
    let mut admin = logged_in(&source, "admin");
    order(&mut admin, "ACL SETUSER copier on >sesame +replconf");
    order(&mut admin, "SET key value");
    let follower = Server::start(&["--replicaof", "127.0.0.1", &source.port().to_string()]);
    wait_for_error(&follower, "NOAUTH");
    order(&mut follower.client(), "CONFIG SET masteruser copier masterauth guess");
    wait_for_error(&follower, "WRONGPASS");
    order(&mut follower.client(), "CONFIG SET masterauth sesame");
    wait_for_error(&follower, "NOPERM");
    order(&mut admin, "ACL SETUSER copier +psync");
    wait_until("it has the key", || {
        call(&mut follower.client(), "GET key") == Value::bulk("value")
    });
    assert!(!follower.log().contains("sesame"));
}

#[test]
fn a_follower_checks_and_shows_certificates() {
    let (ours, other, tls_port) =
        (Authority::new("ours"), Authority::new("other"), Ports::reserve(1));
    let port = tls_port.first();
    let source = Server::start(&words(&format!("--tls-port {port} {}", ours.flags())));
    order(&mut source.client(), "SET key value");
    let [trusting, stranger] = [&ours, &other].map(|authority| {
        let flags =
            format!("--tls-replication yes --replicaof 127.0.0.1 {port} {}", authority.flags());
        Server::start(&words(&flags))
    });
    wait_until("it has the key", || {
        call(&mut trusting.client(), "GET key") == Value::bulk("value")
    });
    order(&mut source.client(), "SET key later");
    wait_until("it follows", || call(&mut trusting.client(), "GET key") == Value::bulk("later"));
    wait_for_error(&stranger, "certificate");
}

#[test]
fn only_a_user_with_the_right_is_fed() {
    let source = Server::start(&words("--requirepass admin"));
    let mut admin = logged_in(&source, "admin");
    order(&mut admin, "ACL SETUSER app on >app ~* +@all -@dangerous");
    order(&mut admin, "ACL SETUSER copier on >sesame +psync +replconf");
    for command in ["SYNC", "PSYNC ? -1", "REPLCONF rdb-only 1", "REPLICAOF NO ONE"] {
        refused(&mut source.client(), command, "NOAUTH");
        refused(&mut logged_in(&source, "app app"), command, "NOPERM");
    }
    follow(&Server::start(&words("--masteruser copier --masterauth sesame")), &source);

    let id = call(&mut admin, "INFO").field("master_replid").unwrap().to_owned();
    let end: u64 = call(&mut admin, "INFO").field("master_repl_offset").unwrap().parse().unwrap();
    let mut copier = logged_in(&source, "copier sesame");
    let answer = call(&mut copier, &format!("PSYNC {id} {}", end + 1));
    assert_eq!(answer, Value::Status(format!("CONTINUE {id}")));
    call(&mut admin, "ACL DELUSER copier");
    assert_closed(&mut copier);
}
