//! Which addresses clients are told, in a group and in a cluster.

use slotraft_tests::port::Ports;
use slotraft_tests::{Client, Cluster, wait_until};

use crate::{Group, NAME, text};

#[test]
fn a_published_sentinel_port_names_only_published_addresses() {
    let group = Group::start("");
    let old = group.settled();
    let published =
        |node: usize, offset| format!("host{node}.example {}", group.ports[node].first() + offset);
    let connect = |node: usize| Client::connect(group.ports[node].first() + 2).unwrap();
    let master = connect(0).call(&["SENTINEL", "MASTER", NAME]).unwrap();
    assert_eq!(format!("{} {}", text(&master, "ip"), text(&master, "port")), published(old, 1));
    let sentinels = connect(0).call(&["SENTINEL", "SENTINELS", NAME]).unwrap();
    let named = sentinels
        .items()
        .unwrap()
        .iter()
        .map(|it| format!("{} {}", text(it, "ip"), text(it, "port")));
    let mut named = Vec::from_iter(named);
    named.sort();
    assert_eq!(named, [published(1, 2), published(2, 2)]);

    let mut listener = connect(1);
    listener.call(&["SUBSCRIBE", "+switch-master"]).unwrap();
    assert!(connect(0).call(&["SENTINEL", "FAILOVER", NAME]).unwrap().is_ok());
    let event = listener.receive().unwrap();
    let switch =
        format!("{NAME} {} {}", published(old, 1), published(group.primary(0).unwrap(), 1));
    assert_eq!(event.items().unwrap()[2].text(), Some(&*switch));
}

#[test]
fn redirects_and_listings_suit_the_port_that_a_client_came_in_by() {
    let ports = Ports::reserve(3);
    let mut cluster = Cluster::listed(3, 0, |node| {
        let published = ports.first() + node as u16;
        format!(
            "--published-port {published} --published-host out.example --cluster-announce-hostname n{node}.example"
        )
    });
    cluster.restart_all();
    cluster.wait_until_healthy();
    let owner = cluster.copies("foo")[0];
    let (asked, port) = ((owner + 1) % 3, cluster.nodes[owner].port());
    let (published, id) = (ports.first() + owner as u16, cluster.id(owner));
    let (mut inside, mut outside) =
        (cluster.nodes[asked].client(), Client::connect(ports.first() + asked as u16).unwrap());
    let expect = |client: &mut Client, target: String, slots: String, nodes: String| {
        wait_until(&format!("it names {target}, {slots} and {nodes}"), || {
            let mut ask = |command: &[&str]| client.call(command).unwrap().to_string();
            ask(&["GET", "foo"]) == format!("(error) MOVED 12182 {target}")
                && ask(&["CLUSTER", "SLOTS"]).contains(&slots)
                && ask(&["CLUSTER", "NODES"]).contains(&format!("{id} {nodes} "))
        });
    };
    let (name, bus) = (format!("n{owner}.example"), port + 10_000);
    let listed = |ip: &str, port: u16| format!("{ip}:{port}@{bus},{name}");
    let entry = format!(r#"["127.0.0.1", {port}, "{id}", ["hostname", "{name}"]]"#);
    expect(&mut inside, format!("127.0.0.1:{port}"), entry, listed("127.0.0.1", port));

    cluster.order(asked, &["CONFIG", "SET", "cluster-preferred-endpoint-type", "hostname"]);
    let entry = format!(r#"["{name}", {port}, "{id}", ["ip", "127.0.0.1"]]"#);
    expect(&mut inside, format!("{name}:{port}"), entry, listed("127.0.0.1", port));

    cluster.order(asked, &["CONFIG", "SET", "cluster-preferred-endpoint-type", "unknown-endpoint"]);
    cluster.order(
        owner,
        &[
            "CONFIG",
            "SET",
            "cluster-announce-client-ipv4",
            "192.0.2.7",
            "cluster-announce-client-port",
            "9",
        ],
    );
    let entry = format!(r#"[(nil), 9, "{id}", ["ip", "192.0.2.7", "hostname", "{name}"]]"#);
    expect(&mut inside, ":9".into(), entry, listed("192.0.2.7", 9));

    let entry = format!(r#"["out.example", {published}, "{id}", []]"#);
    expect(
        &mut outside,
        format!("out.example:{published}"),
        entry,
        format!("out.example:{published}@{bus}"),
    );

    // Tools send the target's address as they were told it, which this node could not dial.
    let mut source = cluster.nodes[owner].client();
    source.call(&["SET", "foo", "bar"]).unwrap();
    cluster.order(asked, &["CLUSTER", "SETSLOT", "12182", "IMPORTING", &id]);
    cluster.order(owner, &["CLUSTER", "SETSLOT", "12182", "MIGRATING", &cluster.id(asked)]);
    let target = (ports.first() + asked as u16).to_string();
    assert!(
        source.call(&["MIGRATE", "out.example", &target, "foo", "0", "20000"]).unwrap().is_ok()
    );
    let redirect = Client::connect(published).unwrap().call(&["GET", "foo"]).unwrap();
    assert_eq!(redirect.error(), Some(&*format!("ASK 12182 out.example:{target}")));
}
