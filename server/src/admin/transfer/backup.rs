//! A backup: a folder with an RDB for each shard, and a manifest.
//!
//! The manifest is written last, once every file is on the disk and has been read back, so a folder that
//! has one is whole. Each file is exact as of one instant, and all are begun at once. A slot that changes
//! shards meanwhile could be in no file, so then there is no backup.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, bail, ensure};
use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};
use slotraft_proto::slot::{Slot, SlotSet};
use slotraft_proto::time::UnixMillis;
use xxhash_rust::xxh3::Xxh3;

use super::files::Input;
use super::site::{Access, Site};
use super::snapshot;
use crate::admin::client::Refused;
use crate::admin::console::{self, Progress, count};
use crate::admin::endpoint::Endpoint;
use crate::keyspace::now;
use crate::psync::Link;

const MANIFEST: &str = "backup.json";
const FORMAT: u32 = 1;
/// The end of the year 9999.
const LAST_TIME: i64 = 253_402_300_799_999;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    shards: Vec<Shard>,
}

#[derive(Serialize, Deserialize)]
struct Shard {
    file: String,
    node: String,
    slots: SlotSet,
    /// Its snapshot was cut between these two times.
    after: UnixMillis,
    before: UnixMillis,
    #[serde(flatten)]
    contents: Contents,
}

#[derive(Serialize, Deserialize, PartialEq, Eq)]
struct Contents {
    keys: u64,
    bytes: u64,
    xxh3: String,
}

pub fn is_backup(path: &Path) -> bool {
    [MANIFEST, &file_name(0)].iter().any(|name| path.join(name).exists())
}

fn file_name(shard: usize) -> String {
    format!("shard-{shard}.rdb")
}

pub fn make(site: &mut Site, folder: &Path) -> anyhow::Result<Manifest> {
    let is_free = fs::read_dir(folder).map_or(true, |mut entries| entries.next().is_none());
    ensure!(is_free, "{} is not empty, and a backup replaces nothing", folder.display());
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let shape = shape_of(site)?;
    let nodes = Vec::from_iter(
        shape.iter().filter_map(|slots| site.layout.owner(slots.iter().next()?)).cloned(),
    );
    let made = fetch_all(&site.access, &nodes, &shape, folder).and_then(|shards| {
        let is_steady = shape_of(site)? == shape;
        ensure!(is_steady, "slots moved while it was being made: try again when they have stopped");
        let manifest = Manifest { format: FORMAT, shards };
        let text = serde_json::to_string_pretty(&manifest)? + "\n";
        crate::config::replace_file(&folder.join(MANIFEST), text.as_bytes())?;
        File::open(folder.join(".."))?.sync_all()?;
        Ok(manifest)
    });
    if made.is_err() {
        let names = (0..nodes.len()).map(file_name).chain([MANIFEST.into()]);
        names.for_each(|name| _ = fs::remove_file(folder.join(name)));
    }
    made.context("there is no backup")
}

/// The slots of each shard, whichever node leads it.
fn shape_of(site: &mut Site) -> anyhow::Result<Vec<SlotSet>> {
    site.persist(|site| site.refresh().and_then(|()| site.layout.check_coverage()))?;
    if site.layout.is_cluster {
        // A node lists only the open slots that it has a part in.
        let listings = site.on_each(|site, node| site.call(node, &["CLUSTER", "NODES"]))?;
        for (node, listing) in listings {
            let is_open = listing.into_text().contains("->-");
            ensure!(!is_open, "{node} is moving a slot key by key: finish that first");
        }
    }
    let shards = site.layout.primaries.iter().map(|node| site.layout.slots_of(node));
    let mut shape = Vec::from_iter(shards.filter(|slots| !slots.is_empty()));
    shape.sort_by_key(|slots| slots.iter().next());
    Ok(shape)
}

fn fetch_all(
    access: &Access,
    nodes: &[Endpoint],
    shape: &[SlotSet],
    folder: &Path,
) -> anyhow::Result<Vec<Shard>> {
    let progress = &Progress::of_stream(format!("Saving {}", count(nodes.len(), "shard")));
    std::thread::scope(|scope| {
        let start = |(number, (node, slots)): (usize, (&Endpoint, &SlotSet))| {
            let (node, slots, file) = (node.clone(), slots.clone(), file_name(number));
            scope.spawn(move || {
                let (after, path) = (now(), folder.join(&file));
                let before = fetch(access, &node, &path, progress).context(node.to_string())?;
                let contents = read_back(&mut File::open(&path)?, &slots)
                    .with_context(|| path.display().to_string())?;
                Ok(Shard { file, node: node.to_string(), slots, after, before, contents })
            })
        };
        let fetches = Vec::from_iter(nodes.iter().zip(shape).enumerate().map(start));
        fetches.into_iter().map(|fetch| fetch.join().expect("a panic ends the process")).collect()
    })
}

