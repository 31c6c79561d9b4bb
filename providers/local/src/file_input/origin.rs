use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use pipe_api::{Bytes, Lane, Meta, Origin, Watermark};
use xxhash_rust::xxh3::xxh3_64;

use crate::line_reader::Position;

/// What the lines of one read share.
pub struct Reading {
    pub file_id: u64,
    pub path: PathBuf,
    /// `Meta.file`.
    pub shown_path: PathBuf,
    pub lane: Lane,
    /// Holds the end of each line.
    pub progress: Arc<Mutex<Watermark<Position>>>,
}

pub struct FileLine {
    pub reading: Arc<Reading>,
    pub end: Position,
    pub body: Bytes,
    pub defect: Option<&'static str>,
}

impl FileLine {
    pub fn finish(&self) {
        self.reading.progress.lock().finish(&self.end);
    }
}

impl Origin for FileLine {
    /// Covers the text, because a file may be rewritten past its checkpoint while the gateway is down.
    fn id(&self) -> String {
        format!("{:016x}-{}-{:016x}", self.reading.file_id, self.end.offset, xxh3_64(&self.body))
    }

    fn meta(&self) -> Meta {
        let file = self.reading.shown_path.to_string_lossy();
        Meta::from_iter([("file".into(), file.into()), ("line".into(), self.end.line.into())])
    }

    fn position(&self) -> String {
        format!("{} line {}", self.reading.path.display(), self.end.line)
    }

    fn lane(&self) -> Option<Lane> {
        Some(self.reading.lane)
    }

    fn defect(&self) -> Option<&str> {
        self.defect
    }
}
