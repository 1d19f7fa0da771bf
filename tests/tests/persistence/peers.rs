//! Data moves between slotraft and real Redis or Valkey as files.

use slotraft_tests::tools;

use super::*;

pub fn peers() -> impl Iterator<Item = PathBuf> {
    [tools::redis_server(), tools::valkey_server()].into_iter().flatten()
}

/// Starts `program` on the folder of a stopped server, and checks what it finds there.
#[track_caller]
fn assert_opens(server: &mut Server, program: PathBuf, appendonly: &str, expected: &Contents) {
    server.set_program(program);
    server.set_flags(&["--appendonly", appendonly]);
    server.restart();
    assert!(contents(server) == *expected);
    server.kill();
}

#[test]
fn redis_and_valkey_open_our_dump() {
    let mut server = Server::start(&[]);
    write_samples(&server, 0);
    ask(&server, &["SAVE"]);
    let expected = contents(&server);
    server.kill();
    peers().for_each(|peer| assert_opens(&mut server, peer, "no", &expected));
}

#[test]
fn redis_and_valkey_open_our_aof_after_a_clean_stop() {
    let mut server = Server::start(&[]);
    write_samples(&server, 0);
    ask(&server, &["BGREWRITEAOF"]);
    finish_jobs(&server);
    write_samples(&server, 1);
    server.restart();
    write_samples(&server, 2);
    let expected = contents(&server);
    shut_down(&mut server, &["NOSAVE"]);
    peers().for_each(|peer| assert_opens(&mut server, peer, "yes", &expected));
}

#[test]
fn we_open_the_dump_of_redis() {
    let Some(redis) = tools::redis_server() else { return };
    let mut server = Server::start_program(redis, &[]);
    write_samples(&server, 0);
    let expected = contents(&server);
    shut_down(&mut server, &["SAVE"]);
    let size = fs::metadata(server.dir().join("dump.rdb")).unwrap().len();
    assert!(size < 3 * (16_384 + 26_000), "Redis compressed nothing");
    assert_opens(&mut server, tools::slotraft(), "no", &expected);

    // With an AOF, the dump is needed only once.
    assert_opens(&mut server, tools::slotraft(), "yes", &expected);
    fs::remove_file(server.dir().join("dump.rdb")).unwrap();
    assert_opens(&mut server, tools::slotraft(), "yes", &expected);
}

#[test]
fn a_type_that_we_lack_stops_start_up() {
    let Some(redis) = tools::redis_server() else { return };
    let mut server = Server::start_program(redis, &[]);
    ask(&server, &["ARSET", "array", "0", "value"]);
    shut_down(&mut server, &["SAVE"]);
    server.set_program(tools::slotraft());
    let complaint = server.fail_to_start();
    assert!(complaint.contains("dump.rdb: at offset"), "{complaint}");
}
