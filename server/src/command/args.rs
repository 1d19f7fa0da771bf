//! A cursor over a command's arguments. It lends slices of the read buffer and allocates nothing.

use slotraft_proto::double;
use slotraft_proto::number::parse_i64;
use slotraft_proto::request::Request;

use super::CommandError;

#[derive(Clone)]
pub struct Args<'a> {
    request: Request<'a>,
    next: usize,
}

impl<'a> Args<'a> {
    /// The arguments from `first` on.
    #[inline]
    pub fn new(request: Request<'a>, first: usize) -> Args<'a> {
        Args { request, next: first }
    }

    /// The request's first word, as the client spelled it.
    pub fn command_name(&self) -> &'a [u8] {
        self.request.name()
    }

    /// For a subcommand that was given more arguments than it takes.
    pub fn too_many(&self) -> CommandError {
        let word = |index| String::from_utf8_lossy(self.request.arg(index).unwrap_or_default());
        let (container, subcommand) = (word(0).to_uppercase(), word(1));
        CommandError::general(format_args!(
            "unknown subcommand or wrong number of arguments for '{subcommand}'. \
             Try {container} HELP."
        ))
    }

    pub fn request(&self) -> Request<'a> {
        self.request
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The next argument. A missing one is a syntax error.
    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], CommandError> {
        self.next().ok_or(CommandError::SYNTAX)
    }

    #[inline]
    pub fn integer(&mut self) -> Result<i64, CommandError> {
        parse_i64(self.bytes()?).ok_or(CommandError::NOT_INTEGER)
    }

    #[inline]
    pub fn float(&mut self) -> Result<f64, CommandError> {
        double::parse(self.bytes()?).ok_or(CommandError::NOT_FLOAT)
    }

    /// Takes the next argument if it is `keyword`, in any case.
    #[inline]
    pub fn keyword(&mut self, keyword: &str) -> bool {
        let next = self.request.arg(self.next);
        let found = next.is_some_and(|arg| arg.eq_ignore_ascii_case(keyword.as_bytes()));
        self.next += usize::from(found);
        found
    }

    /// As [`Self::keyword`], and sets `flag` if it is.
    #[inline]
    pub fn flag(&mut self, keyword: &str, flag: &mut bool) -> bool {
        let found = self.keyword(keyword);
        *flag |= found;
        found
    }

    /// Takes the next argument if it is one of these keywords, and gives what it stands for.
    #[inline]
    pub fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(keyword, _)| self.keyword(keyword)).map(|&(_, meaning)| meaning)
    }

    /// Any argument that is left is a syntax error.
    pub fn end(&self) -> Result<(), CommandError> {
        if self.is_empty() { Ok(()) } else { Err(CommandError::SYNTAX) }
    }
}

impl<'a> Iterator for Args<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let arg = self.request.arg(self.next)?;
        self.next += 1;
        Some(arg)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.request.arg_count() - self.next;
        (len, Some(len))
    }
}

impl ExactSizeIterator for Args<'_> {}
