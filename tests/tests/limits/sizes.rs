//! Large values, requests and replies, and data that outgrows the memory.

use slotraft_tests::client::encode;

use super::*;

const NO_ROOM_FOR_REPLY: &str = "the reply exceeds 4 GB or the memory that is left";

#[test]
fn the_largest_value_is_stored_and_returned() {
    let (mut capped, value) = (Capped::at(3072), vec![b'x'; 512 * MB]);
    let mut client = capped.server.client();
    assert!(client.call(&[&b"SET"[..], b"largest", &value]).unwrap().is_ok());
    client.send(&["GET", "largest"]).unwrap();
    capped.assert_serves();
    assert!(client.receive().unwrap().bytes() == Some(&value));
    assert_refused(client.call(&["APPEND", "largest", "x"]), "exceeds maximum allowed size");
    capped.assert_serves();
}

#[test]
fn a_request_that_does_not_fit_is_refused() {
    let mut capped = Capped::at(512);
    assert_refused(capped.server.client().call(&["SET", "large", &"x".repeat(130 * MB)]), "OOM");
    let mut nester = capped.server.client();
    nester.send_raw(&b"*1\r\n".repeat(1000)).unwrap();
    assert_refused(nester.receive(), "expected '$', got '*'");
    // The second takes little room on the wire, and much once it is parsed.
    for (header, piece) in
        [("*1\r\n$536870912\r\n", "x".repeat(MB)), ("*2000000000\r\n", "$0\r\n\r\n".repeat(MB / 6))]
    {
        let mut client = capped.server.client();
        client.send_raw(header.as_bytes()).unwrap();
        assert!((0..600).any(|_| client.send_raw(piece.as_bytes()).is_err()));
        capped.assert_serves();
    }
}

#[test]
fn a_transaction_is_limited_as_input_is() {
    let server = Server::start(&["--client-query-buffer-limit", "1mb"]);
    let (mut client, value) = (server.client(), "x".repeat(MB / 2));
    for command in [&["MULTI"][..], &["SET", "a", &value], &["SET", "b", &value]] {
        assert_eq!(client.call(command).unwrap().error(), None);
    }
    assert_refused(client.call(&["SET", "c", &value]), "exceeds client-query-buffer-limit");
    assert_refused(client.call(&["EXEC"]), "EXECABORT");
}

#[test]
fn a_short_request_cannot_have_an_endless_reply() {
    let (mut capped, large) = (Capped::at(512), "x".repeat(MB));
    capped.run(&["SET", "string", &large]);
    capped.run(&["HSET", "hash", "field", &large]);
    capped.run(&["SADD", "set", &large]);
    capped.run(&["XADD", "stream", "1-1", "field", &large]);
    let (mut client, many) = (capped.server.client(), 1000);
    let streams = repeating("XREAD BLOCK 0 STREAMS", "stream", many);
    for command in [
        repeating("MGET", "string", many),
        repeating("HMGET hash", "field", many),
        repeating("SORT_RO set ALPHA", "GET #", many),
        [streams.clone(), ["0"].repeat(many)].concat(),
        repeating("SRANDMEMBER set", "-1000", 1),
        repeating("EVAL return(redis.call('MGET',unpack(KEYS))) 1000", "string", many),
    ] {
        assert_refused(client.call(&command), NO_ROOM_FOR_REPLY);
        assert_eq!(client.call(&["STRLEN", "string"]).unwrap(), Value::Integer(MB as i64));
    }
    assert_refused(client.call(&repeating("SORT set ALPHA STORE list", "GET #", many)), "OOM");

    capped.run(&repeating("RPUSH list", "1", 20_000));
    assert_refused(client.call(&repeating("SORT list", "GET #", 20_000)), "100 million values");

    client.send(&[streams, ["$"].repeat(many)].concat()).unwrap();
    wait_until("it waits", || number(&capped.server, "blocked_clients") == 1);
    capped.run(&["XADD", "stream", "2-2", "field", &large]);
    assert_refused(client.receive(), NO_ROOM_FOR_REPLY);
    capped.assert_serves();
}

#[test]
fn a_write_whose_reply_does_not_fit_is_never_called_a_failure() {
    let mut capped = Capped::at(512);
    capped.run(&["SET", "string", &"x".repeat(MB)]);
    let (mut client, reads) = (capped.server.client(), encode(&["GET", "string"]).repeat(1000));
    let transaction = [encode(&["MULTI"]), encode(&["INCR", "count"]), reads, encode(&["EXEC"])];
    client.send_raw(&transaction.concat()).unwrap();
    let replies = Vec::from_iter(std::iter::from_fn(|| client.receive().ok()));
    assert_eq!(replies.len(), 1002);
    assert!(replies.iter().all(|reply| matches!(reply, Value::Status(_))));
    assert_eq!(capped.run(&["GET", "count"]), Value::bulk("1"));
}

#[test]
fn data_stops_growing_short_of_the_limit_and_can_be_read_and_deleted() {
    let mut capped = Capped::at(512);
    let mut client = capped.server.client();
    for grow in
        ["SETRANGE # 9000000 x", "SETBIT # 4000000 1", "BITFIELD # SET u8 72000000 1", "COPY 0 #"]
    {
        capped.run(&["SETRANGE", "0", "9000000", "x"]);
        let command =
            |key: usize| encode(&Vec::from_iter(grow.replace('#', &key.to_string()).split(' ')));
        client.send_raw(&Vec::from_iter((1..=2000).flat_map(command))).unwrap();
        let replies = Vec::from_iter((1..=2000).map(|_| client.receive().unwrap()));
        assert_eq!(replies[0].error(), None, "{grow}");
        assert_refused(Ok(replies[1999].clone()), "OOM");
        assert_eq!(capped.run(&["GETRANGE", "0", "0", "999999"]).bytes().unwrap().len(), 1_000_000);
        capped.run(&["FLUSHALL"]);
        wait_until("the memory is free", || number(&capped.server, "used_memory") < 64 * MB);
        capped.assert_serves();
    }
}
