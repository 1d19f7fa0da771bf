//! Looking up peers' names, so that a failover does not depend on the name server.
//!
//! Elections and proposals dial anew, and an election is over in 100 to 200 ms. So when a lookup is slow
//! or fails, the name's last answer is used, and a late answer is kept for the next dial. An address
//! that is out of date does no harm: whoever answers there refuses a call that is meant for another.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::net::lookup_host;
use tokio::time::timeout;

/// How long a dial waits for a new answer when there is an old one.
const PATIENCE: Duration = Duration::from_millis(20);
/// A lookup that hangs holds a thread, so the next one waits for it this long.
const REPEAT_AFTER: Duration = Duration::from_secs(1);
/// Beyond this many, a new name takes the place of another.
const MAX_NAMES: usize = 4096;

type Name = (String, u16);

static ANSWERS: Mutex<BTreeMap<Name, Answer>> = Mutex::new(BTreeMap::new());

struct Answer {
    addresses: Vec<SocketAddr>,
    /// When the lookup that is to replace it began.
    asked: Option<Instant>,
}

pub async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Ok(ip) = host.parse() {
        return Ok(vec![SocketAddr::new(ip, port)]);
    }
    let name = (host.to_owned(), port);
    resolve_by(name.clone(), async { Ok(lookup_host(name).await?.collect()) }).await
}

async fn resolve_by(
    name: Name,
    lookup: impl Future<Output = io::Result<Vec<SocketAddr>>> + Send + 'static,
) -> io::Result<Vec<SocketAddr>> {
    let last = match ANSWERS.lock().get_mut(&name) {
        Some(last) if last.asked.is_some_and(|asked| asked.elapsed() < REPEAT_AFTER) => {
            return Ok(last.addresses.clone());
        }
        Some(last) => {
            last.asked = Some(Instant::now());
            Some(last.addresses.clone())
        }
        None => None,
    };
    // A task of its own, which outlives a dial that is given up.
    let lookup = tokio::spawn(async move {
        let outcome = lookup.await;
        remember(name, &outcome);
        outcome
    });
    let Some(last) = last else { return lookup.await? };
    Ok(if let Ok(Ok(Ok(new))) = timeout(PATIENCE, lookup).await { new } else { last })
}

fn remember(name: Name, outcome: &io::Result<Vec<SocketAddr>>) {
    let mut answers = ANSWERS.lock();
    if let Ok(addresses) = outcome {
        if answers.len() == MAX_NAMES && !answers.contains_key(&name) {
            answers.pop_first();
        }
        answers.insert(name, Answer { addresses: addresses.clone(), asked: None });
    } else if let Some(last) = answers.get_mut(&name) {
        last.asked = None;
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn the_last_answer_stands_in_for_one_that_fails_or_is_late() {
        let name = || ("peer.test".to_owned(), 1);
        let at = |last: u8| vec![SocketAddr::from(([10, 0, 0, last], 1))];
        let failure = || async { Err(io::ErrorKind::NotFound.into()) };
        assert!(resolve_by(name(), failure()).await.is_err());
        assert_eq!(resolve_by(name(), async move { Ok(at(1)) }).await.unwrap(), at(1));
        assert_eq!(resolve_by(name(), failure()).await.unwrap(), at(1));
        assert_eq!(resolve_by(name(), async move { Ok(at(2)) }).await.unwrap(), at(2));

        let (answer, late) = oneshot::channel();
        assert_eq!(resolve_by(name(), async { Ok(late.await.unwrap()) }).await.unwrap(), at(2));
        answer.send(at(3)).unwrap();
        while ANSWERS.lock()[&name()].asked.is_some() {
            tokio::task::yield_now().await;
        }
        assert_eq!(resolve_by(name(), failure()).await.unwrap(), at(3));
    }
}
