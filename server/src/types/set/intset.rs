//! Redis's intset: a width and a count (4 bytes each), then integers of that width, ascending. All are
//! little-endian. The width is 2, 4 or 8 bytes, and never narrows.

const HEADER_SIZE: usize = 8;

#[derive(Clone, Copy)]
pub struct IntSet<'a> {
    width: usize,
    integers: &'a [u8],
}

fn width_of(integer: i64) -> usize {
    match integer {
        -0x8000..0x8000 => 2,
        -0x8000_0000..0x8000_0000 => 4,
        _ => 8,
    }
}

impl<'a> IntSet<'a> {
    /// For bytes that this module made, or that [`Self::check`] accepted.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> IntSet<'a> {
        IntSet { width: bytes[0].into(), integers: &bytes[HEADER_SIZE..] }
    }

    pub fn check(bytes: &'a [u8]) -> Option<IntSet<'a>> {
        let (&[width @ (2 | 4 | 8), 0, 0, 0, a, b, c, d], integers) = bytes.split_first_chunk()?
        else {
            return None;
        };
        let size = u32::from_le_bytes([a, b, c, d]) as usize * usize::from(width);
        let set = IntSet::new(bytes);
        (integers.len() == size && set.iter().is_sorted_by(|a, b| a < b)).then_some(set)
    }

    #[inline]
    pub fn len(self) -> usize {
        self.integers.len() >> self.width.trailing_zeros()
    }

    #[inline]
    pub fn get(self, index: usize) -> i64 {
        match self.width {
            2 => i16::from_le_bytes(self.integers.as_chunks().0[index]).into(),
            4 => i32::from_le_bytes(self.integers.as_chunks().0[index]).into(),
            _ => i64::from_le_bytes(self.integers.as_chunks().0[index]),
        }
    }

    pub fn iter(self) -> impl Iterator<Item = i64> + Clone {
        (0..self.len()).map(move |index| self.get(index))
    }

    /// Its index, or the index that it would have.
    #[inline]
    pub fn search(self, wanted: i64) -> Result<usize, usize> {
        fn among<const WIDTH: usize>(
            integers: &[u8],
            wanted: i64,
            read: impl Fn([u8; WIDTH]) -> i64,
        ) -> Result<usize, usize> {
            integers.as_chunks().0.binary_search_by_key(&wanted, |&bytes| read(bytes))
        }
        match self.width {
            2 => among(self.integers, wanted, |bytes| i16::from_le_bytes(bytes).into()),
            4 => among(self.integers, wanted, |bytes| i32::from_le_bytes(bytes).into()),
            _ => among(self.integers, wanted, i64::from_le_bytes),
        }
    }
}

/// `integers` must be ascending.
pub fn build(integers: impl Iterator<Item = i64> + Clone) -> Vec<u8> {
    with_width(integers.clone().map(width_of).max().unwrap_or(2), integers)
}

fn with_width(width: usize, integers: impl Iterator<Item = i64>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(HEADER_SIZE + width * (integers.size_hint().0 + 1));
    bytes.extend_from_slice(&(width as u64).to_le_bytes());
    integers.for_each(|integer| bytes.extend_from_slice(&integer.to_le_bytes()[..width]));
    recount(&mut bytes);
    bytes
}

/// `index` must be where the integer belongs.
pub fn insert(bytes: &mut Vec<u8>, index: usize, integer: i64) {
    let width = width_of(integer).max(bytes[0].into());
    if width > bytes[0].into() {
        *bytes = with_width(width, IntSet::new(bytes).iter());
    }
    if bytes.capacity() < bytes.len() + width {
        // Doubling would leave a set that has stopped growing a third empty.
        bytes.reserve_exact(width + bytes.len() / 8);
    }
    let (at, end) = (HEADER_SIZE + index * width, bytes.len());
    bytes.resize(end + width, 0);
    bytes.copy_within(at..end, at + width);
    bytes[at..][..width].copy_from_slice(&integer.to_le_bytes()[..width]);
    recount(bytes);
}

pub fn remove(bytes: &mut Vec<u8>, index: usize) {
    let width = usize::from(bytes[0]);
    bytes.drain(HEADER_SIZE + index * width..HEADER_SIZE + (index + 1) * width);
    recount(bytes);
}

fn recount(bytes: &mut [u8]) {
    let len = IntSet::new(bytes).len() as u32;
    bytes[4..HEADER_SIZE].copy_from_slice(&len.to_le_bytes());
}
