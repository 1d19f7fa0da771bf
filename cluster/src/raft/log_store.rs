//! The Raft log and vote, in one append-only file that is mirrored in memory.
//!
//! After the header, each record is its length and CRC-32 (little-endian) and one bincode [`Record`].
//! Each is synced before the next is written, so only the last can be torn, and the commit pointer
//! never passes the entries. A thread of its own does that, so that Raft answers heartbeats meanwhile.
//! On a disk that has failed, that thread waits until it can write the whole file anew.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs::File;
use std::io;
use std::ops::RangeBounds;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::Types;
use crate::clock::{Activity, Moment};
use crate::codec;
use crate::files::{self, about, damaged};

/// The digit is the format's version.
const HEADER: &[u8] = b"slotraft raft log 2\n";
/// Zeros that follow the records, so that a node whose disk is full can still vote, and learn who has
/// replaced it.
const RESERVE: usize = 64 << 10;
/// After a vote, an election takes about this many more syncs: the voters', and the winner's own.
const SYNCS_PER_ELECTION: u32 = 4;

#[derive(Serialize, Deserialize)]
enum Record {
    Vote(VoteOf<Types>),
    Committed(Option<LogIdOf<Types>>),
    Append(Vec<EntryOf<Types>>),
    TruncateAfter(Option<LogIdOf<Types>>),
    Purge(LogIdOf<Types>),
}

#[derive(Default)]
struct Log {
    vote: Option<VoteOf<Types>>,
    committed: Option<LogIdOf<Types>>,
    purged: Option<LogIdOf<Types>>,
    entries: BTreeMap<u64, EntryOf<Types>>,
}

impl Log {
    fn apply(&mut self, record: Record) {
        match record {
            Record::Vote(vote) => self.vote = Some(vote),
            Record::Committed(committed) => self.committed = committed,
            Record::Append(entries) => {
                self.entries.extend(entries.into_iter().map(|it| (it.log_id.index, it)))
            }
            Record::TruncateAfter(last) => {
                drop(self.entries.split_off(&last.map_or(0, |id| id.index + 1)))
            }
            Record::Purge(last) => {
                self.entries = self.entries.split_off(&(last.index + 1));
                self.purged = Some(last);
            }
        }
    }

    fn read(path: &Path) -> io::Result<Log> {
        let (contents, mut log) = (files::read(path)?.unwrap_or(HEADER.to_vec()), Log::default());
        let mut rest = files::strip_header(path, &contents, HEADER)?;
        while let Some((body, after)) = unframe(rest) {
            log.apply(codec::decode(body).map_err(about(path))?);
            rest = after;
        }
        if (1..rest.len()).any(|skipped| unframe(&rest[skipped..]).is_some()) {
            return Err(damaged(path, (contents.len() - rest.len()) as u64, "a record is damaged"));
        }
        Ok(log)
    }

    /// The shortest file that holds this log.
    fn to_file(&self) -> Vec<u8> {
        let records = (self.vote.map(Record::Vote).into_iter())
            .chain(self.purged.map(Record::Purge))
            .chain(self.entries.values().map(|entry| Record::Append(vec![entry.clone()])))
            .chain([Record::Committed(self.committed)]);
        HEADER.iter().copied().chain(records.flat_map(|record| frame(&record))).collect()
    }
}

fn frame(record: &Record) -> Vec<u8> {
    let mut body = vec![];
    codec::encode_into(record, &mut body);
    [&(body.len() as u32).to_le_bytes(), &crc32fast::hash(&body).to_le_bytes(), &body[..]].concat()
}

/// The body of the record that `bytes` start with, if it is whole, and what follows it.
fn unframe(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&len, rest) = bytes.split_first_chunk()?;
    let (&checksum, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u32::from_le_bytes(len) as usize)?;
    (!body.is_empty() && crc32fast::hash(body) == u32::from_le_bytes(checksum))
        .then_some((body, rest))
}

/// What the file's thread is asked to do, in order.
enum Job {
    Append(Vec<u8>),
    Replace(Vec<u8>),
    /// All before this is on disk.
    Then(Box<dyn FnOnce() + Send>),
}

struct LogFile {
    path: PathBuf,
    file: File,
    /// The header and the records.
    contents: Vec<u8>,
    reserved_len: usize,
}

impl LogFile {
    fn write(path: &Path, contents: &[u8]) -> io::Result<LogFile> {
        let file = files::replace(path, &[contents, &[0; RESERVE]].concat())?;
        let reserved_len = contents.len() + RESERVE;
        Ok(LogFile { path: path.into(), file, contents: contents.into(), reserved_len })
    }

