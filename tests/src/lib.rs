//! Support for tests that run against real server processes.

pub mod client;
pub mod cluster;
pub mod differential;
pub mod disk;
pub mod following;
pub mod port;
pub mod server;
pub mod tools;
pub mod transcript;
pub mod value;
pub mod writers;

pub use client::Client;
pub use cluster::Cluster;
pub use server::{Server, wait_until};
pub use value::Value;
