//! slotraft follows a source that the test plays, byte by byte.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use slotraft_tests::client::{encode, read_value};
use slotraft_tests::server::PATIENCE;

use super::*;

const ID: &str = "0123456789012345678901234567890123456789";

struct Source {
    listener: TcpListener,
    /// Holds the key `new`.
    snapshot: Vec<u8>,
}

struct Link(BufReader<TcpStream>);

impl Source {
    /// Gives the follower the key `old` first.
    fn of(follower: &Server) -> Source {
        run(follower, "SET new 1; SAVE; RENAME new old");
        let snapshot = std::fs::read(follower.dir().join("dump.rdb")).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        run(follower, &format!("REPLICAOF 127.0.0.1 {}", listener.local_addr().unwrap().port()));
        Source { listener, snapshot }
    }

    /// Takes the next link as far as its `PSYNC`, which must have these arguments.
    #[track_caller]
    fn accept(&self, id: &str, offset: i64) -> Link {
        let socket = self.listener.accept().unwrap().0;
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        let mut link = Link(BufReader::new(socket));
        loop {
            match link.request() {
                request if request.starts_with("REPLCONF") => link.send(b"+OK\r\n"),
                request => break assert_eq!(request, format!("PSYNC {id} {offset}")),
            }
        }
        link
    }

    fn full_sync(&self) -> Link {
        let mut link = self.accept("?", -1);
        link.send(format!("+FULLRESYNC {ID} 100\r\n${}\r\n", self.snapshot.len()).as_bytes());
        link.send(&self.snapshot);
        link
    }
}

impl Link {
    fn send(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
    }

    fn request(&mut self) -> String {
        while self.0.fill_buf().unwrap().starts_with(b"\n") {
            self.0.consume(1);
        }
        let request = read_value(&mut self.0).unwrap();
        Vec::from_iter(request.items().unwrap().iter().map(|word| word.text().unwrap())).join(" ")
    }

    fn wait_for_ack(&mut self, offset: usize) {
        while self.request() != format!("REPLCONF ACK {offset}") {}
    }
}

fn commands(lines: &str) -> Vec<u8> {
    lines.split("; ").flat_map(|line| encode(&Vec::from_iter(line.split(' ')))).collect()
}

fn keys(server: &Server) -> String {
    run(server, "KEYS *").to_string()
}

#[test]
fn old_data_stays_until_a_snapshot_is_whole() {
    let mut follower = Server::start(&[]);
    let source = Source::of(&follower);
    let mut link = source.accept("?", -1);
    link.send(format!("\n\n+FULLRESYNC {ID} 100\r\n\n$EOF:{ID}\r\n").as_bytes());
    link.send(&[&source.snapshot, &ID.as_bytes()[..39]].concat());
    wait_for(&follower, "master_sync_in_progress", "1");
    assert_eq!(keys(&follower), r#"["old"]"#);
    drop(link);

    let mut link = source.accept("?", -1);
    assert_eq!(keys(&follower), r#"["old"]"#);
    link.send(format!("+FULLRESYNC {ID} 100\r\n$EOF:{ID}\r\n").as_bytes());
    for byte in [&source.snapshot, ID.as_bytes()].concat() {
        link.send(&[byte]);
    }
    link.wait_for_ack(100);
    follower.restart();
    assert_eq!(keys(&follower), r#"["new"]"#);
}

#[test]
fn a_transaction_that_is_cut_short_is_asked_for_again() {
    let follower = Server::start(&[]);
    let source = Source::of(&follower);
    let (whole, cut) = (commands("PING; SELECT 2; INCR n"), commands("MULTI; INCR n; SELECT 5"));
    let mut link = source.full_sync();
    link.send(&[&whole[..], &cut].concat());
    link.wait_for_ack(100 + whole.len());
    drop(link);

    let mut link = source.accept(ID, 101 + whole.len() as i64);
    assert_eq!(run(&follower, "SELECT 2; GET n"), Value::bulk("1"));
    let rest = [cut, commands("INCR n; EXEC; REPLCONF GETACK *")].concat();
    link.send(&[b"+CONTINUE\r\n", &rest[..]].concat());
    link.wait_for_ack(100 + whole.len() + rest.len());
    assert_eq!(run(&follower, "SELECT 2; GET n"), Value::bulk("2"));
    assert_eq!(run(&follower, "SELECT 5; GET n"), Value::bulk("1"));
}

#[test]
fn a_silent_source_is_dialled_again() {
    let follower = Server::start(&["--repl-timeout", "1"]);
    let source = Source::of(&follower);
    let _silent = source.full_sync();
    source.accept(ID, 101);
    assert!(follower.log().contains("silent for 1 s"));
}

/// Redis before 7 sends times to live as they were given.
#[test]
fn a_relative_deadline_is_logged_as_an_absolute_one() {
    let mut follower = Server::start(&[]);
    let (mut link, sent) =
        (Source::of(&follower).full_sync(), commands("SETEX a 1000 v; EXPIRE new 9000"));
    link.send(&sent);
    link.wait_for_ack(100 + sent.len());
    let deadlines = |server: &Server| calls(&mut server.client(), "PEXPIRETIME a; PEXPIRETIME new");
    let before = deadlines(&follower);
    follower.restart();
    assert_eq!(deadlines(&follower), before);
}

#[test]
fn a_command_that_fails_or_is_no_change_halts_it() {
    for (sent, cause) in [
        ("LPUSH new a", "its LPUSH failed here: WRONGTYPE"),
        ("SELECT 16; SET a b", "database 16"),
        ("CONFIG SET requirepass x", "CONFIG, which is not a change of data"),
        ("SETRANGE new 9000000000000000000 x", "its SETRANGE failed here"),
        ("SETBIT new 9000000000000000000 1", "its SETBIT failed here"),
    ] {
        let follower = Server::start(&[]);
        let mut link = Source::of(&follower).full_sync();
        link.send(&commands(&format!("{sent}; SELECT 0; SET later v")));
        wait_for(&follower, "slotraft_following_halted", "1");
        assert!(follower.log().contains(cause), "{sent}");
        assert_eq!(keys(&follower), r#"["new"]"#);
    }
}
