//! Replies. A handler states what it means, and only this module knows how RESP2 and RESP3 differ.
//!
//! Writing consumes the [`Reply`] and yields [`Replied`], so a handler answers exactly once.
//! Aggregates count their own elements, so a header can never disagree with what follows it.

use crate::listpack::Element;
use crate::{double, growth};

/// More than a string's header and its line end take.
const BULK_FRAME: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

impl Protocol {
    pub fn version(self) -> i64 {
        match self {
            Protocol::Resp2 => 2,
            Protocol::Resp3 => 3,
        }
    }
}

/// The place where one reply, or one element of a reply, is written.
pub struct Reply<'a> {
    out: &'a mut Vec<u8>,
    protocol: Protocol,
}

/// Proof that a [`Reply`] was written.
pub struct Replied(());

impl<'a> Reply<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, protocol: Protocol) -> Reply<'a> {
        Reply { out, protocol }
    }

    /// For `HELLO`, which answers in the protocol that it switches to.
    pub fn in_protocol(self, protocol: Protocol) -> Reply<'a> {
        Reply { protocol, ..self }
    }

    #[inline]
    fn raw(self, bytes: &[u8]) -> Replied {
        self.out.extend_from_slice(bytes);
        Replied(())
    }

    /// Writes nothing, for a command whose answer is a closed connection.
    pub fn nothing(self) -> Replied {
        Replied(())
    }

    #[inline]
    pub fn ok(self) -> Replied {
        self.raw(b"+OK\r\n")
    }

    pub fn status(self, text: &str) -> Replied {
        self.line(b'+', text)
    }

    /// `text` starts with the error's code, such as `ERR`.
    pub fn error(self, text: &str) -> Replied {
        self.line(b'-', text)
    }

    /// Line breaks become spaces, since the text may quote a client.
    fn line(self, kind: u8, text: &str) -> Replied {
        self.out.push(kind);
        self.out.extend(text.bytes().map(|byte| if b"\r\n".contains(&byte) { b' ' } else { byte }));
        self.raw(b"\r\n")
    }

    #[inline]
    pub fn integer(self, value: i64) -> Replied {
        self.out.push(b':');
        self.out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
        self.raw(b"\r\n")
    }

    #[inline]
    pub fn count(self, count: usize) -> Replied {
        write_header(self.out, b':', count);
        Replied(())
    }

    #[inline]
    pub fn bulk(self, bytes: impl AsRef<[u8]>) -> Replied {
        write_bulk(self.out, bytes.as_ref());
        Replied(())
    }

    /// A listpack's element, as a string.
    #[inline]
    pub fn element(self, element: Element<'_>) -> Replied {
        element.with_bytes(|bytes| self.bulk(bytes))
    }

    #[inline]
    pub fn bulk_or_null(self, bytes: Option<impl AsRef<[u8]>>) -> Replied {
        match bytes {
            Some(bytes) => self.bulk(bytes),
            None => self.null(),
        }
    }

    /// A missing value.
    #[inline]
    pub fn null(self) -> Replied {
        self.by_protocol(b"$-1\r\n", b"_\r\n")
    }

    /// A missing aggregate.
    pub fn null_array(self) -> Replied {
        self.by_protocol(b"*-1\r\n", b"_\r\n")
    }

    /// A reply that is already encoded.
    #[inline]
    pub fn by_protocol(self, resp2: &[u8], resp3: &[u8]) -> Replied {
        match self.protocol {
            Protocol::Resp2 => self.raw(resp2),
            Protocol::Resp3 => self.raw(resp3),
        }
    }

    #[inline]
    pub fn double(self, value: f64) -> Replied {
        let text = double::Text::of(value);
        if self.protocol == Protocol::Resp2 {
            return self.bulk(text.as_bytes());
        }
        self.out.push(b',');
        self.out.extend_from_slice(text.as_bytes());
        self.raw(b"\r\n")
    }

    pub fn double_or_null(self, value: Option<f64>) -> Replied {
        match value {
            Some(value) => self.double(value),
            None => self.null(),
        }
    }

    /// A floating-point number that is already spelled out.
    pub fn double_text(self, text: &str) -> Replied {
        match self.protocol {
            Protocol::Resp2 => self.bulk(text),
            Protocol::Resp3 => self.line(b',', text),
        }
    }

    /// Text for people to read as it is, such as `INFO`'s.
    pub fn text(self, text: &str) -> Replied {
        if self.protocol == Protocol::Resp2 {
            return self.bulk(text);
        }
        write_header(self.out, b'=', text.len() + 4);
        self.out.extend_from_slice(b"txt:");
        self.out.extend_from_slice(text.as_bytes());
        self.raw(b"\r\n")
    }

    pub fn array(self, fill: impl FnOnce(&mut Items<'_>)) -> Replied {
        self.aggregate(b'*', 1, fill)
    }

    /// Starts an array whose elements the caller writes as replies of their own.
    pub fn array_header(self, count: usize) {
        write_header(self.out, b'*', count);
    }

    pub fn set(self, fill: impl FnOnce(&mut Items<'_>)) -> Replied {
        self.aggregate(b'~', 1, fill)
    }

    /// Something that RESP3 tells apart from the answers to commands, such as a message.
    #[inline]
    pub fn push(self, fill: impl FnOnce(&mut Items<'_>)) -> Replied {
        self.aggregate(b'>', 1, fill)
    }

    /// Whole replies, one after another, as `SUBSCRIBE` gives one for each channel.
    pub fn several(self, fill: impl FnOnce(&mut Items<'_>)) -> Replied {
        fill(&mut Items { out: self.out, protocol: self.protocol, count: 0 });
        Replied(())
    }

    /// `fill` writes keys and values in turn, usually through [`Items::field`].
    pub fn map(self, fill: impl FnOnce(&mut Items<'_>)) -> Replied {
        self.aggregate(b'%', 2, fill)
    }

    pub fn bulks(self, values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Replied {
        self.array(|items| {
            for value in values {
                items.item().bulk(value);
            }
        })
    }

    fn aggregate(self, resp3: u8, width: usize, fill: impl FnOnce(&mut Items<'_>)) -> Replied {
        let (kind, width) = match self.protocol {
            Protocol::Resp2 => (b'*', 1),
            Protocol::Resp3 => (resp3, width),
        };
        let digit = self.out.len() + 1;
        self.out.extend_from_slice(&[kind, b'0', b'\r', b'\n']);
        let mut items = Items { out: self.out, protocol: self.protocol, count: 0 };
        fill(&mut items);
        match items.count / width {
            count @ 0..10 => self.out[digit] += count as u8,
            count => {
                self.out.splice(digit..=digit, itoa::Buffer::new().format(count).bytes());
            }
        }
        Replied(())
    }
}

/// The elements of an aggregate.
pub struct Items<'a> {
    out: &'a mut Vec<u8>,
    protocol: Protocol,
    count: usize,
}

impl Items<'_> {
    #[inline]
    pub fn elements<'e>(&mut self, elements: impl IntoIterator<Item = Element<'e>>) {
        elements.into_iter().for_each(|element| _ = self.item().element(element));
    }

    #[inline]
    pub fn item(&mut self) -> Reply<'_> {
        self.count += 1;
        Reply::new(self.out, self.protocol)
    }

    /// Writes the first of a pair, such as a member, and returns the place for the second. RESP3 nests
    /// each pair in an array, and RESP2 lists them flat.
    #[inline]
    pub fn pair(&mut self, first: impl AsRef<[u8]>) -> Reply<'_> {
        if self.protocol == Protocol::Resp2 {
            return self.field(first);
        }
        self.out.extend_from_slice(b"*2\r\n");
        write_bulk(self.out, first.as_ref());
        self.item()
    }

    /// Writes a map's key and its value, which RESP2 nests in an array of their own.
    pub fn nested_field(
        &mut self,
        key: &[u8],
        value: impl FnOnce(Reply<'_>) -> Replied,
    ) -> Replied {
        match self.protocol {
            Protocol::Resp2 => self.item().array(|pair| {
                value(pair.field(key));
            }),
            Protocol::Resp3 => value(self.field(key)),
        }
    }

    /// Writes a map's key and returns the place for its value.
    pub fn field(&mut self, key: impl AsRef<[u8]>) -> Reply<'_> {
        self.item().bulk(key);
        self.item()
    }
}

#[inline]
pub(crate) fn write_header(out: &mut Vec<u8>, kind: u8, number: usize) {
    let digit = |value: usize| b'0' + value as u8;
    match number {
        0..10 => out.extend_from_slice(&[kind, digit(number), b'\r', b'\n']),
        10..100 => {
            out.extend_from_slice(&[kind, digit(number / 10), digit(number % 10), b'\r', b'\n']);
        }
        _ => {
            out.push(kind);
            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            out.extend_from_slice(b"\r\n");
        }
    }
}

#[inline]
pub(crate) fn write_bulk(out: &mut Vec<u8>, bytes: &[u8]) {
    let size = bytes.len() + BULK_FRAME;
    if out.capacity() - out.len() < size && !growth::make_room(out, size) {
        return;
    }
    // Room for the framing too, or the last two bytes would double a buffer that a large value fills.
    out.reserve(bytes.len() + 32);
    write_header(out, b'$', bytes.len());
    out.extend_from_slice(bytes);
    out.extend_from_slice(b"\r\n");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(protocol: Protocol, write: impl Fn(Reply<'_>) -> Replied) -> String {
        let mut out = vec![];
        write(Reply::new(&mut out, protocol));
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn aggregates_count_their_elements_in_each_protocol() {
        let write = |reply: Reply<'_>| {
            reply.map(|map| {
                map.field("a").bulks([""; 12]);
                map.field("b").null();
            })
        };
        let body = format!("$1\r\na\r\n*12\r\n{}$1\r\nb\r\n", "$0\r\n\r\n".repeat(12));
        assert_eq!(written(Protocol::Resp2, write), format!("*4\r\n{body}$-1\r\n"));
        assert_eq!(written(Protocol::Resp3, write), format!("%2\r\n{body}_\r\n"));
    }

    #[test]
    fn an_error_stays_on_one_line() {
        assert_eq!(
            written(Protocol::Resp2, |reply| reply.error("ERR a\r\n+OK")),
            "-ERR a  +OK\r\n"
        );
    }
}
