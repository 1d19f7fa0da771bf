//! Function libraries. They are data: logged, in snapshots, and replaced as a whole on each change.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::flags::library_name;
use super::{Kind, Routine, interpreter};
use crate::command::CommandError;

/// What a library's code may take to declare its functions.
#[derive(Clone, Copy)]
pub struct Patience {
    pub time: Duration,
    pub memory: usize,
}

impl Patience {
    /// For code that has loaded before, perhaps on a faster machine. Only a forged file exhausts this.
    pub const AMPLE: Patience = Patience { time: Duration::from_secs(60), memory: usize::MAX };

    pub fn for_client(memory: usize) -> Patience {
        Patience { time: Duration::from_millis(500), memory }
    }
}

pub struct Library {
    pub name: String,
    pub source: Box<[u8]>,
    /// By their names in lower case.
    pub functions: BTreeMap<Vec<u8>, Function>,
}

pub struct Function {
    pub routine: Arc<Routine>,
    pub description: Option<Box<[u8]>>,
}

impl Library {
    /// Runs the code, to learn what it declares.
    pub fn new(source: &[u8], patience: Patience) -> Result<Library, CommandError> {
        let (name, mut functions) = (library_name(source)?, BTreeMap::new());
        interpreter::inspect_library(source, patience, |declared| {
            let routine =
                Arc::new(Routine::new(Kind::Function, declared.name, Some(declared.flags)));
            let description = declared.description.map(Box::from);
            functions.insert(declared.name.to_ascii_lowercase(), Function { routine, description });
        })?;
        match functions.is_empty() {
            true => Err(CommandError::fixed("ERR No functions registered")),
            false => Ok(Library { name, source: source.into(), functions }),
        }
    }
}

#[derive(Clone, Default)]
pub struct Libraries {
    by_name: BTreeMap<String, Arc<Library>>,
    by_function: HashMap<Vec<u8>, Arc<Library>>,
}

impl Libraries {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Library>> {
        self.by_name.values()
    }

    /// Each as `FUNCTION LOAD` takes it.
    pub fn sources(&self) -> impl Iterator<Item = &[u8]> {
        self.iter().map(|library| &*library.source)
    }

    pub fn function_count(&self) -> usize {
        self.by_function.len()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// `function` is in lower case.
    pub(super) fn declaring(&self, function: &[u8]) -> Option<&Arc<Library>> {
        self.by_function.get(function)
    }

    pub fn add(&mut self, library: Arc<Library>) -> Result<(), CommandError> {
        let taken = library.functions.iter().find(|(name, _)| self.by_function.contains_key(*name));
        let exists =
            |what, name| Err(CommandError::general(format_args!("{what} {name} already exists")));
        if self.contains(&library.name) {
            return exists("Library", &library.name);
        } else if let Some((_, function)) = taken {
            return exists("Function", &function.routine.name);
        }
        self.by_function
            .extend(library.functions.keys().map(|name| (name.clone(), library.clone())));
        self.by_name.insert(library.name.clone(), library);
        Ok(())
    }

    /// Returns whether there was such a library.
    pub fn remove(&mut self, name: &str) -> bool {
        let Some(library) = self.by_name.remove(name) else { return false };
        library.functions.keys().for_each(|function| _ = self.by_function.remove(function));
        true
    }

    /// Voids the compiled copies of the libraries that `successors` lacks.
    pub fn retire_for(&self, successors: &Libraries) {
        let is_kept = |it: &Arc<Library>| {
            successors.by_name.get(&it.name).is_some_and(|new| Arc::ptr_eq(new, it))
        };
        for library in self.iter().filter(|library| !is_kept(library)) {
            library.functions.values().for_each(|function| function.routine.retire());
        }
    }
}
