//! Clusters whose nodes must prove themselves, and the changing of what they prove.

use std::fs;

use slotraft_tests::client::encode;
use slotraft_tests::port::Ports;
use slotraft_tests::{Cluster, Server, Value, wait_until};

use crate::authority::{Authority, TlsClient};
use crate::{call, logged_in, order, refused, words};

/// A failover is then a fault, and never the doing of a busy machine.
const PATIENT: &str = "--cluster-node-timeout 20000 --replica-ack-timeout 20000";

fn node(flags: &str) -> Server {
    Server::start(&words(&format!("--cluster-enabled yes {flags}")))
}

fn meet(other: &Server) -> String {
    format!("CLUSTER MEET 127.0.0.1 {}", other.port())
}

fn set_flags(cluster: &mut Cluster, node: usize, flags: &str) {
    cluster.nodes[node].set_flags(&words(&format!("--cluster-enabled yes {PATIENT} {flags}")));
}

/// Restarts a replica, which must then make new connections, and waits until it has a new write.
fn rejoin(cluster: &mut Cluster, replica: usize, flags: &str) {
    set_flags(cluster, replica, flags);
    cluster.nodes[replica].restart();
    let count = call(&mut cluster.nodes[0].client(), "INCR n").integer().expect("node 0 leads");
    let mut reader = cluster.nodes[replica].client();
    order(&mut reader, "READONLY");
    wait_until("the replica has it", || {
        call(&mut reader, "GET n") == Value::bulk(count.to_string())
    });
    cluster.wait_until_healthy();
}

#[test]
fn the_clients_password_guards_the_bus_too() {
    let (guarded, same) = (node("--requirepass sesame"), node("--masterauth sesame"));
    let mut admin = logged_in(&guarded, "sesame");
    for stranger in [node(""), node("--masterauth guess")] {
        refused(&mut stranger.client(), &meet(&guarded), "share no secret");
        refused(&mut admin, &meet(&stranger), "share no secret");
        assert_eq!(
            call(&mut stranger.client(), "CLUSTER INFO").field("cluster_known_nodes"),
            Some("1")
        );
    }
    assert_eq!(call(&mut admin, "CLUSTER INFO").field("cluster_known_nodes"), Some("1"));
    wait_until("it says why", || guarded.log().contains("share no secret"));
    order(&mut admin, &meet(&same));
    assert!(!guarded.log().contains("sesame"));
}

#[test]
fn a_secret_is_changed_node_by_node_without_a_failover() {
    let mut cluster = Cluster::form(1, 2, &words(&format!("{PATIENT} --masterauth old")));
    let epoch = cluster.info(0, "cluster_my_epoch");
    // Each replica reconnects while its primary, and then its sibling, is a step behind.
    rejoin(&mut cluster, 1, "--masterauth new --cluster-previous-secret old");
    cluster.order(0, &words("CONFIG SET masterauth new cluster-previous-secret old"));
    rejoin(&mut cluster, 2, "--masterauth old");
    cluster.order(2, &words("CONFIG SET masterauth new cluster-previous-secret old"));
    (0..3).for_each(|node| cluster.order(node, &["CONFIG", "SET", "cluster-previous-secret", ""]));
    rejoin(&mut cluster, 2, "--masterauth new");
    refused(&mut node("--masterauth old").client(), &meet(&cluster.nodes[0]), "share no secret");
    assert!(epoch.is_some() && cluster.info(0, "cluster_my_epoch") == epoch);
}

