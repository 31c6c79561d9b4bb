use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::plan::RateLimit;

/// Timers wake late, and a sender may catch up by this much.
const SLACK: Duration = Duration::from_millis(5);
/// A batch holds no more than this much of the rate.
const LONGEST_BATCH: Duration = Duration::from_millis(100);

/// Spaces messages evenly, first come first served.
pub struct Pace {
    interval: Duration,
    next: Mutex<Instant>,
}

impl Pace {
    pub fn new(RateLimit(interval): RateLimit) -> Self {
        Self { interval, next: Mutex::new(Instant::now()) }
    }

    pub fn max_count(&self) -> usize {
        (LONGEST_BATCH.div_duration_f64(self.interval) as usize).max(1)
    }

    pub async fn wait(&self, messages: usize) {
        let now = Instant::now();
        let turn = {
            let mut next = self.next.lock();
            let turn = (*next).max(now.checked_sub(SLACK).unwrap_or(now));
            *next = turn + self.interval * messages as u32;
            turn
        };
        if turn > now {
            sleep_until(turn).await;
        }
    }
}
