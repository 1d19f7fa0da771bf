//! `FAILOVER` between a lone server and its follower.

use super::*;

#[test]
fn a_follower_takes_over_with_every_acknowledged_write() {
    for program in [slotraft_tests::tools::slotraft()].into_iter().chain(peers()) {
        let flags = ["--repl-diskless-sync-delay", "0"];
        let (old, heir) = (Server::start(&[]), Server::start_program(program, &flags));
        follow(&heir, &old);
        catch_up(&heir, &old);
        let mut client = old.client();
        let mut write = || client.call(&["INCR", "count"]).unwrap().integer();
        let mut acknowledged = write();
        std::thread::scope(|scope| {
            scope.spawn(|| run(&old, &format!("FAILOVER TO 127.0.0.1 {}", heir.port())));
            while let count @ Some(_) = write() {
                acknowledged = count;
            }
        });
        wait_for(&old, "master_failover_state", "no-failover");
        assert_eq!(run(&heir, "INCR count").integer(), acknowledged.map(|count| count + 1));
        wait_until("the old primary follows", || {
            calls(&mut old.client(), "GET count")[0] == run(&heir, "GET count")
        });
    }
}

#[test]
fn one_that_times_out_or_is_called_off_changes_nothing() {
    let (primary, follower) = (Server::start(&[]), Server::start(&[]));
    assert_eq!(refusal(&primary, "FAILOVER"), "ERR FAILOVER requires connected replicas.");
    follow(&follower, &primary);
    catch_up(&follower, &primary);
    assert!(refusal(&follower, "FAILOVER").contains("when server is a replica"));
    assert!(refusal(&primary, "FAILOVER TO 127.0.0.1 1").contains("is not a replica"));
    follower.freeze();
    assert_eq!(run(&primary, "INCR count; FAILOVER TIMEOUT 20; INCR count"), Value::Integer(2));
    wait_for(&primary, "master_failover_state", "no-failover");
    assert!(refusal(&primary, "FAILOVER; REPLICAOF NO ONE").contains("while failing over"));
    assert_eq!(run(&primary, "FAILOVER ABORT; INCR count"), Value::Integer(3));
    follower.wake();
    assert_follows(&follower, &primary);
}
