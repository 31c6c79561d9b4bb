//! A folder of segments, seen as one queue.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use pipe_api::{Error, Message, Room};

use crate::record;
use crate::segment::{Segment, describe};

/// Appends move on to a new segment once the last has taken this much.
const SEGMENT_BYTES: usize = 32 << 20;
/// The last segment is kept while it is this small, even when empty, so that light traffic makes no files.
const SPARE_BYTES: usize = 1 << 20;
const EXTENSION: &str = "redb";

#[derive(Clone, Copy, Debug, Default)]
pub struct Address {
    pub segment: u64,
    pub row: u64,
}

pub struct Queue {
    folder: PathBuf,
    segments: BTreeMap<u64, Segment>,
    /// The segment that takes appends, which may not exist yet. A number is never used twice in a
    /// run, so that a reader's address stays valid.
    head: u64,
    /// The folder, locked until the segments above have closed.
    lock: File,
}

impl Queue {
    /// Only the owner may enter the folder, because it holds requests with their headers.
    pub fn create(folder: &Path) -> Result<Self, Error> {
        let make = || {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            folder.ancestors().skip(1).take(2).try_for_each(|parent| File::open(parent)?.sync_all())
        };
        make().map_err(|error| describe(folder, error))?;
        Self::open(folder)
    }

    /// Waits for an earlier queue in this folder to close.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let list = || {
            let lock = File::open(folder)?;
            lock.lock()?;
            let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
            io::Result::Ok((lock, paths))
        };
        let (lock, paths) = list().map_err(|error| describe(folder, error))?;
        let mut segments = BTreeMap::new();
        for path in paths {
            if let Some(number) = number_of(&path) {
                segments.insert(number, Segment::open(path)?);
            }
        }
        let head = segments.last_key_value().map_or(1, |(&number, _)| number);
        Ok(Self { folder: folder.into(), segments, head, lock })
    }

    pub fn size(&self) -> Room {
        let sizes = self.segments.values().map(Segment::unsettled);
        sizes.fold(Room::default(), |sum, size| Room { count: sum.count + size.count, bytes: sum.bytes + size.bytes })
    }

    /// Stores the records with one sync.
    pub fn append(&mut self, records: &[Vec<u8>]) -> Result<(), Error> {
        if self.segments.get(&self.head).is_some_and(|head| head.extent() >= SEGMENT_BYTES) {
            self.head += 1;
        }
        if let Some(head) = self.segments.get_mut(&self.head) {
            return head.append(records);
        }
        let segment = Segment::create(self.folder.join(format!("{:012}.{EXTENSION}", self.head)))?;
        self.lock.sync_all().map_err(|error| describe(&self.folder, error))?;
        self.segments.entry(self.head).or_insert(segment).append(records)
    }

    /// The next unsettled messages at `from` or after it, all from one segment.
    pub fn read(&mut self, from: Address, room: Room) -> Result<Vec<Message>, Error> {
        for (&number, segment) in self.segments.range_mut(from.segment..) {
            let first_row = if number == from.segment { from.row } else { 0 };
            let messages = segment
                .read(first_row, room, |row, record| record::decode(Address { segment: number, row }, record))?;
            if !messages.is_empty() {
                return Ok(messages);
            }
        }
        Ok(Vec::new())
    }

    pub fn settle(&mut self, records: &[(Address, usize)]) {
        for &(address, size) in records {
            if let Some(segment) = self.segments.get_mut(&address.segment) {
                segment.settle(address.row, size);
            }
        }
    }

    pub fn is_untidy(&self) -> bool {
        self.segments.iter().any(|(&number, segment)| {
            segment.has_settled() || number != self.head && (segment.is_open() || segment.unsettled().count == 0)
        })
    }

    /// Stores the settlements, deletes the segments that are done with, and closes idle ones.
    pub fn tidy(&mut self) -> Result<(), Error> {
        let (head, mut tidied) = (self.head, Ok(()));
        self.segments.retain(|&number, segment| {
            let removed = segment.remove_settled();
            let is_spare = number == head && segment.extent() < SPARE_BYTES && removed.is_ok();
            if !is_spare && segment.delete_if_empty() {
                self.head += u64::from(number == head);
                return false;
            }
            if number != head {
                segment.close_if_idle();
            }
            if removed.is_err() {
                tidied = removed;
            }
            true
        });
        tidied
    }
}

fn number_of(path: &Path) -> Option<u64> {
    path.extension().filter(|extension| *extension == EXTENSION)?;
    path.file_stem()?.to_str()?.parse().ok()
}
