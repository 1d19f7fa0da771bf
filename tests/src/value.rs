//! A RESP2 or RESP3 reply, and the one-line form in which transcripts and failures show it.
//!
//! The form keeps apart what a client can tell apart: a status from a bulk string, a set from an
//! array, and RESP2's two nulls.

use std::fmt::{self, Display, Formatter};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    /// RESP3's null, or RESP2's null bulk string.
    Null,
    /// RESP2's `*-1`.
    NullArray,
    Status(String),
    Error(String),
    Integer(i64),
    Bulk(Vec<u8>),
    /// Kept as sent, so that a test can check the digits.
    Double(String),
    BigNumber(String),
    Boolean(bool),
    Verbatim {
        format: String,
        text: Vec<u8>,
    },
    Array(Vec<Value>),
    Set(Vec<Value>),
    Push(Vec<Value>),
    Map(Vec<(Value, Value)>),
}

impl Value {
    pub fn ok() -> Self {
        Self::Status("OK".into())
    }

    pub fn bulk(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bulk(bytes.as_ref().to_vec())
    }

    pub fn is_ok(&self) -> bool {
        matches!(self, Self::Status(status) if status == "OK")
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null | Self::NullArray)
    }

    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Error(message) => Some(message),
            _ => None,
        }
    }

    pub fn integer(&self) -> Option<i64> {
        match self {
            Self::Integer(integer) => Some(*integer),
            _ => None,
        }
    }

    /// The content of a status, a bulk string or a verbatim string.
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Status(status) => Some(status.as_bytes()),
            Self::Bulk(bytes) | Self::Verbatim { text: bytes, .. } => Some(bytes),
            _ => None,
        }
    }

    /// As [`Value::bytes`], for content that is UTF-8.
    pub fn text(&self) -> Option<&str> {
        str::from_utf8(self.bytes()?).ok()
    }

    /// The elements of an array, a set or a push.
    pub fn items(&self) -> Option<&[Value]> {
        match self {
            Self::Array(items) | Self::Set(items) | Self::Push(items) => Some(items),
            _ => None,
        }
    }

    /// Looks `name` up in a map, or in the flat array that stands for one in RESP2.
    pub fn get(&self, name: &str) -> Option<&Value> {
        let named = |key: &Value| key.text() == Some(name);
        match self {
            Self::Map(pairs) => pairs.iter().find(|(key, _)| named(key)).map(|(_, value)| value),
            _ => self.items()?.chunks_exact(2).find(|pair| named(&pair[0])).map(|pair| &pair[1]),
        }
    }

    /// Looks `name` up in the `name:value` lines of `INFO` or `CLUSTER INFO`.
    pub fn field(&self, name: &str) -> Option<&str> {
        self.text()?.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => write!(f, "(nil)"),
            Self::NullArray => write!(f, "(nil array)"),
            Self::Status(status) => write!(f, "{status}"),
            Self::Error(message) => write!(f, "(error) {message}"),
            Self::Integer(integer) => write!(f, "(integer) {integer}"),
            Self::Bulk(bytes) => write!(f, "{}", quoted(bytes)),
            Self::Double(digits) => write!(f, "(double) {digits}"),
            Self::BigNumber(digits) => write!(f, "(big number) {digits}"),
            Self::Boolean(boolean) => write!(f, "({boolean})"),
            Self::Verbatim { format, text } => write!(f, "({format}) {}", quoted(text)),
            Self::Array(items) => write!(f, "[{}]", listed(items)),
            Self::Set(items) => write!(f, "(set) [{}]", listed(items)),
            Self::Push(items) => write!(f, "(push) [{}]", listed(items)),
            Self::Map(pairs) => {
                let pair = |(key, value): &_| format!("{}: {}", nested(key), nested(value));
                write!(f, "{{{}}}", pairs.iter().map(pair).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

/// A failed `assert_eq!` shows text rather than lists of bytes.
impl fmt::Debug for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

fn quoted(bytes: &[u8]) -> String {
    let escape = |byte: &u8| match byte {
        b'\'' => "'".to_string(),
        _ => byte.escape_ascii().to_string(),
    };
    format!("\"{}\"", bytes.iter().map(escape).collect::<String>())
}

fn listed(items: &[Value]) -> String {
    items.iter().map(nested).collect::<Vec<_>>().join(", ")
}

/// Inside a list an integer goes without its label, which would drown the rest.
fn nested(value: &Value) -> String {
    value.integer().map_or_else(|| value.to_string(), |integer| integer.to_string())
}
