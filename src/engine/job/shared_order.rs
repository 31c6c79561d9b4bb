//! Key order across the inputs of one pipe, each of which has a scheduler of its own.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use pipe_api::OrderKey;

/// For each key, the numbers of its unfinished jobs, from whichever input, rising.
#[derive(Default)]
pub struct SharedOrder(Mutex<HashMap<OrderKey, VecDeque<u64>>>);

/// A job's place in it, given up on drop.
pub struct SharedPlace {
    order: Arc<SharedOrder>,
    key: OrderKey,
    number: u64,
}

impl SharedOrder {
    pub fn join(self: &Arc<Self>, key: OrderKey) -> SharedPlace {
        let mut lines = self.0.lock();
        let line = lines.entry(key).or_default();
        let number = line.back().map_or(0, |last| last + 1);
        line.push_back(number);
        SharedPlace { order: self.clone(), key, number }
    }
}

impl SharedPlace {
    /// Whether just so many jobs are ahead of it.
    pub fn is_at(&self, position: usize) -> bool {
        self.order.0.lock().get(&self.key).is_some_and(|line| line.get(position) == Some(&self.number))
    }
}

impl Drop for SharedPlace {
    fn drop(&mut self) {
        let mut lines = self.order.0.lock();
        let Some(line) = lines.get_mut(&self.key) else { return };
        if let Ok(position) = line.binary_search(&self.number) {
            line.remove(position);
        }
        if line.is_empty() {
            lines.remove(&self.key);
        }
    }
}
