//! The commands, by family. Adding one takes its declaration and handler, its name in its family's
//! list, and a transcript in `tests/transcripts/`.

mod acl;
mod bitmap;
mod blocking;
mod bounds;
mod cluster;
mod connection;
mod cursor;
#[cfg(test)]
mod docs;
mod geo;
mod hash;
mod hyperloglog;
mod key;
mod list;
mod moves;
mod pubsub;
mod sampling;
mod scripting;
mod server;
mod set;
mod sorted_set;
mod stream;
mod string;
mod transaction;

use crate::command::Family;

pub use cluster::member::{Health, Member};
pub use key::sort_pattern_option;
pub use moves::{Remote, stands_for_present_key};
pub use server::REDIS_VERSION;

pub static FAMILIES: &[Family] = &[
    string::FAMILY,
    hash::FAMILY,
    hyperloglog::FAMILY,
    list::FAMILY,
    set::FAMILY,
    bitmap::FAMILY,
    stream::FAMILY,
    sorted_set::FAMILY,
    geo::FAMILY,
    key::FAMILY,
    key::DATABASE_FAMILY,
    transaction::FAMILY,
    pubsub::FAMILY,
    scripting::FAMILY,
    connection::FAMILY,
    cluster::FAMILY,
    moves::FAMILY,
    moves::KEY_FAMILY,
    moves::SERVER_FAMILY,
    server::FAMILY,
    acl::FAMILY,
];
