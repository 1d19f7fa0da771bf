//! compose.sentinel.yaml, with a password.

use std::io;

use redis::{Connection, RedisResult};
use slotraft_tests::{Client, Value, wait_until};

use crate::PASSWORD;
use crate::docker::docker;
use crate::ledger::{Ledger, TIMEOUT};
use crate::project::Project;

const NODES: [usize; 3] = [1, 2, 3];
const WHERE: [&str; 3] = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "mymaster"];

/// The published ports, in the order of the nodes.
#[derive(Clone, Copy)]
struct Group {
    data: [u16; 3],
    sentinels: [u16; 3],
}

fn log_in(port: u16) -> io::Result<Client> {
    let mut client = Client::connect(port)?;
    client.set_timeout(TIMEOUT)?;
    client.call(&["AUTH", PASSWORD])?;
    Ok(client)
}

fn ask(port: u16, command: &[&str]) -> Option<Value> {
    log_in(port).ok()?.call(command).ok()
}

impl Group {
    /// The primary's place among the nodes, according to the first Sentinel that names one.
    fn primary(self) -> Option<usize> {
        self.sentinels.into_iter().find_map(|sentinel| {
            let reply = ask(sentinel, &WHERE)?;
            let [host, port] = reply.items()? else { panic!("{reply} is no address") };
            assert_eq!(host.text(), Some("127.0.0.1"));
            let place = self.data.iter().position(|it| port.text() == Some(&it.to_string()));
            Some(place.expect("a port that is not published"))
        })
    }

    fn connect(self) -> RedisResult<Connection> {
        let primary = self.primary().ok_or(io::Error::other("no Sentinel names a primary"))?;
        let client = redis::Client::open(("127.0.0.1", self.data[primary]))?;
        let mut connection = client.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        redis::cmd("AUTH").arg(PASSWORD).exec(&mut connection)?;
        redis::cmd("SELECT").arg(3).exec(&mut connection)?;
        Ok(connection)
    }

    fn wait_until_settled(self) {
        wait_until("any one node may be lost", || {
            self.data.into_iter().all(|port| {
                let health = ask(port, &["INFO", "health"]);
                health.is_some_and(|it| it.field("slotraft_stoppable") == Some("ok"))
            })
        });
    }
}

#[test]
fn the_host_follows_a_failover_through_the_sentinels() {
    let [data, sentinels] =
        ["GROUP", "SENTINEL"].map(|kind| NODES.map(|node| format!("SLOTRAFT_{kind}_PORT_{node}")));
    let variables = [&data[..], &sentinels, &["SLOTRAFT_GROUP_STATUS_PORT".into()]].concat();
    let Some(project) = Project::new("compose.sentinel.yaml", variables) else { return };
    let [data, sentinels] = [data, sentinels].map(|names| names.map(|name| project.port(&name)));
    let group = Group { data, sentinels };
    project.set_password(PASSWORD);
    project.compose(&["up", "--detach"]);
    project.wait_until_healthy();
    project.check_bindings();
    let refusal = Client::connect(sentinels[0]).unwrap().call(&WHERE).unwrap();
    assert!(refusal.error().is_some_and(|text| text.starts_with("NOAUTH")), "{refusal}");

    let mut ledger = Ledger::start(move || group.connect());
    ledger.wait_for_progress();
    group.wait_until_settled();
    let old = group.primary().unwrap();
    let witness = (old + 1) % NODES.len();
    let mut events = Client::connect(sentinels[witness]).unwrap();
    events.call(&["AUTH", PASSWORD]).unwrap();
    events.call(&["SUBSCRIBE", "+switch-master"]).unwrap();

    let container = project.container(&format!("group{}", NODES[old]));
    docker(&["kill", &container]);
    let event = events.receive().unwrap();
    let switch_to = |new: u16| format!("mymaster 127.0.0.1 {} 127.0.0.1 {new}", data[old]);
    let announced = event.items().unwrap()[2].text().unwrap();
    assert!(data.iter().any(|&new| new != data[old] && announced == switch_to(new)), "{event}");
    ledger.wait_for_progress();

    let host = format!("group{}", NODES[witness]);
    let query = [&["-h", &host, "-p", "26379", "-a", PASSWORD], &WHERE[..]].concat();
    wait_until("another container is told the new primary's name", || {
        let name = group.primary().map(|new| format!("group{}\n6379", NODES[new]));
        name == Some(project.redis_cli(&query))
    });

    docker(&["start", &container]);
    group.wait_until_settled();
    ledger.stop();
    ledger.verify(|| group.connect());
}
