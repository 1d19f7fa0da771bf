//! Failovers and slot moves at either end, while the source is being written to.

use slotraft_tests::following::{catch_up, info};
use slotraft_tests::{Value, tools, wait_until};

use crate::Tool;
use crate::data::{Churn, assert_equal, fill};
use crate::sites::*;

#[test]
fn a_redis_cluster_fails_over_and_moves_slots_under_the_import() {
    let Some(redis) = tools::redis_server() else { return };
    let (mut source, target) = (peer_cluster(&redis, 3, 1), our_lone(""));
    fill(&source);
    let churn = Churn::start(&source);
    let mut tool = Tool::follow(&format!("{} --to {}", source.address(), target.address()));
    move_by_keys(&source, "{a}", [2, 1], || churn.go_on());
    move_at_once(&source, "6000 9000", 2);
    churn.go_on();

    // Nothing is written between the replica's last sync and the loss of its primary.
    churn.stop();
    catch_up(&source.nodes[3], &source.nodes[0]);
    source.nodes[0].kill();
    source.order(3, &["CLUSTER", "FAILOVER", "TAKEOVER"]);
    source.nodes.swap(0, 3);
    let churn = Churn::start(&source);
    tool.wait_for(&format!("Resumed from {}", source.address()));
    churn.stop();
    tool.cut_over();
    assert_eq!(info(&source.nodes[0], "sync_full"), "0");
    assert_equal(&source, &target);
}

#[test]
fn a_source_that_lost_writes_takes_them_from_the_target_too() {
    let Some(redis) = tools::redis_server() else { return };
    let (mut source, target) = (peer_pair(&redis), our_cluster(2, 0));
    let both = [0, 1].map(|node| address(&source.nodes[node])).join(",");
    run(&source.nodes[0], "MSET kept 1 deleted 1 changed 1");
    catch_up(&source.nodes[1], &source.nodes[0]);
    let mut tool = Tool::follow(&format!("{both} --to {}", target.address()));
    run(&source.nodes[1], "REPLICAOF NO ONE");
    run(&source.nodes[1], "DEL deleted");
    run(&source.nodes[0], "MSET changed 2 lost 1");
    wait_until("the write arrives", || {
        target.writer().insist(&["GET", "lost"]) == Value::bulk("1")
    });
    source.nodes[0].kill();
    tool.wait_for("cannot resume");
    tool.cut_over();
    assert_equal(&source, &target);
}

#[test]
fn a_source_that_comes_back_empty_or_not_at_all_leaves_the_target_alone() {
    let Some(redis) = tools::redis_server() else { return };
    let (mut source, target) = (lone(&redis, ""), our_lone(""));
    run(&source.nodes[0], "SET only copy");
    let import = format!("{} --to {}", source.address(), target.address());
    let tool = Tool::follow(&import);
    source.nodes[0].restart();
    tool.finish(1, "has come back empty");
    let tool = Tool::follow(&format!("{import} --merge --timeout 4"));
    source.nodes[0].kill();
    tool.finish(1, "for 4 s");
    assert_eq!(run(&target.nodes[0], "GET only"), Value::bulk("copy"));
}

#[test]
fn our_cluster_fails_over_and_moves_slots_as_target_and_as_source() {
    let Some(redis) = tools::redis_server() else { return };
    let (theirs, mut ours) = (lone(&redis, ""), our_cluster(2, 1));
    fill(&theirs);
    let churn = Churn::start(&theirs);
    let tool = Tool::follow(&format!("{} --to {}", theirs.address(), ours.address()));
    move_by_keys(&ours, "{a}", [1, 0], || churn.go_on());
    move_at_once(&ours, "0 4000", 1);
    let kill_owner = |ours: &mut slotraft_tests::Cluster, churn: &Churn| {
        let copies = ours.copies("list:large");
        ours.nodes[copies[0]].kill();
        wait_until("its replica leads", || info(&ours.nodes[copies[1]], "role") == "master");
        churn.go_on();
        copies[0]
    };
    let killed = kill_owner(&mut ours, &churn);
    churn.stop();
    tool.cut_over();
    assert_equal(&theirs, &ours);

    ours.nodes[killed].restart();
    ours.wait_until_healthy();
    let churn = Churn::start(&ours);
    let tool = Tool::follow(&format!("{} --to {} --replace", ours.address(), theirs.address()));
    let other = (0..4).find(|&node| ours.copies("{a}")[0] == node).unwrap();
    move_at_once(&ours, "0 4000", other);
    kill_owner(&mut ours, &churn);
    churn.stop();
    tool.cut_over();
    assert_equal(&ours, &theirs);
}

#[test]
fn writes_that_a_redis_target_loses_in_a_failover_are_made_again() {
    let Some(redis) = tools::redis_server() else { return };
    let (source, mut target) = (our_lone(""), peer_pair(&redis));
    fill(&source);
    let both = [0, 1].map(|node| address(&target.nodes[node])).join(",");
    let churn = Churn::start(&source);
    let tool = Tool::follow(&format!("{} --to {both}", source.address()));
    run(&target.nodes[1], "REPLICAOF NO ONE");
    run(&source.nodes[0], "SET once only");
    wait_until("the write arrives", || !run(&target.nodes[0], "GET once").is_null());
    churn.go_on();
    target.nodes[0].kill();
    churn.stop();
    tool.cut_over();
    assert_equal(&source, &target);
}
