//! `rename-command`. A request gets its command's own name back as soon as it is parsed, so ACL rules,
//! the log and replicas never see another.

use std::collections::BTreeMap;

use slotraft_proto::request::Parser;

use crate::command::{CommandError, find, unknown_command};
use crate::config::Line;

/// The words, in lower case, that no longer mean what they would. `None` means no command.
#[derive(Clone, Default)]
pub struct Renames(BTreeMap<Vec<u8>, Option<&'static str>>);

impl Renames {
    pub(super) fn new(directives: &[Line]) -> Result<Renames, String> {
        let mut renames = Renames::default();
        for line in directives {
            let fail = |cause| line.error(format!("'rename-command': {cause}"));
            let [old, new] = &line.args[..] else { return Err(fail("takes two arguments")) };
            let (old, new) = (old.to_ascii_lowercase(), new.to_ascii_lowercase());
            let command = match renames.meaning(&old) {
                Some(command) => command,
                None if super::absent::is_absent(&old) => continue,
                None => return Err(fail("no such command")),
            };
            renames.0.insert(old, None);
            if renames.meaning(&new).is_some() {
                return Err(fail("the new name is taken"));
            } else if !new.is_empty() {
                renames.0.insert(new, Some(command));
            }
        }
        Ok(renames)
    }

    fn meaning(&self, word: &[u8]) -> Option<&'static str> {
        self.0.get(word).copied().unwrap_or_else(|| Some(find(word)?.name))
    }

    /// Gives one of the requests that `parser` found in `input` its command's own name, or none if it
    /// names no command.
    #[inline]
    pub fn undo(
        &self,
        parser: &mut Parser,
        index: usize,
        input: &[u8],
    ) -> Result<(), CommandError> {
        if self.0.is_empty() {
            return Ok(());
        }
        let request = parser.request(index, input);
        let renamed = self.0.iter().find(|(word, _)| word.eq_ignore_ascii_case(request.name()));
        let Some((_, own_name)) = renamed else { return Ok(()) };
        let outcome = own_name.map(drop).ok_or_else(|| unknown_command(request));
        parser.rename(index, input, own_name.unwrap_or_default().as_bytes());
        outcome
    }
}
