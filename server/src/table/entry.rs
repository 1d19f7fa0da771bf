//! A key with its value and deadline, in one allocation and behind one word.
//!
//! A small entry is packed: flags, key length, value length (2 bytes), a key's [`Usage`] (4), an optional
//! deadline (8), the key and the value. A 16-byte key with a 32-byte value takes 56 bytes, or 64 with a
//! deadline, and one cache miss to read. A collection's members have no usage.
//! Anything larger is an ordinary [`Boxed`]. The word's top 16 bits, which addresses do not use, hold the
//! table's tag, and its lowest bit tells the two forms apart. All of the table's `unsafe` is here.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::num::NonZeroUsize;
use std::ptr::NonNull;

use slotraft_proto::time::UnixMillis;

use super::Usage;
use crate::memory::size_class;
use crate::value::{Packing, Value, ValueRef};

const TAG_SHIFT: u32 = 48;
const BOXED: usize = 1;
const ADDRESS_MASK: usize = ((1 << TAG_SHIFT) - 1) & !BOXED;

const HEADER_SIZE: usize = 4;
const DEADLINE_SIZE: usize = 8;
const USAGE_SIZE: usize = 4;
const PARITY: u8 = 1;
const EDITED: u8 = 2;
/// Each of these two flags is the size of the part that it announces.
const HAS_USAGE: u8 = USAGE_SIZE as u8;
const HAS_DEADLINE: u8 = DEADLINE_SIZE as u8;
/// The flags above these hold zero for a string, or one more than the number of a [`Packing`].
const PACKING_SHIFT: u32 = 4;
/// Beyond this, changing a deadline would copy too much, and the box's overhead no longer matters.
const MAX_PACKED_VALUE: usize = 4096;
/// Spare room in the copy that an edit works on, so that most edits do not reallocate.
const EDIT_ROOM: usize = 96;
/// Most entries reach into a second cache line, so prefetching goes this far.
pub const TYPICAL_ENTRY_END: usize = 55;
/// From here on the processor sees the pattern by itself.
const MAX_PREFETCHED: usize = 256;

pub struct Entry(NonNull<u8>);

// SAFETY: an entry owns its allocation alone, like a `Box`, and holds only `Send` data.
unsafe impl Send for Entry {}

struct Boxed {
    key: Box<[u8]>,
    value: Value,
    deadline: Option<UnixMillis>,
    usage: Usage,
    parity: bool,
    edited: bool,
}

enum Form<P, B> {
    Packed(P),
    Boxed(B),
}

/// Where the key starts, where the value starts, and the size, from a packed entry's header.
#[inline]
fn packed_offsets(header: [u8; HEADER_SIZE]) -> (usize, usize, usize) {
    let key = HEADER_SIZE + usize::from(header[0] & (HAS_USAGE | HAS_DEADLINE));
    let value = key + usize::from(header[1]);
    (key, value, value + usize::from(u16::from_le_bytes([header[2], header[3]])))
}

#[inline]
fn deadline_offset(flags: u8) -> usize {
    HEADER_SIZE + usize::from(flags & HAS_USAGE)
}

#[inline]
fn header_of(packed: &[u8]) -> [u8; HEADER_SIZE] {
    [packed[0], packed[1], packed[2], packed[3]]
}

#[inline]
fn flags(packing: Option<Packing>, deadline: Option<UnixMillis>) -> u8 {
    (packing.map_or(0, |it| it as u8 + 1) << PACKING_SHIFT)
        | (u8::from(deadline.is_some()) * HAS_DEADLINE)
}

/// A packed entry's value.
#[inline]
fn flat(packed: &[u8]) -> (Option<Packing>, &[u8]) {
    let packing =
        usize::from(packed[0] >> PACKING_SHIFT).checked_sub(1).map(|number| Packing::ALL[number]);
    (packing, &packed[packed_offsets(header_of(packed)).1..])
}

fn owned(packing: Option<Packing>, bytes: Vec<u8>) -> Value {
    match packing {
        Some(packing) => Value::Packed(packing, bytes),
        None => Value::String(bytes),
    }
}

fn packed_layout(size: usize) -> Layout {
    // Even addresses leave the lowest bit free.
    Layout::from_size_align(size, 2).expect("a packed entry is small")
}

impl Entry {
    /// A key's entry with a copy of `bytes`, which are a string unless they have a packing.
    #[inline]
    pub fn new(
        key: &[u8],
        packing: Option<Packing>,
        bytes: &[u8],
        deadline: Option<UnixMillis>,
    ) -> Entry {
        Entry::build(HAS_USAGE, key, packing, bytes, deadline)
    }

