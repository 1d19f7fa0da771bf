//! The shipped Dockerfile and compose files, on a real Docker engine.
//!
//! Nothing is pulled or compiled: see `builder`. Each test has a project, ports and images of its
//! own, and removes them at its end.

mod builder;
mod cluster;
mod docker;
mod group;
mod image;
mod ledger;
mod project;

/// It has what a shell or a configuration file would need quoted.
const PASSWORD: &str = r#"open "sesame" #1"#;