/// Returns when the snapshot began to arrive.
fn fetch(
    access: &Access,
    node: &Endpoint,
    path: &Path,
    progress: &Progress,
) -> anyhow::Result<UnixMillis> {
    let mut client = access.login.open_plain(node)?;
    // This spares the node from keeping its later changes for us. One that does not know it does without.
    if let Err(error) = client.ask(&["REPLCONF", "rdb-only", "1"])
        && !error.is::<Refused>()
    {
        return Err(error);
    }
    let mut link = Link::new(client, 0, access.patience)?;
    link.start(None)?;
    link.snapshot_size()?;
    let begun = now();
    let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    let mut out = BufWriter::with_capacity(1 << 20, file);
    io::copy(&mut progress.counting(link.snapshot()), &mut out)?;
    out.flush()?;
    out.get_ref().sync_all()?;
    Ok(begun)
}

/// Reads a file as a restore would.
fn read_back(file: &mut File, slots: &SlotSet) -> anyhow::Result<Contents> {
    let (mut input, mut keys) = (Hashing { file, hash: Xxh3::new() }, 0);
    snapshot::inspect(&mut input, |item| {
        keys += u64::from(slots.contains(Slot::of_key(item.key)))
    })?;
    io::copy(&mut input, &mut io::sink())?;
    let xxh3 = format!("{:032x}", input.hash.digest128());
    Ok(Contents { keys, bytes: input.file.stream_position()?, xxh3 })
}

struct Hashing<'a> {
    file: &'a mut File,
    hash: Xxh3,
}

impl Read for Hashing<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let size = self.file.read(out)?;
        self.hash.update(&out[..size]);
        Ok(size)
    }
}

/// Reads all of a backup, and returns its files only if it is whole.
pub fn verify(folder: &Path) -> anyhow::Result<(Manifest, Vec<Input>)> {
    let open = || {
        let text =
            fs::read(folder.join(MANIFEST)).with_context(|| format!("cannot read {MANIFEST}"))?;
        let manifest: serde_json::Value = serde_json::from_slice(&text).context(MANIFEST)?;
        let format = &manifest["format"];
        ensure!(*format == FORMAT, "it has format {format}, and this version reads only {FORMAT}");
        let manifest: Manifest = serde_json::from_value(manifest).context(MANIFEST)?;
        let slots = Vec::from_iter(manifest.shards.iter().flat_map(|shard| shard.slots.iter()));
        let is_covered =
            slots.len() == Slot::all().len() && BTreeSet::from_iter(&slots).len() == slots.len();
        ensure!(is_covered, "its shards do not have every slot once");
        let inputs =
            manifest.shards.iter().map(|shard| shard.open(folder).context(shard.file.clone()));
        let inputs = inputs.collect::<anyhow::Result<_>>()?;
        Ok((manifest, inputs))
    };
    open().with_context(|| format!("{} is not a whole backup", folder.display()))
}

impl Shard {
    fn open(&self, folder: &Path) -> anyhow::Result<Input> {
        let path: PathBuf = folder.join(&self.file);
        let _progress = Progress::start(format!("Verifying {}", path.display()), None);
        let mut file = File::open(&path)?;
        if read_back(&mut file, &self.slots)? != self.contents {
            bail!("it is not the file that {MANIFEST} describes");
        }
        Ok(Input { path, file, slots: Some(self.slots.clone()) })
    }
}

impl std::fmt::Display for Manifest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let row = |Shard { file, node, slots, contents, .. }: &Shard| {
            let [keys, size] = [contents.keys.to_string(), HumanBytes(contents.bytes).to_string()];
            [file.clone(), node.clone(), slots.len().to_string(), keys, size]
        };
        let rows = self.shards.iter().map(row).collect();
        writeln!(f, "{}", console::table(["FILE", "FROM", "SLOTS", "KEYS", "SIZE"], rows))?;
        let after = self.shards.iter().map(|shard| shard.after.0).min().unwrap_or(0);
        let before = self.shards.iter().map(|shard| shard.before.0).max().unwrap_or(0);
        let time = UNIX_EPOCH + Duration::from_millis(after.clamp(0, LAST_TIME) as u64);
        let start = humantime::format_rfc3339_millis(time);
        write!(
            f,
            "It holds every write that was acknowledged before {start}.\n\
             Each shard is exact as of one instant in the {} ms after that.",
            before.saturating_sub(after)
        )
    }
}
