//! What the waiting and held jobs wait for: a time, a destination, or their turn to be tried again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};

use tokio::time::Instant;

use super::JobId;
use crate::engine::output::Demand;

/// An index into the plan's outputs, and the hash of one of that output's destinations.
pub type DestinationId = (usize, u64);

#[derive(Default)]
pub struct Waits {
    timers: BinaryHeap<Reverse<(Instant, JobId)>>,
    /// Each job with the time at which it fails for good.
    lines: BTreeMap<DestinationId, VecDeque<(JobId, Option<Instant>)>>,
    last_line: DestinationId,
    /// Each job with the time of its next try.
    held: BTreeMap<u64, VecDeque<(JobId, Instant)>>,
    last_held: u64,
}

impl Waits {
    /// Returns whether no other timer is earlier.
    pub fn set_timer(&mut self, id: JobId, at: Instant) -> bool {
        self.timers.push(Reverse((at, id)));
        self.next_timer() == Some(at)
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.peek().map(|Reverse((at, _))| *at)
    }

    pub fn pop_timer(&mut self, now: Instant) -> Option<JobId> {
        self.next_timer().filter(|at| *at <= now)?;
        self.timers.pop().map(|Reverse((_, id))| id)
    }

    /// One that `has_failed` is both the oldest and the last choice for a probe.
    pub fn line_up(&mut self, id: JobId, destination: DestinationId, deadline: Option<Instant>, has_failed: bool) {
        let line = self.lines.entry(destination).or_default();
        if has_failed { line.push_front((id, deadline)) } else { line.push_back((id, deadline)) }
    }

    pub fn has_lines(&self) -> bool {
        !self.lines.is_empty()
    }

    /// Up to `most` jobs, shared among the destinations: those that each has a demand for, or whose time is up.
    pub fn release(&mut self, most: usize, demand: impl Fn(DestinationId) -> Demand, now: Instant) -> Vec<JobId> {
        let is_due = |(_, deadline): &(JobId, Option<Instant>)| deadline.is_some_and(|deadline| deadline <= now);
        let mut hungry =
            Vec::from_iter(rotation(&self.lines, self.last_line).into_iter().map(|one| (one, demand(one))));
        hungry.retain(|(destination, demand)| demand.count > 0 || self.lines[destination].front().is_some_and(is_due));
        let (share, mut released) = (most.div_ceil(hungry.len().max(1)), Vec::new());
        for (destination, demand) in hungry.into_iter().take(most) {
            let Some(line) = self.lines.get_mut(&destination) else { continue };
            let overdue = line.iter().take(share).take_while(|job| is_due(job)).count();
            released.extend(line.drain(..overdue).map(|(id, _)| id));
            let count = demand.count.min(share - overdue).min(line.len());
            let taken = if demand.prefers_newest { line.len() - count..line.len() } else { 0..count };
            released.extend(line.drain(taken).map(|(id, _)| id));
            self.last_line = destination;
        }
        self.lines.retain(|_, line| !line.is_empty());
        released
    }

    pub fn hold(&mut self, id: JobId, destination: u64, until: Instant) {
        self.held.entry(destination).or_default().push_back((id, until));
    }

    /// The next destination in rotation that has a held job due.
    pub fn held_due(&self, now: Instant) -> Option<u64> {
        let is_due = |destination: &u64| self.held[destination].front().is_some_and(|(_, until)| *until <= now);
        rotation(&self.held, self.last_held).into_iter().find(is_due)
    }

    pub fn pop_held(&mut self, destination: u64) -> Option<JobId> {
        self.last_held = destination;
        let line = self.held.get_mut(&destination)?;
        let (id, _) = line.pop_front()?;
        if line.is_empty() {
            self.held.remove(&destination);
        }
        Some(id)
    }

    pub fn retain(&mut self, stays: impl Fn(JobId) -> bool) {
        self.timers.retain(|Reverse((_, id))| stays(*id));
        self.lines.values_mut().for_each(|line| line.retain(|(id, _)| stays(*id)));
        self.held.values_mut().for_each(|line| line.retain(|(id, _)| stays(*id)));
        self.lines.retain(|_, line| !line.is_empty());
        self.held.retain(|_, line| !line.is_empty());
    }
}

/// Every key, beginning after `last`.
fn rotation<K: Ord + Copy, V>(map: &BTreeMap<K, V>, last: K) -> Vec<K> {
    map.range((Excluded(last), Unbounded)).chain(map.range(..=last)).map(|(key, _)| *key).collect()
}
