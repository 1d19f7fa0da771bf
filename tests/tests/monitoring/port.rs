//! What the metrics port refuses, and its limits.

use std::io::{Read, Write};

use slotraft_tests::{Server, tools, wait_until};

use super::monitored;

#[test]
fn only_small_reads_of_known_paths_are_answered() {
    let (_server, monitor) = monitored(&[]);
    let long = format!("GET /livez HTTP/1.1\r\nCookie: {}\r\n\r\n", "x".repeat(64 << 10));
    for (request, status) in [
        ("GET /livez?verbose HTTP/1.0\r\n\r\n", 200),
        ("GET /dump.rdb HTTP/1.1\r\n\r\n", 404),
        ("POST /metrics HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n", 405),
        ("*1\r\n$4\r\nPING\r\n", 400),
        (&long, 431),
    ] {
        assert_eq!(monitor.send(request).unwrap().status, status, "{request:.40}");
    }
    let head = monitor.send("HEAD /metrics HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!((head.status, head.body.as_str()), (200, ""));
}

#[test]
fn stalled_connections_are_few_and_are_closed() {
    let (_server, monitor) = monitored(&[]);
    let mut stalled = vec![];
    wait_until("the port is full", || {
        stalled.extend((0..32).map(|_| monitor.connect().unwrap()));
        monitor.try_get("/livez").is_none()
    });
    let _ = stalled[0].write_all(b"GET /livez HT");
    for stream in &mut stalled {
        let outcome = stream.read_to_end(&mut vec![]).map_err(|error| error.kind());
        assert!(matches!(outcome, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{outcome:?}");
    }
    monitor.wait_for_text("/livez", "ok");
}

#[test]
fn the_page_may_use_only_its_own_style_sheet() {
    let (_server, monitor) = monitored(&[]);
    let page = monitor.get("/");
    let nonce = page.body.split_once("<style nonce=\"").unwrap().1.split_once('"').unwrap().0;
    let policy = format!("content-security-policy: default-src 'none'; style-src 'nonce-{nonce}';");
    assert!(page.head.contains(&policy), "{}", page.head);
    assert!(!monitor.get("/").head.contains(nonce));
    for forbidden in ["<script", " style=", " src=", "//"] {
        assert!(!page.body.contains(forbidden), "{forbidden}");
    }
    assert!(page.body.contains("http-equiv=\"refresh\""));
    assert!(!monitor.get("/?paused").body.contains("http-equiv"));
}

#[test]
fn a_port_that_is_taken_stops_start_up() {
    let (_server, monitor) = monitored(&[]);
    let mut second = Server::prepare(tools::slotraft(), &["--metrics-port", &monitor.port()]);
    assert!(
        second.fail_to_start().contains(&format!("cannot listen on 127.0.0.1:{}", monitor.port()))
    );
    second.set_flags(&["--metrics-port", &second.port().to_string()]);
    assert!(second.fail_to_start().contains("'metrics-port' must differ"));
}
