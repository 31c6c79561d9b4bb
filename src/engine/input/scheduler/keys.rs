//! Who waits for whom: a queue of jobs for each order key.
//!
//! The queues are linked lists in one array, because most keys have a single job and there can be
//! millions of them.

use std::collections::VecDeque;

use foldhash::HashMap;
use pipe_api::OrderKey;

use super::JobId;
use crate::engine::job::SharedPlace;

const NONE: JobId = JobId::MAX;

/// An order key within one pipe.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct QueueKey(u64);

impl QueueKey {
    const UNORDERED: Self = Self(0);

    pub fn new(pipe: u32, key: OrderKey) -> Self {
        Self((key.0 ^ u64::from(pipe + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)).max(1))
    }

    /// For the source's own key, where the pipe orders by another.
    pub fn of_source(pipe: u32, key: OrderKey) -> Self {
        Self::new(pipe, OrderKey(!key.0))
    }
}

#[derive(Clone, Copy)]
struct Link {
    key: QueueKey,
    previous: JobId,
    next: JobId,
}

#[derive(Default)]
pub struct Keys {
    links: Vec<Link>,
    last: HashMap<QueueKey, JobId>,
    /// By source key: a job whose own key is unknown, then the later jobs, any of which might share that key.
    barriers: HashMap<QueueKey, VecDeque<JobId>>,
    /// The jobs in `barriers`, and whether their own key is unknown.
    at_barrier: HashMap<JobId, (QueueKey, bool)>,
    /// Keys of which a job went back to its source, each with the first serial number that need not follow it.
    broken: HashMap<QueueKey, u64>,
    /// The jobs whose key other inputs share, each with how often it has found one of theirs ahead.
    shared: HashMap<JobId, (SharedPlace, u32)>,
}

impl Keys {
    /// Returns whether no job is ahead of it.
    pub fn push(&mut self, id: JobId, key: Option<QueueKey>) -> bool {
        let previous = key.and_then(|key| self.last.insert(key, id)).unwrap_or(NONE);
        let link = Link { key: key.unwrap_or(QueueKey::UNORDERED), previous, next: NONE };
        self.links.resize(self.links.len().max(id as usize + 1), link);
        self.links[id as usize] = link;
        if previous != NONE {
            self.links[previous as usize].next = id;
        }
        previous == NONE
    }

    /// Returns whether that was its key's last job.
    pub fn remove(&mut self, id: JobId) -> bool {
        let Link { key, previous, next } = self.links[id as usize];
        if !self.shared.is_empty() {
            self.shared.remove(&id);
        }
        if previous != NONE {
            self.links[previous as usize].next = next;
        }
        match (previous, next) {
            (NONE, NONE) => return key != QueueKey::UNORDERED && self.last.remove(&key).is_some(),
            (_, NONE) => drop(self.last.insert(key, previous)),
            _ => self.links[next as usize].previous = previous,
        }
        false
    }

    /// How many keys have jobs.
    pub fn len(&self) -> usize {
        self.last.len()
    }

    pub fn key_of(&self, id: JobId) -> Option<QueueKey> {
        Some(self.links[id as usize].key).filter(|key| *key != QueueKey::UNORDERED)
    }

    pub fn ahead_of(&self, id: JobId) -> Option<JobId> {
        Some(self.links[id as usize].previous).filter(|id| *id != NONE)
    }

    pub fn behind(&self, id: JobId) -> Option<JobId> {
        Some(self.links[id as usize].next).filter(|id| *id != NONE)
    }

    pub fn last_of(&self, key: QueueKey) -> Option<JobId> {
        self.last.get(&key).copied()
    }

    pub fn share(&mut self, id: JobId, place: SharedPlace) {
        self.shared.insert(id, (place, 0));
    }

    /// Whether no job of another input is ahead of it, if so many of its own input's are.
    pub fn is_clear(&self, id: JobId, own_ahead: usize) -> bool {
        self.shared.is_empty() || self.shared.get(&id).is_none_or(|(place, _)| place.is_at(own_ahead))
    }

    /// Counts one more look at the other inputs, and returns how many there have been.
    pub fn count_poll(&mut self, id: JobId) -> u32 {
        self.shared.get_mut(&id).map_or(0, |(_, polls)| {
            *polls += 1;
            *polls
        })
    }

    pub fn polls(&self, id: JobId) -> u32 {
        self.shared.get(&id).map_or(0, |(_, polls)| *polls)
    }

    /// Returns whether the job must wait at a barrier. One whose key `is_unknown` becomes a barrier itself.
    pub fn meet_barrier(&mut self, id: JobId, source: QueueKey, is_unknown: bool) -> bool {
        let is_barred = self.barriers.contains_key(&source);
        if is_barred || is_unknown {
            self.barriers.entry(source).or_default().push_back(id);
            self.at_barrier.insert(id, (source, is_unknown));
        }
        is_barred
    }

    /// Takes a job that has ended from its barrier. Returns the source key, and the jobs that it lets go.
    pub fn leave_barrier(&mut self, id: JobId) -> Option<(QueueKey, Vec<JobId>)> {
        let (source, _) = (!self.at_barrier.is_empty()).then(|| self.at_barrier.remove(&id))??;
        let (line, mut freed) = (self.barriers.get_mut(&source)?, Vec::new());
        if line.pop_front_if(|first| *first == id).is_none() {
            line.retain(|other| *other != id);
            return Some((source, freed));
        }
        while let Some(&next) = line.front() {
            freed.push(next);
            if self.at_barrier[&next].1 {
                return Some((source, freed));
            }
            self.at_barrier.remove(&next);
            line.pop_front();
        }
        self.barriers.remove(&source);
        Some((source, freed))
    }

    /// The key's jobs that were read before serial number `limit` must go back too.
    pub fn break_key(&mut self, key: QueueKey, limit: u64) {
        self.broken.insert(key, limit);
    }

    pub fn is_broken(&self, key: QueueKey, serial: u64) -> bool {
        !self.broken.is_empty() && self.broken.get(&key).is_some_and(|limit| serial < *limit)
    }

    pub fn has_broken(&self) -> bool {
        !self.broken.is_empty()
    }

    /// Forgets the broken keys that no message from `oldest_serial` on is affected by.
    pub fn mend(&mut self, oldest_serial: u64) {
        self.broken.retain(|_, limit| oldest_serial < *limit);
    }
}
