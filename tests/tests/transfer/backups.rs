//! `slotraft backup` and `slotraft restore`.

use std::fs;

use slotraft_tests::{Value, tools, wait_until};

use crate::data::{Churn, assert_same, contents, fill};
use crate::sites::*;
use crate::{expect, transfer};

#[test]
fn a_backup_is_restored_to_another_number_of_shards_or_to_redis() {
    let Some(redis) = tools::redis_server() else { return };
    let (source, root) = (our_cluster(3, 0), tempfile::tempdir().unwrap());
    let [quiet, busy] = ["quiet", "busy"].map(|name| root.path().join(name).display().to_string());
    fill(&source);
    let original = contents(&source);
    expect(&format!("backup {quiet} --from {}", source.address()), 0, "acknowledged before 20");
    expect(&format!("backup {quiet} --from {}", source.address()), 1, "is not empty");
    let churn = Churn::start(&source);
    churn.go_on();
    expect(&format!("backup {busy} --from {}", source.address()), 0, "is a whole backup");
    churn.stop();

    for target in [our_cluster(2, 0), lone(&redis, "")] {
        transfer(&format!("restore {busy} --to {}", target.address()));
        assert_ne!(contents(&target), original);
        expect(&format!("restore {quiet} --to {}", target.address()), 1, "--replace");
        transfer(&format!("restore {quiet} --to {} --replace", target.address()));
        assert_same(&original, &target);
    }
}

#[test]
fn a_backup_that_is_not_whole_is_refused_before_anything_changes() {
    let (source, target, root) = (our_cluster(2, 0), our_lone(""), tempfile::tempdir().unwrap());
    let (folder, path) = (root.path().display(), |name| root.path().join(name));
    fill(&source);
    run(&target.nodes[0], "SET own 1");
    let backup = format!("backup {folder} --from {}", source.address());
    move_by_keys(&source, "{a}", [1, 0], || _ = expect(&backup, 1, "is moving a slot"));
    expect(&backup, 0, "shard-1.rdb");

    let [shard, other, manifest] = ["shard-1.rdb", "shard-0.rdb", "backup.json"].map(path);
    let (bytes, text) = (fs::read(&shard).unwrap(), fs::read_to_string(&manifest).unwrap());
    let mut flipped = bytes.clone();
    flipped[bytes.len() / 2] ^= 1;
    for (file, damaged, cause) in [
        (&shard, Some(flipped), "shard-1.rdb"),
        (&shard, Some(bytes[..bytes.len() - 1].into()), "shard-1.rdb"),
        (&shard, Some(fs::read(&other).unwrap()), "not the file that backup.json describes"),
        (&shard, None, "shard-1.rdb"),
        (&manifest, None, "cannot read backup.json"),
        (&manifest, Some(text.replace("\"format\": 1", "\"format\": 2").into()), "format 2"),
        (&manifest, Some(text.replace("16383", "16000").into()), "every slot"),
    ] {
        let whole = fs::read(file).unwrap();
        damaged.map_or_else(|| fs::remove_file(file), |bytes| fs::write(file, bytes)).unwrap();
        expect(&format!("backup {folder} --verify"), 1, cause);
        for verb in ["restore", "import"] {
            expect(
                &format!("{verb} {folder} --to {} --replace", target.address()),
                1,
                "not a whole backup",
            );
        }
        fs::write(file, whole).unwrap();
    }
    expect(&format!("backup {folder} --verify"), 0, "is a whole backup");
    assert_eq!(run(&target.nodes[0], "DBSIZE"), Value::Integer(1));
}

#[test]
fn keys_that_a_move_left_behind_do_not_come_back() {
    let (source, target, folder) = (our_cluster(2, 0), our_lone(""), tempfile::tempdir().unwrap());
    fill(&source);
    // `{a}` goes to the first shard, and the second keeps a part of its old copy.
    run(&source.nodes[1], "DEBUG PAUSE-MOVES SWEEPING");
    run(&source.nodes[0], "CLUSTER MIGRATION IMPORT 15495 15495");
    wait_until("the slot has moved", || {
        (0..2).all(|it| source.copies_seen_by(it, "{a}") == Some(vec![0]))
    });
    (0..300).for_each(|number| _ = run(&source.nodes[0], &format!("DEL {{a}}:{number}")));
    let (folder, to) = (folder.path().display(), target.address());
    expect(&format!("backup {folder} --from {}", source.address()), 0, "whole");
    let revived = || run(&target.nodes[0], "KEYS {a}:*").items().unwrap().len();
    transfer(&format!("restore {folder} --to {to}"));
    assert_eq!(revived(), 0);
    transfer(&format!("import {folder}/shard-1.rdb --to {to} --replace"));
    assert_ne!(revived(), 0, "the move left nothing behind");
}