    fn replace(&mut self, contents: &[u8]) {
        *self = files::insist("writing the Raft log", || LogFile::write(&self.path, contents));
    }

    fn append(&mut self, record: &[u8]) {
        let start = self.contents.len() as u64;
        self.contents.extend(record);
        let write = || self.file.write_all_at(record, start).and_then(|()| self.file.sync_data());
        let failed =
            |error: &io::Error| tracing::warn!("Could not append to the Raft log: {error}");
        if self.contents.len() > self.reserved_len || write().inspect_err(failed).is_err() {
            self.replace(&self.contents.clone());
        } else if self.reserved_len - self.contents.len() < RESERVE / 2 {
            // Renewed early. If there is no room, the other half is what it is for.
            let _ = self.file.write_all_at(&[0; RESERVE], self.reserved_len as u64).map(|()| {
                self.reserved_len += RESERVE;
            });
        }
    }
}

#[derive(Clone)]
pub struct LogStore {
    log: Arc<Mutex<Log>>,
    jobs: mpsc::Sender<Job>,
    voting_until: Arc<Mutex<Moment>>,
    pub activity: Arc<Activity>,
}

impl LogStore {
    pub fn create(path: &Path) -> io::Result<()> {
        files::replace(path, HEADER).map(drop)
    }

    /// The committed entries that a file holds, and whether earlier ones were dropped for a snapshot.
    pub fn peek(path: &Path) -> io::Result<(Vec<EntryOf<Types>>, bool)> {
        let Log { entries, committed, purged, .. } = Log::read(path)?;
        Ok((
            entries.into_values().filter(|it| Some(it.log_id) <= committed).collect(),
            purged.is_some(),
        ))
    }

    pub fn open(path: PathBuf) -> io::Result<LogStore> {
        let log = Log::read(&path)?;
        let (mut file, (jobs, queue)) = (LogFile::write(&path, &log.to_file())?, mpsc::channel());
        let activity = Arc::new(Activity::default());
        let timed = activity.clone();
        std::thread::Builder::new().name("raft-log".into()).spawn(move || {
            for job in queue {
                timed.during(|| match job {
                    Job::Append(record) => file.append(&record),
                    Job::Replace(contents) => file.replace(&contents),
                    Job::Then(tell) => tell(),
                });
            }
        })?;
        Ok(LogStore {
            log: Arc::new(Mutex::new(log)),
            jobs,
            voting_until: Arc::default(),
            activity,
        })
    }

    fn queue(&self, job: Job) {
        self.jobs.send(job).expect("the thread runs as long as its senders exist");
    }

    fn write(&self, record: Record) {
        self.queue(Job::Append(frame(&record)));
        self.log.lock().apply(record);
    }

    /// Resolves once all that has been written is on disk.
    pub async fn synced(&self) {
        let (done, synced) = oneshot::channel();
        self.queue(Job::Then(Box::new(|| done.send(()).unwrap_or_default())));
        let _ = synced.await;
    }

    /// Whether an election that this node has voted in may still be waiting for other nodes' disks.
    pub fn is_voting(&self) -> bool {
        Moment::now() < *self.voting_until.lock()
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let log = self.log.lock();
        Ok(log
            .entries
            .iter()
            .filter(|(index, _)| range.contains(index))
            .map(|(_, it)| it.clone())
            .collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.log.lock().vote)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = LogStore;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let log = self.log.lock();
        let last_log_id =
            log.entries.last_key_value().map(|(_, entry)| entry.log_id).or(log.purged);
        Ok(LogState { last_purged_log_id: log.purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> LogStore {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        let started = Moment::now();
        *self.voting_until.lock() = Moment::FOREVER;
        self.write(Record::Vote(*vote));
        self.synced().await;
        let now = Moment::now();
        *self.voting_until.lock() = now + now.since(started) * SYNCS_PER_ELECTION;
        Ok(())
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.write(Record::Committed(committed));
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        Ok(self.log.lock().committed)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        self.write(Record::Append(entries.into_iter().collect()));
        self.queue(Job::Then(Box::new(|| flushed.io_completed(Ok(())))));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.write(Record::TruncateAfter(last));
        Ok(())
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        let mut log = self.log.lock();
        log.apply(Record::Purge(last));
        self.queue(Job::Replace(log.to_file()));
        Ok(())
    }
}
