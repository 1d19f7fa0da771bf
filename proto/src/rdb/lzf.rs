//! LZF, which Redis uses for strings in RDB files.

/// Replaces `out` with the expansion of `input`, or fails if that is not exactly `len` bytes.
/// `out` grows as bytes are produced, so a false `len` allocates nothing.
pub fn decompress(mut input: &[u8], len: usize, out: &mut Vec<u8>) -> Option<()> {
    out.clear();
    while let Some(control) = input.split_off_first().map(|&byte| usize::from(byte)) {
        if control < 32 {
            out.extend_from_slice(input.split_off(..=control)?);
        } else {
            let mut run = (control >> 5) + 2;
            if run == 9 {
                run += usize::from(*input.split_off_first()?);
            }
            let distance = ((control & 31) << 8 | usize::from(*input.split_off_first()?)) + 1;
            let start = out.len().checked_sub(distance)?;
            // Byte by byte, since a run may repeat its own output.
            for index in start..start + run {
                out.push(out[index]);
            }
        }
        if out.len() > len {
            return None;
        }
    }
    (out.len() == len).then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_literals_and_overlapping_runs() {
        let mut out = vec![];
        assert_eq!(decompress(&[1, b'a', b'b', 0xE0, 1, 1], 12, &mut out), Some(()));
        assert_eq!(out, b"abababababab");
        assert_eq!(decompress(&[1, b'a', b'b', 0xE0, 1, 1], 11, &mut out), None);
        assert_eq!(decompress(&[0, b'a', 0x20, 5], 4, &mut out), None);
    }
}
