//! Clients over TLS and over a Unix socket.

use std::fs;
use std::io::{BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Command;

use rustls::{CipherSuite, HandshakeKind};
use slotraft_tests::client::read_value;
use slotraft_tests::port::Ports;
use slotraft_tests::{Client, Server, Value, tools, wait_until};

use crate::authority::{Authority, TlsClient};
use crate::{call, logged_in, order, refused, words};

fn start(authority: &Authority, flags: &str) -> (Server, Ports) {
    let ports = Ports::reserve(1);
    let flags = format!("--tls-port {} {} {flags}", ports.first(), authority.flags());
    (Server::start(&words(&flags)), ports)
}

#[test]
fn clients_show_certificates_as_the_settings_demand() {
    let (ours, other) = (Authority::new("ours"), Authority::new("other"));
    let (server, ports) = start(&ours, "");
    let admitted = || {
        [Some((&ours, "ada")), None, Some((&other, "ada"))].map(|shows| {
            TlsClient::connect(ports.first(), &ours.client(shows)).call("PING").is_ok()
        })
    };
    assert_eq!(admitted(), [true, false, false]);
    order(&mut server.client(), "CONFIG SET tls-auth-clients optional");
    assert_eq!(admitted(), [true, true, false]);
    order(&mut server.client(), "CONFIG SET tls-auth-clients no");
    assert_eq!(admitted(), [true, true, true]);
    let plain = Client::connect(ports.first()).unwrap().call(&["PING"]);
    assert!(plain.is_err(), "{plain:?}");
}

#[test]
fn large_replies_arrive_whole_and_the_last_before_a_close() {
    let authority = Authority::new("ours");
    let ((_server, ports), config) =
        (start(&authority, "--tls-auth-clients no"), authority.client(None));
    let (mut client, large) = (TlsClient::connect(ports.first(), &config), "abc".repeat(3 << 20));
    assert!(client.call(&format!("SET k {large}")).unwrap().is_ok());
    assert!(client.call("GET k").unwrap() == Value::bulk(large));
    assert!(client.call("QUIT").unwrap().is_ok());
}

#[test]
fn a_certificate_can_log_its_client_in() {
    let authority = Authority::new("ours");
    let (server, ports) = start(&authority, "--tls-auth-clients-user CN --requirepass sesame");
    let mut admin = logged_in(&server, "sesame");
    let user_of = |name| {
        let config = authority.client(Some((&authority, name)));
        TlsClient::connect(ports.first(), &config).call("ACL WHOAMI").unwrap().to_string()
    };
    order(&mut admin, "ACL SETUSER ada on +acl|whoami");
    assert_eq!(user_of("ada"), "\"ada\"");
    assert!(user_of("nobody").contains("NOAUTH"));
    order(&mut admin, "ACL SETUSER ada off");
    assert!(user_of("ada").contains("NOAUTH"));
    assert_eq!(call(&mut admin, "INFO stats").field("acl_access_denied_tls_cert"), Some("2"));
    assert!(call(&mut admin, "ACL LOG").to_string().contains("tls-cert"));
}

#[test]
fn config_set_takes_up_renewed_files_and_refuses_what_it_cannot_honour() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let (server, ports) = start(&old, "--tls-auth-clients no");
    let connect = |config| TlsClient::connect(ports.first(), config);
    let (mut admin, trusts_old, trusts_new) = (server.client(), old.client(None), new.client(None));
    let mut early = connect(&trusts_old);
    early.call("PING").unwrap();
    for (setting, cause) in [
        (format!("tls-key-file {}", new.path("node.key")), "cannot be used with the certificate"),
        (format!("tls-key-file {}", old.path("node.crt")), "no private key"),
        (format!("tls-cert-file {}", old.path("node.key")), "no certificate"),
        ("tls-cert-file missing.crt".into(), "missing.crt: No such file"),
        ("tls-auth-clients yes tls-ca-cert-file ".into(), "takes 'tls-ca-cert-file'"),
        ("tls-protocols TLSv1.1".into(), "choose from TLSv1.2, TLSv1.3"),
        ("tls-ciphers AES128-SHA".into(), "'AES128-SHA' is not supported"),
        ("tls-key-file-pass secret".into(), "encrypted private key is not supported"),
        ("tls-dh-params-file dh.pem".into(), "not supported"),
    ] {
        refused(&mut admin, &format!("CONFIG SET {setting}"), cause);
    }
    let mut resumed = connect(&trusts_old);
    resumed.call("PING").unwrap();
    assert_eq!(resumed.session().handshake_kind(), Some(HandshakeKind::Resumed));

    for name in ["node.crt", "node.key"] {
        let pem = fs::read_to_string(new.path(name)).unwrap().replace('\n', "\r\n");
        fs::write(old.path(name), format!("\u{feff}{pem}")).unwrap();
    }
    order(&mut admin, &format!("CONFIG SET tls-cert-file {}", old.path("node.crt")));
    assert!(early.call("PING").is_ok() && connect(&trusts_old).call("PING").is_err());

    order(
        &mut admin,
        "CONFIG SET tls-protocols TLSv1.2 tls-ciphers ECDHE-ECDSA-CHACHA20-POLY1305:!MD5",
    );
    let mut late = connect(&trusts_new);
    late.call("PING").unwrap();
    let suite = late.session().negotiated_cipher_suite().unwrap().suite();
    assert_eq!(suite, CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256);
}

