//! Single questions to a server, which may be slow to answer.

use std::time::Duration;

use anyhow::{Result, ensure};
use slotraft_tests::{Server, Value};

pub const PATIENCE: Duration = Duration::from_secs(120);

/// On a new connection. An error reply is a failure.
pub fn call(server: &Server, command: &[&str]) -> Result<Value> {
    let mut client = server.client();
    client.set_timeout(PATIENCE)?;
    let reply = client.call(command)?;
    ensure!(reply.error().is_none(), "{command:?} gave {reply}");
    Ok(reply)
}

/// A number from `INFO`, if this server has the field.
pub fn info(server: &Server, field: &str) -> Result<Option<f64>> {
    Ok(call(server, &["INFO"])?.field(field).map(str::parse).transpose()?)
}
