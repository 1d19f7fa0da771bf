//! What the server does with the bytes on a connection, whatever they are and however they arrive.
//! Where Redis sets the standard, the same test runs against it too.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};

use slotraft_tests::client::encode;
use slotraft_tests::server::PATIENCE;
use slotraft_tests::{Client, Server, Value, tools, wait_until};

/// slotraft, then Redis if it is installed.
fn both(flags: &[&str]) -> Vec<Server> {
    let programs = [Some(tools::slotraft()), tools::redis_server()].into_iter().flatten();
    programs.map(|program| Server::start_program(program, flags)).collect()
}

fn connect(server: &Server) -> TcpStream {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, server.port())).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// All that the server sends until it closes the connection, escaped.
fn read_until_closed(mut stream: TcpStream) -> String {
    let mut output = vec![];
    if let Err(error) = stream.read_to_end(&mut output) {
        // Closing with input unread resets the connection.
        assert_eq!(error.kind(), ErrorKind::ConnectionReset, "after {}", output.escape_ascii());
    }
    output.escape_ascii().to_string()
}

#[track_caller]
fn assert_answers_and_closes(server: &Server, input: &[u8], expected: &[u8]) {
    let mut stream = connect(server);
    stream.write_all(input).unwrap();
    let start = input[..input.len().min(60)].escape_ascii();
    assert_eq!(read_until_closed(stream), expected.escape_ascii().to_string(), "for {start}");
}

fn info(client: &mut Client, field: &str) -> u64 {
    client.call(&["INFO"]).unwrap().field(field).unwrap().parse().unwrap()
}

#[test]
fn malformed_input_gets_its_error_and_closes_only_that_connection() {
    let endless = |start: &str| format!("{start}{}", "1".repeat(70_000));
    let cases = [
        ("*many\r\n".into(), "invalid multibulk length"),
        ("*\r\n".into(), "invalid multibulk length"),
        ("*+1\r\n".into(), "invalid multibulk length"),
        ("*2147483648\r\n".into(), "invalid multibulk length"),
        ("*99999999999999999999\r\n".into(), "invalid multibulk length"),
        ("*1\r\n:1\r\n".into(), "expected '$', got ':'"),
        ("*2\r\n$4\r\nECHO\r\n*1\r\n".into(), "expected '$', got '*'"),
        ("*1\r\n$-1\r\n".into(), "invalid bulk length"),
        ("*1\r\n$04\r\n".into(), "invalid bulk length"),
        ("*1\r\n$four\r\n".into(), "invalid bulk length"),
        ("*1\r\n$536870913\r\n".into(), "invalid bulk length"),
        ("ECHO \"open\r\n".into(), "unbalanced quotes in request"),
        ("ECHO 'closed'early\r\n".into(), "unbalanced quotes in request"),
        (endless("ECHO "), "too big inline request"),
        (endless("*"), "too big mbulk count string"),
    ];
    for server in both(&[]) {
        let mut bystander = server.client();
        for (count, (input, error)) in (1..).zip(&cases) {
            // What came before the fault still runs.
            let input = format!("INCR runs\r\n{input}");
            let expected = format!(":{count}\r\n-ERR Protocol error: {error}\r\n");
            assert_answers_and_closes(&server, input.as_bytes(), expected.as_bytes());
            assert_eq!(bystander.call(&["GET", "runs"]).unwrap(), Value::bulk(count.to_string()));
        }
    }
}

/// Redis 8.8 goes on reading such a line.
#[test]
fn an_endless_bulk_length_is_refused() {
    let input = format!("*1\r\n${}", "1".repeat(70_000));
    let refusal = b"-ERR Protocol error: too big bulk count string\r\n";
    assert_answers_and_closes(&Server::start(&[]), input.as_bytes(), refusal);
}

#[test]
fn nothing_runs_after_a_protocol_error_or_quit() {
    for server in both(&[]) {
        let refusal = b"-ERR Protocol error: invalid multibulk length\r\n";
        assert_answers_and_closes(&server, b"*x\r\nSET late 1\r\n", refusal);
        assert_answers_and_closes(&server, b"SET a 1\r\nQUIT\r\nSET late 1\r\n", b"+OK\r\n+OK\r\n");
        assert_eq!(server.client().call(&["GET", "late"]).unwrap(), Value::Null);
    }
}

#[test]
fn a_claimed_length_allocates_nothing() {
    let server = Server::start(&[]);
    let mut observer = server.client();
    let before = info(&mut observer, "used_memory");
    let claims = ["*2\r\n$4\r\nECHO\r\n$536870912\r\nthe start", "*2147483647\r\n$3\r\nDEL\r\n"];
    let _claimants = claims.map(|claim| {
        // One read takes in both, so the answer shows that the claim has been parsed.
        let mut client = server.client();
        client.send_raw(format!("PING\r\n{claim}").as_bytes()).unwrap();
        assert_eq!(client.receive().unwrap().text(), Some("PONG"));
        client
    });
    let grown = info(&mut observer, "used_memory").saturating_sub(before);
    assert!(grown < 8 << 20, "memory grew by {grown} bytes");
}

