//! The manifest: which files make up the AOF, in order.

use std::fmt;

use crate::words;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub name: String,
    pub sequence: u64,
}

/// A snapshot, then the commands since.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Manifest {
    pub base: Option<Part>,
    pub increments: Vec<Part>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {0} does not name a file with its `seq` and `type`")]
pub struct ManifestError(usize);

impl Manifest {
    pub fn parse(text: &str) -> Result<Manifest, ManifestError> {
        let mut manifest = Manifest::default();
        for (line, number) in text.lines().zip(1..) {
            if line.starts_with('#') || line.trim().is_empty() {
                continue;
            }
            match parse_line(line) {
                Some((part, b'b')) if manifest.base.is_none() => manifest.base = Some(part),
                Some((part, b'i')) => manifest.increments.push(part),
                // History: a file that Redis was about to delete.
                Some((_, b'h')) => {}
                _ => return Err(ManifestError(number)),
            }
        }
        Ok(manifest)
    }

    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.base.iter().chain(&self.increments)
    }
}

fn parse_line(line: &str) -> Option<(Part, u8)> {
    let words = words::split(line.as_bytes()).ok()?;
    let field = |name: &str| {
        let pair = words.chunks_exact(2).find(|pair| pair[0] == name.as_bytes())?;
        str::from_utf8(&pair[1]).ok()
    };
    // A path would let a manifest reach, and later delete, files outside its folder.
    let name = field("file").filter(|name| !name.contains('/'))?.to_owned();
    Some((Part { name, sequence: field("seq")?.parse().ok()? }, field("type")?.bytes().next()?))
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let base = self.base.iter().map(|part| (part, 'b'));
        for (Part { name, sequence }, kind) in base.chain(self.increments.iter().map(|p| (p, 'i')))
        {
            let plain =
                name.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"'\\".contains(&byte));
            let name = if plain { name.clone() } else { words::quote(name.as_bytes()) };
            writeln!(f, "file {name} seq {sequence} type {kind}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_back_what_it_writes() {
        let text = "file a.1.base.rdb seq 1 type b\nfile \"my log.2.incr.aof\" seq 2 type i\n";
        let manifest = Manifest::parse(text).unwrap();
        assert_eq!(manifest.increments, [Part { name: "my log.2.incr.aof".into(), sequence: 2 }]);
        assert_eq!(manifest.to_string(), text);
    }

    #[test]
    fn names_the_line_that_is_wrong() {
        assert_eq!(Manifest::parse("# note\r\nfile ../x seq 1 type i\r\n"), Err(ManifestError(2)));
        assert_eq!(Manifest::parse("file x type i"), Err(ManifestError(1)));
    }
}
