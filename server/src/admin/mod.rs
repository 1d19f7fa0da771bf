//! The subcommands that operate a cluster from outside, through the same commands as any client.

mod client;
pub mod health;
pub mod local;
