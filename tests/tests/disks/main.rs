//! Servers on a disk that loses power, fills up, fails or hangs.

mod power;

use std::io;

use slotraft_tests::disk::Unsynced;
use slotraft_tests::{Client, Server, Value, tools, wait_until};

fn on_faulty_disk(flags: &[&str]) -> Server {
    let mut server = Server::prepare(tools::slotraft(), flags);
    server.use_faulty_disk();
    server.restart();
    server
}

#[track_caller]
fn ask(server: &Server, command: &[&str]) -> Value {
    let reply = server.client().call(command).unwrap();
    assert_eq!(reply.error(), None, "{command:?}");
    reply
}

/// A list of consecutive numbers, of which a server must keep all that it has acknowledged.
#[derive(Default)]
struct Ledger {
    acknowledged: usize,
    sent: usize,
}

impl Ledger {
    /// Long enough for a write to span sectors.
    fn entry(number: usize) -> String {
        format!("{number:0700}")
    }

    fn write(&mut self, server: &Server) -> io::Result<()> {
        let mut client = Client::connect(server.port())?;
        self.sent += 1;
        let reply = client.call(&["RPUSH", "ledger", &Ledger::entry(self.sent)])?;
        if let Some(error) = reply.error() {
            self.sent -= 1;
            return Err(io::Error::other(error));
        }
        assert_eq!(reply, Value::Integer(self.sent as i64));
        self.acknowledged = self.sent;
        Ok(())
    }

    /// What a read has shown counts as acknowledged from then on.
    #[track_caller]
    fn check(&mut self, server: &Server) {
        let list = ask(server, &["LRANGE", "ledger", "0", "-1"]);
        let kept = list.items().unwrap();
        let possible = self.acknowledged..=self.sent;
        assert!(possible.contains(&kept.len()), "kept {} of {possible:?}", kept.len());
        assert!(kept.iter().zip(1..).all(|(it, number)| *it == Value::bulk(Ledger::entry(number))));
        (self.acknowledged, self.sent) = (kept.len(), kept.len());
    }
}
