//! Reads one file, and knows how much of it has been delivered.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use pipe_api::{Lane, Message, OrderKey, Room, Seen};

use super::checkpoint::{Checkpoint, Fingerprint};
use super::delivery::Delivery;
use super::listing::{Location, names_before_rotation};
use super::origin::{FileLine, Reading};
use crate::file_io::Inode;
use crate::line_reader::{Line, LineBuffer, Position};

/// How long a rotated file must be still before a last line without a line break counts as whole.
const QUIET: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Intact,
    /// The file no longer holds what was read from it. There may be a copy.
    Truncated,
    /// Only what is in the buffer is left.
    Gone,
}

pub struct Tail {
    pub location: Location,
    pub inode: Inode,
    pub condition: Condition,
    /// The file's length and time at the last look.
    pub length: u64,
    pub modified: SystemTime,
    longest: u64,
    pub changed_at: Instant,
    /// With `follow = false`, the length at the start.
    pub end: Option<u64>,
    /// Why it could not be read, and when.
    pub problem: Option<(String, Instant)>,
    /// Without it the file is opened for each use.
    kept_open: Option<Arc<File>>,
    /// How far the file has been read into the buffer.
    read: Fingerprint,
    buffer: LineBuffer,
    /// The buffer may hold a whole line.
    is_buffering: bool,
    delivery: Arc<Mutex<Delivery>>,
    reading: Option<Arc<Reading>>,
    /// What an earlier run finished after `saved`'s offset has yet to be checked against the file.
    is_unchecked: bool,
    saved: Checkpoint,
    /// The delivery's revision that `saved` stands for.
    saved_revision: Option<u64>,
}

impl Tail {
    pub fn new(location: Location, inode: Inode, from: Fingerprint) -> Self {
        let (path, name) = Default::default();
        let (id, device, inode) = (fastrand::u64(..), inode.device, inode.number);
        let saved = Checkpoint { id, path, name, device, inode, line: 0, fingerprint: from, finished: None };
        Self { location, ..Self::resume(saved) }
    }

    pub fn resume(saved: Checkpoint) -> Self {
        Self {
            location: Location { path: saved.path.clone().into(), name: saved.name.clone().into(), is_matched: false },
            inode: Inode { device: saved.device, number: saved.inode },
            condition: Condition::Intact,
            length: 0,
            longest: 0,
            modified: SystemTime::UNIX_EPOCH,
            changed_at: Instant::now(),
            end: None,
            problem: None,
            kept_open: None,
            read: saved.fingerprint,
            buffer: LineBuffer::starting_at(Position { offset: saved.fingerprint.offset, line: saved.line }),
            is_buffering: false,
            delivery: Arc::default(),
            reading: None,
            is_unchecked: saved.finished.is_some(),
            saved_revision: None,
            saved,
        }
    }

    /// A file and its rotations share a lane and an order key.
    pub fn lane(&self) -> Lane {
        Lane(OrderKey::of(self.location.name.as_os_str().as_bytes()).0)
    }

