//! HyperLogLog sketches, with the bytes and the estimates that Redis gives for the same elements.
//!
//! A sketch has 16,384 registers, which makes its standard error 0.81%. Its header is `HYLL`, the
//! encoding, three unused bytes and the last estimate (8 bytes, little-endian, the top bit set if it is
//! stale). The registers follow, [`sparse`] at first and then [`dense`], which takes 12,304 bytes in all.
//!
//! A sketch is a string that a client can overwrite, so nothing here trusts its bytes.

mod dense;
mod estimate;
mod sparse;

use estimate::Histogram;

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
/// The bits of a hash that are left to give a register its rank.
const RANK_BITS: u32 = 64 - INDEX_BITS;

const MAGIC: &[u8] = b"HYLL";
const ENCODING_AT: usize = 4;
const CACHE_AT: usize = 8;
const HEADER_SIZE: usize = 16;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
const STALE: u8 = 0x80;

/// A sketch of nothing.
pub const EMPTY: &[u8] = b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80\x7f\xff";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The header or the size is not a sketch's.
    NotASketch,
    /// The runs of a sparse sketch do not add up.
    Corrupt,
}

/// Bytes whose header has been checked.
#[derive(Clone, Copy)]
pub struct Sketch<'a>(&'a [u8]);

impl<'a> Sketch<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Result<Sketch<'a>, Fault> {
        let (header, body) = bytes.split_at_checked(HEADER_SIZE).ok_or(Fault::NotASketch)?;
        match (header.starts_with(MAGIC), header[ENCODING_AT], body.len()) {
            (true, SPARSE, _) | (true, DENSE, dense::SIZE) => Ok(Sketch(bytes)),
            _ => Err(Fault::NotASketch),
        }
    }

    #[inline]
    pub fn is_dense(self) -> bool {
        self.0[ENCODING_AT] == DENSE
    }

    /// The last estimate, unless the registers have changed since.
    #[inline]
    pub fn cached(self) -> Option<i64> {
        let cache = self.0[CACHE_AT..].first_chunk().copied().map(i64::from_le_bytes);
        cache.filter(|&count| count >= 0)
    }

    pub fn estimate(self) -> Result<i64, Fault> {
        let (body, mut histogram) = (&self.0[HEADER_SIZE..], Histogram::default());
        if self.is_dense() {
            dense::quads(body).for_each(|ranks| histogram.add_quad(ranks));
        } else {
            sparse::for_each_run(body, |span, rank| histogram.add(rank, span.len()))?;
        }
        Ok(histogram.estimate())
    }
}

/// A sketch to change.
pub struct SketchMut<'a> {
    bytes: &'a mut Vec<u8>,
    /// The size that it may grow to before it turns dense.
    max_sparse: usize,
}

impl<'a> SketchMut<'a> {
    #[inline]
    pub fn new(bytes: &'a mut Vec<u8>, max_sparse: usize) -> Result<SketchMut<'a>, Fault> {
        Sketch::new(bytes)?;
        Ok(SketchMut { bytes, max_sparse })
    }

    #[inline]
    pub fn is_dense(&self) -> bool {
        Sketch(self.bytes).is_dense()
    }

    /// Returns whether a register changed. An error changes nothing.
    #[inline]
    pub fn add(&mut self, element: &[u8]) -> Result<bool, Fault> {
        let hash = murmur_hash_64a(element);
        let rank = (hash >> INDEX_BITS | 1 << RANK_BITS).trailing_zeros() + 1;
        self.raise(hash as usize % REGISTERS, rank as u8)
    }

    /// Takes the registers of a union that it is part of. It turns dense if any other part was.
    pub fn absorb(&mut self, union: &Union) -> Result<(), Fault> {
        if union.has_dense_part {
            self.set_dense(union);
        } else {
            for (index, &rank) in union.ranks.iter().enumerate().filter(|&(_, &rank)| rank > 0) {
                self.raise(index, rank)?;
            }
        }
        self.bytes[HEADER_SIZE - 1] |= STALE;
        Ok(())
    }

    pub fn cache(&mut self, estimate: i64) {
        self.bytes[CACHE_AT..HEADER_SIZE].copy_from_slice(&estimate.to_le_bytes());
    }

    #[inline]
    fn raise(&mut self, index: usize, rank: u8) -> Result<bool, Fault> {
        let raised = if self.is_dense() {
            dense::raise(&mut self.bytes[HEADER_SIZE..], index, rank)
        } else if let Some(raised) = sparse::raise(self.bytes, index, rank, self.max_sparse)? {
            raised
        } else {
            let mut registers = Union::default();
            registers.include(Sketch(self.bytes))?;
            registers.ranks[index] = rank;
            self.set_dense(&registers);
            true
        };
        if raised {
            self.bytes[HEADER_SIZE - 1] |= STALE;
        }
        Ok(raised)
    }

    fn set_dense(&mut self, registers: &Union) {
        self.bytes.truncate(HEADER_SIZE);
        self.bytes[ENCODING_AT] = DENSE;
        self.bytes.reserve_exact(dense::SIZE);
        self.bytes.resize(HEADER_SIZE + dense::SIZE, 0);
        dense::pack(&registers.ranks, &mut self.bytes[HEADER_SIZE..]);
    }
}

/// The highest rank of each register among several sketches.
pub struct Union {
    ranks: [u8; REGISTERS],
    has_dense_part: bool,
}

impl Default for Union {
    fn default() -> Union {
        Union { ranks: [0; REGISTERS], has_dense_part: false }
    }
}

impl Union {
    pub fn include(&mut self, sketch: Sketch<'_>) -> Result<(), Fault> {
        let body = &sketch.0[HEADER_SIZE..];
        if !sketch.is_dense() {
            return sparse::for_each_run(body, |span, rank| {
                if rank > 0 {
                    self.ranks[span].iter_mut().for_each(|own| *own = rank.max(*own));
                }
            });
        }
        self.has_dense_part = true;
        // Unpacking first leaves a loop that the compiler turns into vector instructions.
        let mut ranks = [0; REGISTERS];
        ranks
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(dense::quads(body))
            .for_each(|(to, quad)| *to = quad);
        self.ranks.iter_mut().zip(&ranks).for_each(|(own, &rank)| *own = rank.max(*own));
        Ok(())
    }

