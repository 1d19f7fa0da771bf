//! A group of three nodes that clients take for a lone Redis and find through its Sentinel ports.

mod addresses;
mod failover;
mod libraries;

use slotraft_tests::port::Ports;
use slotraft_tests::{Client, Cluster, Server, Value, tools, wait_until};

const NAME: &str = "mymaster";

struct Group {
    cluster: Cluster,
    /// For each node: its Sentinel port, its published port and its published Sentinel port.
    ports: Vec<Ports>,
}

impl Group {
    fn start(flags: &str) -> Group {
        let ports = Vec::from_iter((0..3).map(|_| Ports::reserve(3)));
        let mut cluster = Cluster::listed(3, 2, |node| {
            let [sentinel, published, both] = [0, 1, 2].map(|offset| ports[node].first() + offset);
            format!(
                "--cluster-enabled no --sentinel-port {sentinel} --published-port {published} \
                 --published-sentinel-port {both} --published-host host{node}.example {flags}"
            )
        });
        cluster.restart_all();
        Group { cluster, ports }
    }

    fn sentinel(&self, node: usize) -> Client {
        Client::connect(self.ports[node].first()).unwrap()
    }

    /// The node that `witness` names as the primary.
    fn primary(&self, witness: usize) -> Option<usize> {
        let address =
            self.sentinel(witness).call(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", NAME]).ok()?;
        let port: u16 = address.items()?[1].text()?.parse().ok()?;
        self.cluster.nodes.iter().position(|node| node.port() == port)
    }

    /// Waits until all agree on the primary, both replicas are in sync and all three vote.
    fn settled(&self) -> usize {
        let is_settled = |node| {
            let ask =
                |query| self.sentinel(node).call(&["SENTINEL", query, NAME]).unwrap().to_string();
            self.primary(node) == self.primary(0)
                && ask("REPLICAS").matches(r#""master-link-status", "ok""#).count() == 2
                && ask("CKQUORUM").starts_with("OK 3 ")
        };
        wait_until("the group is whole", || (0..3).all(is_settled));
        self.primary(0).unwrap()
    }
}

fn text(reply: &Value, field: &str) -> String {
    reply.get(field).and_then(Value::text).unwrap_or_else(|| panic!("no {field} in {reply}")).into()
}

#[track_caller]
fn assert_error(reply: Value, start: &str) {
    assert!(reply.error().is_some_and(|text| text.starts_with(start)), "{reply}");
}

#[test]
fn the_data_port_is_a_lone_redis_and_the_sentinel_port_is_a_sentinel() {
    let group = Group::start("");
    let primary = group.settled();
    let replica = (primary + 1) % 3;
    let (mut writer, mut reader) =
        (group.cluster.nodes[primary].client(), group.cluster.nodes[replica].client());
    for client in [&mut writer, &mut reader] {
        assert!(client.call(&["SELECT", "15"]).unwrap().is_ok());
        assert_eq!(text(&client.call(&["HELLO"]).unwrap(), "mode"), "standalone");
        assert_error(
            client.call(&["CLUSTER", "SLOTS"]).unwrap(),
            "ERR This instance has cluster support disabled",
        );
        assert_error(client.call(&["SENTINEL", "MASTERS"]).unwrap(), "ERR unknown command");
    }
    wait_until("keys of different slots are written", || {
        writer.call(&["MSET", "a", "1", "b", "2"]).unwrap().is_ok()
    });
    wait_until("the replica shows them", || {
        reader.call(&["MGET", "a", "b"]).unwrap().to_string() == r#"["1", "2"]"#
    });
    assert_error(reader.call(&["SET", "a", "3"]).unwrap(), "READONLY");
    assert_eq!(reader.call(&["ROLE"]).unwrap().items().unwrap()[0], Value::bulk("slave"));

    let mut sentinel = group.sentinel(replica);
    assert_eq!(sentinel.call(&["ROLE"]).unwrap().to_string(), r#"["sentinel", ["mymaster"]]"#);
    let hello = sentinel.call(&["HELLO"]).unwrap();
    assert_eq!((text(&hello, "mode"), hello.get("role")), ("sentinel".into(), None));
    let master = &sentinel.call(&["SENTINEL", "MASTERS"]).unwrap().items().unwrap()[0].clone();
    let fields = ["name", "ip", "flags", "num-slaves", "num-other-sentinels", "quorum"];
    assert_eq!(
        fields.map(|field| text(master, field)),
        [NAME, "127.0.0.1", "master", "2", "2", "2"]
    );
    let port = group.cluster.nodes[primary].port();
    let line = format!("name={NAME},status=ok,address=127.0.0.1:{port},slaves=2,sentinels=3");
    assert_eq!(sentinel.call(&["INFO", "sentinel"]).unwrap().field("master0"), Some(&*line));
    assert!(sentinel.call(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "other"]).unwrap().is_null());
    assert_error(sentinel.call(&["SENTINEL", "MASTER", "other"]).unwrap(), "ERR No such master");
    assert_error(sentinel.call(&["SENTINEL", "MASTER"]).unwrap(), "ERR wrong number of arguments");
    assert!(
        sentinel.call(&["SENTINEL", "HELP"]).unwrap().to_string().contains("CKQUORUM master-name")
    );
    for command in [
        &["GET", "a"][..],
        &["CONFIG", "GET", "dir"],
        &["CLIENT", "LIST"],
        &["PUBLISH", "+sdown", "x"],
    ] {
        assert_error(sentinel.call(command).unwrap(), "ERR unknown command");
    }

    // The two ports share no channel.
    sentinel.call(&["PSUBSCRIBE", "app*"]).unwrap();
    assert_eq!(reader.call(&["PUBLISH", "app", "private"]).unwrap(), Value::Integer(0));
}

#[test]
fn the_sentinel_port_needs_the_password_too() {
    let group = Group::start("--requirepass secret --user app on >app +get");
    let mut sentinel = group.sentinel(0);
    for command in [
        &["SENTINEL", "MASTERS"][..],
        &["SENTINEL", "FAILOVER", NAME],
        &["INFO"],
        &["ROLE"],
        &["SUBSCRIBE", "+sdown"],
    ] {
        assert_error(sentinel.call(command).unwrap(), "NOAUTH");
    }
    assert!(sentinel.call(&["AUTH", "app", "app"]).unwrap().is_ok());
    wait_until("any user may ask", || {
        sentinel.call(&["SENTINEL", "MASTER", NAME]).unwrap().error().is_none()
    });
    assert_error(sentinel.call(&["SENTINEL", "FAILOVER", NAME]).unwrap(), "NOPERM");
}

#[test]
fn settings_that_make_no_group_are_refused() {
    for (flags, cause) in [
        ("--sentinel-port 26379", "needs 'cluster-nodes'"),
        (
            "--cluster-enabled yes --cluster-nodes a:1,b:1 --sentinel-port 26379",
            "without 'cluster-enabled'",
        ),
        ("--cluster-nodes a:1,b:1,c:1,d:1 --cluster-replicas 1", "several shards"),
        ("--cluster-nodes a:1,b:1 --published-sentinel-port 26379", "needs a 'published-port'"),
    ] {
        let output =
            Server::prepare(tools::slotraft(), &Vec::from_iter(flags.split(' '))).fail_to_start();
        assert!(output.contains(cause), "{output}");
    }
}
