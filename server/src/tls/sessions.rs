//! The sessions that clients may resume. rustls's own cache bounds their number, and this their age.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::server::{ServerSessionMemoryCache, StoresServerSessions};

#[derive(Debug)]
pub(super) struct Sessions {
    /// Each value ends in the second, counted from `epoch`, at which it was stored.
    cache: Arc<ServerSessionMemoryCache>,
    epoch: Instant,
    lifetime: Duration,
}

impl Sessions {
    pub fn new(size: usize, lifetime: Duration) -> Arc<Sessions> {
        // The cache evicts as soon as it is full, so it holds one less than its size.
        let cache = ServerSessionMemoryCache::new(size + 1);
        Arc::new(Sessions { cache, epoch: Instant::now(), lifetime })
    }

    fn unless_old(&self, stored: Vec<u8>) -> Option<Vec<u8>> {
        let (value, second) = stored.split_last_chunk()?;
        let end = Duration::from_secs(u64::from_le_bytes(*second)) + self.lifetime;
        (self.epoch.elapsed() < end).then(|| value.into())
    }
}

impl StoresServerSessions for Sessions {
    fn put(&self, key: Vec<u8>, mut value: Vec<u8>) -> bool {
        value.extend(self.epoch.elapsed().as_secs().to_le_bytes());
        self.cache.put(key, value)
    }

    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.unless_old(self.cache.get(key)?)
    }

    fn take(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.unless_old(self.cache.take(key)?)
    }

    fn can_cache(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_ends_with_its_lifetime() {
        let mut sessions = Sessions::new(1, Duration::from_secs(300));
        sessions.put(b"id".into(), b"state".into());
        assert_eq!(sessions.get(b"id"), Some(b"state".into()));
        Arc::get_mut(&mut sessions).unwrap().lifetime = Duration::ZERO;
        assert_eq!(sessions.take(b"id"), None);
    }
}
