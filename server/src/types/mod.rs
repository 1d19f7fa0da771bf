//! The collections, one folder each. They know nothing of commands, keys or the log.
//!
//! A type is named by its large form, which implements [`Collection`]. Its operations are methods on
//! its [`View`] and its [`Edit`], which hide from commands which form a value is in.

pub mod digest;
pub mod hash;
pub mod list;
mod saving;
pub mod set;
pub mod sorted_set;
pub mod stream;

use std::any::Any;

use slotraft_proto::rdb::{ReadError, Source, ValueType};

use crate::config::Config;
use crate::value::{Kind, Large, Packing, Value, ValueRef};

pub use saving::Dialect;

pub trait Collection: Large + Sized {
    const KIND: Kind;

    /// What a missing key starts from.
    fn empty() -> Value;
}

/// Reads a value of one of its RDB types, into the form that its size calls for. It trusts nothing: a
/// length allocates only as its contents arrive, and what is not sound is an error.
pub type Loader = fn(ValueType, &mut Source<'_>, &Config) -> Result<Value, ReadError>;

/// Which types each collection reads.
const LOADERS: &[(&[ValueType], Loader)] = &[
    (hash::RDB_TYPES, hash::load),
    (list::RDB_TYPES, list::load),
    (set::RDB_TYPES, set::load),
    (stream::RDB_TYPES, stream::load),
    (sorted_set::RDB_TYPES, sorted_set::load),
];

pub fn load(
    value_type: ValueType,
    source: &mut Source<'_>,
    config: &Config,
) -> Result<Value, ReadError> {
    match LOADERS.iter().find(|(types, _)| types.contains(&value_type)) {
        Some((_, load)) => load(value_type, source, config),
        None if value_type == ValueType::STRING => source.owned_string().map(Value::String),
        None => Err(source.unsupported(value_type)),
    }
}

/// A collection to read.
pub enum View<'a, T> {
    Packed(Packing, &'a [u8]),
    Large(&'a T),
}

impl<T> Clone for View<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for View<'_, T> {}

impl<'a, T: Collection> View<'a, T> {
    /// `None` if the value has another type.
    #[inline]
    pub fn of(value: ValueRef<'a>) -> Option<View<'a, T>> {
        match value {
            ValueRef::Packed(packing, bytes) if packing.kind() == T::KIND => {
                Some(View::Packed(packing, bytes))
            }
            ValueRef::Large(large) => (large as &dyn Any).downcast_ref().map(View::Large),
            _ => None,
        }
    }
}

/// A collection to change.
pub struct Edit<'a, T> {
    /// Has `T`'s kind. A method that changes its form replaces it.
    pub value: &'a mut Value,
    /// Holds the sizes at which forms change.
    pub config: &'a Config,
    /// Each method adds what it really changed. A command that changed nothing is not logged.
    pub changes: usize,
    kind: std::marker::PhantomData<T>,
}

pub enum FormMut<'a, T> {
    Packed(Packing, &'a mut Vec<u8>),
    Large(&'a mut T),
}

impl<'a, T: Collection> Edit<'a, T> {
    /// `value` must have `T`'s kind.
    #[inline]
    pub fn new(value: &'a mut Value, config: &'a Config) -> Edit<'a, T> {
        Edit { value, config, changes: 0, kind: std::marker::PhantomData }
    }

    #[inline]
    pub fn view(&self) -> View<'_, T> {
        View::of(self.value.borrow()).expect("an edit keeps its value's kind")
    }

    #[inline]
    pub fn form(&mut self) -> FormMut<'_, T> {
        let form = match self.value {
            Value::Packed(packing, bytes) => Some(FormMut::Packed(*packing, bytes)),
            Value::Large(large) => {
                (&mut **large as &mut dyn Any).downcast_mut().map(FormMut::Large)
            }
            Value::String(_) => None,
        };
        form.expect("an edit keeps its value's kind")
    }
}
