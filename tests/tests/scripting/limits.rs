//! No script can take all memory or overflow a stack. Each gets an error, and the next one works.

use super::*;

#[test]
fn memory_is_bounded_however_it_is_taken() {
    let server = Server::start(&["--lua-memory-limit", "2mb", "--io-threads", "1"]);
    let mut client = server.client();
    let doubled = "local t = {('x'):rep(1000)} for i = 1, 14 do t = {t, t, t, t} end";
    for script in [
        "local s = 'x' while true do s = s .. s end",
        "local t = {} while true do t = {t} end",
        "return ('x'):rep(2^31 - 1)",
        "return (('x'):rep(1e4):gsub('.', ('y'):rep(1e4)))",
        "local s, t = ('x'):rep(1e5), {} for i = 1, 100 do t[i] = s end return redis.call('rpush', 'k', unpack(t))",
        "local held = {} for i = 1, 1e6 do held[i] = coroutine.wrap(function() coroutine.yield() end) held[i](unpack({}, 1, 3000)) end",
        &format!("{doubled} return t"),
        &format!("{doubled} return cjson.encode(t)"),
        &format!("{doubled} return cmsgpack.pack(t)"),
    ] {
        refused(&mut client, &["EVAL", script, "0"], "not enough memory");
        assert_eq!(
            run(&mut client, &["EVAL", "return #('x'):rep(2e5)", "0"]),
            Value::Integer(200_000)
        );
    }
    let hog = "#!lua name=hog\nlocal s = 'x' while true do s = s .. s end";
    refused(&mut client, &["FUNCTION", "LOAD", hog], "not enough memory");

    // Garbage does not count for long, and catching the error at the very limit is harmless.
    let churn = "local kept = ('x'):rep(5e5) for i = 1, 1e5 do local garbage = {i, i, i, i} end";
    run(&mut client, &["EVAL", churn, "0"]);
    let brim = "local co, list = coroutine.create(function() end), nil
        pcall(function() while true do list = {list} end end)
        pcall(coroutine.resume, co, unpack({}, 1, 30))";
    client.call(&["EVAL", brim, "0"]).unwrap();
    assert_eq!(run(&mut client, &["DBSIZE"]), Value::Integer(0));
}

