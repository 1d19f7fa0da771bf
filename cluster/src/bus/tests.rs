//! Handshakes over loopback. A callee is told that its caller is remote, where that is the subject.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::guard::MAX_UNPROVED_CALLERS;
use super::{Connection, Credentials, Guard, Hello, Secret};
use crate::topology::Address;

const LOCAL: &str = "127.0.0.1:9";
const REMOTE: &str = "192.0.2.1:9";

fn guard(secret: &str, previous: &str) -> Guard {
    let (guard, secrets) = (Guard::default(), [secret, previous].map(Secret::new));
    guard.set_credentials(Credentials { secrets, protected_mode: true, ..Default::default() });
    guard
}

async fn listen() -> (TcpListener, Address) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let bus_port = listener.local_addr().unwrap().port();
    (listener, Address { host: "127.0.0.1".into(), bus_port, ..Address::default() })
}

async fn accept(guard: &Guard, listener: &TcpListener, seen_as: &str) -> io::Result<()> {
    let (stream, peer): (_, SocketAddr) = (listener.accept().await?.0, seen_as.parse().unwrap());
    Connection::accept(guard, stream, peer, |_| Ok(())).await.map(drop)
}

/// The caller's complaint, and whether the callee let it in.
async fn meet(caller: &Guard, callee: &Guard, seen_as: &str) -> (Option<String>, bool) {
    let (listener, address) = listen().await;
    let (dialled, accepted) = tokio::join!(
        async { Connection::dial(caller, &address, Hello::Stranger).await.map(drop) },
        accept(callee, &listener, seen_as)
    );
    // That kind would tell the failure detector that the node is gone.
    assert!(!dialled.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::ConnectionRefused));
    (dialled.err().map(|error| error.to_string()), accepted.is_ok())
}

#[tokio::test]
async fn both_sides_must_share_a_secret() {
    for (caller, callee, trusts, is_trusted) in [
        (("a", ""), ("a", ""), true, true),
        (("new", "old"), ("old", ""), true, true),
        (("old", ""), ("new", "old"), true, true),
        (("old", ""), ("new", ""), false, false),
        (("", ""), ("a", ""), false, false),
        (("a", ""), ("", ""), false, true),
    ] {
        let (complaint, admitted) =
            meet(&guard(caller.0, caller.1), &guard(callee.0, callee.1), LOCAL).await;
        assert_eq!((complaint.is_none(), admitted), (trusts, is_trusted), "{caller:?} {callee:?}");
        assert!(complaint.is_none_or(|it| it.contains("share no secret")));
    }
}

#[tokio::test]
async fn without_credentials_a_node_that_is_not_open_refuses_remote_peers() {
    let (caller, callee) = (Guard::default(), Guard::default());
    assert_eq!(meet(&caller, &callee, REMOTE).await, (None, true));
    assert_eq!(meet(&guard("a", ""), &guard("a", ""), REMOTE).await, (None, true));
    let (complaint, admitted) = meet(&caller, &guard("", ""), REMOTE).await;
    assert!(!admitted && complaint.unwrap().contains("protected mode"));

    callee.set_clients_need_login(true);
    let (complaint, admitted) = meet(&caller, &callee, REMOTE).await;
    assert!(!admitted && complaint.unwrap().contains("set masterauth"));
    assert_eq!(meet(&caller, &callee, LOCAL).await, (None, true));
    assert!(callee.objection(&callee.credentials(), REMOTE.parse().unwrap(), false).is_some());
}

#[tokio::test]
async fn a_handshake_shows_no_secret_and_works_only_once() {
    let (guard, (callee, address), (relay, relayed)) =
        (guard("sesame", ""), listen().await, listen().await);
    let connect = || TcpStream::connect(("127.0.0.1", address.bus_port));
    let record = async {
        let (mut near, mut far) = (relay.accept().await.unwrap().0, connect().await.unwrap());
        let (mut heard, mut buffer) = ([vec![], vec![]], [0; 1024]);
        let (mut from, mut to) = (&mut near, &mut far);
        // The two take turns, and each sends its part in one piece.
        for turn in 0..4 {
            let size = from.read(&mut buffer).await.unwrap();
            to.write_all(&buffer[..size]).await.unwrap();
            heard[turn % 2].extend(&buffer[..size]);
            std::mem::swap(&mut from, &mut to);
        }
        heard
    };
    let dial = || async { Connection::dial(&guard, &relayed, Hello::Stranger).await.map(drop) };
    let (dialled, accepted, [calls, answers]) =
        tokio::join!(dial(), accept(&guard, &callee, LOCAL), record);
    assert!(dialled.is_ok() && accepted.is_ok());
    assert!(![&calls, &answers].iter().any(|it| it.windows(6).any(|part| part == b"sesame")));

    let replay = |mut stream: TcpStream, bytes: Vec<u8>| async move {
        stream.write_all(&bytes).await.unwrap();
        let _ = stream.read_to_end(&mut vec![]).await;
    };
    let (accepted, ()) =
        tokio::join!(accept(&guard, &callee, LOCAL), replay(connect().await.unwrap(), calls));
    let (dialled, ()) =
        tokio::join!(dial(), async { replay(relay.accept().await.unwrap().0, answers).await });
    assert_eq!(
        [accepted, dialled].map(|it| it.unwrap_err().kind()),
        [io::ErrorKind::PermissionDenied; 2]
    );
}

#[tokio::test]
async fn silent_callers_are_bounded_and_keep_no_peer_out() {
    let (guard, (listener, address)) = (std::sync::Arc::new(guard("a", "")), listen().await);
    let mut silent = vec![];
    for _ in 0..MAX_UNPROVED_CALLERS {
        silent.push(TcpStream::connect(("127.0.0.1", address.bus_port)).await.unwrap());
        let (guard, (stream, peer)) = (guard.clone(), listener.accept().await.unwrap());
        tokio::spawn(async move { Connection::accept(&guard, stream, peer, |_| Ok(())).await });
        tokio::task::yield_now().await;
    }
    assert_eq!(meet(&guard, &guard, LOCAL).await, (None, true));
    let closed =
        tokio::time::timeout(std::time::Duration::from_secs(30), silent[0].read_u8()).await;
    assert_eq!(closed.unwrap().unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
}

#[tokio::test]
async fn a_frame_that_claims_too_much_is_refused_before_it_arrives() {
    let (guard, (listener, address)) = (guard("a", ""), listen().await);
    let accepted = async {
        let (stream, peer) = listener.accept().await.unwrap();
        Connection::accept(&guard, stream, peer, |_| Ok(())).await.unwrap().0
    };
    let (caller, mut callee) =
        tokio::join!(Connection::dial(&guard, &address, Hello::Stranger), accepted);
    let (mut caller, size) = (caller.unwrap(), crate::codec::MAX_SIZE as u32 + 1);
    caller.writer.write_all(&[&size.to_be_bytes()[..], &[0; 8]].concat()).await.unwrap();
    let error = callee.reader.receive::<u8>().await.unwrap_err();
    assert_eq!(error.to_string(), "oversized message");
}
