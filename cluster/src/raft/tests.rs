use std::fs;

use openraft::storage::RaftLogStorage;
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{RaftLogReader, StorageError, Vote};
use tempfile::TempDir;

use super::*;

struct InTempDir;

impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for InTempDir {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let log = LogStore::open(dir.path().join("log")).unwrap();
        let (machine, _) = StateMachine::open(dir.path().join("snapshot"), log.clone()).unwrap();
        Ok((dir, log, machine))
    }
}

#[tokio::test]
async fn passes_the_storage_suite_of_openraft() {
    Suite::test_all(InTempDir).await.unwrap();
}

#[tokio::test]
async fn a_torn_last_record_is_dropped_and_earlier_damage_is_reported() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("log");
    let mut log = LogStore::open(path.clone()).unwrap();
    log.save_vote(&Vote::new(1, 7)).await.unwrap();
    let first = fs::read(&path).unwrap();
    log.save_vote(&Vote::new(2, 7)).await.unwrap();
    let whole = fs::read(&path).unwrap();
    let first_end = first.iter().zip(&whole).position(|(old, new)| old != new).unwrap();
    let end = whole.iter().rposition(|&byte| byte != 0).unwrap() + 1;

    for len in first_end..=end {
        fs::write(&path, [&whole[..len], &[0; 64]].concat()).unwrap();
        let term = if len == end { 2 } else { 1 };
        let vote = LogStore::open(path.clone()).unwrap().read_vote().await.unwrap();
        assert_eq!(vote, Some(Vote::new(term, 7)));
    }

    let mut changed = whole;
    changed[first_end - 1] ^= 1;
    fs::write(&path, &changed).unwrap();
    let error = LogStore::open(path.clone()).err().unwrap().to_string();
    assert!(error.contains("log: at offset"), "{error}");
    assert_eq!(fs::read(&path).unwrap(), changed);
}
