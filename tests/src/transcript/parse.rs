//! Reads a transcript's text. A line that could have no effect is an error, so that a slip of the
//! pen cannot weaken a test unnoticed.

use super::{Answer, Expected, Failure, Peer, Protocol, Step, Transcript};

pub fn parse(text: &str) -> Result<Transcript, Failure> {
    let mut transcript = Transcript::default();
    for (line, text) in (1..).zip(text.lines()) {
        parse_line(&mut transcript, line, text.trim_end())
            .map_err(|message| Failure { line, message: message.into() })?;
    }
    for step in &transcript.steps {
        if step.explained != step.answers.iter().any(|answer| answer.peer.is_some()) {
            let message = "`redis:`, `slotraft:` and `because:` go together".into();
            return Err(Failure { line: step.line, message });
        }
    }
    if transcript.steps.is_empty() {
        return Err(Failure { line: 1, message: "the transcript has no commands".into() });
    }
    Ok(transcript)
}

fn parse_line(transcript: &mut Transcript, line: usize, text: &str) -> Result<(), &'static str> {
    if text.is_empty() || text.starts_with('#') {
        return Ok(());
    }
    if let Some(step) = parse_step(line, text)? {
        transcript.steps.push(step);
        return Ok(());
    }
    match (transcript.steps.last_mut(), text.split_once(": ")) {
        (None, Some(("flags", flags))) => {
            let words = split_words(flags)?;
            transcript.flags.extend(words.iter().map(|word| String::from_utf8_lossy(word).into()));
        }
        (None, Some(("redis-arch", arch))) => transcript.redis_arch = Some(arch.into()),
        (None, _) => return Err("expected a command, `flags:` or `redis-arch:`"),
        (Some(step), Some(("because", _))) => step.explained = true,
        (Some(step), _) => add_answer(step, parse_answer(line, text))?,
    }
    Ok(())
}

/// `None` if the line does not begin with a prompt.
fn parse_step(line: usize, text: &str) -> Result<Option<Step>, &'static str> {
    let (first, rest) = text.split_once(' ').unwrap_or((text, ""));
    let prompt = first.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric());
    let reads = match (prompt, rest.is_empty()) {
        (">", false) | ("<", true) => true,
        (">>", false) => false,
        (">" | ">>" | "<", _) => return Err("`>` and `>>` take a command, and `<` takes none"),
        _ => return Ok(None),
    };
    Ok(Some(Step {
        line,
        text: text.into(),
        connection: first[..first.len() - prompt.len()].into(),
        command: split_words(rest)?,
        reads,
        answers: Vec::new(),
        explained: false,
    }))
}

fn parse_answer(line: usize, text: &str) -> Answer {
    let labelled = |(label, rest): (&str, &str)| {
        let mut answer =
            Answer { line, peer: None, protocol: None, expected: Expected::parse(rest) };
        for word in label.split(' ') {
            match word {
                "redis" => answer.peer = Some(Peer::Redis),
                "slotraft" => answer.peer = Some(Peer::Slotraft),
                "resp2" => answer.protocol = Some(Protocol::Resp2),
                "resp3" => answer.protocol = Some(Protocol::Resp3),
                _ => return None,
            }
        }
        Some(answer)
    };
    let plain = Answer { line, peer: None, protocol: None, expected: Expected::parse(text) };
    text.split_once(": ").and_then(labelled).unwrap_or(plain)
}

fn add_answer(step: &mut Step, answer: Answer) -> Result<(), &'static str> {
    if !step.reads {
        return Err("`>>` reads no reply; read it later with `<`");
    }
    if answer.expected.eventually && step.command.is_empty() {
        return Err("`eventually` needs a command to repeat");
    }
    for peer in [Peer::Slotraft, Peer::Redis] {
        for protocol in Protocol::BOTH {
            if answer.holds_for(peer, protocol) && step.expected(peer, protocol).is_some() {
                return Err("the command above already has its reply");
            }
        }
    }
    step.answers.push(answer);
    Ok(())
}

/// Splits at spaces. A word in double quotes may hold spaces and the escapes that replies use.
fn split_words(text: &str) -> Result<Vec<Vec<u8>>, &'static str> {
    let mut words = Vec::new();
    let mut bytes = text.bytes();
    while let Some(first) = bytes.next() {
        match first {
            b' ' => {}
            b'"' => words.push(unquote(&mut bytes).ok_or("a bad escape or a misplaced quote")?),
            _ => {
                let rest = bytes.by_ref().take_while(|byte| *byte != b' ');
                words.push([first].into_iter().chain(rest).collect());
            }
        }
    }
    Ok(words)
}

/// Reads the rest of a quoted word, and the space after it.
fn unquote(bytes: &mut impl Iterator<Item = u8>) -> Option<Vec<u8>> {
    let mut word = Vec::new();
    loop {
        word.push(match bytes.next()? {
            b'"' => return bytes.next().is_none_or(|next| next == b' ').then_some(word),
            b'\\' => match bytes.next()? {
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                b'x' => {
                    u8::from_str_radix(str::from_utf8(&[bytes.next()?, bytes.next()?]).ok()?, 16)
                        .ok()?
                }
                byte @ (b'"' | b'\\') => byte,
                _ => return None,
            },
            byte => byte,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_words_hold_any_bytes() {
        let words = split_words(r#"a\*  "" "b c\"\\\r\n\xff""#).unwrap();
        assert_eq!(words, [&b"a\\*"[..], b"", b"b c\"\\\r\n\xff"]);
    }

    #[test]
    fn slips_are_reported_with_their_line() {
        for (text, line) in [
            ("# Nothing.", 1),
            ("OK\n> PING", 1),
            ("> PING\nPONG\nPING", 3),
            ("> PING\nPONG\nresp3: PONG", 3),
            ("a>> PING\nPONG", 2),
            ("a<\neventually PONG", 2),
            ("\n> PING\nredis: PONG\nslotraft: PANG", 2),
            ("> ECHO \"a", 1),
            ("> ECHO \"a\"b", 1),
        ] {
            assert_eq!(parse(text).err().map(|failure| failure.line), Some(line), "{text}");
        }
    }
}
