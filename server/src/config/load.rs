//! Reads `redis-server`'s command line and configuration files.
//!
//! Directives apply in order: the file, standard input, then the flags. The last value wins, except
//! that `save` rules add up. Loading changes nothing outside itself, not even the working
//! directory, so a rewrite can use it to learn what a file means.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use slotraft_proto::{glob, words};

use super::Settings;
use super::actions::Line;
use super::directive::{Directive, Values};
use super::error::{ConfigError, Place};

/// Deeper than any real set of files, so reaching it means a cycle.
const MAX_INCLUDE_DEPTH: usize = 16;

pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A directive's name followed by its arguments.
type Words = Vec<Vec<u8>>;

/// Applies the command line, and returns the values with the absolute path of the file, if any.
pub(super) fn load(
    mut args: Vec<String>,
    mut stdin: impl Read,
    working_dir: &Path,
) -> Result<(Values, Option<PathBuf>), ConfigError> {
    let place = Place::CommandLine;
    let mut loader = Loader::new(working_dir);

    let names_file = args.first().is_some_and(|arg| !arg.starts_with('-'));
    let file = names_file.then(|| working_dir.join(args.remove(0)));
    if let Some(file) = &file {
        loader.file(file, &place)?;
    }

    let dash = [0, args.len().saturating_sub(1)]
        .into_iter()
        .find(|&index| args.get(index).is_some_and(|arg| arg == "-"));
    if let Some(index) = dash {
        args.remove(index);
        let mut text = Vec::new();
        let read = stdin.read_to_end(&mut text);
        read.map_err(|error| place.error(format!("cannot read standard input: {error}")))?;
        loader.text(&text, Path::new("standard input"))?;
    }

    for flag in group_flags(args).map_err(|cause| place.error(cause))? {
        loader.directive(&flag, &place)?;
    }

    let config = loader.values.config_mut();
    config.check().map_err(|cause| Place::Combination.error(cause))?;
    if config.cluster_enabled {
        config.databases = config.cluster_databases;
    }
    Ok((loader.values, file))
}

impl Settings {
    /// As if the text had come from standard input.
    pub(crate) fn of_text(text: &[u8]) -> Result<Settings, ConfigError> {
        Settings::load_from(vec!["-".into()], text, PathBuf::from("."))
    }
}

/// Turns `--name value ...` into the words of a line. The shell has already done the unquoting.
fn group_flags(args: Vec<String>) -> Result<Vec<Words>, String> {
    let mut flags: Vec<Words> = Vec::new();
    for arg in args {
        // A flag's first value may itself start with dashes. Only `--save` can go without one.
        let needs_value = flags.last().is_some_and(
            |flag| matches!(flag.as_slice(), [name] if !name.eq_ignore_ascii_case(b"save")),
        );
        match (arg.strip_prefix("--"), flags.last_mut()) {
            // Container manifests often pass "--port 7000" as one argument.
            (Some(flag), _) if !needs_value => flags.push(split(flag.as_bytes())?),
            (_, Some(flag)) if !flag.is_empty() => flag.push(arg.into_bytes()),
            _ => return Err(format!("expected a --directive, found '{arg}'")),
        }
    }
    Ok(flags)
}

fn split(line: &[u8]) -> Result<Words, String> {
    words::split(line).map_err(|_| "unbalanced quotes".into())
}

/// The lines of a file, however its editor saved them.
pub fn lines_of<'a>(
    text: &'a [u8],
    path: &Path,
) -> impl Iterator<Item = Result<(Place, &'a [u8]), ConfigError>> {
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    text.split(|&byte| byte == b'\n').enumerate().map(|(index, line)| {
        let place = Place::Line(path.into(), index + 1);
        // UTF-16 is full of zeros, and a lone CR would hide directives inside a comment.
        if line.contains(&0) || line.trim_ascii().contains(&b'\r') {
            return Err(place.error("save the file as UTF-8, with LF or CRLF line ends"));
        }
        Ok((place, line))
    })
}

/// The words on a line of a file: none for a comment or a blank line.
pub(super) fn words_of(line: &[u8]) -> Result<Words, String> {
    let line = line.trim_ascii();
    if line.starts_with(b"#") { Ok(Vec::new()) } else { split(line) }
}

/// The values so far, and what the next directive's meaning depends on.
pub(super) struct Loader {
    pub values: Values,
    /// The first `save` replaces the default rules; later ones add to it.
    pub saw_save: bool,
    pub saw_dir: bool,
    include_depth: usize,
}

impl Loader {
    pub fn new(working_dir: &Path) -> Self {
        let mut values = Values::default();
        values.config_mut().dir = working_dir.into();
        Self { values, saw_save: false, saw_dir: false, include_depth: 0 }
    }

    fn file(&mut self, path: &Path, named_at: &Place) -> Result<(), ConfigError> {
        let text = fs::read(path).map_err(|error| named_at.error(cannot_read(path, &error)))?;
        self.text(&text, path)
    }

