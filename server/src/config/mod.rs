//! Settings, spelled as `redis-server` spells them.
//!
//! Every directive of Redis 8.8 and Valkey 9.1 is honoured (`table`), reported as having no meaning
//! here (`ignored`), or refused unless it is switched off (`unsupported`). None is dropped in
//! silence, and an unknown one stops start-up.
//!
//! To add a setting, add its entry to `table`. The [`Config`] field, the file, the flag, `CONFIG`
//! and the row in `docs/configuration.md` all follow from that entry.

mod actions;
mod choices;
mod clients;
mod directive;
#[cfg(test)]
mod docs;
mod error;
mod events;
mod format;
mod guarantees;
mod ignored;
mod load;
mod membership;
mod rewrite;
mod setting;
mod settings;
mod sharing;
mod sockets;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod unsupported;

pub use actions::Line;
pub use choices::*;
pub use clients::{ClientClass, OutputLimit, OutputLimits};
pub use error::{ConfigError, RewriteError, SetError};
pub use events::EventFlags;
pub use format::{BindAddress, LogLevel, SaveRule};
pub use guarantees::Guarantees;
pub(crate) use load::lines_of;
pub(crate) use rewrite::replace_file;
pub use settings::Settings;
pub use sharing::shareable_name;
pub use sockets::Demand;
pub use source::{parse_host, parse_source};
pub use table::{BUS_PORT_OFFSET, Config};
