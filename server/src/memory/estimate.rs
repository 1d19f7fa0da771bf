//! Working out what a value takes, without walking all of it.

/// `.cargo/config.toml` halves jemalloc's least step between sizes, but `cargo install --git` does not read it.
const QUANTUM: usize = match option_env!("JEMALLOC_SYS_WITH_LG_QUANTUM") {
    Some(power) if matches!(power.as_bytes(), b"3") => 8,
    _ => 16,
};

/// What jemalloc sets aside for so many bytes: it has four sizes for each power of two, from 8 bytes to a
/// page apart. Pages of over 4 KB make this a little low for large values.
#[inline]
pub fn size_class(bytes: usize) -> usize {
    let least = if bytes <= 8 { 8 } else { QUANTUM };
    let mask = (1 << ((bytes | (4 * least)).ilog2() - 2).min(12)) - 1;
    (bytes + mask) & !mask
}

pub fn of_vec<T>(vec: &Vec<T>) -> usize {
    size_class(vec.capacity() * size_of::<T>())
}

/// The bytes of `total` elements, judged by the first `samples` of the parts that hold them. Each part
/// is its bytes and its number of elements.
pub fn extrapolate(
    parts: impl Iterator<Item = (usize, usize)>,
    samples: usize,
    total: usize,
) -> usize {
    let (bytes, seen) = parts.take(samples).fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    (bytes as u128 * total as u128 / seen.max(1) as u128) as usize
}
