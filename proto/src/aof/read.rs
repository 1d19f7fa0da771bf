//! Reading the commands of an AOF as a stream, as Redis does at start-up.
//!
//! Annotations are skipped. A command, or a transaction, is given only if it is whole. Memory is bounded
//! by the largest of those that is really there, never by a length that the input claims.

use std::io::Read;

use crate::rdb::ReadError;
use crate::request::{Parser, Request};

const READ_SIZE: usize = 128 << 10;

pub struct Commands<R> {
    input: R,
    parser: Parser,
    buffer: Vec<u8>,
    /// Where in the file `buffer` starts.
    buffer_offset: u64,
    /// Where in `buffer` the next command starts.
    start: usize,
    /// The bytes from there to the end of the transaction that is being given out.
    transaction_left: usize,
    dropped: u64,
}

enum Line {
    Annotation(usize),
    /// The parser holds it.
    Command(usize),
}

impl<R: Read> Commands<R> {
    /// `offset` is where in its file `input` starts.
    pub fn new(input: R, offset: u64) -> Commands<R> {
        let (parser, buffer, buffer_offset) = (Parser::new(usize::MAX), vec![], offset);
        Commands { input, parser, buffer, buffer_offset, start: 0, transaction_left: 0, dropped: 0 }
    }

    /// Where the commands that have been given end.
    pub fn offset(&self) -> u64 {
        self.buffer_offset + self.start as u64
    }

    /// After the last command: the size of the unfinished command or transaction that followed it.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    pub fn next_command(&mut self) -> Result<Option<Request<'_>>, ReadError> {
        loop {
            let size = match self.line(0)? {
                None => return Ok(None),
                Some(Line::Annotation(size)) => {
                    self.advance(size);
                    continue;
                }
                Some(Line::Command(size)) => size,
            };
            if self.transaction_left == 0 && self.is_named(0, b"multi") {
                let Some(whole) = self.measure_transaction(size)? else { return Ok(None) };
                self.transaction_left = whole;
                continue;
            }
            self.advance(size);
            return Ok(Some(self.parser.request(0, &self.buffer[self.start - size..])));
        }
    }

    fn advance(&mut self, size: usize) {
        self.start += size;
        self.transaction_left = self.transaction_left.saturating_sub(size);
    }

    fn is_named(&self, skipped: usize, name: &[u8]) -> bool {
        let command = self.parser.request(0, &self.buffer[self.start + skipped..]);
        command.name().eq_ignore_ascii_case(name)
    }

    fn measure_transaction(&mut self, mut whole: usize) -> Result<Option<usize>, ReadError> {
        loop {
            match self.line(whole)? {
                None => return Ok(None),
                Some(Line::Command(size)) if self.is_named(whole, b"exec") => {
                    return Ok(Some(whole + size));
                }
                Some(Line::Command(size) | Line::Annotation(size)) => whole += size,
            }
        }
    }

    /// What follows the next `skipped` bytes, or `None` if the input ends first.
    fn line(&mut self, skipped: usize) -> Result<Option<Line>, ReadError> {
        loop {
            let (rest, offset) = (&self.buffer[self.start + skipped..], self.offset());
            let invalid = |cause: &str| ReadError::new(offset + skipped as u64, cause);
            match rest {
                [b'#', ..] => {
                    if let Some(end) = memchr::memchr(b'\n', rest) {
                        return Ok(Some(Line::Annotation(end + 1)));
                    }
                }
                [b'*'] | [b'*', b'1'..=b'9', ..] => {
                    match self.parser.parse(rest, 1).map_err(|error| invalid(&error.to_string()))? {
                        0 => {}
                        size if rest[..size].ends_with(b"\r\n") => {
                            return Ok(Some(Line::Command(size)));
                        }
                        _ => return Err(invalid("a command does not end where it should")),
                    }
                }
                // A file system can leave zeros at the end of a file after a power cut.
                _ if rest.iter().all(|&byte| byte == 0) => {}
                _ => return Err(invalid("not the start of a command")),
            }
            if !self.read_more()? {
                self.dropped = (self.buffer.len() - self.start) as u64;
                return Ok(None);
            }
        }
    }

    fn read_more(&mut self) -> Result<bool, ReadError> {
        self.buffer_offset = self.offset();
        self.buffer.drain(..std::mem::take(&mut self.start));
        // Doubling keeps the searches through one long line linear in all.
        let mut more = self.input.by_ref().take(self.buffer.len().max(READ_SIZE) as u64);
        match more.read_to_end(&mut self.buffer) {
            Ok(size) => Ok(size > 0),
            Err(error) => Err(ReadError::new(self.offset(), error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::request::encode;

    /// The commands' names, and the bytes dropped.
    fn read(file: &[u8]) -> Result<(String, u64), ReadError> {
        let (mut commands, mut names) = (Commands::new(file, 0), vec![]);
        while let Some(command) = commands.next_command()? {
            names.push(command.name().escape_ascii().to_string());
        }
        Ok((names.join(" "), commands.dropped()))
    }

    #[test]
    fn a_cut_file_gives_its_whole_commands_and_transactions() {
        let mut file = vec![];
        encode(&mut file, &["SET", "a", "#\r\n*1\r\n"]);
        let first = file.len();
        encode(&mut file, &["multi"]);
        file.extend(b"#TS:1700000000\r\n");
        encode(&mut file, &["DEL", "a"]);
        encode(&mut file, &["EXEC"]);
        assert_eq!(read(&file).unwrap(), ("SET multi DEL EXEC".into(), 0));
        for len in 0..file.len() {
            let (names, kept) = if len < first { ("", 0) } else { ("SET", first) };
            assert_eq!(read(&file[..len]).unwrap(), (names.into(), (len - kept) as u64));
        }
    }

    #[test]
    fn a_transaction_may_be_longer_than_a_read() {
        let (mut file, value) = (vec![], "x".repeat(3 * READ_SIZE));
        for command in [&["MULTI"][..], &["SET", "a", &value], &["EXEC"], &["DEL", "a"]] {
            encode(&mut file, command);
        }
        assert_eq!(read(&file).unwrap(), ("MULTI SET EXEC DEL".into(), 0));
    }

    #[test]
    fn only_zeros_may_follow_the_last_command() {
        let after = |tail: &[u8]| read(&[b"*1\r\n$1\r\na\r\n", tail].concat());
        assert_eq!(after(b"\0\0\0").unwrap(), ("a".into(), 3));
        for tail in [&b"\0\0*"[..], b"PING\r\n", b"*0\r\n", b"*1\r\n:1\r\n", b"*1\r\n$1\r\nabc"] {
            assert_eq!(after(tail).unwrap_err().offset, 11, "{}", tail.escape_ascii());
        }
    }
}
