//! Cuts a stream into lines, in bounded memory.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use pipe_api::json_text::{BYTE_ORDER_MARK, without_byte_order_mark};
use pipe_api::{Headers, MAX_LINE_OR_REPLY, Message, OrderKey, Origin};

const READ_SIZE: usize = 256 << 10;
/// A line of the greatest length may still carry a byte-order mark and a carriage return.
const MAX_PENDING: usize = MAX_LINE_OR_REPLY + BYTE_ORDER_MARK.len() + 1;
/// How much of a line past the limit is kept, so that `on_fail` can show which one it was.
const EXCERPT: usize = 1024;
pub(crate) const TOO_LONG: &str = "the line is longer than 32MiB; put each message on a line of its own";

/// A line that is not blank, less its line break.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// Counts from 1, blank lines included.
    pub number: u64,
    /// The bytes that come before it.
    pub offset: u64,
    pub body: Bytes,
    /// The line was longer than 32MiB, and `body` is only its start.
    pub too_long: bool,
}

impl Line {
    pub(crate) fn hash(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&self.body)
    }

    pub(crate) fn defect(&self) -> Option<&'static str> {
        self.too_long.then_some(TOO_LONG)
    }

    pub(crate) fn into_message(self, origin: impl Origin, order: OrderKey, timestamp: SystemTime) -> Message {
        let (headers, origin) = (Headers::new(), Arc::new(origin));
        Message { body: self.body, tombstone: false, key: None, headers, timestamp, order: Some(order), origin }
    }
}

/// The lines of `reader`, which end in LF or CRLF. Blank lines and byte-order marks are passed over.
pub fn lines(mut reader: impl Read) -> impl Iterator<Item = io::Result<Line>> {
    let mut buffer = LineBuffer::default();
    let mut has_ended = false;
    std::iter::from_fn(move || {
        while !has_ended {
            if let Some(line) = buffer.next_line() {
                return Some(Ok(line));
            }
            let filled = buffer.fill(&mut reader);
            has_ended = !matches!(filled, Ok(1..));
            if has_ended {
                return filled.map(|_| buffer.last_line()).transpose();
            }
        }
        None
    })
}

/// The start of a line, by the bytes and lines that come before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub offset: u64,
    pub line: u64,
}

#[derive(Default)]
pub(crate) struct LineBuffer {
    bytes: Vec<u8>,
    /// The part of `bytes` that was read and not yet taken.
    pending: Range<usize>,
    /// How much of that is known to hold no line break.
    searched: usize,
    position: Position,
    /// The start of a line past the limit, and how many of its bytes have been let go.
    overflow: Option<(Bytes, u64)>,
}

impl LineBuffer {
    pub fn starting_at(position: Position) -> Self {
        Self { position, ..Self::default() }
    }

    /// Where the next line starts.
    pub fn position(&self) -> Position {
        self.position
    }

    /// Gives back the room for the next read, which many files cannot each keep.
    pub fn shrink(&mut self) {
        if self.pending.len() < READ_SIZE {
            self.bytes = self.bytes[self.pending.clone()].to_vec();
            self.pending = 0..self.pending.len();
        }
    }

