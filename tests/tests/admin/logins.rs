//! Passwords, TLS, and what the tool says when it cannot get going.

use slotraft_tests::port::Ports;
use slotraft_tests::{Cluster, Server, tools};

use crate::authority::Authority;
use crate::{address, change, expect, tool};

#[test]
fn errors_name_the_node_and_the_remedy_and_never_the_password() {
    let mut cluster = Cluster::unformed(2, &["--requirepass", "sesame"]);
    expect(&cluster, "status --seed @0", 1, "@0: it needs a password");
    let refusal = expect(&cluster, "status -s @0 --password hunter2", 1, "@0: it does not accept");
    assert!(!refusal.contains("hunter2"));
    expect(&cluster, "status --user ada", 1, "--user needs a password");
    let by_environment = tool(&cluster, "status").env("REDISCLI_AUTH", "sesame").output().unwrap();
    assert_eq!(by_environment.status.code(), Some(4));
    let unseeded = tool(&cluster, "status").env_remove("SLOTRAFT_SEED").output().unwrap();
    assert!(String::from_utf8_lossy(&unseeded.stderr).contains("--seed HOST:PORT"));

    let lone = Server::start(&[]);
    let create = format!("create @0 {} -a sesame --user default", address(&lone));
    expect(&cluster, &create, 1, "start it with --cluster-enabled yes");
    expect(&cluster, "create @0 @0 -a sesame", 1, "the same node");
    expect(&cluster, "remove nobody -a sesame", 1, "neither HOST:PORT nor");
    expect(&cluster, "failover --to @1 -a sesame", 1, "@1 is not in this cluster");
    expect(&cluster, "failover -a sesame", 2, "--to");
    cluster.nodes[1].kill();
    expect(&cluster, "create @0 @1 -a sesame", 1, "@1: cannot connect");
}

#[test]
fn every_node_is_reached_over_tls() {
    let (ours, other, ports) = (Authority::new("ours"), Authority::new("other"), Ports::reserve(2));
    let [first, second] = [0, 1].map(|number| ports.first() + number);
    let start = |port| {
        let flags = format!("--cluster-enabled yes --tls-port {port} {}", ours.flags());
        Server::start_program(tools::slotraft(), &Vec::from_iter(flags.split(' ')))
    };
    let cluster = Cluster { nodes: vec![start(first), start(second)] };
    let trust = |it: &Authority| format!("--tls --cacert {}", it.path("ca.crt"));
    let shown = format!("--cert {} --key {}", ours.path("ada.crt"), ours.path("ada.key"));
    let (login, status) =
        (format!("{} {shown}", trust(&ours)), format!("status -s 127.0.0.1:{first}"));

    change(&cluster, &format!("create 127.0.0.1:{first} 127.0.0.1:{second} {login}"), "all slots");
    let report = expect(&cluster, &format!("{status} {login}"), 3, &format!(":{second}"));
    assert!(!report.contains("could not be checked"));
    expect(&cluster, &status, 1, "whether it needs --tls");
    expect(&cluster, &format!("{status} {}", trust(&ours)), 1, "--cert");
    expect(&cluster, &format!("{status} {} {shown}", trust(&other)), 1, "UnknownIssuer");
    expect(&cluster, &format!("{status} {}.gone", trust(&ours)), 1, "--cacert, /");
    expect(&cluster, &format!("{status} {shown}"), 2, "--tls");
}
