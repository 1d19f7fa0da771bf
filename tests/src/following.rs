//! One server following another by `REPLICAOF`. Either may be slotraft, Redis or Valkey.

use crate::{Server, Value, wait_until};

/// A field of `INFO`, or nothing while the server refuses to say.
#[track_caller]
pub fn info(server: &Server, field: &str) -> String {
    let reply = server.client().call(&["INFO"]).expect("INFO is answered");
    reply.field(field).unwrap_or_default().into()
}

/// Returns once the link is up.
#[track_caller]
pub fn follow(follower: &Server, source: &Server) {
    // Redis would otherwise wait five seconds for more replicas. A source with a password stays as it is.
    let _ = source.client().call(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
    let order = ["REPLICAOF", "127.0.0.1", &source.port().to_string()];
    assert_eq!(follower.client().call(&order).expect("REPLICAOF is answered"), Value::ok());
    wait_until("the link is up", || info(follower, "master_link_status") == "up");
}

/// Waits until the follower has all that the source has executed by now.
#[track_caller]
pub fn catch_up(follower: &Server, source: &Server) {
    let offset = |server, field| info(server, field).parse::<u64>().ok();
    let end = offset(source, "master_repl_offset").expect("the source has an offset");
    wait_until("the follower has caught up", || {
        assert_ne!(info(follower, "slotraft_following_halted"), "1");
        info(follower, "master_link_status") == "up"
            && offset(follower, "slave_repl_offset") >= Some(end)
    });
}
