//! `DEBUG PROTOCOL`: one reply of each type, for testing a client's parser. Test suites expect these
//! very values.

use slotraft_proto::reply::Protocol;

use super::{at_once, text};
use crate::client::Client;
use crate::command::*;

const NEEDS_RESP3: CommandError = CommandError::fixed("ERR RESP2 is not supported by this command");

/// Each type's name and its sample in RESP2 and RESP3, with `;` for the end of a line.
#[rustfmt::skip]
const SAMPLES: &[(&str, &str, &str)] = &[
    ("string", "$11;Hello World;", "$11;Hello World;"),
    ("integer", ":12345;", ":12345;"),
    ("double", "$5;3.141;", ",3.141;"),
    ("bignum", "$37;1234567999999999999999999999999999999;", "(1234567999999999999999999999999999999;"),
    ("null", "$-1;", "_;"),
    ("array", "*3;:0;:1;:2;", "*3;:0;:1;:2;"),
    ("set", "*3;:0;:1;:2;", "~3;:0;:1;:2;"),
    ("map", "*6;:0;:0;:1;:1;:2;:0;", "%3;:0;#f;:1;#t;:2;#f;"),
    (
        "attrib",
        "$39;Some real reply following the attribute;",
        "|1;$14;key-popularity;*2;$7;key:123;:90;$39;Some real reply following the attribute;",
    ),
    ("push", "", "$40;Some real reply following the push reply;>2;$16;server-cpu-usage;:42;"),
    ("verbatim", "$25;This is a verbatim\nstring;", "=29;txt:This is a verbatim\nstring;"),
    ("true", ":1;", "#t;"),
    ("false", ":0;", "#f;"),
];

pub(super) fn sample<'a>(
    client: &'a mut Client,
    mut args: Args<'a>,
    reply: Reply<'a>,
) -> Pending<'a> {
    let wanted = text(&mut args);
    at_once(match SAMPLES.iter().find(|(name, ..)| name.eq_ignore_ascii_case(&wanted)) {
        Some((_, "", _)) if client.protocol == Protocol::Resp2 => Err(NEEDS_RESP3),
        Some((_, resp2, resp3)) => {
            let [resp2, resp3] = [resp2, resp3].map(|lines| lines.replace(';', "\r\n"));
            Ok(reply.by_protocol(resp2.as_bytes(), resp3.as_bytes()))
        }
        None => Err(CommandError::general(format_args!(
            "Wrong protocol type name. Please use one of the following: {}",
            Vec::from_iter(SAMPLES.iter().map(|(name, ..)| *name)).join("|")
        ))),
    })
}