    /// An entry within a collection.
    #[inline]
    pub fn member(name: &[u8], value: &[u8], deadline: Option<UnixMillis>) -> Entry {
        Entry::build(0, name, None, value, deadline)
    }

    fn build(
        more_flags: u8,
        key: &[u8],
        packing: Option<Packing>,
        bytes: &[u8],
        deadline: Option<UnixMillis>,
    ) -> Entry {
        let (Ok(key_len), true) = (u8::try_from(key.len()), bytes.len() <= MAX_PACKED_VALUE) else {
            return Entry::boxed(key, owned(packing, bytes.to_vec()), deadline);
        };
        let [low, high] = (bytes.len() as u16).to_le_bytes();
        let header = [flags(packing, deadline) | more_flags, key_len, low, high];
        let (key_start, value_start, size) = packed_offsets(header);
        let layout = packed_layout(size);
        // SAFETY: the size is not zero, and the parts fill exactly the offsets that give it.
        unsafe {
            let start = NonNull::new(alloc::alloc(layout));
            let start = start.unwrap_or_else(|| alloc::handle_alloc_error(layout));
            let put = |offset, part: &[u8]| {
                start.add(offset).as_ptr().copy_from_nonoverlapping(part.as_ptr(), part.len());
            };
            put(0, &header);
            if more_flags & HAS_USAGE != 0 {
                put(HEADER_SIZE, &[0; USAGE_SIZE]);
            }
            if let Some(deadline) = deadline {
                put(deadline_offset(more_flags), &deadline.0.to_le_bytes());
            }
            put(key_start, key);
            put(value_start, bytes);
            Entry::from_address(start, 0)
        }
    }

    pub fn owning(key: &[u8], value: Value, deadline: Option<UnixMillis>) -> Entry {
        match value.borrow().flat().filter(|(_, bytes)| bytes.len() <= MAX_PACKED_VALUE) {
            Some((packing, bytes)) => Entry::new(key, packing, bytes, deadline),
            None => Entry::boxed(key, value, deadline),
        }
    }

    fn boxed(key: &[u8], value: Value, deadline: Option<UnixMillis>) -> Entry {
        let (usage, parity, edited) = Default::default();
        let boxed = Box::new(Boxed { key: key.into(), value, deadline, usage, parity, edited });
        Entry::from_address(NonNull::from(Box::leak(boxed)).cast(), BOXED)
    }

    fn from_address(address: NonNull<u8>, form: usize) -> Entry {
        assert!(address.addr().get() & !ADDRESS_MASK == 0, "addresses take at most 48 bits");
        Entry(address.map_addr(|address| address | form))
    }

    #[inline]
    pub fn address(&self) -> *mut u8 {
        self.0.as_ptr().map_addr(|word| word & ADDRESS_MASK)
    }

    /// This does not read the entry.
    #[inline]
    pub fn is_boxed(&self) -> bool {
        self.0.addr().get() & BOXED != 0
    }

    #[inline]
    fn raw_form(&self) -> Form<*mut [u8], *mut Boxed> {
        let address = self.address();
        if self.is_boxed() {
            return Form::Boxed(address.cast());
        }
        // SAFETY: a packed entry starts with its header, whose lengths never change.
        let (.., size) = packed_offsets(unsafe { address.cast::<[u8; HEADER_SIZE]>().read() });
        Form::Packed(std::ptr::slice_from_raw_parts_mut(address, size))
    }

    #[inline]
    fn form(&self) -> Form<&[u8], &Boxed> {
        // SAFETY: the entry owns what it points to, and is borrowed for as long as the result.
        unsafe {
            match self.raw_form() {
                Form::Packed(bytes) => Form::Packed(&*bytes),
                Form::Boxed(boxed) => Form::Boxed(&*boxed),
            }
        }
    }

    /// A caller must not change the lengths in a packed header, nor `HAS_USAGE` or `HAS_DEADLINE`.
    #[inline]
    fn form_mut(&mut self) -> Form<&mut [u8], &mut Boxed> {
        // SAFETY: as in `form`, and the borrow is exclusive.
        unsafe {
            match self.raw_form() {
                Form::Packed(bytes) => Form::Packed(&mut *bytes),
                Form::Boxed(boxed) => Form::Boxed(&mut *boxed),
            }
        }
    }

    #[inline]
    pub(super) fn tag(&self) -> u16 {
        (self.0.addr().get() >> TAG_SHIFT) as u16
    }

