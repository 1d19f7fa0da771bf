//! The latest commands that took long to execute. The wait for a commit is not part of that.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use slotraft_proto::request::Request;

use super::without_secrets;
use crate::client::Handle;
use crate::config::Config;
use crate::keyspace::now;
use crate::transport::Endpoint;

#[derive(Default)]
pub struct SlowLog(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    newest_first: VecDeque<SlowEntry>,
    next_id: usize,
}

#[derive(Clone)]
pub struct SlowEntry {
    pub id: usize,
    pub unix_seconds: i64,
    pub duration: Duration,
    pub args: Vec<Vec<u8>>,
    pub peer: Endpoint,
    pub client_name: String,
}

impl SlowLog {
    pub(super) fn observe(
        &self,
        request: Request<'_>,
        duration: Duration,
        client: &Handle,
        config: &Config,
    ) {
        if !u128::try_from(config.slowlog_log_slower_than)
            .is_ok_and(|it| duration.as_micros() >= it)
        {
            return;
        }
        let (args, unix_seconds) = (abridged(request, config), now().seconds());
        let (peer, client_name) = (client.peer.clone(), client.profile.lock().labels.name.clone());
        let Entries { newest_first, next_id } = &mut *self.0.lock();
        let id = std::mem::replace(next_id, *next_id + 1);
        newest_first.push_front(SlowEntry { id, unix_seconds, duration, args, peer, client_name });
        newest_first.truncate(config.slowlog_max_len);
    }

    pub fn newest(&self, count: usize) -> Vec<SlowEntry> {
        self.0.lock().newest_first.iter().take(count).cloned().collect()
    }

    pub fn count(&self) -> usize {
        self.0.lock().newest_first.len()
    }

    pub fn clear(&self) {
        self.0.lock().newest_first.clear();
    }
}

fn abridged(request: Request<'_>, config: &Config) -> Vec<Vec<u8>> {
    let (count, most) = (request.arg_count(), config.slowlog_entry_max_argc);
    let shown = if count > most { most - 1 } else { count };
    let shorten = |arg: &[u8]| match arg.split_at_checked(config.slowlog_entry_max_string_len) {
        Some((start, rest @ [_, ..])) => {
            [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
        }
        _ => arg.to_vec(),
    };
    let rest = (shown < count).then(|| format!("... ({} more arguments)", count - shown).into());
    without_secrets(request).take(shown).map(shorten).chain(rest).collect()
}
