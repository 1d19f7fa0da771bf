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
