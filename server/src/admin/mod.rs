//! The subcommands that operate a cluster from outside, through the same commands as any client.

pub mod check;
pub(crate) mod client;
pub mod cluster;
mod console;
pub(crate) mod endpoint;
pub mod health;
pub mod local;
mod login;
pub mod transfer;
mod value;