#[test]
fn what_functions_keep_between_calls_is_bounded() {
    let server = Server::start(&["--lua-memory-limit", "2mb", "--io-threads", "1"]);
    let mut client = server.client();
    let hoard = "#!lua name=hoard\nlocal kept = {}
        redis.register_function('hoard', function() kept[#kept + 1] = ('x'):rep(5e4) .. #kept return #kept end)";
    run(&mut client, &["FUNCTION", "LOAD", hoard]);
    let counts =
        Vec::from_iter((0..100).map(|_| client.call(&["FCALL", "hoard", "0"]).unwrap().integer()));
    assert!((10..42).contains(&counts.iter().max().unwrap().unwrap()), "{counts:?}");
}

#[test]
fn nesting_is_bounded() {
    let server = Server::start(&[]);
    let mut client = server.client();
    for (script, error) in [
        ("cjson.decode_max_depth(1e9) cjson.decode(('['):rep(1e5))", "too many nested"),
        ("cjson.encode_max_depth(1e9) local t = {} t.t = t cjson.encode(t)", "excessive nesting"),
        ("cmsgpack.unpack(('\\145'):rep(1e5))", "stack overflow"),
        ("cmsgpack.unpack(('\\1'):rep(1e5))", "stack overflow"),
        ("struct.unpack(('b'):rep(1e5), ('x'):rep(1e5))", "stack overflow"),
        ("return ('a'):rep(1e5):find(('a?'):rep(1e5))", "pattern too complex"),
        ("assert(loadstring('return ' .. ('('):rep(1e5)))", "too many syntax levels"),
        ("local function f() coroutine.wrap(f)() end f()", "stack overflow"),
    ] {
        refused(&mut client, &["EVAL", script, "0"], error);
    }
    // Each of the deepest recursions, at the bottom of the deepest chain of callbacks.
    let deepest = r#"local function down(n)
        if n > 0 then return string.gsub('a', 'a', function() down(n - 1) end) end
        pcall(cjson.decode, ('{"a":'):rep(2000))
        pcall(cmsgpack.unpack, ('\129\1'):rep(2000))
        pcall(string.find, ('ab'):rep(2000), ('a+b'):rep(2000))
        local t = {} t.t = t pcall(cjson.encode, t)
    end down(190) return 1"#;
    assert_eq!(run(&mut client, &["EVAL", deepest, "0"]), Value::Integer(1));

    let sorts = "local function f() table.sort({1, 2, 3}, f) end pcall(f) return 1";
    assert_eq!(run(&mut client, &["EVAL", sorts, "0"]), Value::Integer(1));

    client.send(&["EVAL", "local t = {} t[1] = t return t", "0"]).unwrap();
    let reader = std::thread::Builder::new()
        .stack_size(64 << 20)
        .spawn(move || client.receive().unwrap().to_string());
    assert!(reader.unwrap().join().unwrap().contains("ERR reached lua stack limit"));
}

#[test]
fn the_writes_of_one_script_are_bounded() {
    let server = Server::start(&["--client-query-buffer-limit", "1mb"]);
    for command in ["set", "publish"] {
        let script =
            format!("local s = ('x'):rep(1e5) while true do redis.call('{command}', 'k', s) end");
        refused(&mut server.client(), &["EVAL", &script, "0"], "exceed client-query-buffer-limit");
    }
}

#[test]
fn evaluated_scripts_make_room_and_loaded_ones_stay() {
    let server = Server::start(&["--lua-memory-limit", "1mb"]);
    let mut client = server.client();
    let [loaded, used, idle] =
        ["return 'loaded'", "return 'used'", "return 'idle'"].map(|script| {
            run(&mut client, &["EVAL", script, "0"]);
            let digest = run(&mut client, &["EVAL", "return redis.sha1hex(ARGV[1])", "0", script]);
            digest.text().unwrap().to_owned()
        });
    load(&mut client, "return 'loaded'");
    for number in 0..600 {
        run(&mut client, &["EVAL", &format!("return {number}"), "0"]);
        run(&mut client, &["EVALSHA", &used, "0"]);
    }
    refused(&mut client, &["EVALSHA", &idle, "0"], "NOSCRIPT");
    assert_eq!(
        run(&mut client, &["INFO", "memory"]).field("number_of_cached_scripts"),
        Some("501")
    );

    assert_eq!(run(&mut client, &["INFO", "stats"]).field("evicted_scripts"), Some("103"));
    run(&mut client, &["CONFIG", "RESETSTAT"]);
    assert_eq!(run(&mut client, &["INFO", "stats"]).field("evicted_scripts"), Some("0"));

    let large = |number| format!("return {number} --{}", "x".repeat(400_000));
    (0..2).for_each(|number| drop(load(&mut client, &large(number))));
    refused(&mut client, &["SCRIPT", "LOAD", &large(2)], "lua-memory-limit");
    assert_eq!(run(&mut client, &["EVALSHA", &loaded, "0"]), Value::bulk("loaded"));
}

#[test]
fn maxmemory_stops_a_script_before_its_first_write_or_not_at_all() {
    let server = Server::start(&[]);
    let mut client = server.client();
    run(&mut client, &["CONFIG", "SET", "maxmemory", "1"]);
    refused(&mut client, &["EVAL", "return redis.call('set', 'k', 1)", "0"], "OOM");
    refused(&mut client, &["EVAL", "#!lua\nreturn 1", "0"], "OOM");
    for script in [
        "return redis.call('get', 'k')",
        "redis.call('del', 'k') return redis.call('set', 'k', 1)",
        "#!lua flags=no-writes\nreturn 1",
        "#!lua flags=allow-oom\nreturn redis.call('set', 'k', 1)",
    ] {
        run(&mut client, &["EVAL", script, "0"]);
    }
}

#[test]
fn a_flush_frees_the_lua_states_of_idle_workers() {
    let server = Server::start(&["--io-threads", "4"]);
    let mut clients = [(); 4].map(|()| server.client());
    clients.iter_mut().for_each(|client| _ = run(client, &["EVAL", "return 1", "0"]));
    let is_freed = |client: &mut Client| {
        run(client, &["INFO", "memory"]).field("used_memory_lua") == Some("0")
    };
    assert!(!is_freed(&mut clients[0]));
    run(&mut clients[0], &["SCRIPT", "FLUSH"]);
    wait_until("every state is freed", || is_freed(&mut clients[0]));
}