    /// Whether a cell holds an entry with a smaller tag, in one comparison: a free cell wraps around.
    #[inline]
    pub(super) fn is_before(cell: &Option<Entry>, tag: u16) -> bool {
        cell.as_ref().map_or(0, |entry| entry.0.addr().get()).wrapping_sub(1)
            < usize::from(tag) << TAG_SHIFT
    }

    pub(super) fn set_tag(&mut self, tag: u16) {
        let untagged = self.0.addr().get() & ((1 << TAG_SHIFT) - 1);
        let word = NonZeroUsize::new(untagged | usize::from(tag) << TAG_SHIFT);
        self.0 = self.0.with_addr(word.expect("an address is not zero"));
    }

    /// Takes `new`'s contents, and keeps its own place in the table and its usage. Returns what it was.
    pub fn swap_in(&mut self, mut new: Entry) -> Entry {
        new.set_tag(self.tag());
        new.set_parity(self.parity());
        new.set_usage(self.usage());
        std::mem::replace(self, new)
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        prefetch_span(self.address(), TYPICAL_ENTRY_END);
    }

    /// Reads what [`Self::prefetch`] has loaded, and asks for what that leads to.
    #[inline]
    pub fn prefetch_rest(&self) {
        let bytes = match self.form() {
            Form::Packed(bytes) => bytes,
            Form::Boxed(Boxed { key, value, .. }) => {
                prefetch(key.as_ptr());
                match value {
                    Value::String(bytes) | Value::Packed(_, bytes) => bytes,
                    Value::Large(large) => return prefetch(&raw const **large as *const u8),
                }
            }
        };
        let bytes = &bytes[..bytes.len().min(MAX_PREFETCHED)];
        bytes.iter().step_by(64).chain(bytes.last()).for_each(|byte| prefetch(byte));
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        match self.form() {
            Form::Packed(bytes) => {
                let (key, value, _) = packed_offsets(header_of(bytes));
                &bytes[key..value]
            }
            Form::Boxed(boxed) => &boxed.key,
        }
    }

