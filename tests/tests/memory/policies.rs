//! Which keys each policy evicts. `RESTORE` gives keys their pasts, so no test waits for one.

use super::*;

const GROUP: usize = 2000;

/// Stores a group of keys of a kilobyte each.
fn restore(client: &mut Client, prefix: &str, ttl: &str, options: &[&str]) {
    run(client, &["SET", "model", &"v".repeat(KB)]);
    let payload = run(client, &["DUMP", "model"]).bytes().unwrap().to_vec();
    run(client, &["DEL", "model"]);
    let command = |number| {
        let key = format!("{prefix}:{number}");
        let words = [b"RESTORE", key.as_bytes(), ttl.as_bytes(), &payload].into_iter();
        words.chain(options.iter().map(|it| it.as_bytes())).map(<[u8]>::to_vec).collect()
    };
    run_all(client, (0..GROUP).map(command));
}

fn apply(client: &mut Client, command: &[&str], prefix: &str) {
    let on_key = |number| {
        let mut words = Vec::from_iter(command.iter().map(|word| word.to_string()));
        words.insert(1, format!("{prefix}:{number}"));
        words
    };
    run_all(client, (0..GROUP).map(on_key));
}

/// Takes away a megabyte, and returns how many keys each group has lost.
#[track_caller]
fn losses<const N: usize>(client: &mut Client, groups: [&str; N]) -> [usize; N] {
    let used = counted(client);
    limit_to(client, used - MB);
    run(client, &["CONFIG", "SET", "maxmemory", "0"]);
    let lost = groups.map(|group| GROUP - count_keys(client, group));
    assert!((600..1300).contains(&lost.iter().sum::<usize>()), "{lost:?}");
    lost
}

/// Tries a policy, on keys that `prepare` gives this TTL. It must evict `cold` ones and spare `hot` ones.
#[track_caller]
fn check(policy: &str, prepare: impl Fn(&mut Client, &str)) {
    for (scope, ttl) in [("allkeys", "0"), ("volatile", "9000000")] {
        let server = start(&format!("{scope}-{policy}"));
        let client = &mut server.client();
        // These look the best victims to any policy that may have them.
        let past = if policy == "lfu" { ["FREQ", "0"] } else { ["IDLETIME", "99999"] };
        restore(client, "lasting", "0", if scope == "volatile" { &past } else { &[] });
        prepare(client, ttl);
        let [cold, hot, lasting] = losses(client, ["cold", "hot", "lasting"]);
        assert!(hot + lasting < cold / 10, "{scope}: {cold} cold, {hot} hot, {lasting} lasting");
        assert!(scope == "allkeys" || lasting == 0);
    }
}

#[test]
fn lru_evicts_what_was_used_longest_ago() {
    check("lru", |client, ttl| {
        restore(client, "hot", ttl, &["IDLETIME", "2000"]);
        restore(client, "cold", ttl, &["IDLETIME", "1000"]);
        apply(client, &["STRLEN"], "hot");
        apply(client, &["EXISTS"], "cold");
    });
}

#[test]
fn lrm_evicts_what_was_changed_longest_ago() {
    check("lrm", |client, ttl| {
        restore(client, "hot", ttl, &["IDLETIME", "2000"]);
        restore(client, "cold", ttl, &["IDLETIME", "1000"]);
        apply(client, &["SETRANGE", "0", "w"], "hot");
        apply(client, &["STRLEN"], "cold");
    });
}

#[test]
fn lfu_evicts_what_is_used_least_often() {
    check("lfu", |client, ttl| {
        run(client, &["CONFIG", "SET", "lfu-decay-time", "0"]);
        restore(client, "hot", ttl, &["FREQ", "1"]);
        (0..3).for_each(|_| apply(client, &["STRLEN"], "hot"));
        restore(client, "cold", ttl, &["FREQ", "3"]);
    });
}

#[test]
fn volatile_ttl_evicts_what_expires_soonest() {
    let server = start("volatile-ttl");
    let client = &mut server.client();
    for (group, ttl) in [("late", "9000000"), ("soon", "1000000"), ("lasting", "0")] {
        restore(client, group, ttl, &[]);
    }
    let [soon, late, lasting] = losses(client, ["soon", "late", "lasting"]);
    assert!(late < soon / 10 && lasting == 0, "{soon}, {late}, {lasting}");
}

#[test]
fn random_policies_treat_a_crowded_slot_and_every_database_alike() {
    for (policy, lasting_ttl) in [("allkeys-random", "9000000"), ("volatile-random", "0")] {
        let server = start(policy);
        let client = &mut server.client();
        run(client, &["SELECT", "3"]);
        restore(client, "spread", "9000000", &["IDLETIME", "1000"]);
        restore(client, "{tag}", "9000000", &[]);
        restore(client, "lasting", lasting_ttl, &[]);
        let [spread, crowded, lasting] = losses(client, ["spread", "{tag}", "lasting"]);
        assert!(spread < crowded * 2 && crowded < spread * 2, "{spread}, {crowded}");
        assert_eq!(lasting == 0, policy == "volatile-random");
    }
}

#[test]
fn a_hash_tag_neither_dooms_nor_shields_its_keys() {
    for (cold, hot) in [("{tag}", "spread"), ("spread", "{tag}")] {
        let server = start("allkeys-lru");
        let client = &mut server.client();
        restore(client, cold, "0", &["IDLETIME", "1000"]);
        restore(client, hot, "0", &[]);
        let [cold, hot] = losses(client, [cold, hot]);
        assert!(hot < cold / 5, "{cold} cold, {hot} hot");
    }
}

#[test]
fn a_few_deadlines_are_found_among_many_keys_of_one_slot() {
    let server = start("volatile-lru");
    let client = &mut server.client();
    let set = |number| vec!["SET".into(), format!("{{tag}}lasting:{number}"), "1".into()];
    run_all(client, (0..5 * GROUP).map(set));
    restore(client, "{tag}", "9000000", &[]);
    losses(client, ["{tag}"]);
    assert_eq!(count_keys(client, "{tag}lasting"), 5 * GROUP);
}