    /// Applies a file's contents. They are bytes because comments come in any encoding.
    pub fn text(&mut self, text: &[u8], path: &Path) -> Result<(), ConfigError> {
        for line in lines_of(text, path) {
            let (place, line) = line?;
            let words = words_of(line).map_err(|cause| place.error(cause))?;
            self.directive(&words, &place)?;
        }
        Ok(())
    }

    fn directive(&mut self, words: &[Vec<u8>], place: &Place) -> Result<(), ConfigError> {
        let Some((name, args)) = words.split_first() else { return Ok(()) };
        if name.eq_ignore_ascii_case(b"include") {
            return self.include(args, place);
        } else if name.eq_ignore_ascii_case(b"requirepass-env") {
            let password = only_argument(args).and_then(from_environment);
            let password =
                password.map_err(|cause| place.error(format!("'requirepass-env': {cause}")))?;
            return self.directive(&[b"requirepass".into(), password], place);
        } else if let Some(lines) = self.values.actions.lines_named(name) {
            lines.push(Line { place: place.clone(), args: args.into() });
            return Ok(());
        }
        let spelling = String::from_utf8_lossy(name);
        let directive = Directive::find(name)
            .ok_or_else(|| place.error(format!("unknown directive '{spelling}'")))?;
        self.assign(directive, args).map_err(|cause| place.error(format!("'{spelling}': {cause}")))
    }

    fn assign(&mut self, directive: Directive, args: &[Vec<u8>]) -> Result<(), String> {
        if let Directive::Honoured(setting) = directive
            && !(setting.is_list)()
        {
            only_argument(args)?;
        }
        let before = self.values.config.clone();
        self.values.write(directive, &args.join(&b' '))?;

        let config = self.values.config_mut();
        match directive.name() {
            "save" => {
                if self.saw_save && !config.save.is_empty() {
                    config.save = [before.save.as_slice(), &config.save].concat();
                }
                self.saw_save = true;
            }
            // Redis changes directory on the spot, so later relative paths start from here.
            "dir" => {
                config.dir = existing_folder(&before.dir.join(&config.dir))?;
                self.saw_dir = true;
            }
            _ => {}
        }
        Ok(())
    }

    fn include(&mut self, args: &[Vec<u8>], place: &Place) -> Result<(), ConfigError> {
        let fail = |cause: String| place.error(format!("'include': {cause}"));
        if self.include_depth == MAX_INCLUDE_DEPTH {
            return Err(fail("nested too deeply; does a file include itself?".into()));
        }
        let pattern = String::from_utf8_lossy(only_argument(args).map_err(fail)?);
        let paths = expand(&self.values.config.dir, Path::new(&*pattern)).map_err(fail)?;
        self.include_depth += 1;
        paths.iter().try_for_each(|path| self.file(path, place))?;
        self.include_depth -= 1;
        Ok(())
    }
}

fn only_argument(args: &[Vec<u8>]) -> Result<&[u8], String> {
    match args {
        [arg] => Ok(arg),
        [_, next, ..] if next.starts_with(b"#") => Err("a comment needs a line of its own".into()),
        _ => Err(format!("takes one argument, not {}", args.len())),
    }
}

/// An unset variable is an error, so that a misspelt name cannot leave a server without a password.
fn from_environment(name: &[u8]) -> Result<Vec<u8>, String> {
    let name = String::from_utf8_lossy(name);
    let value = std::env::var_os(&*name).ok_or_else(|| format!("{name} is not set"))?;
    Ok(value.into_encoded_bytes())
}

pub(super) fn existing_folder(path: &Path) -> Result<PathBuf, String> {
    match path.canonicalize() {
        Ok(folder) if folder.is_dir() => Ok(folder),
        Ok(_) => Err(format!("{} is not a folder", path.display())),
        Err(error) => Err(cannot_read(path, &error)),
    }
}

/// The paths that `pattern` names, in order. Wildcards may match nothing, as in an empty `conf.d`.
fn expand(base: &Path, pattern: &Path) -> Result<Vec<PathBuf>, String> {
    let mut paths = vec![base.to_path_buf()];
    let mut saw_wildcard = false;
    for part in pattern {
        let bytes = part.as_encoded_bytes();
        if has_wildcard(bytes) {
            saw_wildcard = true;
            let mut matches = Vec::new();
            for folder in paths.iter().filter(|path| path.is_dir()) {
                let entries = matching_entries(folder, bytes);
                matches.extend(entries.map_err(|error| cannot_read(folder, &error))?);
            }
            paths = matches;
        } else {
            paths.iter_mut().for_each(|path| path.push(part));
        }
    }
    paths.retain(|path| !saw_wildcard || path.exists());
    paths.sort();
    Ok(paths)
}

fn matching_entries(folder: &Path, pattern: &[u8]) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        // As in a shell, so that an editor's hidden copy is not loaded.
        let is_hidden = name.as_encoded_bytes().starts_with(b".") && !pattern.starts_with(b".");
        if !is_hidden && glob::matches(pattern, name.as_encoded_bytes()) {
            paths.push(folder.join(name));
        }
    }
    Ok(paths)
}

pub(super) fn has_wildcard(pattern: &[u8]) -> bool {
    pattern.iter().any(|byte| b"*?[".contains(byte))
}

fn cannot_read(path: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {error}", path.display())
}
