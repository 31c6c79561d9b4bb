//! Per-key order, with no I/O: a queue for each live key, and one worker for each queue.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use pipe_api::OrderKey;

/// A key is live from its first `push` until its worker finds its queue empty.
pub struct Sequencer<T>(HashMap<OrderKey, VecDeque<T>>);

impl<T> Default for Sequencer<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> Sequencer<T> {
    /// Returns `true` when the key was not live: the caller is then its worker.
    pub fn push(&mut self, key: OrderKey, item: T) -> bool {
        let entry = self.0.entry(key);
        let was_idle = matches!(entry, Entry::Vacant(_));
        entry.or_default().push_back(item);
        was_idle
    }

    pub fn live_keys(&self) -> usize {
        self.0.len()
    }

    /// Adds all that waits to the worker's `hand`. `false`, when both are empty, ends the worker's duty.
    pub fn take(&mut self, key: OrderKey, hand: &mut VecDeque<T>) -> bool {
        let Entry::Occupied(mut queue) = self.0.entry(key) else { return false };
        if !hand.is_empty() {
            hand.append(queue.get_mut());
        } else if queue.get().is_empty() {
            queue.remove();
        } else {
            std::mem::swap(hand, queue.get_mut());
        }
        !hand.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_is_worked_once_in_key_order_and_nothing_is_left() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut sequencer = Sequencer::default();
            let mut workers: Vec<(u64, VecDeque<usize>)> = Vec::new();
            let (mut pushed, mut worked) = (Vec::new(), Vec::new());
            while pushed.len() < 300 || !workers.is_empty() {
                if pushed.len() < 300 && (workers.is_empty() || random.bool()) {
                    let key = random.u64(..8);
                    if sequencer.push(OrderKey(key), pushed.len()) {
                        assert!(workers.iter().all(|(other, _)| *other != key), "two workers for one key, seed {seed}");
                        workers.push((key, VecDeque::new()));
                    }
                    pushed.push((key, pushed.len()));
                    continue;
                }
                let worker = random.usize(..workers.len());
                let (key, hand) = &mut workers[worker];
                if sequencer.take(OrderKey(*key), hand) {
                    worked.extend(hand.drain(..random.usize(..=hand.len())).map(|item| (*key, item)));
                } else {
                    workers.swap_remove(worker);
                }
            }
            pushed.sort_by_key(|(key, _)| *key);
            worked.sort_by_key(|(key, _)| *key);
            assert_eq!(worked, pushed, "seed {seed}");
            assert!(sequencer.0.is_empty(), "seed {seed}");
        }
    }
}