    #[inline]
    pub fn value(&self) -> ValueRef<'_> {
        match self.form() {
            Form::Packed(packed) => match flat(packed) {
                (None, bytes) => ValueRef::String(bytes),
                (Some(packing), bytes) => ValueRef::Packed(packing, bytes),
            },
            Form::Boxed(boxed) => boxed.value.borrow(),
        }
    }

    pub fn into_value(mut self) -> Value {
        match self.form_mut() {
            Form::Packed(packed) => {
                let (packing, bytes) = flat(packed);
                owned(packing, bytes.to_vec())
            }
            Form::Boxed(boxed) => std::mem::replace(&mut boxed.value, Value::String(vec![])),
        }
    }

    #[inline]
    pub fn deadline(&self) -> Option<UnixMillis> {
        match self.form() {
            Form::Packed(bytes) if bytes[0] & HAS_DEADLINE == 0 => None,
            Form::Packed(bytes) => {
                let stored = bytes[deadline_offset(bytes[0])..].first_chunk()?;
                Some(UnixMillis(i64::from_le_bytes(*stored)))
            }
            Form::Boxed(boxed) => boxed.deadline,
        }
    }

    #[inline]
    pub fn usage(&self) -> Usage {
        match self.form() {
            Form::Packed(&[flags, _, _, _, a, b, c, d, ..]) if flags & HAS_USAGE != 0 => {
                Usage(u32::from_le_bytes([a, b, c, d]))
            }
            Form::Packed(_) => Usage::default(),
            Form::Boxed(boxed) => boxed.usage,
        }
    }

    /// Writes only a change, so that cores can share a hot key's cache line.
    #[inline]
    pub fn set_usage(&mut self, usage: Usage) {
        if self.usage() == usage {
            return;
        }
        match self.form_mut() {
            Form::Packed(bytes) if bytes[0] & HAS_USAGE == 0 => {}
            Form::Packed(bytes) => {
                bytes[HEADER_SIZE..][..USAGE_SIZE].copy_from_slice(&usage.0.to_le_bytes());
            }
            Form::Boxed(boxed) => boxed.usage = usage,
        }
    }

    /// Whether the value has been edited since it was last stored whole.
    pub fn is_edited(&self) -> bool {
        match self.form() {
            Form::Packed(bytes) => bytes[0] & EDITED != 0,
            Form::Boxed(boxed) => boxed.edited,
        }
    }

    /// The bytes that it takes. A large value is judged by `samples` of its parts.
    pub fn footprint(&self, samples: usize) -> usize {
        let boxed = match self.form() {
            Form::Packed(bytes) => return size_class(bytes.len()),
            Form::Boxed(boxed) => boxed,
        };
        let value = match &boxed.value {
            Value::String(bytes) | Value::Packed(_, bytes) => size_class(bytes.capacity()),
            Value::Large(large) => size_class(size_of_val(&**large)) + large.footprint(samples),
        };
        size_class(size_of::<Boxed>()) + size_class(boxed.key.len()) + value
    }

    /// One bit for snapshots, which tell by it whether they have saved the entry.
    #[inline]
    pub fn parity(&self) -> bool {
        match self.form() {
            Form::Packed(bytes) => bytes[0] & PARITY != 0,
            Form::Boxed(boxed) => boxed.parity,
        }
    }

    pub fn set_parity(&mut self, parity: bool) {
        match self.form_mut() {
            Form::Packed(bytes) => bytes[0] = bytes[0] & !PARITY | if parity { PARITY } else { 0 },
            Form::Boxed(boxed) => boxed.parity = parity,
        }
    }

    /// Replaces the value and the deadline, in place if they fit. Otherwise returns the old entry.
    #[inline]
    pub fn overwrite(
        &mut self,
        packing: Option<Packing>,
        new: &[u8],
        deadline: Option<UnixMillis>,
    ) -> Option<Entry> {
        if let Form::Packed(bytes) = self.form_mut()
            && let (_, start, size) = packed_offsets(header_of(bytes))
            && size - start == new.len()
            && bytes[0] & !(PARITY | EDITED | HAS_USAGE) == flags(packing, deadline)
        {
            bytes[0] &= !EDITED;
            bytes[start..].copy_from_slice(new);
            if deadline.is_some() {
                self.set_deadline(deadline);
            }
            return None;
        }
        let has_usage =
            if let Form::Packed(old) = self.form() { old[0] & HAS_USAGE } else { HAS_USAGE };
        Some(self.swap_in(Entry::build(has_usage, self.key(), packing, new, deadline)))
    }

    pub fn set_deadline(&mut self, deadline: Option<UnixMillis>) {
        match (self.form_mut(), deadline) {
            (Form::Boxed(boxed), _) => boxed.deadline = deadline,
            (Form::Packed(bytes), Some(deadline)) if bytes[0] & HAS_DEADLINE != 0 => {
                let start = deadline_offset(bytes[0]);
                bytes[start..][..DEADLINE_SIZE].copy_from_slice(&deadline.0.to_le_bytes());
            }
            (Form::Packed(packed), _) => {
                let ((packing, bytes), (key, value, _)) =
                    (flat(packed), packed_offsets(header_of(packed)));
                let kept = packed[0] & (EDITED | HAS_USAGE);
                let new = Entry::build(kept, &packed[key..value], packing, bytes, deadline);
                self.swap_in(new);
            }
        }
    }

    /// Changes the value. One that has outgrown `packed_limit` stays boxed, so that later edits do not
    /// copy it.
    pub fn edit<T>(&mut self, packed_limit: usize, edit: impl FnOnce(&mut Value) -> T) -> T {
        let mut value = match self.form_mut() {
            Form::Boxed(boxed) => {
                boxed.edited = true;
                return edit(&mut boxed.value);
            }
            Form::Packed(packed) => {
                let (packing, bytes) = flat(packed);
                let mut copy = Vec::with_capacity(bytes.len() + EDIT_ROOM);
                copy.extend_from_slice(bytes);
                owned(packing, copy)
            }
        };
        let (result, deadline) = (edit(&mut value), self.deadline());
        match value.borrow().flat().filter(|(_, bytes)| bytes.len() <= packed_limit) {
            Some((packing, bytes)) => drop(self.overwrite(packing, bytes, deadline)),
            None => drop(self.swap_in(Entry::boxed(self.key(), value, deadline))),
        }
        match self.form_mut() {
            Form::Packed(bytes) => bytes[0] |= EDITED,
            Form::Boxed(boxed) => boxed.edited = true,
        }
        result
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // SAFETY: each form is freed once, the way it was allocated.
        unsafe {
            match self.raw_form() {
                Form::Packed(bytes) => alloc::dealloc(bytes.cast(), packed_layout(bytes.len())),
                Form::Boxed(boxed) => drop(Box::from_raw(boxed)),
            }
        }
    }
}

/// Starts loading the cache lines of `start` and of the byte `distance` after it.
#[inline]
pub fn prefetch_span(start: *const u8, distance: usize) {
    prefetch(start);
    prefetch(start.wrapping_add(distance));
}

/// Hints that `address` will be read soon. It does nothing on other processors.
#[inline]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch accepts any address, and has no effect that a program can see.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly));
    }
}
