//! One holding of a shard: what has been read from it, and what of that is delivered.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pipe_api::{Lane, Meta, Origin, Watermark};

use super::checkpoint::{Checkpoint, Position};
use crate::expiry::Expiry;

/// Taking a shard again makes a new one of these, so late results land in the old one.
pub struct Shard {
    pub id: String,
    pub lane: Lane,
    stream: String,
    /// Where this holding began.
    start: Checkpoint,
    /// The replica's own lease, which all of its shards hang on.
    tenure: Arc<Expiry>,
    is_revoked: AtomicBool,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    watermark: Watermark<Position>,
    last_read: Option<Position>,
    /// No more messages are wanted.
    is_stopped: bool,
    /// The shard is closed, and its last record has been read.
    is_drained: bool,
    behind: Duration,
    /// Since when fetched records have been waiting for the engine.
    waiting_since: Option<Instant>,
}

impl Shard {
    pub fn new(stream: &str, id: &str, lane: Lane, start: Checkpoint, tenure: Arc<Expiry>) -> Self {
        let last_read = if let Checkpoint::After(position) = &start { Some(position.clone()) } else { None };
        let progress = Mutex::new(Progress { last_read, ..Progress::default() });
        Self { id: id.into(), lane, stream: stream.into(), start, tenure, is_revoked: AtomicBool::new(false), progress }
    }

    /// Notes a message as in flight; `false` when it has been read before or is not wanted.
    pub fn admit(&self, position: &Position) -> bool {
        let mut progress = self.progress.lock();
        let is_wanted = !progress.is_stopped && progress.last_read.as_ref() < Some(position);
        if is_wanted {
            progress.last_read = Some(position.clone());
            progress.watermark.start(position.clone());
        }
        is_wanted
    }

    pub fn finish(&self, position: &Position) {
        self.progress.lock().watermark.finish(position);
    }

    /// Notes that the shard has nothing after what was offered. If it was stopped, not all of that was read.
    pub fn drain(&self) {
        let mut progress = self.progress.lock();
        progress.is_drained = !progress.is_stopped;
    }

    pub fn stop(&self) {
        self.progress.lock().is_stopped = true;
    }

    pub fn is_stopped(&self) -> bool {
        self.progress.lock().is_stopped || self.is_revoked()
    }

    pub fn revoke(&self) {
        self.is_revoked.store(true, Relaxed);
    }

    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(Relaxed) || self.tenure.has_passed()
    }

    pub fn is_settled(&self) -> bool {
        self.progress.lock().watermark.is_settled()
    }

    pub fn has_ended(&self) -> bool {
        let progress = self.progress.lock();
        progress.is_drained && progress.watermark.is_settled()
    }

    /// Where a new iterator starts.
    pub fn next_to_read(&self) -> Checkpoint {
        self.progress.lock().last_read.clone().map_or_else(|| self.start.clone(), Checkpoint::After)
    }

    /// Where the next holder starts: nothing before it is undelivered.
    pub fn checkpoint(&self) -> Checkpoint {
        if self.has_ended() {
            return Checkpoint::Ended;
        }
        self.progress.lock().watermark.safe().cloned().map_or_else(|| self.start.clone(), Checkpoint::After)
    }

    pub fn note_lag(&self, behind: Duration, waiting_since: Option<Instant>) {
        let mut progress = self.progress.lock();
        (progress.behind, progress.waiting_since) = (behind, waiting_since);
    }

    /// Kinesis reports lag only when asked for records, so during a stall the wait is added.
    pub fn lag(&self) -> Duration {
        let progress = self.progress.lock();
        progress.behind + progress.waiting_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

/// Where a message came from.
pub struct Place {
    pub shard: Arc<Shard>,
    pub position: Position,
}

impl Origin for Place {
    fn id(&self) -> String {
        format!("{}:{}:{}", self.shard.stream, self.shard.id, self.position)
    }

    fn meta(&self) -> Meta {
        Meta::from_iter([
            ("stream".into(), self.shard.stream.as_str().into()),
            ("shard".into(), self.shard.id.as_str().into()),
            ("sequence".into(), (*self.position.sequence).into()),
            ("sub_sequence".into(), self.position.sub_sequence.into()),
        ])
    }

    fn position(&self) -> String {
        format!("{} sequence {}", self.shard.id, self.position)
    }

    fn lane(&self) -> Option<Lane> {
        Some(self.shard.lane)
    }

    fn is_revoked(&self) -> bool {
        self.shard.is_revoked()
    }
}
