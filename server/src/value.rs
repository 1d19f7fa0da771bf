//! The kinds of value that a key can hold. A new data type adds a variant to each enum.

use slotraft_proto::rdb;

/// A value that owns its memory, as a large entry holds it.
pub enum Value {
    String(Vec<u8>),
}

/// A value wherever it lives: packed into its entry, or in a [`Value`].
#[derive(Clone, Copy)]
pub enum ValueRef<'a> {
    String(&'a [u8]),
}

impl Value {
    #[inline]
    pub fn borrow(&self) -> ValueRef<'_> {
        match self {
            Value::String(bytes) => ValueRef::String(bytes),
        }
    }
}

impl<'a> ValueRef<'a> {
    pub fn to_owned(self) -> Value {
        match self {
            ValueRef::String(bytes) => Value::String(bytes.to_vec()),
        }
    }

    /// The name that `TYPE` gives.
    pub fn type_name(self) -> &'static str {
        match self {
            ValueRef::String(_) => "string",
        }
    }

    /// Roughly how many bytes it holds.
    #[inline]
    pub fn size(self) -> usize {
        match self {
            ValueRef::String(bytes) => bytes.len(),
        }
    }

    pub fn to_rdb(self) -> rdb::Value<'a> {
        match self {
            ValueRef::String(bytes) => rdb::Value::String(bytes),
        }
    }

    pub fn from_rdb(value: rdb::Value<'a>) -> ValueRef<'a> {
        match value {
            rdb::Value::String(bytes) => ValueRef::String(bytes),
        }
    }
}
