//! One holding of a shard: what has been read from it, and what of that is delivered.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pipe_api::{Lane, Meta, Origin, Progress, Seen};

use super::checkpoint::{Checkpoint, Position};
use super::delivery::Delivery;
use crate::expiry::Expiry;

/// Taking a shard again makes a new one of these, so late results land in the old one.
pub struct Shard {
    pub id: String,
    pub lane: Lane,
    stream: String,
    /// The replica's own lease, which all of its shards hang on.
    tenure: Arc<Expiry>,
    is_revoked: AtomicBool,
    state: Mutex<State>,
}

struct State {
    delivery: Delivery,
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
        let (delivery, behind) = (Delivery::new(start), Duration::ZERO);
        let state = Mutex::new(State { delivery, is_stopped: false, is_drained: false, behind, waiting_since: None });
        Self { id: id.into(), lane, stream: stream.into(), tenure, is_revoked: AtomicBool::new(false), state }
    }

    /// Notes a message as in flight; `None` when it was read or finished before, or is not wanted.
    pub fn admit(self: &Arc<Self>, position: Position) -> Option<Place> {
        let mut state = self.state.lock();
        if state.is_stopped {
            return None;
        }
        let (number, Seen::Unfinished(progress)) = state.delivery.start(&position)? else { return None };
        Some(Place { shard: self.clone(), position, number, progress })
    }

    /// Notes that the shard has nothing after what was offered. If it was stopped, not all of that was read.
    pub fn drain(&self) {
        let mut state = self.state.lock();
        state.is_drained = !state.is_stopped;
    }

    pub fn stop(&self) {
        self.state.lock().is_stopped = true;
    }

    pub fn is_stopped(&self) -> bool {
        self.state.lock().is_stopped || self.is_revoked()
    }

    pub fn revoke(&self) {
        self.is_revoked.store(true, Relaxed);
    }

    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(Relaxed) || self.tenure.has_passed()
    }

    pub fn is_settled(&self) -> bool {
        self.state.lock().delivery.is_settled()
    }

    pub fn has_ended(&self) -> bool {
        let state = self.state.lock();
        state.is_drained && state.delivery.is_settled()
    }

    pub fn is_catching_up(&self) -> bool {
        self.state.lock().delivery.is_catching_up()
    }

    /// Where a new iterator starts.
    pub fn next_to_read(&self) -> Checkpoint {
        self.state.lock().delivery.next_to_read()
    }

    /// Where the next holder starts: nothing before it is undelivered. Its runs take at most `limit` bytes.
    pub fn checkpoint(&self, limit: usize) -> Checkpoint {
        if self.has_ended() { Checkpoint::Ended } else { self.state.lock().delivery.checkpoint(limit) }
    }

    pub fn note_lag(&self, behind: Duration, waiting_since: Option<Instant>) {
        let mut state = self.state.lock();
        (state.behind, state.waiting_since) = (behind, waiting_since);
    }

    /// Kinesis reports lag only when asked for records, so during a stall the wait is added.
    pub fn lag(&self) -> Duration {
        let state = self.state.lock();
        state.behind + state.waiting_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

/// Where a message came from.
pub struct Place {
    pub shard: Arc<Shard>,
    position: Position,
    /// Counts the messages of this holding.
    number: u64,
    progress: Option<Arc<Progress>>,
}

impl Place {
    pub fn finish(&self) {
        self.shard.state.lock().delivery.finish(self.number);
    }

    pub fn record(&self, progress: &Progress) {
        self.shard.state.lock().delivery.record(self.number, progress);
    }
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

    fn progress(&self) -> Option<Progress> {
        self.progress.as_deref().cloned()
    }

    fn lane(&self) -> Option<Lane> {
        Some(self.shard.lane)
    }

    fn is_revoked(&self) -> bool {
        self.shard.is_revoked()
    }
}
