//! `MONITOR`. Workers report apart, so lines of different clients need not be in the order of execution.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use parking_lot::RwLock;
use slotraft_proto::words::quote;

use super::without_secrets;
use crate::batch::Call;
use crate::client::{Client, Handle};
use crate::command::{Flag, Reply};

#[derive(Default)]
pub struct Monitors {
    any: AtomicBool,
    clients: RwLock<BTreeMap<u64, Arc<Handle>>>,
}

/// Who sent a command.
#[derive(Clone, Copy)]
pub enum Source {
    Client,
    /// The client, when it starts a script. Such a command is shown ahead of those that it calls.
    Invoker,
    Script,
}

impl Monitors {
    #[inline]
    pub fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    pub fn add(&self, client: &Arc<Handle>) {
        client.profile.lock().is_monitor = true;
        let mut clients = self.clients.write();
        clients.insert(client.id, client.clone());
        self.any.store(true, Relaxed);
    }

    pub fn remove(&self, client: &Handle) {
        client.profile.lock().is_monitor = false;
        let mut clients = self.clients.write();
        clients.remove(&client.id);
        self.any.store(!clients.is_empty(), Relaxed);
    }

    #[cold]
    pub(super) fn show(&self, client: &Client, call: &Call<'_>, source: Source) {
        let is_shown = call.command.has(Flag::SkipMonitor) && matches!(source, Source::Client);
        if call.command.has(Flag::Admin) || is_shown {
            return;
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut line = format!("{}.{:06} [{} ", now.as_secs(), now.subsec_micros(), client.db);
        match source {
            Source::Client | Source::Invoker => {
                write!(line, "{}]", client.handle.peer).expect("a String takes any text")
            }
            Source::Script => line += "lua]",
        }
        for arg in without_secrets(call.request) {
            line.push(' ');
            line += &quote(arg);
        }
        for monitor in self.clients.read().values() {
            monitor.mailbox.send(None, |out| _ = Reply::new(out, monitor.protocol()).status(&line));
        }
    }
}