#[test]
fn peers_need_a_certificate_and_the_authority_is_changed_without_a_failover() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let flags = |authority: &Authority| format!("--tls-cluster yes {}", authority.flags());
    let mut cluster = Cluster::form(1, 1, &words(&format!("{PATIENT} {}", flags(&old))));
    let (epoch, mut admin) = (cluster.info(0, "cluster_my_epoch"), cluster.nodes[0].client());

    let both = new.path("both.crt");
    fs::write(&both, [&old, &new].map(|it| fs::read(it.path("ca.crt")).unwrap()).concat()).unwrap();
    let (plain, foreign) = (node(""), node(&format!("{} --tls-ca-cert-file {both}", flags(&new))));
    for stranger in [&plain, &foreign] {
        assert!(call(&mut stranger.client(), &meet(&cluster.nodes[0])).error().is_some());
        refused(&mut admin, &meet(stranger), "TLS");
    }
    refused(&mut plain.client(), &meet(&cluster.nodes[0]), "only over TLS");

    let renew =
        format!("tls-cert-file {} tls-key-file {}", new.path("node.crt"), new.path("node.key"));
    refused(&mut admin, &format!("CONFIG SET {renew}"), "peers would refuse");
    for step in [
        format!("tls-ca-cert-file {both}"),
        renew,
        format!("tls-ca-cert-file {}", new.path("ca.crt")),
    ] {
        (0..2).for_each(|node| cluster.order(node, &words(&format!("CONFIG SET {step}"))));
    }
    rejoin(&mut cluster, 1, &flags(&new));
    assert!(epoch.is_some() && cluster.info(0, "cluster_my_epoch") == epoch);
}

#[test]
fn a_replica_that_stalls_gets_every_byte_over_tls() {
    let authority = Authority::new("ours");
    let flags =
        format!("{PATIENT} --tls-replication yes --masterauth sesame {}", authority.flags());
    let cluster = Cluster::form(1, 1, &words(&flags));
    let (mut writer, mut reader) = (cluster.nodes[0].client(), cluster.nodes[1].client());
    // More than the sockets hold, so that writes to the link come up short.
    let large = String::from_iter((0..2_000_000).map(|number| format!("{number},")));
    let request = encode(&["SET", "k", &large]);
    let (most, end) = request.split_at(request.len() - 1);
    // It is refused if the lease has run out by the time that it arrives.
    wait_until("the write is taken", || {
        cluster.order(0, &["CONFIG", "RESETSTAT"]);
        writer.send_raw(most).unwrap();
        cluster.nodes[1].freeze();
        writer.send_raw(end).unwrap();
        wait_until("it has run", || {
            let stats = cluster.ask(0, &["INFO", "commandstats"]);
            stats.is_some_and(|it| it.field("cmdstat_set").is_some())
        });
        cluster.nodes[1].wake();
        writer.receive().unwrap().is_ok()
    });
    order(&mut reader, "READONLY");
    wait_until("the replica has it", || !call(&mut reader, "GET k").is_null());
    assert!(call(&mut reader, "GET k") == Value::bulk(large));
}

#[test]
fn each_client_is_told_the_ports_of_its_own_kind() {
    let (authority, ports) = (Authority::new("ours"), Ports::reserve(3));
    let flags =
        |port: u16| format!("--tls-port {port} --tls-auth-clients no {}", authority.flags());
    let announced = ports.first() + 2;
    let owner =
        node(&format!("{} --cluster-announce-tls-port {announced}", flags(ports.first() + 1)));
    let other = node(&flags(ports.first()));
    order(&mut owner.client(), "CLUSTER ADDSLOTSRANGE 0 16383");
    order(&mut other.client(), &meet(&owner));
    let (mut plain, mut secure) =
        (other.client(), TlsClient::connect(ports.first(), &authority.client(None)));
    wait_until("it knows the owner", || call(&mut plain, "GET k").to_string().contains("MOVED"));
    for line in ["GET k", "CLUSTER SLOTS", "CLUSTER NODES"] {
        let names = |reply: Value| {
            let text = reply.to_string();
            let numbers = Vec::from_iter(text.split([':', '@', ' ', ',']));
            [owner.port(), announced].map(|port| numbers.contains(&&*port.to_string()))
        };
        assert_eq!(names(call(&mut plain, line)), [true, false], "{line}");
        assert_eq!(names(secure.call(line).unwrap()), [false, true], "{line}");
    }
    let both = format!(r#""port", {}, "tls-port", {announced}"#, owner.port());
    assert!(call(&mut plain, "CLUSTER SHARDS").to_string().contains(&both));
}
