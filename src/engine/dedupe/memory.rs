use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasherDefault, Hasher};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::telemetry::metrics::Counter;

/// Seen keys, as 128-bit digests, so that a key's length costs no memory.
pub struct MemoryStore {
    /// Random, so that no sender can pick keys that collide.
    seed: u64,
    seen: Mutex<Seen>,
    evicted: Counter,
}

#[derive(Default)]
struct Seen {
    expiries: HashMap<u128, Instant, BuildHasherDefault<DigestHasher>>,
    oldest_first: VecDeque<(u128, Instant)>,
}

impl MemoryStore {
    pub fn new(evicted: Counter) -> Self {
        Self { seed: fastrand::u64(..), seen: Mutex::default(), evicted }
    }

    pub fn has_seen(&self, key: &[u8]) -> bool {
        let expiry = self.seen.lock().expiries.get(&xxh3_128_with_seed(key, self.seed)).copied();
        expiry.is_some_and(|expiry| expiry > Instant::now())
    }

    pub fn mark_seen(&self, key: &[u8], window: Duration, max_keys: usize) {
        let (digest, now) = (xxh3_128_with_seed(key, self.seed), Instant::now());
        let seen = &mut *self.seen.lock();
        while let Some(&(oldest, expiry)) = seen.oldest_first.front()
            && (expiry <= now || seen.oldest_first.len() >= max_keys)
        {
            seen.oldest_first.pop_front();
            // A key that was seen again since has a later expiry, and stays.
            if seen.expiries.get(&oldest) == Some(&expiry) {
                seen.expiries.remove(&oldest);
                self.evicted.add((expiry > now).into());
            }
        }
        seen.expiries.insert(digest, now + window);
        seen.oldest_first.push_back((digest, now + window));
    }
}

/// A digest needs no further hashing.
#[derive(Default)]
struct DigestHasher(u64);

impl Hasher for DigestHasher {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.first_chunk().copied().map_or(0, u64::from_ne_bytes);
    }
}
