//! A script that does not end makes the server busy, and can be ended.

use super::*;

const QUICKLY_BUSY: [&str; 4] = ["--busy-reply-threshold", "20", "--io-threads", "1"];

/// Makes a table of 30 entries whose length is 2^29.
const SPARSE: &str = "local function sparse() local keys = '' \
    for i = 0, 29 do keys = keys .. '[' .. 2^i .. '] = 1, ' end \
    return loadstring('return {' .. keys .. '}')() end";

#[test]
fn every_kind_of_loop_can_be_killed_with_one_worker() {
    let server = Server::start(&QUICKLY_BUSY);
    let (mut runner, mut other) = (server.client(), server.client());
    for body in [
        "while true do end",
        "while true do pcall(spin) end",
        "while true do xpcall(spin, spin) end",
        "while true do coroutine.resume(coroutine.create(spin)) end",
        "coroutine.resume(coroutine.create(spin)) redis.call('set', KEYS[1], 'too late')",
        "local function tree(n) for i = 1, n > 0 and 9 or 0 do coroutine.wrap(tree)(n - 1) end end tree(30)",
        "while true do redis.pcall('get', KEYS[1]) end",
        "table.sort({1, 2, 3}, spin)",
        "return ('a'):rep(200):find(('a*'):rep(30) .. 'b')",
        "load(os.clock)",
        "table.insert({}, -2^31, 1)",
        "while true do table.remove(sparse(), 1) end",
        "table.sort(sparse(), rawequal)",
        "table.foreachi(sparse(), math.randomseed)",
        "cjson.encode_sparse_array(false, 0) cjson.encode({[2^31 - 1] = 1})",
        "while true do (''):rep(2^31 - 1) end",
        "local t = {} for i = 1, 40 do t = {t, t} end return t",
    ] {
        let script = format!("local function spin() while true do end end {SPARSE} {body}");
        runner.send(&["EVAL", &script, "1", "k"]).unwrap();
        wait_until_busy(&mut other);
        refused(&mut other, &["FUNCTION", "KILL"], "SCRIPT KILL");
        run(&mut other, &["SCRIPT", "KILL"]);
        let reply = runner.receive().unwrap();
        assert!(reply.error().unwrap().starts_with("ERR Script killed by user"), "{body}: {reply}");
        assert!(run(&mut other, &["GET", "k"]).is_null());
    }
    refused(&mut other, &["SCRIPT", "KILL"], "NOTBUSY");
}

#[test]
fn a_function_is_shown_and_killed_and_transactions_are_refused_meanwhile() {
    let server = Server::start(&QUICKLY_BUSY);
    let (mut runner, mut other, mut queued) = (server.client(), server.client(), server.client());
    run(&mut runner, &["FUNCTION", "LOAD", &library("spin", "while true do end")]);
    run(&mut queued, &["MULTI"]);
    runner.send(&["FCALL", "spin", "0", "arg"]).unwrap();
    wait_until_busy(&mut other);

    refused(&mut queued, &["EXEC"], "EXECABORT Transaction discarded because of: BUSY");
    refused(&mut other, &["SCRIPT", "KILL"], "FUNCTION KILL");
    let stats = run(&mut other, &["FUNCTION", "STATS"]);
    let command = stats.get("running_script").and_then(|running| running.get("command"));
    assert_eq!(command.unwrap().items().unwrap(), ["FCALL", "spin", "0", "arg"].map(Value::bulk));

    run(&mut other, &["FUNCTION", "KILL"]);
    assert!(
        runner.receive().unwrap().error().unwrap().contains("script: spin, on @user_function:2")
    );
    assert_eq!(run(&mut queued, &["ECHO", "not queued"]), Value::bulk("not queued"));
}

#[test]
fn a_script_of_a_few_slow_commands_can_be_killed() {
    let server = Server::start(&[&QUICKLY_BUSY[..], &["--enable-debug-command", "yes"]].concat());
    let (mut runner, mut other) = (server.client(), server.client());
    run(&mut runner, &["DEBUG", "SET-DISABLE-DENY-SCRIPTS", "1"]);
    runner.send(&["EVAL", "for i = 1, 100 do redis.call('debug', 'sleep', 0.2) end", "0"]).unwrap();
    wait_until_busy(&mut other);
    run(&mut other, &["SCRIPT", "KILL"]);
    assert!(runner.receive().unwrap().error().unwrap().starts_with("ERR Script killed"));
}

/// A watcher that leaves must lock its key's slot, which the script holds.
#[test]
fn waiting_for_the_scripts_slot_does_not_stop_the_worker() {
    let server = Server::start(&QUICKLY_BUSY);
    let (mut runner, mut other, mut watcher) = (server.client(), server.client(), server.client());
    run(&mut watcher, &["WATCH", "k"]);
    runner.send(&["EVAL", "while true do end", "1", "k"]).unwrap();
    wait_until_busy(&mut other);
    run(&mut watcher, &["QUIT"]);
    refused(&mut server.client(), &["PING"], "BUSY");
    run(&mut other, &["SCRIPT", "KILL"]);
    assert!(runner.receive().unwrap().error().is_some());
}

#[test]
fn one_that_has_written_ends_only_with_the_server_and_leaves_nothing() {
    let mut server = Server::start(&QUICKLY_BUSY);
    let (mut runner, mut other) = (server.client(), server.client());
    run(&mut runner, &["SET", "k", "before"]);
    runner
        .send(&["EVAL", "redis.call('set', KEYS[1], 'half') while true do end", "1", "k"])
        .unwrap();
    wait_until_busy(&mut other);
    refused(&mut other, &["SCRIPT", "KILL"], "UNKILLABLE");
    refused(&mut other, &["SHUTDOWN"], "BUSY");
    assert!(other.call(&["SHUTDOWN", "NOSAVE"]).is_err());
    assert!(server.wait_for_exit().success());
    server.restart();
    assert_eq!(run(&mut server.client(), &["GET", "k"]), Value::bulk("before"));
}
