//! One honoured setting, and the macro that declares them all.
//!
//! The macro exists so that a typed field and its run-time description cannot drift apart.

use super::Config;

/// When a directive may be given a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    /// At start-up and by `CONFIG SET`.
    Live,
    /// At start-up only.
    Startup,
    /// At start-up and as `enable-protected-configs` allows, because a client could use it to write
    /// files anywhere.
    Protected,
}

/// A field of [`Config`], seen as text.
pub(super) struct Setting {
    /// The name, then its aliases.
    pub names: &'static [&'static str],
    pub change: Change,
    pub is_list: fn() -> bool,
    pub read: fn(&Config) -> String,
    pub write: fn(&mut Config, &str) -> Result<(), String>,
    #[cfg(test)]
    pub docs: super::docs::Row,
}

/// Declares `Config`, its `Default` and `SETTINGS` from entries of this form:
///
/// ```text
/// /// One line of documentation.
/// "name" | "alias" => field: Type = "default", Format, Change;
/// ```
macro_rules! settings {
    ($(
        #[doc = $summary:literal]
        $($name:literal)|+ => $field:ident: $type:ty = $default:literal, $format:expr, $change:ident;
    )*) => {
        /// The value of every honoured setting at one moment.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Config {
            $(#[doc = $summary] pub $field: $type,)*
        }

        impl Default for Config {
            fn default() -> Self {
                Self { $($field: $format.parse($default).expect("defaults are valid"),)* }
            }
        }

        pub(super) static SETTINGS: &[Setting] = &[$(
            Setting {
                names: &[$($name),+],
                change: Change::$change,
                is_list: || Format::<$type>::is_list(&$format),
                read: |config| $format.show(&config.$field),
                write: |config, text| $format.update(&mut config.$field, text),
                #[cfg(test)]
                docs: super::docs::Row {
                    summary: $summary,
                    default: $default,
                    accepts: || Format::<$type>::accepts(&$format),
                },
            },
        )*];
    };
}

pub(super) use settings;
