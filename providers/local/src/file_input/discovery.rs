//! Matches the files on disk with the tails that are known, through renames, copies and deletions.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::time::Duration;

use super::checkpoint::Fingerprint;
use super::listing::{Found, Glob, Location, Neighbours};
use super::tail::{Condition, Tail};
use crate::file_io::{Inode, end_of_whole_lines};

/// The files written last are held open, so that they can be finished after they are deleted.
const MAX_OPEN_FILES: usize = 256;
/// How long a file that was deleted, or renamed out of sight, is watched after its last write.
const LINGER: Duration = Duration::from_secs(60);

/// How files that have no position yet are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Newcomers {
    Whole,
    /// Rotations that the glob does not match are from before this input's time.
    WholeUnlessRotated,
    AtTheirEnd,
    Ignored,
}

/// Brings `tails` up to date, and returns whether there are new ones.
pub fn scan(tails: &mut Vec<Tail>, glob: &Glob, newcomers: Newcomers) -> bool {
    let mut unknown = list(glob, tails);
    let mut neighbours = Neighbours::default();
    for tail in tails.iter_mut().filter(|tail| tail.condition == Condition::Intact) {
        locate(tail, glob, &mut unknown, &mut neighbours);
    }
    tails.retain(|tail| tail.condition != Condition::Gone || !tail.is_delivered());
    if tails.iter().any(|tail| tail.condition == Condition::Truncated) {
        // The copy was made before the truncation, which may have come after the listing.
        unknown = list(glob, tails);
        find_copies(tails, &mut unknown);
    }

    let known = tails.len();
    let mut unknown: Vec<_> = unknown.into_values().filter(|_| newcomers != Newcomers::Ignored).collect();
    unknown.sort_by_key(|found| found.location.is_rotated());
    for found in unknown {
        let is_copy = |original: &Tail| original.location.path == found.location.name && may_be_copy(&found, original);
        if !(found.location.is_rotated() && tails.iter().any(is_copy)) {
            tails.push(admit(found, newcomers));
        }
    }

    tails.sort_by_key(|tail| Reverse(tail.modified));
    for (rank, tail) in tails.iter_mut().enumerate() {
        tail.keep_open(rank < MAX_OPEN_FILES && tail.condition != Condition::Gone);
    }
    tails.sort_by_cached_key(|tail| (tail.location.name.clone(), tail.age_rank()));
    tails.len() > known
}

/// A listing that overlaps a chain of renames may miss a file, so one that brings news is made
/// again until two agree.
fn list(glob: &Glob, tails: &[Tail]) -> HashMap<Inode, Found> {
    const ATTEMPTS: usize = 4;
    let mut expected: HashSet<_> = tails.iter().map(|tail| tail.inode).collect();
    let mut found = glob.list();
    for _ in 1..ATTEMPTS {
        let inodes = found.keys().copied().collect();
        if inodes == expected {
            break;
        }
        (expected, found) = (inodes, glob.list());
    }
    found
}

/// Finds the tail's file by its inode, and takes it out of `unknown`.
fn locate(tail: &mut Tail, glob: &Glob, unknown: &mut HashMap<Inode, Found>, neighbours: &mut Neighbours) {
    if !unknown.contains_key(&tail.inode) && tail.open_metadata().is_none() {
        // A device may be given another number each time it is mounted.
        let inode = tail.location.path.metadata().map(|metadata| Inode::of(&metadata));
        tail.inode = inode.ok().filter(|inode| inode.number == tail.inode.number).unwrap_or(tail.inode);
    }
    if let Some(found) = unknown.remove(&tail.inode) {
        tail.follow_to(found.location);
        return tail.observe(&found.metadata);
    }
    tail.location.is_matched = false;
    let metadata = tail.open_metadata().or_else(|| {
        let (path, metadata) = neighbours.of(&tail.location.path).get(&tail.inode)?;
        tail.location.path = path.clone();
        glob.matches(&tail.location.name).then(|| metadata.clone())
    });
    match metadata {
        Some(metadata) => tail.observe(&metadata),
        None => give_up(tail),
    }
    if tail.changed_at.elapsed() >= LINGER && tail.is_delivered() {
        tail.condition = Condition::Gone;
    }
}

/// Moves each truncated tail to the copy that `copytruncate` made, and leaves in `unknown` what no tail has.
fn find_copies(tails: &mut [Tail], unknown: &mut HashMap<Inode, Found>) {
    let mut neighbours = Neighbours::default();
    let intact = tails.iter().filter(|tail| tail.condition == Condition::Intact);
    let mut taken: HashSet<Inode> = intact.map(|tail| tail.inode).collect();
    for tail in tails.iter_mut().filter(|tail| tail.condition == Condition::Truncated) {
        let name = tail.location.name.clone();
        let stem = name.with_extension("").into_os_string();
        let mut candidates = Vec::new();
        for (inode, (path, metadata)) in neighbours.of(&name) {
            let location = unknown.get(inode).map(|found| found.location.clone());
            let location = location.unwrap_or(Location { path: path.clone(), name: name.clone(), is_matched: false });
            let is_named_alike = path.as_os_str().as_encoded_bytes().starts_with(stem.as_encoded_bytes());
            if is_named_alike && location.is_rotated() && location.name == name && !taken.contains(inode) {
                candidates.push((metadata.len(), location));
            }
        }
        candidates.sort_by_key(|(length, _)| Reverse(*length));
        let moves = |(_, location): (u64, Location)| {
            File::open(&location.path).and_then(|copy| tail.move_to_copy(location, copy)).unwrap_or(false)
        };
        if candidates.into_iter().any(moves) {
            taken.insert(tail.inode);
        } else {
            give_up(tail);
        }
    }
    unknown.retain(|inode, _| !taken.contains(inode));
}

/// Whether `found` is a copy of `original` that is still being made, or waits for the truncation.
fn may_be_copy(found: &Found, original: &Tail) -> bool {
    let compare = || {
        let (copy, file) = (File::open(&found.location.path)?, original.file()?);
        let is_older = matches!((found.metadata.created(), file.metadata()?.created()), (Ok(a), Ok(b)) if a < b);
        io::Result::Ok(!is_older && Fingerprint::of(&copy, found.metadata.len())?.is_in(&file)?)
    };
    // A truncation since the last look spoils the comparison, and the next look sorts that out.
    original.condition != Condition::Gone && (compare().unwrap_or(false) || original.is_truncated())
}

fn admit(found: Found, newcomers: Newcomers) -> Tail {
    let Found { location, metadata } = found;
    let end = |whole_lines_only: bool| {
        let file = File::open(&location.path)?;
        let end = if whole_lines_only { end_of_whole_lines(&file, metadata.len())? } else { metadata.len() };
        Fingerprint::of(&file, end)
    };
    let from = match newcomers {
        Newcomers::AtTheirEnd => end(!location.is_rotated()).ok(),
        Newcomers::WholeUnlessRotated if !location.is_matched => end(false).ok(),
        _ => None,
    };
    let mut tail = Tail::new(location, Inode::of(&metadata), from.unwrap_or_else(Fingerprint::at_start));
    tail.observe(&metadata);
    tail
}

fn give_up(tail: &mut Tail) {
    if tail.has_lost_bytes() {
        let path = tail.location.path.display();
        tracing::warn!("{path} was deleted or truncated before it was read to its end; keep rotated files for longer");
    }
    (tail.condition, tail.problem) = (Condition::Gone, None);
}
