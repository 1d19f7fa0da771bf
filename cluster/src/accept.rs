//! Accepting connections, for every port that a server has.

use std::io;
use std::time::Duration;

/// How long to pause after a failure, which usually means that no file descriptor is free.
const PAUSE: Duration = Duration::from_millis(50);

/// Tries until `accept` gives a connection. `caller` names what connects, for the log.
pub async fn next_connection<T, F>(caller: &str, mut accept: impl FnMut() -> F) -> T
where
    F: Future<Output = io::Result<T>>,
{
    loop {
        match accept().await {
            Ok(connection) => return connection,
            Err(error) => tracing::warn!("Cannot accept {caller}: {error}"),
        }
        tokio::time::sleep(PAUSE).await;
    }
}
