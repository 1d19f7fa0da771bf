//! What `MEMORY USAGE` and `redis-cli` say is true.

use slotraft_tests::tools;

use super::*;

#[test]
fn memory_usage_is_close_to_what_a_large_value_took() {
    let server = start("noeviction");
    let client = &mut server.client();
    for pattern in
        ["RPUSH k #", "SADD k #", "HSET k # #", "ZADD k 1 #", "XADD k * f #", "APPEND k #"]
    {
        let before = counted(client);
        let command = |number| {
            let text = format!("member:{number:040}");
            pattern.split(' ').map(|word| word.replace('#', &text)).collect()
        };
        run_all(client, (0..20_000).map(command));
        let taken = (counted(client) - before) as f64;
        for samples in ["5", "0"] {
            let usage = run(client, &["MEMORY", "USAGE", "k", "SAMPLES", samples]);
            let ratio = usage.integer().unwrap() as f64 / taken;
            assert!((0.85..1.15).contains(&ratio), "{pattern}, {samples} samples: {ratio}");
        }
        run(client, &["DEL", "k"]);
        wait_until("its memory is back", || counted(client) < before + 256 * KB);
    }
}

#[test]
fn the_access_clock_fits_into_the_common_size_classes() {
    let server = start("allkeys-lru");
    let (client, key, value) = (&mut server.client(), "k".repeat(16), "v".repeat(32));
    for (expiry, size) in [(&[][..], 56 + 10), (&["EX", "100"], 64 + 10 + 14)] {
        run(client, &[&["SET", &key, &value], expiry].concat());
        assert_eq!(run(client, &["MEMORY", "USAGE", &key]), Value::Integer(size));
    }
}

#[test]
fn redis_cli_finds_the_largest_and_the_hottest_key() {
    let Some(cli) = tools::redis_cli() else { return };
    let server = start("allkeys-lfu");
    let client = &mut server.client();
    run(client, &["CONFIG", "SET", "lfu-log-factor", "0", "lfu-decay-time", "0"]);
    fill(client, "k", 50);
    run(client, &["SETRANGE", "large", "50000", "x"]);
    run_all(client, (0..30).map(|_| vec!["GET", "k:7"]));
    for (option, finding) in [
        ("--hotkeys", "hot key found with counter: 35\tkeyname: \"k:7\""),
        ("--memkeys", "Biggest string found \"large\""),
    ] {
        let mut command = std::process::Command::new(&cli);
        let output = command.args(["-p", &server.port().to_string(), option]).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains(finding), "{output:?}");
    }
}

#[test]
fn info_gives_the_mean_time_to_live() {
    let server = Server::start(&[]);
    let mut client = server.client();
    for (key, seconds) in [("a", "1000"), ("b", "9000"), ("b", "3000"), ("c", "50000")] {
        client.call(&["SET", key, "v", "EX", seconds]).unwrap();
    }
    client.call(&["PERSIST", "c"]).unwrap();
    let info = client.call(&["INFO", "keyspace"]).unwrap();
    let mean = info.field("db0").unwrap().split(['=', ',']).nth(5).unwrap();
    assert!((1_900_000..=2_000_000).contains(&mean.parse().unwrap()), "{info}");
}

#[test]
fn a_database_other_than_the_first_gives_its_memory_back() {
    let flags = [
        "--appendonly",
        "no",
        "--enable-debug-command",
        "yes",
        "--maxmemory-policy",
        "allkeys-lru",
    ];
    let server = Server::start(&flags);
    let mut client = server.client();
    client.call(&["SELECT", "9"]).unwrap();
    let used = || -> usize {
        let info = server.client().call(&["INFO", "memory"]).unwrap();
        info.field("used_memory").unwrap().parse().unwrap()
    };
    let before = used();
    for emptying in [&["FLUSHALL"][..], &["CONFIG", "SET", "maxmemory", "1"]] {
        assert!(client.call(&["DEBUG", "POPULATE", "30000"]).unwrap().is_ok());
        assert!(client.call(emptying).unwrap().is_ok());
        slotraft_tests::wait_until("it is free", || used() < before + (500 << 10));
    }
}