    /// Reads once, and returns how many bytes came. Call it when `next_line` has nothing.
    pub fn fill(&mut self, reader: &mut impl Read) -> io::Result<usize> {
        if self.pending.len() > MAX_PENDING {
            let overflow = self.overflow.get_or_insert_with(|| (excerpt(&self.bytes[self.pending.clone()]), 0));
            overflow.1 += self.pending.len() as u64;
            (self.pending, self.searched) = (0..0, 0);
        }
        if self.pending.start > 0 {
            self.bytes.copy_within(self.pending.clone(), 0);
            self.pending = 0..self.pending.len();
        }
        self.bytes.resize(self.pending.end + READ_SIZE, 0);
        let count = loop {
            match reader.read(&mut self.bytes[self.pending.end..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => break read?,
            }
        };
        if self.position.offset == 0 && is_utf16(&self.bytes[..self.pending.end + count]) {
            return Err(io::Error::other("it is UTF-16 text; convert it with `iconv -f UTF-16 -t UTF-8`"));
        }
        self.pending.end += count;
        Ok(count)
    }

    /// The next line whose line break has been read.
    pub fn next_line(&mut self) -> Option<Line> {
        loop {
            let Some(found) = memchr::memchr(b'\n', &self.bytes[self.pending.clone()][self.searched..]) else {
                self.searched = self.pending.len();
                return None;
            };
            if let Some(line) = self.take(self.searched + found + 1) {
                return Some(line);
            }
        }
    }

    /// What is left once the stream has ended without a line break.
    pub fn last_line(&mut self) -> Option<Line> {
        (!self.pending.is_empty() || self.overflow.is_some()).then(|| self.take(self.pending.len())).flatten()
    }

    /// Takes `length` bytes as one line; `None` when it is blank.
    fn take(&mut self, length: usize) -> Option<Line> {
        let text = &self.bytes[self.pending.start..][..length];
        self.pending.start += length;
        self.searched = 0;
        let (offset, overflow) = (self.position.offset, self.overflow.take());
        self.position.offset += length as u64 + overflow.as_ref().map_or(0, |(_, dropped)| *dropped);
        self.position.line += 1;
        let number = self.position.line;

        let text = text.strip_suffix(b"\n").unwrap_or(text);
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        // On any line, because files that were joined by `cat` each bring their own.
        let text = without_byte_order_mark(text);
        match overflow {
            Some((start, _)) => Some(Line { number, offset, body: start, too_long: true }),
            None if text.len() > MAX_LINE_OR_REPLY => {
                Some(Line { number, offset, body: excerpt(text), too_long: true })
            }
            None if text.trim_ascii_start().is_empty() => None,
            // A copy: as a slice, each line that waits for a slow output would keep a whole buffer alive.
            None => Some(Line { number, offset, body: Bytes::copy_from_slice(text), too_long: false }),
        }
    }
}

/// Cut at its LF bytes, such text would give lines that look almost right.
fn is_utf16(start: &[u8]) -> bool {
    matches!(start, [0xff, 0xfe, b'\t'..=b'~', 0, ..] | [0xfe, 0xff, 0, b'\t'..=b'~', ..])
}

fn excerpt(line: &[u8]) -> Bytes {
    Bytes::copy_from_slice(&line[..EXCERPT])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives its bytes a few at a time.
    struct Trickle<'a>(&'a [u8], fastrand::Rng);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(&mut buffer[..self.1.usize(1..5)])
        }
    }

    #[test]
    fn lines_do_not_depend_on_how_the_bytes_arrive() {
        let text = "\u{feff}one\r\n\n \t\r\n two \nth\rree\n\u{feff}\nfour";
        for seed in 0..50 {
            let found: Vec<_> = lines(Trickle(text.as_bytes(), fastrand::Rng::with_seed(seed)))
                .map(|line| line.map(|line| (line.number, line.body)).unwrap())
                .collect();
            assert_eq!(found, [(1, "one".into()), (4, " two ".into()), (5, "th\rree".into()), (7, "four".into())]);
        }
    }

    #[test]
    fn only_a_line_past_the_limit_is_cut() {
        let line = |length: usize, end: &'static str| io::repeat(b'x').take(length as u64).chain(end.as_bytes());
        let stream = line(MAX_LINE_OR_REPLY, "\r\n")
            .chain(line(MAX_LINE_OR_REPLY + 1, "\n"))
            .chain(line(3, "\n"))
            .chain(line(MAX_LINE_OR_REPLY + 2 * READ_SIZE, ""));
        let found: Vec<_> = lines(stream).map(Result::unwrap).map(|line| (line.body.len(), line.too_long)).collect();
        assert_eq!(found, [(MAX_LINE_OR_REPLY, false), (EXCERPT, true), (3, false), (EXCERPT, true)]);
    }
}
