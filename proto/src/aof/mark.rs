//! The annotation line that ends each batch of commands. Redis skips it as a comment.
//!
//! `#B1 <epoch> <end> <committed> <synced> <chain> <closes> <check>\r\n`, all in hexadecimal. `chain` covers
//! every command in the file so far. `check` covers the line alone, so a mark can be trusted even when
//! the bytes before it are damaged; it is salted so that no client can forge one inside a value.

use std::io::Write;

use crate::number::parse_i64;

const PREFIX: &str = "#B1 ";
/// The prefix, four 64-bit and two 32-bit numbers, a flag, their spaces and the line's end.
const MAX_LINE: usize = 4 + 4 * 17 + 2 * 9 + 2 + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub epoch: u64,
    /// The log's offset after this batch.
    pub end: u64,
    /// The offset that the writer knew to be committed.
    pub committed: u64,
    /// The offset that was already on the writer's disk.
    pub synced: u64,
    pub chain: u32,
    /// Whether it ends the file at a clean stop. Only another mark may follow one that does.
    pub closes: bool,
}

impl Mark {
    /// Extends a chain by a batch's commands.
    pub fn chain(previous: u32, commands: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(previous);
        hasher.update(commands);
        hasher.finalize()
    }

    pub fn write(&self, salt: u32, out: &mut Vec<u8>) {
        let Mark { epoch, end, committed, synced, chain, closes } = self;
        let start = out.len();
        write!(
            out,
            "{PREFIX}{epoch:x} {end:x} {committed:x} {synced:x} {chain:x} {}",
            u8::from(*closes)
        )
        .and_then(|()| write!(out, " {:x}\r\n", Mark::chain(salt, &out[start..])))
        .expect("a Vec takes any bytes");
    }

    /// Reads the mark that `input` starts with, and gives the length of its line.
    pub fn parse(salt: u32, input: &[u8]) -> Option<(Mark, usize)> {
        let len = memchr::memchr(b'\n', &input[..input.len().min(MAX_LINE)])? + 1;
        let line = str::from_utf8(&input[..len]).ok()?.strip_suffix("\r\n")?;
        let (checked, check) = line.rsplit_once(' ')?;
        if u32::from_str_radix(check, 16) != Ok(Mark::chain(salt, checked.as_bytes())) {
            return None;
        }
        let mut fields = checked.strip_prefix(PREFIX)?.split(' ');
        let mut next = || u64::from_str_radix(fields.next()?, 16).ok();
        let (epoch, end, committed, synced) = (next()?, next()?, next()?, next()?);
        Some((
            Mark {
                epoch,
                end,
                committed,
                synced,
                chain: next()?.try_into().ok()?,
                closes: next()? != 0,
            },
            len,
        ))
    }

    /// The version of the mark that `input` starts with, if that is later than this program's.
    pub fn later_version(input: &[u8]) -> Option<i64> {
        let rest = input[..input.len().min(MAX_LINE)].strip_prefix(b"#B")?;
        parse_i64(&rest[..memchr::memchr(b' ', rest)?]).filter(|&version| version > 1)
    }

    /// Every valid mark in `input`, whatever lies between them.
    pub fn search(salt: u32, input: &[u8]) -> impl Iterator<Item = Mark> + '_ {
        let starts = memchr::memmem::find_iter(input, PREFIX);
        starts.filter_map(move |start| Some(Mark::parse(salt, &input[start..])?.0))
    }
}

/// What a log file holds at some place.
#[derive(Debug, PartialEq, Eq)]
pub enum Chunk {
    /// A whole command of this many bytes.
    Command(usize),
    /// A mark, and the length of its line.
    Mark(Mark, usize),
    /// More input may complete it.
    Unfinished,
    Invalid,
}

pub fn next_chunk(salt: u32, input: &[u8]) -> Chunk {
    match input.first() {
        None => Chunk::Unfinished,
        Some(b'*') => command_len(input).map_or_else(|chunk| chunk, Chunk::Command),
        Some(_) => match Mark::parse(salt, input) {
            Some((mark, len)) => Chunk::Mark(mark, len),
            None if input.len() < MAX_LINE => Chunk::Unfinished,
            None => Chunk::Invalid,
        },
    }
}

fn command_len(input: &[u8]) -> Result<usize, Chunk> {
    let header = |kind: u8, start: usize| {
        let line = input.get(start..).ok_or(Chunk::Unfinished)?;
        let Some(end) = line.iter().take(22).position(|&byte| byte == b'\r') else {
            return Err(if line.len() < 22 { Chunk::Unfinished } else { Chunk::Invalid });
        };
        let number = line[..end].strip_prefix(&[kind]).and_then(parse_i64);
        let number = number.and_then(|number| usize::try_from(number).ok());
        Ok((number.ok_or(Chunk::Invalid)?, start + end + 2))
    };
    let (args, mut len) = header(b'*', 0)?;
    for _ in 0..args {
        let (bulk, start) = header(b'$', len)?;
        len = start + bulk + 2;
    }
    if len <= input.len() { Ok(len) } else { Err(Chunk::Unfinished) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WIDEST: Mark = Mark {
        epoch: u64::MAX,
        end: u64::MAX,
        committed: u64::MAX,
        synced: u64::MAX,
        chain: u32::MAX,
        closes: true,
    };

    #[test]
    fn a_mark_is_valid_only_whole_and_under_its_salt() {
        let mut line = vec![];
        WIDEST.write(7, &mut line);
        assert_eq!(next_chunk(7, &line), Chunk::Mark(WIDEST, line.len()));
        assert_eq!(Mark::parse(8, &line), None);
        for index in 0..line.len() {
            let mut changed = line.clone();
            changed[index] ^= 1;
            assert_eq!(Mark::parse(7, &changed), None);
            assert_eq!(next_chunk(7, &line[..index]), Chunk::Unfinished);
        }
    }

    #[test]
    fn a_command_is_skipped_whatever_its_values_hold() {
        let command = b"*2\r\n$3\r\nGET\r\n$6\r\n\r\n#B1 \r\n";
        assert_eq!(next_chunk(0, command), Chunk::Command(command.len()));
        assert!((0..command.len()).all(|len| next_chunk(0, &command[..len]) == Chunk::Unfinished));
        assert_eq!(next_chunk(0, b"*1\r\n:3\r\n"), Chunk::Invalid);
    }
}
