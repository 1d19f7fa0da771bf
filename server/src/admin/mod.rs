//! The subcommands that operate a cluster from outside, through the same commands as any client.

mod client;
pub mod cluster;
mod endpoint;
pub mod health;
pub mod local;
mod login;
mod value;