    pub fn estimate(&self) -> i64 {
        let mut histogram = Histogram::default();
        self.ranks.as_chunks().0.iter().for_each(|&ranks| histogram.add_quad(ranks));
        histogram.estimate()
    }
}

/// Austin Appleby's MurmurHash64A, with Redis's seed.
#[inline]
fn murmur_hash_64a(bytes: &[u8]) -> u64 {
    const SEED: u64 = 0xADC8_3B19;
    let multiply = |value: u64| value.wrapping_mul(0xC6A4_A793_5BD1_E995);
    let fold = |value: u64| value ^ value >> 47;
    let (words, tail) = bytes.as_chunks();
    let mut hash = words.iter().fold(SEED ^ multiply(bytes.len() as u64), |hash, &word| {
        multiply(hash ^ multiply(fold(multiply(u64::from_le_bytes(word)))))
    });
    if !tail.is_empty() {
        hash = multiply(hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
    fold(multiply(fold(hash)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranks_of(bytes: &[u8]) -> Result<[u8; REGISTERS], Fault> {
        let mut union = Union::default();
        union.include(Sketch::new(bytes)?).map(|()| union.ranks)
    }

    #[test]
    fn both_encodings_agree_with_an_array() {
        let mut rng = fastrand::Rng::with_seed(5);
        // Narrow spans make neighbours, whose runs split and join.
        for (span, top_rank, max_sparse, ends_dense) in [
            (0..200, 3, 3000, false),
            (REGISTERS - 100..REGISTERS, 32, 3000, false),
            (0..REGISTERS, 8, 300, true),
            (REGISTERS - 100..REGISTERS, 51, 3000, true),
        ] {
            let (mut bytes, mut model) = (EMPTY.to_vec(), [0; REGISTERS]);
            let mut sketch = SketchMut::new(&mut bytes, max_sparse).unwrap();
            for _ in 0..2000 {
                let (index, rank) = (rng.usize(span.clone()), rng.u8(1..=top_rank));
                assert_eq!(sketch.raise(index, rank), Ok(rank > model[index]));
                model[index] = rank.max(model[index]);
            }
            assert_eq!(sketch.is_dense(), ends_dense);
            assert!(ranks_of(&bytes) == Ok(model));
        }
    }

    #[test]
    fn the_standard_error_is_below_one_percent() {
        const SKETCHES: u32 = 20;
        const ELEMENTS: u32 = 60_000;
        let squared_errors = (0..SKETCHES).map(|number| {
            let mut bytes = EMPTY.to_vec();
            let mut sketch = SketchMut::new(&mut bytes, 0).unwrap();
            for element in number * ELEMENTS..(number + 1) * ELEMENTS {
                sketch.add(&element.to_le_bytes()).unwrap();
            }
            (Sketch(&bytes).estimate().unwrap() as f64 / f64::from(ELEMENTS) - 1.0).powi(2)
        });
        let error = (squared_errors.sum::<f64>() / f64::from(SKETCHES)).sqrt();
        assert!(error < 0.01, "{error}");
    }

    #[test]
    fn a_fault_changes_nothing() {
        let (mut rng, mut faults) = (fastrand::Rng::with_seed(6), 0);
        for _ in 0..2000 {
            let mut bytes = EMPTY[..rng.usize(HEADER_SIZE..=EMPTY.len())].to_vec();
            bytes.extend((0..rng.usize(..6)).map(|_| rng.u8(..)));
            let before = bytes.clone();
            let (index, rank) = (rng.usize(..REGISTERS), rng.u8(1..40));
            if SketchMut::new(&mut bytes, 22).unwrap().raise(index, rank).is_err() {
                assert_eq!(bytes, before);
                assert_eq!(Sketch(&bytes).estimate(), Err(Fault::Corrupt));
                faults += 1;
            }
        }
        assert!(faults > 100);
    }
}
