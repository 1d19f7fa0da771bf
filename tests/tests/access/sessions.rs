//! What happens to connections as users change, and what they can learn or cost before they log in.

use slotraft_tests::client::encode;
use slotraft_tests::{Server, Value};

use crate::{assert_closed, call, logged_in, order, refused};

#[test]
fn without_the_password_no_command_runs() {
    let server = Server::start(&["--requirepass", "sesame"]);
    let (mut admin, mut stranger) = (logged_in(&server, "sesame"), server.client());
    for name in call(&mut admin, "COMMAND LIST").items().unwrap().iter().filter_map(Value::text) {
        let info = call(&mut admin, &format!("COMMAND INFO {name}"));
        let arity = info.items().unwrap()[0].items().unwrap()[1].integer().unwrap();
        let words = name.split('|').chain(std::iter::repeat("1"));
        let line = Vec::from_iter(words.take(arity.unsigned_abs() as usize)).join(" ");
        if !["auth", "quit", "reset"].contains(&name) {
            let is_container =
                !name.contains('|') && name != "command" && info.to_string().contains('|');
            refused(
                &mut stranger,
                &line,
                if is_container { "unknown subcommand" } else { "NOAUTH" },
            );
        }
    }
}

#[test]
fn a_stranger_gets_only_small_requests_and_buffers() {
    let server = Server::start(&["--requirepass", "sesame"]);
    for (request, cause) in [("*11\r\n", "multibulk"), ("*1\r\n$16385\r\n", "bulk")] {
        let mut stranger = server.client();
        stranger.send_raw(request.as_bytes()).unwrap();
        let expected = format!("ERR Protocol error: unauthenticated {cause} length");
        assert_eq!(stranger.receive().unwrap(), Value::Error(expected));
        assert_closed(&mut stranger);
    }

    // One that never reads its refusals is closed once the socket is full.
    let (mut deaf, pings) = (server.client(), "PING\r\n".repeat(10_000));
    assert!((0..500).any(|_| deaf.send_raw(pings.as_bytes()).is_err()));

    // The limits end with the login, even in the middle of a pipeline.
    let (mut client, large) = (server.client(), "v".repeat(2 << 20));
    let pipeline = [&["AUTH", "sesame"][..], &["SET", "k", &large], &["GET", "k"], &["RESET"]];
    client.send_raw(&pipeline.map(encode).concat()).unwrap();
    let replies = [(); 4].map(|()| client.receive().unwrap());
    assert!(replies[2] == Value::bulk(large) && replies[3].text() == Some("RESET"));
}

#[test]
fn clients_are_closed_with_their_user_or_their_channels() {
    let server = Server::start(&[]);
    let mut admin = server.client();
    order(&mut admin, "ACL SETUSER ada on nopass +@all ~* &news &sport &n*");
    let lines = ["SUBSCRIBE news", "SUBSCRIBE sport", "PSUBSCRIBE n*", "SSUBSCRIBE sport", "PING"];
    let [mut kept, lost @ .., mut idle] = lines.map(|line| {
        let mut client = logged_in(&server, "ada any");
        assert_eq!(call(&mut client, line).error(), None);
        client
    });
    assert_eq!(call(&mut admin, "CLIENT LIST").text().unwrap().matches(" user=ada ").count(), 5);
    order(&mut admin, "ACL SETUSER ada resetchannels &ne*");
    lost.into_iter().for_each(|mut client| assert_closed(&mut client));
    assert_eq!(call(&mut admin, "PUBLISH news x"), Value::Integer(1));
    assert_eq!(kept.receive().unwrap().to_string(), r#"["message", "news", "x"]"#);

    // A user who deletes itself gets the reply, and nothing after it runs.
    idle.send_raw(b"ACL DELUSER ada\r\nSET k v\r\n").unwrap();
    assert_eq!(idle.receive().unwrap(), Value::Integer(1));
    [idle, kept].iter_mut().for_each(assert_closed);
    assert_eq!(call(&mut admin, "EXISTS k"), Value::Integer(0));
}

#[test]
fn a_command_that_waited_is_judged_by_the_rules_when_it_runs() {
    let server = Server::start(&[]);
    let mut admin = server.client();
    order(&mut admin, "ACL SETUSER ada on nopass +@all ~* &*");
    let mut ada = logged_in(&server, "ada any");
    order(&mut admin, "CLIENT PAUSE 100000 WRITE");
    ada.send(&["SET", "k", "v"]).unwrap();
    order(&mut admin, "ACL SETUSER ada -set");
    order(&mut admin, "CLIENT UNPAUSE");
    assert!(ada.receive().unwrap().error().unwrap().starts_with("NOPERM"));
}

#[test]
fn passwords_show_nowhere() {
    let server = Server::start(&["--slowlog-log-slower-than", "0", "--loglevel", "debug"]);
    let (mut client, mut monitor) = (server.client(), server.client());
    order(&mut monitor, "MONITOR");
    for line in [
        "CONFIG SET requirepass hunter2",
        "ACL SETUSER ada on >hunter2 +@all",
        "ACL SETUSER ada <hunter22",
        "AUTH hunter2",
        "AUTH ada hunter22",
        "HELLO 2 AUTH ada hunter2",
        "ECHO end",
    ] {
        call(&mut client, line);
    }
    let mut seen = server.log();
    while !seen.contains("ECHO") {
        seen += &monitor.receive().unwrap().to_string();
    }
    for line in ["SLOWLOG GET 100", "INFO everything", "ACL LOG", "ACL LIST", "CLIENT LIST"] {
        seen += &call(&mut client, line).to_string();
    }
    assert!(seen.contains("SETUSER") && !seen.contains("hunter2"), "{seen}");
}

#[test]
fn the_log_is_bounded_and_generated_passwords_differ() {
    let server = Server::start(&["--acllog-max-len", "3"]);
    let mut client = server.client();
    for user in ["a", "b", "c", "d", "c"] {
        refused(&mut client, &format!("AUTH {user} pw"), "WRONGPASS");
    }
    let log = call(&mut client, "ACL LOG");
    let names = log.items().unwrap().iter().map(|it| it.get("username").unwrap().text().unwrap());
    assert_eq!(Vec::from_iter(names), ["c", "d", "b"]);

    let [first, second, short] =
        ["", "", " 9"].map(|bits| call(&mut client, &format!("ACL GENPASS{bits}")));
    assert_ne!(first, second);
    assert_eq!([first, short].map(|it| it.text().unwrap().len()), [64, 3]);
}
