//! Requests: RESP arrays of bulk strings, and inline commands.
//!
//! [`Parser`] finds the requests in a buffer without copying them. It remembers its place in an
//! unfinished one, so time is linear however the bytes arrive, and it allocates only for arguments
//! that have arrived, never for what a header claims.

use crate::number::parse_i64;
use crate::reply::{write_bulk, write_header};
use crate::words;

const MAX_ARGS: i64 = i32::MAX as i64;
/// The longest inline command or length line.
const MAX_LINE: usize = 64 * 1024;
/// Above this, the parser's own buffers are given back once the request that grew them is done.
const KEPT_CAPACITY: usize = 4096;
/// The most arguments, and the longest, from a client that has yet to log in.
const UNAUTHENTICATED_LIMITS: (i64, usize) = (10, 16 * 1024);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("Protocol error: invalid multibulk length")]
    ArrayLength,
    #[error("Protocol error: invalid bulk length")]
    BulkLength,
    #[error("Protocol error: unauthenticated multibulk length")]
    UnauthenticatedArrayLength,
    #[error("Protocol error: unauthenticated bulk length")]
    UnauthenticatedBulkLength,
    #[error("Protocol error: expected '$', got '{}'", char::from(*.0))]
    NotBulk(u8),
    #[error("Protocol error: too big mbulk count string")]
    LongArrayLine,
    #[error("Protocol error: too big bulk count string")]
    LongBulkLine,
    #[error("Protocol error: too big inline request")]
    LongInline,
    #[error("Protocol error: unbalanced quotes in request")]
    UnbalancedQuotes,
}

/// Where an argument lies within its request.
#[derive(Clone, Copy, Debug)]
struct Span {
    start: usize,
    end: usize,
}

/// One request, with at least one argument: the command's name.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    encoded: &'a [u8],
    spans: &'a [Span],
}

impl<'a> Request<'a> {
    /// The number of arguments, the name included.
    #[inline]
    pub fn arg_count(&self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn arg(&self, index: usize) -> Option<&'a [u8]> {
        self.spans.get(index).map(|span| &self.encoded[span.start..span.end])
    }

    #[inline]
    pub fn name(&self) -> &'a [u8] {
        self.arg(0).unwrap_or_default()
    }

    pub fn args(&self) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone + use<'a> {
        let encoded = self.encoded;
        self.spans.iter().map(move |span| &encoded[span.start..span.end])
    }

    /// The request as a RESP array, even if it came inline.
    #[inline]
    pub fn encoded(&self) -> &'a [u8] {
        self.encoded
    }
}

/// A request that has outlived its buffer.
#[derive(Clone, Debug)]
pub struct OwnedRequest {
    encoded: Vec<u8>,
    spans: Vec<Span>,
}

impl OwnedRequest {
    pub fn new(args: &[impl AsRef<[u8]>]) -> OwnedRequest {
        let (mut encoded, mut spans) = (vec![], vec![]);
        encode_with_spans(&mut encoded, &mut spans, args);
        OwnedRequest { encoded, spans }
    }

    pub fn borrow(&self) -> Request<'_> {
        Request { encoded: &self.encoded, spans: &self.spans }
    }
}

impl From<Request<'_>> for OwnedRequest {
    fn from(request: Request<'_>) -> Self {
        OwnedRequest { encoded: request.encoded.to_vec(), spans: request.spans.to_vec() }
    }
}

/// Appends a request as a RESP array.
pub fn encode(out: &mut Vec<u8>, args: &[impl AsRef<[u8]>]) {
    write_header(out, b'*', args.len());
    for arg in args {
        write_bulk(out, arg.as_ref());
    }
}

fn encode_with_spans(out: &mut Vec<u8>, spans: &mut Vec<Span>, args: &[impl AsRef<[u8]>]) {
    let start = out.len();
    write_header(out, b'*', args.len());
    for arg in args.iter().map(AsRef::as_ref) {
        write_bulk(out, arg);
        let end = out.len() - start - 2;
        spans.push(Span { start: end - arg.len(), end });
    }
}

/// A whole request that the last `parse` found.
struct Found {
    /// Whether `bytes` lies in [`Parser::inline`] rather than in the input.
    inline: bool,
    bytes: Span,
    spans: Span,
}

/// An array whose last arguments have not arrived.
#[derive(Clone, Copy)]
struct Unfinished {
    read: usize,
    missing_args: usize,
}

pub struct Parser {
    max_bulk: usize,
    /// The most arguments, and the longest, that are taken now.
    limits: (i64, usize),
    found: Vec<Found>,
    /// Those of `found`, then those of `unfinished`.
    spans: Vec<Span>,
    /// Inline commands, rewritten as arrays.
    inline: Vec<u8>,
    unfinished: Option<Unfinished>,
}

impl Parser {
    pub fn new(max_bulk: usize) -> Parser {
        let limits = (MAX_ARGS, max_bulk);
        Parser { max_bulk, limits, found: vec![], spans: vec![], inline: vec![], unfinished: None }
    }

