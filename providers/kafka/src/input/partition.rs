//! One assignment of a partition. Its records keep it alive, so late results never touch a newer one.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use pipe_api::{Lane, OrderKey, Watermark};

/// A record's place in reading order. Offsets fall when a log is truncated or its topic made anew.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    rewinds: u32,
    pub offset: i64,
}

pub struct Partition {
    pub topic: String,
    pub number: i32,
    pub lane: Lane,
    /// The order key of records without a key.
    pub order: OrderKey,
    /// With `follow = false`, the first offset that is not read.
    pub end: Option<i64>,
    revoked: AtomicBool,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    watermark: Watermark<Position>,
    last_read: Option<Position>,
    reported: Option<Position>,
}

impl Partition {
    pub fn new(topic: &str, number: i32, lane: Lane, end: Option<i64>) -> Self {
        // Consecutive keys spread evenly over the partitions of a Kafka output.
        let order = OrderKey(OrderKey::of(topic).0.wrapping_add(number as u64));
        Self { topic: topic.into(), number, lane, order, end, revoked: false.into(), progress: Mutex::default() }
    }

    pub fn is(&self, topic: &str, number: i32) -> bool {
        self.number == number && self.topic == topic
    }

    pub fn start(&self, offset: i64) -> Position {
        let mut progress = self.progress.lock();
        let rewinds = progress.last_read.map_or(0, |last| last.rewinds + u32::from(offset <= last.offset));
        let position = Position { rewinds, offset };
        progress.last_read = Some(position);
        progress.watermark.start(position);
        position
    }

    pub fn finish(&self, position: Position) {
        self.progress.lock().watermark.finish(&position);
    }

    /// Notes that only transaction markers and aborted records lie between the last record and `next`.
    /// Before the first record this does nothing, since `next` might stem from an earlier assignment.
    pub fn skip_to(&self, next: i64) {
        let offset = self.end.map_or(next, |end| next.min(end)) - 1;
        let progress = &mut *self.progress.lock();
        if let Some(last) = &mut progress.last_read {
            last.offset = last.offset.max(offset);
            progress.watermark.skip(*last);
        }
    }

    /// The offset to commit, if it has moved since the last call.
    pub fn take_commit_point(&self) -> Option<i64> {
        let mut progress = self.progress.lock();
        let safe = *progress.watermark.safe()?;
        (progress.reported.replace(safe) != Some(safe)).then_some(safe.offset + 1)
    }

    pub fn revoke(&self) {
        self.revoked.store(true, Relaxed);
    }

    pub fn is_revoked(&self) -> bool {
        self.revoked.load(Relaxed)
    }
}
