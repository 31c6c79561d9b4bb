use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use pipe_api::{Lane, Meta, Origin, Progress};

use super::delivery::Delivery;
use crate::line_reader::{Position, TOO_LONG};

/// What the lines of a file share, for as long as it is not renamed.
pub struct Reading {
    pub file_id: u64,
    pub path: PathBuf,
    /// `Meta.file`.
    pub shown_path: PathBuf,
    pub lane: Lane,
    pub delivery: Arc<Mutex<Delivery>>,
}

pub struct FileLine {
    pub reading: Arc<Reading>,
    pub end: Position,
    /// Of its text.
    pub hash: u64,
    pub is_too_long: bool,
    pub progress: Option<Arc<Progress>>,
}

impl FileLine {
    pub fn finish(&self) {
        self.reading.delivery.lock().finish(self.end.line);
    }

    pub fn record(&self, progress: &Progress) {
        self.reading.delivery.lock().record(self.end.line, progress);
    }
}

impl Origin for FileLine {
    /// Covers the text, because a file may be rewritten past its checkpoint while the gateway is down.
    fn id(&self) -> String {
        format!("{:016x}-{}-{:016x}", self.reading.file_id, self.end.offset, self.hash)
    }

    fn meta(&self) -> Meta {
        let file = self.reading.shown_path.to_string_lossy();
        Meta::from_iter([("file".into(), file.into()), ("line".into(), self.end.line.into())])
    }

    fn position(&self) -> String {
        format!("{} line {}", self.reading.path.display(), self.end.line)
    }

    fn progress(&self) -> Option<Progress> {
        self.progress.as_deref().cloned()
    }

    fn lane(&self) -> Option<Lane> {
        Some(self.reading.lane)
    }

    fn defect(&self) -> Option<&str> {
        self.is_too_long.then_some(TOO_LONG)
    }
}
