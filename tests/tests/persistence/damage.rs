//! A torn tail is dropped. Any other damage stops start-up, which says where it is and changes nothing.

use std::path::Path;

use slotraft_tests::server::files_under;

use super::*;

/// A crashed server whose AOF has a base, and then a batch for each of three more keys.
fn crashed() -> Server {
    let mut server = Server::start(&[]);
    ask(&server, &["SET", "based", "in the base"]);
    ask(&server, &["BGREWRITEAOF"]);
    finish_jobs(&server);
    for key in ["first", "second", "third"] {
        ask(&server, &["SET", key, &format!("the {key} value")]);
    }
    server.kill();
    server
}

/// The increment's path, and its bytes less the zeros that were prepared after them.
fn increment(server: &Server) -> (PathBuf, Vec<u8>) {
    let path = aof_file(server, ".incr.aof");
    let mut bytes = fs::read(&path).unwrap();
    bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).unwrap() + 1);
    (path, bytes)
}

fn position(bytes: &[u8], wanted: impl AsRef<[u8]>) -> usize {
    bytes.windows(wanted.as_ref().len()).position(|window| window == wanted.as_ref()).unwrap()
}

/// Where the batch that sets `key` starts.
fn batch_of(bytes: &[u8], key: &str) -> usize {
    position(bytes, encode(&["SET", key, &format!("the {key} value")]))
}

/// Checks that the server starts with just `keys`, and that its log can be continued.
#[track_caller]
fn assert_recovers(server: &mut Server, keys: &[&str]) {
    server.restart();
    let mut found = ask(server, &["KEYS", "*"]).items().unwrap().to_vec();
    found.sort();
    assert_eq!(found, Vec::from_iter(keys.iter().map(Value::bulk)));
    ask(server, &["SET", "later", "1"]);
    server.restart();
    assert_eq!(ask(server, &["DBSIZE"]), Value::Integer(keys.len() as i64 + 1));
    server.kill();
}

#[test]
fn whatever_follows_the_last_batch_is_dropped() {
    let unmarked = encode(&["SET", "unmarked", "1"]);
    let tails: [&[u8]; 5] = [
        &[0; 5000],
        b"\x93junk\r\n\xff",
        b"*3\r\n$3\r\nSET\r\n$9223372036854775807\r\n",
        &unmarked,
        &[&[0; 4096][..], &unmarked].concat(),
    ];
    let mut server = crashed();
    let (path, whole) = increment(&server);
    for tail in tails {
        fs::write(&path, [&whole, tail].concat()).unwrap();
        assert_recovers(&mut server, &["based", "first", "second", "third"]);
    }
    let warning = format!("at offset {} of {}", whole.len(), path.display());
    assert_eq!(server.log().matches(&warning).count(), tails.len() - 1, "zeros need no warning");
}

#[test]
fn half_a_batch_is_dropped() {
    let mut server = crashed();
    let (path, whole) = increment(&server);
    let (start, mark) = (batch_of(&whole, "third"), position(&whole, "third value\r\n") + 13);
    for end in [start + 1, mark - 5, mark, mark + 5, whole.len() - 1] {
        fs::write(&path, &whole[..end]).unwrap();
        assert_recovers(&mut server, &["based", "first", "second"]);
    }
    // A disk may store the end of a write and not its middle.
    let mut holed = whole;
    holed[start + 4..start + 20].fill(0);
    fs::write(&path, holed).unwrap();
    assert_recovers(&mut server, &["based", "first", "second"]);
}

/// Replaces a file with `damaged`, or removes it, and returns the complaint that this causes. Then puts
/// the file back.
#[track_caller]
fn complaint_about(server: &mut Server, path: &Path, damaged: Option<&[u8]>) -> String {
    let sound = fs::read(path).unwrap();
    damaged.map_or_else(|| fs::remove_file(path), |bytes| fs::write(path, bytes)).unwrap();
    let before = files_under(server.dir());
    let complaint = server.fail_to_start();
    assert!(files_under(server.dir()) == before, "files were changed: {complaint}");
    fs::write(path, sound).unwrap();
    complaint
}

/// The offset at which the server says that `path` is damaged.
#[track_caller]
fn reported_offset(server: &mut Server, path: &Path, damaged: &[u8]) -> usize {
    let complaint = complaint_about(server, path, Some(damaged));
    let place = complaint.split_once(&format!("{}: at offset ", path.display()));
    let offset = place.and_then(|(_, rest)| rest.split(':').next()?.parse().ok());
    offset.unwrap_or_else(|| panic!("no file and offset in: {complaint}"))
}

fn flipped(bytes: &[u8], at: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[at] ^= 1;
    bytes
}

