//! Replies as a client reads them, in RESP2 or RESP3.
//!
//! Memory grows with what arrives and not with the lengths that are claimed, so something that is not a
//! server costs an error and no more.

use std::io::{BufRead, Read};

use anyhow::{Context, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

const MAX_LINE: u64 = 64 << 10;
const MAX_DEPTH: usize = 16;
const OK: &[u8] = b"+OK\r\n";

#[derive(Debug, PartialEq)]
pub enum Value {
    Null,
    /// The commonest reply, which costs no allocation.
    Ok,
    Integer(i64),
    Text(Vec<u8>),
    Error(String),
    Array(Vec<Value>),
    Map(Vec<(Value, Value)>),
}

impl Value {
    pub fn read(input: &mut impl BufRead) -> anyhow::Result<Value> {
        if input.fill_buf()?.starts_with(OK) {
            input.consume(OK.len());
            return Ok(Value::Ok);
        }
        read(input, 0)
    }

    /// Reads a map as a struct, an array as a list, and so on.
    pub fn decode<T: DeserializeOwned>(self) -> anyhow::Result<T> {
        serde_json::from_value(self.into_json()).context("its reply has an unexpected form")
    }

    /// Nothing, unless it is an array.
    pub fn into_items(self) -> Vec<Value> {
        if let Value::Array(items) = self { items } else { vec![] }
    }

    pub fn into_text(self) -> String {
        match self.into_json() {
            Json::String(text) => text,
            other => other.to_string(),
        }
    }

    fn into_json(self) -> Json {
        match self {
            Value::Null => Json::Null,
            Value::Ok => "OK".into(),
            Value::Integer(number) => number.into(),
            Value::Text(bytes) => String::from_utf8_lossy(&bytes).into(),
            Value::Error(text) => text.into(),
            Value::Array(items) => items.into_iter().map(Value::into_json).collect(),
            Value::Map(pairs) => {
                pairs.into_iter().map(|(key, value)| (key.into_text(), value.into_json())).collect()
            }
        }
    }
}

fn read(input: &mut impl BufRead, depth: usize) -> anyhow::Result<Value> {
    const FOREIGN: &str = "it does not speak Redis's protocol here";
    let mut line = vec![];
    input.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)?;
    ensure!(!line.is_empty(), "it closed the connection");
    let (kind, rest) = line.strip_suffix(b"\r\n").and_then(<[u8]>::split_first).context(FOREIGN)?;
    let text = String::from_utf8_lossy(rest);
    let length = || text.parse::<u64>().ok().filter(|_| depth < MAX_DEPTH).context(FOREIGN);
    let mut item = || read(input, depth + 1);
    Ok(match kind {
        b'_' => Value::Null,
        b'$' | b'*' if text == "-1" => Value::Null,
        b'+' if line == OK => Value::Ok,
        b'+' | b',' | b'(' => Value::Text(rest.into()),
        b'-' => Value::Error(text.into()),
        b':' => Value::Integer(text.parse().ok().context(FOREIGN)?),
        b'#' => Value::Integer((text == "t").into()),
        b'*' | b'~' => Value::Array((0..length()?).map(|_| item()).collect::<Result<_, _>>()?),
        b'%' => {
            let pairs = (0..length()?).map(|_| Ok((item()?, item()?)));
            Value::Map(pairs.collect::<anyhow::Result<_>>()?)
        }
        b'$' | b'=' => {
            let mut bytes = vec![];
            input.by_ref().take(length()?).read_to_end(&mut bytes)?;
            input.read_exact(&mut [0; 2]).context("it closed the connection")?;
            // A verbatim string starts with its format, such as `txt:`.
            bytes.drain(..if *kind == b'=' { bytes.len().min(4) } else { 0 });
            Value::Text(bytes)
        }
        _ => bail!(FOREIGN),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_replies_are_read_whole() {
        let mut input =
            &b"%2\r\n+a\r\n*2\r\n:-1\r\n_\r\n$1\r\nb\r\n=7\r\ntxt:x\r\n\r\n+next\r\n"[..];
        let read = Value::read(&mut input).unwrap().into_text();
        assert_eq!((&*read, input), (r#"{"a":[-1,null],"b":"x\r\n"}"#, &b"+next\r\n"[..]));
    }

    #[test]
    fn anything_else_is_an_error() {
        let deep = "*1\r\n".repeat(100_000);
        for bad in ["", "\r\n", "HTTP/1.1 400\r\n", "$99999999999\r\nab", "*99999999999\r\n", &deep]
        {
            assert!(Value::read(&mut bad.as_bytes()).is_err(), "{bad:.20}");
        }
    }
}
