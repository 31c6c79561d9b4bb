//! A folder of segments, seen as one queue.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use pipe_api::{Error, Message, Progress, Room};

use crate::origin::Bookmark;
use crate::record;
use crate::segment::{Segment, describe};

/// Appends move on to a new segment once the last has taken this much.
const SEGMENT_BYTES: usize = 32 << 20;
/// The last segment is kept while it is this small, even when empty, so that light traffic makes no files.
const SPARE_BYTES: usize = 1 << 20;
/// How many segments stay open beside the last. Each has a cache.
const MAX_OPEN: usize = 4;
const EXTENSION: &str = "redb";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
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
    /// The segment at which tidying goes on.
    tidy_from: u64,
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
        Ok(Self { folder: folder.into(), segments, head, tidy_from: 0, lock })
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
            let messages = segment.read(first_row, room, &decoder(number))?;
            if !messages.is_empty() {
                self.close_surplus();
                return Ok(messages);
            }
        }
        Ok(Vec::new())
    }

    /// The unsettled messages at `addresses`, in that order. Each segment is visited once.
    pub fn fetch(&mut self, addresses: &[Address]) -> Result<Vec<Message>, Error> {
        let mut order = Vec::from_iter(0..addresses.len());
        order.sort_unstable_by_key(|&index| addresses[index]);
        let mut messages = vec![None; addresses.len()];
        for indexes in order.chunk_by(|&one, &next| addresses[one].segment == addresses[next].segment) {
            let number = addresses[indexes[0]].segment;
            let Some(segment) = self.segments.get_mut(&number) else { continue };
            let rows = Vec::from_iter(indexes.iter().map(|&index| addresses[index].row));
            for (&index, message) in indexes.iter().zip(segment.fetch(&rows, &decoder(number))?) {
                messages[index] = message;
            }
            self.close_surplus();
        }
        messages.into_iter().collect::<Option<_>>().ok_or_else(|| {
            let folder = self.folder.display();
            Error::permanent(format!("a waiting message is no longer in the spool at {folder}; restart the gateway"))
        })
    }

    pub fn settle(&mut self, bookmarks: &[Bookmark]) {
        for &Bookmark { address, size } in bookmarks {
            if let Some(segment) = self.segments.get_mut(&address.segment) {
                segment.settle(address.row, size);
            }
        }
    }

    pub fn record(&mut self, progress: Vec<(Address, Progress)>) {
        for (address, progress) in progress {
            if let Some(segment) = self.segments.get_mut(&address.segment) {
                segment.record(address.row, progress);
            }
        }
    }

    pub fn is_untidy(&self) -> bool {
        self.segments.iter().any(|(&number, segment)| {
            let is_open = segment.last_use_if_open().is_some();
            segment.has_changes() || number != self.head && (is_open || segment.unsettled().count == 0)
        })
    }

    /// Stores settlements and progress, deletes the segments that are done with, and closes idle ones.
    /// Returns `false` if `deadline` came first; the next call then goes on from there.
    pub fn tidy(&mut self, deadline: Option<Instant>) -> Result<bool, Error> {
        let (from, mut tidied) = (deadline.map_or(0, |_| self.tidy_from), Ok(()));
        self.tidy_from = 0;
        for number in Vec::from_iter(self.segments.range(from..).map(|(&number, _)| number)) {
            tidied = tidied.and(self.tidy_segment(number));
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                self.tidy_from = number + 1;
                return tidied.map(|()| false);
            }
        }
        tidied.map(|()| true)
    }

    fn tidy_segment(&mut self, number: u64) -> Result<(), Error> {
        let Some(segment) = self.segments.get_mut(&number) else { return Ok(()) };
        let (is_head, was_open) = (number == self.head, segment.last_use_if_open().is_some());
        let written = segment.write_changes();
        let is_spare = is_head && segment.extent() < SPARE_BYTES && written.is_ok();
        if !is_spare && segment.delete_if_empty() {
            self.head += u64::from(is_head);
            self.segments.remove(&number);
            return Ok(());
        }
        if !is_head && segment.is_idle() {
            segment.close();
        } else if !was_open && segment.last_use_if_open().is_some() {
            self.close_surplus();
        }
        written
    }

    /// Closes the open segments that were used longest ago.
    fn close_surplus(&mut self) {
        let others = self.segments.range_mut(..self.head).map(|(_, segment)| segment);
        let mut open = Vec::from_iter(others.filter(|segment| segment.last_use_if_open().is_some()));
        open.sort_by_key(|segment| segment.last_use_if_open());
        open.into_iter().rev().skip(MAX_OPEN).for_each(Segment::close);
    }
}

fn decoder(segment: u64) -> impl Fn(u64, &[u8], Option<Progress>) -> Option<Message> {
    move |row, record, progress| record::decode(Address { segment, row }, record, progress)
}

fn number_of(path: &Path) -> Option<u64> {
    path.extension().filter(|extension| *extension == EXTENSION)?;
    path.file_stem()?.to_str()?.parse().ok()
}
