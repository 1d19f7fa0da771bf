//! `MIGRATE` between lone servers, ours and Redis.

use slotraft_tests::tools::redis_server;

use super::*;

const WRITES: [&str; 6] = [
    "SET string v EX 1000",
    "RPUSH list a b",
    "SADD set 1 2",
    "ZADD zset 1.5 a",
    "HSET hash f v",
    "XADD stream 1-1 f v",
];
const READS: [&str; 6] = [
    "GET string",
    "LRANGE list 0 -1",
    "SMEMBERS set",
    "ZSCORE zset a",
    "HGETALL hash",
    "XRANGE stream - +",
];

#[test]
fn every_type_goes_to_redis_and_back_and_on_to_another_database() {
    let Some(redis) = redis_server() else { return };
    let (first, last) = (Server::start(&[]), Server::start(&[]));
    let redis = Server::start_program(redis, &["--requirepass", "secret"]);
    let keys = "KEYS string list set zset hash stream";
    WRITES.iter().for_each(|command| assert_eq!(ask(&first, command).error(), None));
    let before = READS.map(|command| ask(&first, command));

    let refused = "ERR Target instance replied with error:";
    expect(ask(&first, &migrate(&redis, "list 0 5000")), &format!("{refused} NOAUTH"));
    expect(ask(&first, &migrate(&redis, "list 0 5000 AUTH no")), &format!("{refused} WRONGPASS"));
    expect(ask(&first, &migrate(&redis, "list 99 5000 AUTH secret")), &format!("{refused} ERR DB"));
    order(&first, &migrate(&redis, "list 0 5000 COPY AUTH secret"));
    let all = migrate(&redis, &format!(" 0 5000 AUTH2 default secret {keys}"));
    expect(ask(&first, &all), &format!("{refused} BUSYKEY"));
    expect(ask(&first, "KEYS *"), "[\"list\"]");
    order(&first, &all.replace("AUTH2", "REPLACE AUTH2"));

    let mut theirs = redis.client();
    call(&mut theirs, "AUTH secret");
    expect(call(&mut theirs, &migrate(&first, &format!(" 0 5000 {keys}"))), "OK");
    order(&first, &migrate(&last, &format!(" 3 5000 {keys}")));
    let mut client = last.client();
    call(&mut client, "SELECT 3");
    assert_eq!(READS.map(|command| call(&mut client, command)), before);
    assert!((900..=1000).contains(&call(&mut client, "TTL string").integer().unwrap()));
}

#[test]
fn a_key_on_its_way_holds_its_own_clients_only_and_its_deletion_is_logged() {
    let (mut source, target) = (Server::start(&[]), Server::start(&[]));
    let [mut mover, mut writer] = [source.client(), source.client()];
    order(&source, "MSET {t}moving old {t}other v");
    target.freeze();
    expect(ask(&source, &migrate(&target, "{t}moving 0 50")), "IOERR");
    mover.send(&Vec::from_iter(migrate(&target, "{t}moving 0 30000").split(' '))).unwrap();
    wait_until("the key is frozen", || {
        let mut reader = source.client();
        reader.set_timeout(std::time::Duration::from_millis(200)).unwrap();
        reader.call(&["GET", "{t}moving"]).is_err()
    });
    writer.send(&["APPEND", "{t}moving", "!"]).unwrap();
    expect(ask(&source, "MGET {t}other elsewhere"), "[\"v\", (nil)]");
    target.wake();
    expect(mover.receive().unwrap(), "OK");
    expect(writer.receive().unwrap(), "(integer) 1");
    source.restart();
    expect(ask(&source, "GET {t}moving"), "\"!\"");
    expect(ask(&target, "GET {t}moving"), "\"old\"");
}
