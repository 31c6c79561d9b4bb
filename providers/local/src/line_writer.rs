//! Writes one message a line, for `stdout` and `file`.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use pipe_api::config::Fields;
use pipe_api::{OutputTraits, Request, write_line};

/// The traits of an output that appends lines. Half a line cannot be taken back, so it has no timeout.
pub(crate) fn line_output_traits() -> OutputTraits {
    OutputTraits { max_count: 8192, keeps_order: true, concurrency: 1, timeout: None, ..OutputTraits::default() }
}

#[derive(Clone, Copy)]
pub(crate) enum Format {
    Lines,
    Raw,
}

impl Format {
    pub fn configure(fields: &mut Fields<'_>) -> Self {
        fields.choice(
            "format",
            &[("lines", Self::Lines), ("raw", Self::Raw)],
            "`lines` keeps each message on one line; `raw` writes it as it is, and a line break unless it ends in one.",
        )
    }

    pub fn lines(self, requests: &[Arc<Request>]) -> Lines {
        let mut text = Vec::with_capacity(requests.iter().map(|request| request.body.len() + 1).sum());
        let write = |request: &Arc<Request>| {
            match self {
                Self::Lines => write_line(&mut text, &request.body, request.is_json),
                Self::Raw => {
                    text.extend_from_slice(request.body.strip_suffix(b"\n").unwrap_or(&request.body));
                    text.push(b'\n');
                }
            }
            text.len()
        };
        Lines { ends: requests.iter().map(write).collect(), text }
    }
}

/// Messages that are ready to be written.
pub(crate) struct Lines {
    pub text: Vec<u8>,
    ends: Vec<usize>,
}

impl Lines {
    /// How many messages lie wholly within the first `length` bytes.
    pub fn count_within(&self, length: usize) -> usize {
        self.ends.partition_point(|&end| end <= length)
    }

    /// The length of the first `count` messages.
    pub fn length_of(&self, count: usize) -> usize {
        count.checked_sub(1).map_or(0, |last| self.ends[last])
    }
}

/// A write that failed after `length` bytes.
pub(crate) struct CutShort {
    pub length: usize,
    pub error: io::Error,
}

impl From<io::Error> for CutShort {
    fn from(error: io::Error) -> Self {
        Self { length: 0, error }
    }
}

/// Like [`Write::write_all`], which does not say how far it got.
pub(crate) fn write_all(mut file: &File, text: &[u8]) -> Result<(), CutShort> {
    let mut length = 0;
    while length < text.len() {
        match file.write(&text[length..]) {
            Ok(0) => return Err(CutShort { length, error: io::ErrorKind::WriteZero.into() }),
            Ok(count) => length += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            // The program that started this one may have made its pipe non-blocking.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => std::thread::sleep(Duration::from_millis(2)),
            Err(error) => return Err(CutShort { length, error }),
        }
    }
    Ok(())
}