    pub fn set_max_bulk(&mut self, max_bulk: usize) {
        (self.max_bulk, self.limits) = (max_bulk, (MAX_ARGS, max_bulk));
    }

    /// Takes only small requests, or all again.
    #[inline]
    pub fn set_unauthenticated(&mut self, small: bool) {
        self.limits = if small { UNAUTHENTICATED_LIMITS } else { (MAX_ARGS, self.max_bulk) };
    }

    /// Finds up to `limit` requests and returns how many bytes they take. The next call's input must
    /// start with the bytes after those. An error is reported only once the requests before it are out.
    pub fn parse(&mut self, input: &[u8], limit: usize) -> Result<usize, ProtocolError> {
        self.forget_found();
        let mut taken = 0;
        while taken < input.len() && self.found.len() < limit {
            let first_span = self.found.last().map_or(0, |found| found.spans.end);
            let rest = &input[taken..];
            let (inline, inline_start) = (rest[0] != b'*', self.inline.len());
            let len = match if inline { self.read_inline(rest) } else { self.read_array(rest) } {
                Ok(Some(len)) => len,
                Ok(None) => break,
                Err(error) if self.found.is_empty() => return Err(error),
                Err(_) => {
                    self.spans.truncate(first_span);
                    break;
                }
            };
            // Empty lines and arrays get no answer.
            if self.spans.len() > first_span {
                let (start, end) =
                    if inline { (inline_start, self.inline.len()) } else { (taken, taken + len) };
                let spans = Span { start: first_span, end: self.spans.len() };
                self.found.push(Found { inline, bytes: Span { start, end }, spans });
            }
            taken += len;
        }
        Ok(taken)
    }

    /// The number of requests that the last `parse` found.
    #[inline]
    pub fn count(&self) -> usize {
        self.found.len()
    }

    /// About how much it has allocated.
    pub fn memory(&self) -> usize {
        self.spans.capacity() * size_of::<Span>() + self.inline.capacity()
    }

    /// One of them. `input` must be what was parsed.
    #[inline]
    pub fn request<'a>(&'a self, index: usize, input: &'a [u8]) -> Request<'a> {
        let Found { inline, bytes, spans } = &self.found[index];
        let source = if *inline { &self.inline } else { input };
        Request {
            encoded: &source[bytes.start..bytes.end],
            spans: &self.spans[spans.start..spans.end],
        }
    }

    /// Gives one of them another first argument.
    #[cold]
    pub fn rename(&mut self, index: usize, input: &[u8], name: &[u8]) {
        let mut args = Vec::from_iter(self.request(index, input).args());
        args[0] = name;
        let (renamed, found, start) =
            (OwnedRequest::new(&args), &mut self.found[index], self.inline.len());
        self.inline.extend(renamed.encoded);
        self.spans[found.spans.start..found.spans.end].copy_from_slice(&renamed.spans);
        (found.inline, found.bytes) = (true, Span { start, end: self.inline.len() });
    }

    fn forget_found(&mut self) {
        let Some(last) = self.found.last() else { return };
        self.spans.drain(..last.spans.end);
        self.found.clear();
        self.inline.clear();
        self.spans.shrink_to(KEPT_CAPACITY);
        self.inline.shrink_to(KEPT_CAPACITY);
    }

    #[inline]
    fn read_array(&mut self, input: &[u8]) -> Result<Option<usize>, ProtocolError> {
        use ProtocolError::*;
        let Unfinished { mut read, mut missing_args } = match self.unfinished.take() {
            Some(unfinished) => unfinished,
            None => match read_length(input, ArrayLength, LongArrayLine)? {
                None => return Ok(None),
                Some((count, _)) if count > self.limits.0 => {
                    return Err(if count > MAX_ARGS {
                        ArrayLength
                    } else {
                        UnauthenticatedArrayLength
                    });
                }
                Some((count, read)) => Unfinished { read, missing_args: count.max(0) as usize },
            },
        };
        while missing_args > 0 {
            let rest = &input[read..];
            let header = match rest.first() {
                None => None,
                Some(b'$') => read_length(rest, BulkLength, LongBulkLine)?,
                Some(&other) => return Err(NotBulk(other)),
            };
            match header {
                Some((len, _)) if len < 0 || len as usize > self.limits.1 => {
                    let is_invalid = len < 0 || len as usize > self.max_bulk;
                    return Err(if is_invalid { BulkLength } else { UnauthenticatedBulkLength });
                }
                Some((len, line)) if rest.len() - line >= len as usize + 2 => {
                    let (start, end) = (read + line, read + line + len as usize);
                    self.spans.push(Span { start, end });
                    (read, missing_args) = (end + 2, missing_args - 1);
                }
                _ => {
                    self.unfinished = Some(Unfinished { read, missing_args });
                    return Ok(None);
                }
            }
        }
        Ok(Some(read))
    }