#[test]
fn damage_within_an_increment_stops_start_up() {
    let mut server = crashed();
    let (path, whole) = increment(&server);
    let (first, second) = (batch_of(&whole, "first"), batch_of(&whole, "second"));
    let mut zeroed = whole.clone();
    zeroed[first..second].fill(0);
    let cases = [
        (flipped(&whole, 5), 0),
        (flipped(&whole, first), first),
        (flipped(&whole, position(&whole, "first value")), first),
        (flipped(&whole, second - 4), first),
        (flipped(&whole, position(&whole, "second value")), second),
        (zeroed, first),
        ([&whole[..first], &whole[second..]].concat(), first),
    ];
    for (damaged, offset) in cases {
        assert_eq!(reported_offset(&mut server, &path, &damaged), offset);
    }
    assert_recovers(&mut server, &["based", "first", "second", "third"]);
}

#[test]
fn after_a_clean_stop_even_the_last_batch_is_known_to_be_whole() {
    let mut server = crashed();
    server.restart();
    ask(&server, &["SET", "last", "the last value"]);
    shut_down(&mut server, &[]);
    let (path, whole) = increment(&server);
    let damaged = flipped(&whole, position(&whole, "last value"));
    assert_eq!(reported_offset(&mut server, &path, &damaged), batch_of(&whole, "last"));
}

/// A changed value is found by the checksum at the end, and a short file where it stops.
#[track_caller]
fn assert_snapshot_damage_is_reported(server: &mut Server, path: &Path) {
    let whole = fs::read(path).unwrap();
    let value = position(&whole, "in the base");
    let offset = reported_offset(server, path, &flipped(&whole, value));
    assert!((value..=whole.len()).contains(&offset), "{offset}");
    assert!((value - 10..=value + 3).contains(&reported_offset(server, path, &whole[..value + 3])));
    assert!(reported_offset(server, path, &flipped(&whole, 0)) < 10);
    assert_eq!(reported_offset(server, path, b""), 0);
}

#[test]
fn a_damaged_base_stops_start_up() {
    let mut server = crashed();
    let path = aof_file(&server, ".base.rdb");
    assert_snapshot_damage_is_reported(&mut server, &path);
}

#[test]
fn a_damaged_dump_stops_start_up() {
    let mut server = Server::start(&["--appendonly", "no"]);
    ask(&server, &["SET", "based", "in the base"]);
    shut_down(&mut server, &[]);
    let path = server.dir().join("dump.rdb");
    assert_snapshot_damage_is_reported(&mut server, &path);
    // Also when it is to be the start of a new AOF.
    server.set_flags(&[]);
    assert_snapshot_damage_is_reported(&mut server, &path);
}

#[test]
fn a_damaged_manifest_stops_start_up() {
    let mut server = crashed();
    let path = aof_file(&server, ".manifest");
    let whole = fs::read(&path).unwrap();
    let second_line = position(&whole, "\n") + 1;
    let cases: [(&[u8], &str); 4] = [
        (&flipped(&whole, 0), "line 1"),
        (&whole[..whole.len() - 8], "line 2"),
        (&whole[..second_line], "lists no"),
        (b"", "lists no"),
    ];
    for (damaged, place) in cases {
        let complaint = complaint_about(&mut server, &path, Some(damaged));
        assert!(complaint.contains(&format!("{}: {place}", path.display())), "{complaint}");
    }
}

#[test]
fn a_missing_file_stops_start_up() {
    let mut server = crashed();
    for suffix in [".base.rdb", ".incr.aof", ".manifest"] {
        let path = aof_file(&server, suffix);
        let complaint = complaint_about(&mut server, &path, None);
        assert!(complaint.contains(suffix.trim_start_matches('.')), "{complaint}");
    }
}

/// Just after a rewrite the data is all in the base, and the increment holds no command.
#[test]
fn a_base_without_its_manifest_is_not_overwritten() {
    let mut server = crashed();
    server.restart();
    ask(&server, &["BGREWRITEAOF"]);
    finish_jobs(&server);
    server.kill();
    let path = aof_file(&server, ".manifest");
    let complaint = complaint_about(&mut server, &path, None);
    assert!(complaint.contains("manifest"), "{complaint}");
}

#[test]
fn what_a_crash_leaves_of_a_first_start_is_not_damage() {
    let mut server = crashed();
    let manifest = aof_file(&server, ".manifest");
    let mark = manifest.with_file_name("starting");
    assert!(!mark.exists());
    fs::rename(manifest, mark).unwrap();
    assert_recovers(&mut server, &[]);
}

#[test]
fn commands_that_redis_appended_are_not_taken_for_a_torn_tail() {
    let mut server = Server::start(&[]);
    ask(&server, &["SET", "ours", "1"]);
    shut_down(&mut server, &["NOSAVE"]);
    let (path, ours) = increment(&server);
    let appended =
        [&ours[..], &encode(&["SELECT", "0"]), &encode(&["SET", "theirs", "1"])].concat();
    assert_eq!(reported_offset(&mut server, &path, &appended), ours.len());
}
