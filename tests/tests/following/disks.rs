//! A follower whose disk fails, or loses power.

use slotraft_tests::disk::Unsynced;
use slotraft_tests::tools;

use super::*;

fn on_faulty_disk() -> Server {
    let mut server = Server::prepare(tools::slotraft(), &["--save", ""]);
    server.use_faulty_disk();
    server.restart();
    server
}

/// `None` once it has died.
fn is_linked(follower: &Server) -> Option<bool> {
    let info = Client::connect(follower.port()).ok()?.call(&["INFO", "replication"]).ok()?;
    Some(info.field("master_link_status") == Some("up"))
}

#[test]
fn a_power_cut_at_any_step_of_a_full_sync_leaves_the_old_data_or_the_new() {
    let source = Server::start(&[]);
    run(&source, "MSET a new b new");
    let mut outcomes = vec![];
    for step in 1.. {
        let mut follower = on_faulty_disk();
        run(&follower, "MSET a old c old");
        follower.disk().crash_at(step);
        let _ = follower.client().call(&["REPLICAOF", "127.0.0.1", &source.port().to_string()]);
        wait_until("it has synced or died", || is_linked(&follower) != Some(false));
        let has_synced = follower.disk().is_armed();
        follower.cut_power(Unsynced::Dropped);
        follower.disk().mend();
        follower.restart();
        outcomes.push(run(&follower, "MGET a b c").to_string());
        if has_synced {
            break;
        }
    }
    outcomes.dedup();
    assert_eq!(outcomes, [r#"["old", (nil), "old"]"#, r#"["new", "new", (nil)]"#]);
}

#[test]
fn it_goes_on_after_a_failure_at_any_step_of_a_full_sync() {
    let source = Server::start(&[]);
    write_samples(&source);
    // They run at once, since each waits a second before it tries again.
    let followers = Vec::from_iter((1..=12).map(|step| {
        let follower = on_faulty_disk();
        run(&follower, "SET old gone");
        follower.disk().fail_at(step);
        run(&follower, &format!("REPLICAOF 127.0.0.1 {}", source.port()));
        follower
    }));
    for mut follower in followers {
        assert_follows(&follower, &source);
        follower.disk().mend();
        write_samples(&source);
        assert_follows(&follower, &source);
        follower.cut_power(Unsynced::Dropped);
        follower.restart();
        assert_eq!(samples(&follower), samples(&source));
    }
}

#[test]
fn what_could_not_be_logged_is_not_acknowledged_and_comes_again() {
    let (source, mut follower) = (Server::start(&[]), on_faulty_disk());
    follow(&follower, &source);
    follower.disk().fail_syncs(u64::MAX);
    let mut writer = source.client();
    calls(&mut writer, "INCR count");
    wait_for(&follower, "master_link_status", "down");
    assert_eq!(calls(&mut writer, "WAIT 1 1"), [Value::Integer(0)]);
    let mut reader = follower.client();
    wait_until("the write is undone", || {
        let reply = calls(&mut reader, "GET count").remove(0);
        assert!(reply.is_null() || reply.error().is_some(), "{reply}");
        reply.is_null()
    });
    follower.disk().mend();
    assert_eq!(calls(&mut writer, "WAIT 1 0"), [Value::Integer(1)]);
    assert_eq!(calls(&mut reader, "GET count"), [Value::bulk("1")]);
    follower.cut_power(Unsynced::Dropped);
    follower.restart();
    assert_eq!(run(&follower, "GET count"), Value::bulk("1"));
}
