//! Data at rest, whoever wrote it: an RDB file, a single-file AOF or a multi-part one, read as a stream.
//!
//! Nothing here changes a file. As in Redis, the last file may end in an unfinished command or
//! transaction, which is left out with a warning. Any other fault is an error with its file and offset.

mod adopt;
mod replay;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use slotraft_proto::aof::{Commands, Manifest};
use slotraft_proto::rdb::{self, Reader};
use slotraft_proto::request::{OwnedRequest, Request};

pub(crate) use adopt::adopt;

pub struct Archive {
    /// Opened at once, so that a rewrite by a running server cannot take them away.
    files: Vec<(PathBuf, File)>,
}

pub enum Piece<'a, 'input> {
    /// Comes first, if at all, and must be read to its end.
    Snapshot(&'a mut Reader<'input>),
    /// `SELECT`, `MULTI` and `EXEC` are among them. Each file's commands start in database 0.
    Command(Request<'a>),
}

/// What a file that ended too early had after its last whole command.
#[derive(Debug, thiserror::Error)]
#[error("{} ends in {size} bytes of an unfinished command or transaction, at offset {offset}", path.display())]
pub struct TornTail {
    path: PathBuf,
    offset: u64,
    size: u64,
}

impl Archive {
    /// `path` is an RDB file, an AOF, a manifest, the manifest's folder, or a server's `dir`. Of a
    /// `dir`, it takes what Redis would under `appendonly yes`.
    pub fn open(path: &Path) -> anyhow::Result<Archive> {
        let path = if path.is_dir() { find_in(path)? } else { path.to_owned() };
        let paths = if is_manifest(&path) { parts(&path)? } else { vec![path] };
        let open = |path: PathBuf| {
            let file = File::open(&path).with_context(|| path.display().to_string())?;
            Ok((path, file))
        };
        let files = paths.into_iter().map(open).collect::<anyhow::Result<Vec<_>>>()?;
        // Two of our increments can overlap after a crash, which only start-up sorts out.
        if let Some((path, _)) = files.iter().filter(|(_, file)| is_our_increment(file)).nth(1) {
            bail!(
                "{} shows that slotraft has not finished a rewrite: let a server in that folder \
                 complete one (BGREWRITEAOF), or use its dump.rdb",
                path.display()
            );
        }
        Ok(Archive { files })
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|(path, _)| &**path)
    }

    pub fn size(&self) -> u64 {
        self.files.iter().filter_map(|(_, file)| file.metadata().ok()).map(|it| it.len()).sum()
    }

    /// Gives `take` each piece, and how many of [`Self::size`] bytes come before it.
    pub fn read(
        self,
        mut take: impl FnMut(Piece<'_, '_>, u64) -> anyhow::Result<()>,
    ) -> anyhow::Result<Option<TornTail>> {
        let (mut before, mut torn) = (0, None);
        for (index, (path, file)) in self.files.into_iter().enumerate() {
            if let Some(torn) = torn {
                bail!("{torn}, and is not the last file");
            } else if index > 0 {
                let select = OwnedRequest::new(&["SELECT", "0"]);
                take(Piece::Command(select.borrow()), before)?;
            }
            let read = read_file(file, index == 0, &mut |piece, at| take(piece, before + at));
            let (offset, size) = read.with_context(|| path.display().to_string())?;
            (before, torn) =
                (before + offset, (size > 0).then_some(TornTail { path, offset, size }));
        }
        Ok(torn)
    }
}

/// Returns where its last command ends, and how many bytes follow.
fn read_file(
    file: File,
    is_first: bool,
    take: &mut dyn FnMut(Piece<'_, '_>, u64) -> anyhow::Result<()>,
) -> anyhow::Result<(u64, u64)> {
    let mut file = BufReader::new(file);
    let (offset, rest): (_, Box<dyn Read>) = if is_first && rdb::is_start(file.fill_buf()?) {
        let mut snapshot = Reader::new(&mut file)?;
        take(Piece::Snapshot(&mut snapshot), 0)?;
        (snapshot.offset(), Box::new(snapshot.into_rest()))
    } else {
        (0, Box::new(file))
    };
    let mut commands = Commands::new(rest, offset);
    loop {
        let offset = commands.offset();
        let Some(command) = commands.next_command()? else {
            return Ok((commands.offset(), commands.dropped()));
        };
        take(Piece::Command(command), offset).with_context(|| format!("at offset {offset}"))?;
    }
}

/// Each opens with a mark.
fn is_our_increment(file: &File) -> bool {
    let mut start = [0; 2];
    file.read_exact_at(&mut start, 0).is_ok() && start == *b"#B"
}

fn is_manifest(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "manifest")
}

fn parts(manifest_path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let read = || anyhow::Ok(Manifest::parse(&fs::read_to_string(manifest_path)?)?);
    let manifest = read().with_context(|| manifest_path.display().to_string())?;
    Ok(manifest.parts().map(|part| manifest_path.with_file_name(&part.name)).collect())
}

fn find_in(folder: &Path) -> anyhow::Result<PathBuf> {
    for folder in [folder, &folder.join("appendonlydir")] {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let mut manifests = entries.map(|entry| entry.path()).filter(|path| is_manifest(path));
        match (manifests.next(), manifests.next()) {
            (Some(only), None) => return Ok(only),
            (None, _) => {}
            _ => bail!("{} holds several manifests: name one", folder.display()),
        }
    }
    let mut files = ["appendonly.aof", "dump.rdb"].map(|name| folder.join(name)).into_iter();
    files.find(|path| path.exists()).with_context(|| {
        format!("{} holds no AOF manifest, appendonly.aof or dump.rdb", folder.display())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn increments_of_ours_that_may_overlap_are_refused() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name, text| fs::write(folder.path().join(name), text).unwrap();
        write("log.manifest", "file one seq 1 type i\nfile two seq 2 type i\n");
        write("one", "#B1 ");
        write("two", "#TS:1\r\n");
        assert!(Archive::open(folder.path()).is_ok());
        write("two", "#B1 ");
        assert!(Archive::open(folder.path()).is_err_and(|it| it.to_string().contains("rewrite")));
    }
}
