//! A small blocking client for RESP2 and RESP3.
//!
//! It shares no code with the server, so a mistake in the wire format cannot cancel itself out.
//! Fault tests expect connections to break, so I/O errors are returned; an error *reply* is a
//! [`Value`] like any other. After an I/O error the stream's position is unknown: connect again.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::str::FromStr;
use std::time::Duration;

use crate::Value;

/// Long enough for a loaded machine; a hung server fails its test instead of stalling the run.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Client {
    stream: BufReader<TcpStream>,
}

impl Client {
    /// Connects to a port on loopback. The connection speaks RESP2 until it is sent `HELLO 3`.
    pub fn connect(port: u16) -> io::Result<Self> {
        let address = (Ipv4Addr::LOCALHOST, port).into();
        Self::over(TcpStream::connect_timeout(&address, DEFAULT_TIMEOUT)?)
    }

    pub fn over(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let client = Self { stream: BufReader::new(stream) };
        client.set_timeout(DEFAULT_TIMEOUT)?;
        Ok(client)
    }

    /// Limits each read and write.
    pub fn set_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.stream.get_ref().set_read_timeout(Some(timeout))?;
        self.stream.get_ref().set_write_timeout(Some(timeout))
    }

    /// Sends a command and reads one reply.
    pub fn call(&mut self, command: &[impl AsRef<[u8]>]) -> io::Result<Value> {
        self.send(command)?;
        self.receive()
    }

    pub fn send(&mut self, command: &[impl AsRef<[u8]>]) -> io::Result<()> {
        self.send_raw(&encode(command))
    }

    pub fn send_raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes)
    }

    /// Reads one reply or push. A closed connection is [`ErrorKind::UnexpectedEof`].
    pub fn receive(&mut self) -> io::Result<Value> {
        read_value(&mut self.stream)
    }
}

/// A command as it goes on the wire. Join several for [`Client::send_raw`] to make a pipeline.
pub fn encode(command: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", command.len()).into_bytes();
    for argument in command {
        let argument = argument.as_ref();
        bytes.extend_from_slice(format!("${}\r\n", argument.len()).as_bytes());
        bytes.extend_from_slice(argument);
        bytes.extend_from_slice(b"\r\n");
    }
    bytes
}

pub fn read_value(input: &mut impl BufRead) -> io::Result<Value> {
    let line = read_line(input)?;
    let (kind, rest) = line.split_at_checked(1).ok_or_else(|| malformed(&line))?;
    Ok(match (kind, rest) {
        ("_", "") | ("$", "-1") => Value::Null,
        ("*", "-1") => Value::NullArray,
        ("#", "t") => Value::Boolean(true),
        ("#", "f") => Value::Boolean(false),
        ("+", _) => Value::Status(rest.into()),
        ("-", _) => Value::Error(rest.into()),
        (",", _) => Value::Double(rest.into()),
        ("(", _) => Value::BigNumber(rest.into()),
        (":", _) => Value::Integer(number(rest)?),
        ("$", _) => Value::Bulk(read_bulk(input, number(rest)?)?),
        ("=", _) => {
            let bulk = read_bulk(input, number(rest)?)?;
            let Some((format, [b':', text @ ..])) = bulk.split_at_checked(3) else {
                return Err(malformed(&line));
            };
            Value::Verbatim { format: String::from_utf8_lossy(format).into(), text: text.into() }
        }
        ("*", _) => Value::Array(read_items(input, number(rest)?)?),
        ("~", _) => Value::Set(read_items(input, number(rest)?)?),
        (">", _) => Value::Push(read_items(input, number(rest)?)?),
        ("%", _) => {
            let pairs =
                (0..number::<usize>(rest)?).map(|_| Ok((read_value(input)?, read_value(input)?)));
            Value::Map(pairs.collect::<io::Result<_>>()?)
        }
        _ => return Err(malformed(&line)),
    })
}

fn read_items(input: &mut impl BufRead, count: usize) -> io::Result<Vec<Value>> {
    (0..count).map(|_| read_value(input)).collect()
}

fn read_line(input: &mut impl BufRead) -> io::Result<String> {
    let mut bytes = Vec::new();
    input.read_until(b'\n', &mut bytes)?;
    if !bytes.ends_with(b"\n") {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    let line = String::from_utf8_lossy(&bytes);
    line.strip_suffix("\r\n").map(String::from).ok_or_else(|| malformed(&line))
}

fn read_bulk(input: &mut impl BufRead, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.by_ref().take(length).read_to_end(&mut bytes)?;
    match read_line(input)? {
        excess if excess.is_empty() => Ok(bytes),
        excess => Err(malformed(&excess)),
    }
}

fn number<T: FromStr>(digits: &str) -> io::Result<T> {
    digits.parse().map_err(|_| malformed(digits))
}

fn malformed(text: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("malformed reply at {text:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NESTED: &[u8] =
        b"%2\r\n+a\r\n*3\r\n:1\r\n$3\r\n\xff\r\n\r\n*-1\r\n,1.50\r\n~2\r\n#t\r\n=6\r\ntxt:hi\r\n";

    #[test]
    fn reads_nested_replies() {
        let value = read_value(&mut &*NESTED).unwrap();
        let shown =
            r#"{a: [1, "\xff\r\n", (nil array)], (double) 1.50: (set) [(true), (txt) "hi"]}"#;
        assert_eq!(value.to_string(), shown);
    }

    #[test]
    fn a_reply_cut_short_anywhere_is_an_early_end() {
        for length in 0..NESTED.len() {
            let error = read_value(&mut &NESTED[..length]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::UnexpectedEof, "cut at {length}");
        }
    }

    #[test]
    fn malformed_replies_are_refused() {
        for reply in ["+OK\n", "\r\n", "?\r\n", ":x\r\n", "$1\r\nab\r\n", "=2\r\nab\r\n"] {
            let error = read_value(&mut reply.as_bytes()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidData, "{reply:?}");
        }
    }
}
