//! The slotraft server: connections, commands and data. Who owns what, and the log, are in
//! `slotraft-cluster`. ARCHITECTURE.md follows a request through both.

mod access;
pub mod admin;
mod batch;
mod blocking;
mod chores;
mod client;
mod command;
mod commands;
pub mod config;
mod connection;
mod diagnostics;
mod keyspace;
mod listener;
mod logging;
pub mod memory;
mod metrics;
mod migrate;
mod monitoring;
mod persistence;
mod pubsub;
mod scripting;
mod server;
mod service;
mod shutdown;
mod snapshot;
pub mod startup;
mod stats;
mod store;
mod table;
mod tls;
mod tracking;
mod transaction;
mod transport;
mod types;
mod value;
mod worker;