#[test]
fn redis_cli_reaches_a_server_that_has_only_a_tls_port() {
    let (Some(cli), authority) = (tools::redis_cli(), Authority::new("ours")) else { return };
    let mut server = Server::prepare(tools::slotraft(), &[]);
    let (port, folder) = (server.port(), server.dir().join("authorities"));
    fs::create_dir(&folder).unwrap();
    fs::copy(authority.path("ca.crt"), folder.join("0123abcd.0")).unwrap();
    let flags =
        format!("--port 0 --tls-port {port} {} --tls-ca-cert-dir authorities", authority.flags());
    server.set_flags(&[&words(&flags)[..], &["--tls-ca-cert-file", ""]].concat());
    server.spawn();
    wait_until("it is ready", || server.log().contains("Ready to accept connections on TLS port"));
    let [ca, certificate, key] = ["ca.crt", "ada.crt", "ada.key"].map(|name| authority.path(name));
    let args = format!("-p {port} --tls --cacert {ca} --cert {certificate} --key {key} INCRBY n 7");
    let output = Command::new(cli).args(words(&args)).output().unwrap();
    assert_eq!(output.stdout, b"7\n", "{output:?}");
}

#[test]
fn migrate_uses_tls_under_tls_cluster() {
    let authority = Authority::new("ours");
    let ((source, _ports), (target, ports)) =
        (start(&authority, "--tls-cluster yes"), start(&authority, ""));
    order(&mut source.client(), "SET k v");
    order(&mut source.client(), &format!("MIGRATE 127.0.0.1 {} k 0 20000", ports.first()));
    assert_eq!(call(&mut target.client(), "GET k"), Value::bulk("v"));
}

#[test]
fn a_unix_socket_outlasts_a_crash_and_replaces_nothing_else() {
    let mut server = Server::start(&words("--unixsocket redis.sock --unixsocketperm 640"));
    server.restart();
    let path = server.dir().join("redis.sock");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    let mut socket = BufReader::new(UnixStream::connect(&path).unwrap());
    socket.get_mut().write_all(b"CLIENT INFO\r\n").unwrap();
    let info = read_value(&mut socket).unwrap().to_string();
    assert!(info.contains("redis.sock:0 laddr=") && info.contains(" flags=U "), "{info}");

    let mut rival = Server::prepare(tools::slotraft(), &["--unixsocket", path.to_str().unwrap()]);
    assert!(rival.fail_to_start().contains("cannot listen on"));
    assert!(server.terminate().success() && !path.exists());
    fs::write(&path, "mine").unwrap();
    assert!(server.fail_to_start().contains("cannot listen on"));
    assert_eq!(fs::read(&path).unwrap(), b"mine");
}