    /// Fails with `NotFound` when the file has moved since the last look.
    pub fn file(&self) -> io::Result<Arc<File>> {
        if let Some(file) = &self.kept_open {
            return Ok(file.clone());
        }
        let file = File::open(&self.location.path)?;
        if Inode::of(&file.metadata()?) == self.inode { Ok(file.into()) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    pub fn keep_open(&mut self, keeps: bool) {
        self.kept_open = keeps.then(|| self.file().ok()).flatten();
    }

    /// A rotation keeps its name while that is missing for a moment, and so its place in the order.
    pub fn follow_to(&mut self, mut location: Location) {
        if names_before_rotation(&location.path).any(|name| name == self.location.name) {
            location.name = self.location.name.clone();
        }
        self.location = location;
    }

    /// Sorts a file's rotations before it, the oldest first.
    pub fn age_rank(&self) -> (bool, SystemTime) {
        let is_current = self.condition != Condition::Gone && !self.location.is_rotated();
        (is_current, self.modified)
    }

    pub fn open_metadata(&self) -> Option<Metadata> {
        self.kept_open.as_ref()?.metadata().ok()
    }

    pub fn observe(&mut self, metadata: &Metadata) {
        let now = (metadata.len(), metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH));
        if now != (self.length, self.modified) {
            (self.length, self.modified) = now;
            self.changed_at = Instant::now();
            if self.is_truncated() {
                self.condition = Condition::Truncated;
            } else {
                self.longest = self.length;
            }
        }
    }

    pub fn is_truncated(&self) -> bool {
        self.file().and_then(|file| self.read.is_in(&file)).is_ok_and(|is_there| !is_there)
    }

    /// Goes on in `copy` if that holds what was read so far.
    pub fn move_to_copy(&mut self, location: Location, copy: File) -> io::Result<bool> {
        let metadata = copy.metadata()?;
        // Lines that were written between the copy and the truncation may have been read all the same.
        if metadata.len() < self.read.offset && self.read.has_the_head_of(&copy) {
            self.read = Fingerprint::of(&copy, metadata.len())?;
        } else if !self.read.is_in(&copy)? {
            return Ok(false);
        }
        (self.location, self.inode, self.kept_open) = (location, Inode::of(&metadata), Some(copy.into()));
        self.condition = Condition::Intact;
        self.observe(&metadata);
        Ok(true)
    }

    /// Whether a read could give a line, now or once a copy has been found.
    pub fn has_more(&self) -> bool {
        let has_last_line = self.buffer.position().offset < self.read.offset && self.is_finished();
        self.is_buffering || self.unread() > 0 || has_last_line || self.condition == Condition::Truncated
    }

    fn unread(&self) -> u64 {
        let end = self.length.min(self.end.unwrap_or(u64::MAX));
        if self.condition == Condition::Gone { 0 } else { end.saturating_sub(self.read.offset) }
    }

    /// Whether the file is known to have been longer than what was read of it.
    pub fn has_lost_bytes(&self) -> bool {
        self.longest > self.read.offset && self.end.is_none_or(|end| end > self.read.offset)
    }

    pub fn is_buffering(&self) -> bool {
        self.is_buffering
    }

    pub fn is_delivered(&self) -> bool {
        !self.has_more() && self.delivery.lock().is_settled()
    }

    /// Nothing more is going to be added to the last line.
    fn is_finished(&self) -> bool {
        match (self.condition, self.end) {
            (Condition::Gone, _) => true,
            (Condition::Truncated, _) => false,
            (Condition::Intact, Some(end)) => self.length <= end,
            (Condition::Intact, None) => self.location.is_rotated() && self.changed_at.elapsed() >= QUIET,
        }
    }

    /// The lines that one read of the file gives, as far as they fit `room`.
    pub fn read(&mut self, mut room: Room) -> io::Result<Vec<Message>> {
        if !self.is_buffering && self.condition == Condition::Intact && self.unread() > 0 {
            self.fill()?;
        }
        let (reading, mut messages, now) = (self.reading(), Vec::new(), SystemTime::now());
        let mut delivery = reading.delivery.lock();
        while !room.is_empty()
            && let Some(line) = self.next_line()
        {
            let (end, hash) = (self.buffer.position(), line.hash());
            if let Seen::Unfinished(progress) = delivery.start(&line, end, hash) {
                room = room.after(line.body.len());
                let origin = FileLine { reading: reading.clone(), end, hash, is_too_long: line.too_long, progress };
                messages.push(line.into_message(origin, OrderKey(reading.lane.0), now));
            }
        }
        self.is_buffering = room.is_empty();
        if !self.is_buffering {
            self.buffer.shrink();
        }
        Ok(messages)
    }

    /// Lines that trickle in share one too, because each of them may wait for hours.
    fn reading(&mut self) -> Arc<Reading> {
        let (Location { path, name, is_matched }, lane) = (&self.location, self.lane());
        let shown_path = if *is_matched { path } else { name };
        self.reading.take_if(|last| (&last.path, &last.shown_path, last.lane) != (path, shown_path, lane));
        let new = || {
            let (path, shown_path, delivery) = (path.clone(), shown_path.clone(), self.delivery.clone());
            Arc::new(Reading { file_id: self.saved.id, path, shown_path, lane, delivery })
        };
        self.reading.get_or_insert_with(new).clone()
    }

    fn next_line(&mut self) -> Option<Line> {
        self.buffer
            .next_line()
            .or_else(|| (self.unread() == 0 && self.is_finished()).then(|| self.buffer.last_line())?)
    }

    fn fill(&mut self) -> io::Result<()> {
        let file = self.file()?;
        // With nothing read, only the length shows a truncation. The next look finds the copy, which comes first.
        if self.read.offset == 0 && file.metadata()?.len() < self.length {
            self.length = 0;
            return Ok(());
        }
        if self.buffer.position() == (Position { offset: self.read.offset, line: 0 }) {
            let start = starting_point(&file, self.read.offset)?;
            if start.offset > self.read.offset {
                self.read = Fingerprint::of(&file, start.offset)?;
            }
            self.buffer = LineBuffer::starting_at(start);
        }
        if let Some(finished) = self.saved.finished.as_ref().filter(|_| self.is_unchecked) {
            *self.delivery.lock() = Delivery::resume(finished, &file, self.buffer.position())?.unwrap_or_default();
            self.is_unchecked = false;
        }
        let (limit, mut read) = (self.unread(), self.read);
        match self.buffer.fill(&mut Checked { file: &file, read: &mut read }.take(limit)) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => self.condition = Condition::Truncated,
            // Only bytes that had not been read were cut off.
            Ok(0) => self.length = self.length.min(self.read.offset),
            filled => self.read = filled.map(|_| read)?,
        }
        Ok(())
    }

