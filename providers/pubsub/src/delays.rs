//! Hand-backs with a delay.
//!
//! The client can only hand a message back at once, so its lease is kept until the delay is over.
//! Meanwhile it counts against the flow control of the stream that brought it, which is therefore
//! replaced when such messages crowd it. The client keeps the leases of a stream that has ended.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use google_cloud_pubsub::subscriber::handler::Handler;
use parking_lot::Mutex;
use pipe_api::{OrderKey, Room};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Pub/Sub's longest retention, which keeps a deadline within what a clock can hold.
const LONGEST_DELAY: Duration = Duration::from_secs(31 * 24 * 3600);

/// How much of one stream's flow control is taken by messages that wait out a delay.
#[derive(Default)]
pub struct Delayed(Mutex<Room>);

impl Delayed {
    /// Whether they take half of the `window`, or may be why the stream `is_silent`.
    pub fn crowd(&self, window: Room, is_silent: bool) -> bool {
        let Room { count, bytes } = *self.0.lock();
        count > 0 && (is_silent || count >= window.count / 2 || bytes >= window.bytes / 2)
    }

    fn add(&self, size: usize) {
        let mut taken = self.0.lock();
        *taken = Room { count: taken.count + 1, bytes: taken.bytes + size };
    }

    fn remove(&self, size: usize) {
        let mut taken = self.0.lock();
        *taken = taken.after(size);
    }
}

/// A message's lease, and its share of a stream.
pub struct Lease {
    pub handler: Handler,
    pub stream: Arc<Delayed>,
    pub size: usize,
}

pub struct Delays {
    /// When each ordering key's delayed messages go back.
    keys: Arc<Mutex<HashMap<OrderKey, Instant>>>,
    closing: CancellationToken,
    tasks: TaskTracker,
}

impl Delays {
    pub fn new(closing: CancellationToken, tasks: TaskTracker) -> Self {
        Self { keys: Arc::default(), closing, tasks }
    }

    /// A message waits for those of its key that were handed back before it, or it would return ahead of them.
    pub fn hand_back(&self, Lease { handler, stream, size }: Lease, key: Option<OrderKey>, delay: Duration) {
        let mut due = Instant::now() + delay.min(LONGEST_DELAY);
        if let Some(key) = key {
            due = *self.keys.lock().entry(key).and_modify(|last| *last = due.max(*last)).or_insert(due);
        }
        stream.add(size);
        let (keys, closing) = (self.keys.clone(), self.closing.clone());
        self.tasks.spawn(async move {
            closing.run_until_cancelled(sleep_until(due)).await;
            handler.nack();
            stream.remove(size);
            let mut keys = keys.lock();
            if let Some(key) = key.filter(|key| keys.get(key) == Some(&due)) {
                keys.remove(&key);
            }
        });
    }
}
