//! Which lines of one file are finished, and whether an earlier run's word on that still holds.
//!
//! Stored runs count lines, so they hold only for the very text that they were made from. They carry a
//! checksum of all the lines from their first to the last one read. It is a sum of one term for each
//! line, which lets its beginning move on without anything being read again.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};

use pipe_api::{Progress, Runs, Seen, Watermark};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::line_reader::{Line, LineBuffer, Position};

/// The most that is stored for one file: about 1.5 million scattered lines.
const MAX_RUNS_BYTES: usize = 4 << 20;

/// A place between two lines. It is packed because each unfinished line has one.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
struct Mark {
    offset: u64,
    /// The sum of the terms of the lines before it.
    sum: u32,
}

impl Mark {
    fn after(self, end: Position, hash: u64) -> Self {
        let term = xxh3_64_with_seed(&(hash ^ end.offset).to_le_bytes(), end.line);
        Self { offset: end.offset, sum: self.sum.wrapping_add(term as u32) }
    }
}

#[derive(Default)]
pub struct Delivery {
    /// Holds each line's number and start.
    watermark: Watermark<Mark>,
    /// The end of the last line read.
    read: Mark,
    /// The end of the last line that an earlier run read.
    inherited: Mark,
}

impl Delivery {
    /// Goes on from `stored`, if `file` still has at `start` the lines that it is about.
    pub fn resume(stored: &str, mut file: &File, start: Position) -> io::Result<Option<Self>> {
        let Some((runs, [end, sum])) = Runs::decode(stored) else { return Ok(None) };
        file.seek(SeekFrom::Start(start.offset))?;
        let (mut buffer, mut mark, mut has_ended) = (LineBuffer::starting_at(start), Mark::default(), false);
        while mark.offset < end && !has_ended {
            let mut line = buffer.next_line();
            if line.is_none() && buffer.fill(&mut file)? == 0 {
                (line, has_ended) = (buffer.last_line(), true);
            }
            mark = line.map_or(mark, |line| mark.after(buffer.position(), line.hash()));
        }
        let resumed =
            || Self { watermark: Watermark::resume(start.line + 1, runs), inherited: mark, ..Self::default() };
        Ok(((mark.offset, u64::from(mark.sum)) == (end, sum)).then(resumed))
    }

    pub fn start(&mut self, line: &Line, end: Position, hash: u64) -> Seen {
        // A last line that had no line break may have grown since the check.
        if end.offset > self.inherited.offset {
            self.watermark.disinherit();
        }
        let start = Mark { offset: line.offset, ..self.read };
        self.read = start.after(end, hash);
        self.watermark.start(line.number, start)
    }

    pub fn finish(&mut self, line: u64) {
        self.watermark.finish(line);
    }

    pub fn record(&mut self, line: u64, progress: &Progress) {
        self.watermark.record(line, progress);
    }

    pub fn is_settled(&self) -> bool {
        self.watermark.is_settled()
    }

    pub fn revision(&self) -> u64 {
        self.watermark.revision()
    }

    /// Where the next run starts, given that this one has read up to `read`. `None` while what is
    /// stored cannot be bettered.
    pub fn resume_point(&self, read: Position) -> Option<Position> {
        match self.watermark.anchor() {
            Some((number, start)) => Some(Position { offset: start.offset, line: number - 1 }),
            None => (!self.watermark.is_catching_up()).then_some(read),
        }
    }

    /// What is finished after the resume point.
    pub fn encode(&self) -> Option<String> {
        let (_, start) = self.watermark.anchor()?;
        let end = if self.watermark.is_catching_up() { self.inherited } else { self.read };
        self.watermark.encode(&[end.offset, end.sum.wrapping_sub(start.sum).into()], MAX_RUNS_BYTES)
    }
}
