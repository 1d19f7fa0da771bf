//! `user` and `rename-command`: directives that add up instead of holding a value, and that `CONFIG`
//! therefore does not know. They are kept as they were written, for `crate::access` to interpret.

use slotraft_proto::words;

use super::error::Place;

#[derive(Clone, Debug, Default)]
pub struct Actions {
    pub users: Vec<Line>,
    pub renames: Vec<Line>,
}

/// The words after a directive's name.
pub type Arguments = Vec<Vec<u8>>;

#[derive(Clone, Debug)]
pub struct Line {
    pub place: Place,
    pub args: Arguments,
}

impl Line {
    pub fn error(&self, cause: impl Into<String>) -> String {
        self.place.error(cause).to_string()
    }
}

impl Actions {
    pub(super) fn lines_named(&mut self, name: &[u8]) -> Option<&mut Vec<Line>> {
        match &name.to_ascii_lowercase()[..] {
            b"user" => Some(&mut self.users),
            b"rename-command" => Some(&mut self.renames),
            _ => None,
        }
    }
}

pub(super) fn user_line(args: &Arguments) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"'".contains(byte);
    args.iter().fold("user".into(), |line, word| match word.iter().all(is_plain) {
        true => format!("{line} {}", String::from_utf8_lossy(word)),
        false => format!("{line} {}", words::quote(word)),
    })
}