    fn read_inline(&mut self, input: &[u8]) -> Result<Option<usize>, ProtocolError> {
        let Some(len) = find_line_end(b'\n', input, ProtocolError::LongInline)? else {
            return Ok(None);
        };
        let words = words::split(&input[..len]).map_err(|_| ProtocolError::UnbalancedQuotes)?;
        if !words.is_empty() {
            encode_with_spans(&mut self.inline, &mut self.spans, &words);
        }
        Ok(Some(len + 1))
    }
}

/// Reads a line such as `$12\r\n`, giving its number and its length.
#[inline(always)]
fn read_length(
    line: &[u8],
    invalid: ProtocolError,
    too_long: ProtocolError,
) -> Result<Option<(i64, usize)>, ProtocolError> {
    let digit = |byte: u8| i64::from(byte - b'0');
    match *line {
        [_, ones @ b'0'..=b'9', b'\r', b'\n', ..] => Ok(Some((digit(ones), 4))),
        [_, tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => {
            Ok(Some((digit(tens) * 10 + digit(ones), 5)))
        }
        _ => read_any_length(line, invalid, too_long),
    }
}

fn read_any_length(
    line: &[u8],
    invalid: ProtocolError,
    too_long: ProtocolError,
) -> Result<Option<(i64, usize)>, ProtocolError> {
    let Some(end) = find_line_end(b'\r', line, too_long)? else { return Ok(None) };
    match (parse_i64(&line[1..end]), line.get(end + 1)) {
        (_, None) => Ok(None),
        (Some(number), Some(b'\n')) => Ok(Some((number, end + 2))),
        _ => Err(invalid),
    }
}

fn find_line_end(
    end: u8,
    input: &[u8],
    too_long: ProtocolError,
) -> Result<Option<usize>, ProtocolError> {
    match memchr::memchr(end, &input[..input.len().min(MAX_LINE + 1)]) {
        None if input.len() > MAX_LINE => Err(too_long),
        found => Ok(found),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Parsed = (Vec<Vec<Vec<u8>>>, Option<ProtocolError>);

    /// Feeds `input` in pieces whose sizes `piece` picks.
    fn parse_in_pieces(input: &[u8], mut piece: impl FnMut() -> usize) -> Parsed {
        let (mut parser, mut requests) = (Parser::new(1000), vec![]);
        let (mut taken, mut arrived) = (0, 0);
        loop {
            let window = &input[taken..arrived];
            let len = match parser.parse(window, 3) {
                Ok(len) => len,
                Err(error) => return (requests, Some(error)),
            };
            for index in 0..parser.count() {
                let request = parser.request(index, window);
                let args = Vec::from_iter(request.args().map(<[u8]>::to_vec));
                let mut encoded = vec![];
                encode(&mut encoded, &args);
                assert_eq!(request.encoded(), encoded);
                requests.push(args);
            }
            taken += len;
            if len == 0 && arrived == input.len() {
                return (requests, None);
            }
            arrived = input.len().min(arrived + piece());
        }
    }

    #[test]
    fn any_split_of_the_input_gives_the_same_requests() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut input, mut expected) = (vec![], vec![]);
            for _ in 0..rng.usize(1..12) {
                let mut word = |_| Vec::from_iter((0..rng.usize(..130)).map(|_| rng.u8(..)));
                let args = Vec::from_iter((0..3).map(&mut word));
                if rng.bool() {
                    encode(&mut input, &args);
                } else {
                    let quoted = Vec::from_iter(args.iter().map(|arg| words::quote(arg)));
                    input.extend(format!("\r\n*0\r\n*-1\r\n{}\n", quoted.join(" ")).bytes());
                }
                expected.push(args);
            }
            let most = rng.usize(1..600);
            assert_eq!(parse_in_pieces(&input, || rng.usize(1..=most)), (expected, None));
        }
    }

    #[test]
    fn errors_follow_the_requests_before_them() {
        use ProtocolError::*;
        let long = "1".repeat(MAX_LINE + 1);
        for (bad, error) in [
            ("*x\r\n", ArrayLength),
            ("*2147483648\r\n", ArrayLength),
            ("*2\r\n$1\r\na\r\n:1\r\n", NotBulk(b':')),
            ("*1\r\n$-1\r\n", BulkLength),
            ("*1\r\n$01\r\n", BulkLength),
            ("*1\r\n$1001\r\n", BulkLength),
            ("get \"a\n", UnbalancedQuotes),
            (&long, LongInline),
            (&format!("*{long}"), LongArrayLine),
            (&format!("*1\r\n${long}"), LongBulkLine),
        ] {
            let parsed = parse_in_pieces(format!("PING\r\n{bad}").as_bytes(), || 1 << 20);
            assert_eq!(parsed, (vec![vec![b"PING".to_vec()]], Some(error)));
        }
    }

    #[test]
    fn a_claimed_size_allocates_nothing() {
        let mut parser = Parser::new(usize::MAX);
        assert_eq!(parser.parse(b"*2000000000\r\n$9000000000000000000\r\nab", 8), Ok(0));
        assert_eq!(parser.spans.capacity(), 0);
    }
}
