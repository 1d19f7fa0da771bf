//! The words that some settings choose from, in the order of Redis's error texts.

use super::format::Choice;

/// Which clients may use a dangerous command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowed {
    Never,
    Always,
    /// Those on the loopback interface.
    Locally,
}

pub(super) const ALLOWED: Choice<Allowed> =
    Choice(&[("no", Allowed::Never), ("yes", Allowed::Always), ("local", Allowed::Locally)]);
