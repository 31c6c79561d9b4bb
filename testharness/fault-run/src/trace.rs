//! A file that tells, in order, what happened on one route. A line names a message as `#NUMBER`.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;

/// How many lines an excerpt keeps at each end.
const ENDS: usize = 12;
/// How many events an excerpt has from before the first mention, and from after the last.
const CONTEXT: usize = 2;

pub struct Trace {
    pub path: PathBuf,
    file: File,
}

impl Trace {
    pub fn create(path: PathBuf) -> Result<Self> {
        Ok(Self { file: File::create(&path)?, path })
    }

    pub fn note(&self, event: impl Display) {
        // It only explains a verdict, so a line that is not written is no reason to end the run.
        _ = (&self.file).write_all(format!("{:.3} {event}\n", jiff::Timestamp::now()).as_bytes());
    }

    /// The lines about these messages, among the events that are about no message.
    pub fn excerpt(&self, numbers: &[usize]) -> Vec<String> {
        let text = fs::read_to_string(&self.path).unwrap_or_default();
        let names = Vec::from_iter(numbers.iter().map(|number| format!("#{number}")));
        let mentions = |line: &&str| line.split(' ').any(|word| names.iter().any(|name| name == word));
        let lines = Vec::from_iter(text.lines().filter(|line| !line.contains(" #") || mentions(line)));
        let Some((first, last)) = lines.iter().position(mentions).zip(lines.iter().rposition(mentions)) else {
            return Vec::new();
        };
        let around = &lines[first.saturating_sub(CONTEXT)..lines.len().min(last + 1 + CONTEXT)];
        let mut excerpt = Vec::from_iter(around.iter().map(|&line| line.to_owned()));
        if let Some(left_out @ 2..) = excerpt.len().checked_sub(2 * ENDS) {
            excerpt.splice(ENDS..ENDS + left_out, [format!("({left_out} more lines)")]);
        }
        excerpt
    }
}
