//! Redis's wire and file formats. Nothing here opens a socket or a file, or reads a clock.

pub mod aof;
pub mod double;
pub mod geo;
pub mod glob;
pub mod growth;
pub mod hyperloglog;
pub mod listpack;
pub mod long_double;
pub mod number;
pub mod rdb;
pub mod reply;
pub mod request;
pub mod slot;
pub mod time;
pub mod words;