#[test]
fn the_limits_on_input_follow_their_settings() {
    let farewells = ["-ERR the request exceeds client-query-buffer-limit\\r\\n", ""];
    for (server, farewell) in both(&[]).into_iter().zip(farewells) {
        let (mut client, value) = (server.client(), vec![b'v'; 1 << 20]);
        assert!(client.call(&["CONFIG", "SET", "proto-max-bulk-len", "1mb"]).unwrap().is_ok());
        assert!(client.call(&[b"SET", &b"k"[..], &value]).unwrap().is_ok());
        client.send_raw(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$1048577\r\n").unwrap();
        let refusal = client.receive().unwrap();
        assert_eq!(refusal.error(), Some("ERR Protocol error: invalid bulk length"));

        let (mut client, mut hoarder) = (server.client(), connect(&server));
        let limit = ["CONFIG", "SET", "client-query-buffer-limit", "1mb"];
        assert!(client.call(&limit).unwrap().is_ok());
        let request = encode(&[b"DEL", &value[..], &value, &value, &value]);
        // The server may hang up before all of it is written.
        let _ = hoarder.write_all(&request[..request.len() - 1]);
        assert_eq!(read_until_closed(hoarder), farewell);
        assert_eq!(client.call(&["EXISTS", "k"]).unwrap(), Value::Integer(1));
    }
}

#[test]
fn inline_commands_are_split_and_unquoted() {
    let cases: &[(&[u8], &[u8])] = &[
        (b"PING\r\nping\n", b"+PONG\r\n+PONG\r\n"),
        (b"\r\n\n   \r\n*0\r\n*-1\r\n", b""),
        (b"  ECHO \t spaced  \r\n", b"$6\r\nspaced\r\n"),
        (b"ECHO \"a b\\x00\\xff\\n\\\"\"\r\n", b"$7\r\na b\x00\xff\n\"\r\n"),
        (b"ECHO 'it\\'s \\n'\r\n", b"$7\r\nit's \\n\r\n"),
        (b"ECHO \"\"\r\n", b"$0\r\n\r\n"),
        (b"SET k v\r\n*2\r\n$3\r\nGET\r\n$1\r\nk\r\nGET k\r\n", b"+OK\r\n$1\r\nv\r\n$1\r\nv\r\n"),
        (b"$4\r\n", b"-ERR unknown command '$4'\r\n"),
        (
            b"NOTHING \"a\\r\\nb\" c\r\n",
            b"-ERR unknown command 'NOTHING', with args beginning with: 'a  b' 'c' \r\n",
        ),
    ];
    for server in both(&[]) {
        for (input, expected) in cases {
            let (input, expected) = ([input, &b"QUIT\r\n"[..]], [expected, &b"+OK\r\n"[..]]);
            assert_answers_and_closes(&server, &input.concat(), &expected.concat());
        }
    }
}

#[test]
fn keys_and_values_may_hold_any_bytes() {
    let mut keys = Vec::from_iter((0..=255).map(|byte| vec![byte]));
    keys.extend([
        vec![],
        b"\r\n*1\r\n$4\r\nQUIT\r\n".to_vec(),
        (0..=255).collect(),
        vec![0; 70_000],
    ]);
    for server in both(&[]) {
        let mut client = server.client();
        for key in &keys {
            client.send(&[b"SET", &key[..], key]).unwrap();
        }
        keys.iter().for_each(|_| assert!(client.receive().unwrap().is_ok()));
        assert_eq!(client.call(&["DBSIZE"]).unwrap(), Value::Integer(keys.len() as i64));
        for key in &keys {
            assert_eq!(client.call(&[b"GET", &key[..]]).unwrap(), Value::bulk(key));
        }
    }
}

#[test]
fn a_request_may_be_split_at_any_byte() {
    let value = "twelve\r\nbytes";
    let input =
        [&encode(&["SET", "k", value])[..], b"GET \"k\"\r\n", &encode(&["DEL", "k"])].concat();
    for server in both(&[]) {
        let mut client = server.client();
        for cut in 1..input.len() {
            // The answer to this shows that the server has read up to the cut, and no further.
            client.send_raw(&[b"PING\r\n", &input[..cut]].concat()).unwrap();
            assert_eq!(client.receive().unwrap().text(), Some("PONG"));
            client.send_raw(&input[cut..]).unwrap();
            let replies = [(); 3].map(|()| client.receive().unwrap());
            assert_eq!(replies, [Value::ok(), Value::bulk(value), Value::Integer(1)], "at {cut}");
        }
    }
}

#[test]
fn a_long_pipeline_may_be_written_before_any_reply_is_read() {
    const PAIRS: i64 = 100_000;
    // Requests and replies each far exceed what the sockets can buffer.
    let padding = "p".repeat(200);
    let pair = [encode(&["INCR", "count"]), encode(&["ECHO", &padding])].concat();
    for server in both(&[]) {
        let mut client = server.client();
        client.send_raw(&pair.repeat(PAIRS as usize)).unwrap();
        for count in 1..=PAIRS {
            assert_eq!(client.receive().unwrap(), Value::Integer(count));
            assert_eq!(client.receive().unwrap().text(), Some(&*padding));
        }
    }
}

#[test]
fn large_values_arrive_whole_at_a_client_that_reads_late() {
    // Together the replies are more than the server buffers for one client.
    const READS: usize = 12;
    let value = Vec::from_iter(0..251).repeat(32 << 10);
    for server in both(&[]) {
        let mut client = server.client();
        assert!(client.call(&[b"SET", &b"large"[..], &value]).unwrap().is_ok());
        client.send_raw(&encode(&["GET", "large"]).repeat(READS)).unwrap();
        client.send(&["PING"]).unwrap();
        for _ in 0..READS {
            assert!(client.receive().unwrap().bytes() == Some(&value));
        }
        assert_eq!(client.receive().unwrap().text(), Some("PONG"));
    }
}

#[test]
fn a_half_closed_client_gets_its_replies() {
    for server in both(&[]) {
        let mut stream = connect(&server);
        stream.write_all(b"SET k v\r\nGET k\r\n*2\r\n$3\r\nDEL\r\n$1\r\nk").unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        assert_eq!(read_until_closed(stream), r"+OK\r\n$1\r\nv\r\n");
        assert_eq!(server.client().call(&["GET", "k"]).unwrap(), Value::bulk("v"));
    }
}

#[test]
fn a_wait_ends_with_its_client() {
    for server in both(&[]) {
        let (mut observer, mut waiter) = (server.client(), server.client());
        waiter.send_raw(b"PING\r\nWAIT 1 0\r\n").unwrap();
        assert_eq!(waiter.receive().unwrap().text(), Some("PONG"));
        wait_until("the client waits", || info(&mut observer, "blocked_clients") == 1);
        drop(waiter);
        wait_until("it is gone", || info(&mut observer, "connected_clients") == 1);
        assert_eq!(info(&mut observer, "blocked_clients"), 0);
    }
}

#[test]
fn a_client_beyond_maxclients_is_turned_away_until_another_leaves() {
    for server in both(&[]) {
        let (mut first, mut second) = (server.client(), server.client());
        assert!(second.call(&["CONFIG", "SET", "maxclients", "2"]).unwrap().is_ok());
        wait_until("only these two are left", || info(&mut first, "connected_clients") == 2);
        assert_answers_and_closes(&server, b"", b"-ERR max number of clients reached\r\n");
        assert_eq!(info(&mut first, "rejected_connections"), 1);
        drop(second);
        wait_until("there is room", || info(&mut first, "connected_clients") == 1);
        assert_eq!(server.client().call(&["PING"]).unwrap().text(), Some("PONG"));
    }
}

#[test]
fn an_idle_client_is_closed_after_the_timeout() {
    let server = Server::start(&["--timeout", "1"]);
    assert_answers_and_closes(&server, b"PING\r\n", b"+PONG\r\n");
}

#[test]
fn the_idle_timeout_spares_a_client_that_is_still_reading() {
    use std::io::{Read, Write};
    const SIZE: usize = 40 << 20;
    let server = Server::start(&["--timeout", "1"]);
    assert!(server.client().call(&["SET", "large", &"x".repeat(SIZE)]).unwrap().is_ok());
    let (mut idler, mut reader) =
        (server.client(), std::net::TcpStream::connect(("127.0.0.1", server.port())).unwrap());
    reader.write_all(b"GET large\r\n").unwrap();
    // It reads slowly for as long as it takes an idle client to be dropped twice over.
    let mut buffer = vec![0; SIZE / 400];
    let mut read = 0;
    for _ in 0..2 {
        idler.set_timeout(std::time::Duration::from_millis(20)).unwrap();
        while idler.receive().is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock) {
            reader.read_exact(&mut buffer).unwrap();
            read += buffer.len();
        }
        idler = server.client();
    }
    assert!(read > 0);
    reader.read_exact(&mut vec![0; SIZE - read]).unwrap();
}
