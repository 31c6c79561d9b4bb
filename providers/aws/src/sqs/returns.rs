//! Keeps a bad message of a FIFO queue from taking its group to the dead-letter queue.
//!
//! A receive brings a group's messages together, and counts against each. So while messages that were
//! handed back are still to return, polls ask for one message at a time.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pipe_api::{OrderKey, Origin};

use super::queue::Queue;
use super::received::Received;
use super::{MAX_BATCH, MAX_VISIBILITY};

/// How overdue a group must be, beyond a visibility timeout, before another replica is taken to have it.
const PATIENCE: Duration = Duration::from_secs(30);
/// How much longer than its wait a poll may be open at SQS.
const POLL_MARGIN: Duration = Duration::from_secs(1);

pub struct Returns {
    /// `None` where there is nothing to guard: on a standard queue, or without a redrive policy.
    max_receives: Option<u32>,
    patience: Duration,
    state: Mutex<State>,
}

struct State {
    groups: HashMap<OrderKey, Group>,
    /// When the last poll for several messages will have ended.
    batches_end: Instant,
}

struct Group {
    /// The messages that were handed back and can be received again.
    awaited: HashSet<String>,
    until: Instant,
}

impl Returns {
    pub fn new(queue: &Queue) -> Self {
        Self {
            max_receives: queue.redrive.filter(|_| queue.is_fifo).map(|redrive| redrive.max_deliveries),
            patience: queue.visibility + PATIENCE,
            state: Mutex::new(State { groups: HashMap::new(), batches_end: Instant::now() }),
        }
    }

    /// The most messages that a poll may ask for, if it starts now and lasts for `wait`.
    pub fn poll_size(&self, wait: Duration) -> usize {
        let Some(max_receives) = self.max_receives else { return MAX_BATCH };
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.groups.retain(|_, group| !group.awaited.is_empty() && now < group.until);
        // With a single receive, a follower could not be handed back even once.
        if max_receives == 1 || !state.groups.is_empty() {
            return 1;
        }
        state.batches_end = state.batches_end.max(now + wait + POLL_MARGIN);
        MAX_BATCH
    }

    /// Notes a hand-back, and gives its delay: a failed message must outlast the polls for several.
    pub fn hand_back(&self, message: &Received, mut delay: Duration) -> Duration {
        let Some((max_receives, key)) = self.max_receives.zip(message.group) else { return delay };
        let (mut state, now) = (self.state.lock(), Instant::now());
        if !delay.is_zero() {
            delay = delay.max(state.batches_end.saturating_duration_since(now));
        }
        let group = state.groups.entry(key).or_insert_with(|| Group { awaited: HashSet::new(), until: now });
        group.until = group.until.max(now + delay.min(MAX_VISIBILITY) + self.patience);
        if message.deliveries() < max_receives {
            group.awaited.insert(message.id.clone());
        } else {
            group.awaited.remove(&message.id);
        }
        delay
    }

    /// The message is still with this replica, and so is its group.
    pub fn keep(&self, message: &Received) {
        self.change_group(message, |_| {});
    }

    pub fn delete(&self, message: &Received) {
        self.change_group(message, |group| _ = group.awaited.remove(&message.id));
    }

    fn change_group(&self, message: &Received, change: impl FnOnce(&mut Group)) {
        if let Some((_, key)) = self.max_receives.zip(message.group)
            && let Some(group) = self.state.lock().groups.get_mut(&key)
        {
            group.until = group.until.max(Instant::now() + self.patience);
            change(group);
        }
    }
}