    pub fn checkpoint(&mut self) -> Checkpoint {
        if !self.is_unchecked {
            self.advance_checkpoint();
        }
        Checkpoint {
            path: self.location.path.to_string_lossy().into(),
            name: self.location.name.to_string_lossy().into(),
            device: self.inode.device,
            inode: self.inode.number,
            ..self.saved.clone()
        }
    }

    /// Does nothing if the file cannot be read just now.
    fn advance_checkpoint(&mut self) -> Option<()> {
        let (point, revision, finished) = {
            let delivery = self.delivery.lock();
            let (point, revision) = (delivery.resume_point(self.buffer.position())?, Some(delivery.revision()));
            if (point.offset, revision) == (self.saved.fingerprint.offset, self.saved_revision) {
                return None;
            }
            (point, revision, delivery.encode())
        };
        let offset = point.offset.min(self.read.offset);
        if offset != self.saved.fingerprint.offset {
            let file = self.file().ok()?;
            let fingerprint = Fingerprint::of(&file, offset).ok()?;
            // The check comes second: a fingerprint taken after a truncation would be of other lines.
            self.saved.fingerprint = self.read.is_in(&file).ok()?.then_some(fingerprint)?;
        }
        (self.saved.line, self.saved.finished, self.saved_revision) = (point.line, finished, revision);
        Some(())
    }
}

/// Reads on from `read`, and fails with `UnexpectedEof` once what came before is no longer there.
struct Checked<'a> {
    file: &'a File,
    read: &'a mut Fingerprint,
}

impl Read for Checked<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.read.offset)?;
        let next = Fingerprint::of(self.file, self.read.offset + count as u64)?;
        if !self.read.is_in(self.file)? {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        *self.read = next;
        Ok(count)
    }
}

/// Counts the lines before `offset`. At 0, it passes over the NULs that are left where a file was
/// truncated under a writer that does not append.
fn starting_point(mut file: &File, offset: u64) -> io::Result<Position> {
    const SHORTEST_HOLE: u64 = 8;
    file.rewind()?;
    let mut reader = BufReader::with_capacity(64 << 10, file.take(if offset == 0 { u64::MAX } else { offset }));
    let mut start = Position { offset, line: 0 };
    loop {
        let block = reader.fill_buf()?;
        let length = if offset == 0 { block.iter().take_while(|&&byte| byte == 0).count() } else { block.len() };
        if length == 0 {
            return Ok(if offset == 0 && start.offset < SHORTEST_HOLE { Position::default() } else { start });
        }
        start.line += memchr::memchr_iter(b'\n', &block[..length]).count() as u64;
        start.offset += if offset == 0 { length as u64 } else { 0 };
        reader.consume(length);
    }
}
