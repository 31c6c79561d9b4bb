//! An output's destinations, and whose turn it is. They share its `concurrency` in rotation.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use foldhash::HashMap;
use slab::Slab;
use tokio::time::Instant;

use super::delivery::DestinationName;
use super::health::Health;
use crate::plan::OutputPlan;

/// A destination leaves room for the others while one of them has been called this recently.
const SHARED_FOR: Duration = Duration::from_secs(1);
/// Each call of a batching output can cost a client of its own.
const MOST_PROBES: usize = 8;

pub struct Destination {
    pub name: DestinationName,
    pub health: Health,
    /// The batches that have not been tried, and those whose backoff is over; each oldest first.
    pub fresh: VecDeque<usize>,
    pub again: VecDeque<usize>,
    /// How many batches wait out a backoff, or linger.
    pub asleep: usize,
    pub is_shown_down: bool,
    pub is_under_review: bool,
    prefers_fresh: bool,
    is_listed: [bool; 2],
}

impl Destination {
    pub fn ready(&self) -> usize {
        self.fresh.len() + self.again.len()
    }

    pub fn is_idle(&self) -> bool {
        self.ready() + self.asleep + self.health.in_flight == 0
    }

    /// When its next call may start.
    fn next_call(&self) -> Instant {
        let retries_resume_at = self.health.retries_resume_at().filter(|_| self.fresh.is_empty());
        retries_resume_at.into_iter().fold(self.health.next_call(), Instant::max)
    }

    pub fn pop(&mut self, now: Instant) -> Option<usize> {
        if self.health.prefers_newest(now) {
            return self.fresh.pop_back().or_else(|| self.again.pop_front_if(|_| self.health.is_down()));
        }
        self.prefers_fresh = !self.prefers_fresh;
        let (first, second) =
            if self.prefers_fresh { (&mut self.fresh, &mut self.again) } else { (&mut self.again, &mut self.fresh) };
        first.pop_front().or_else(|| second.pop_front())
    }

    /// How many ready batches are enough to keep it as busy as it can be; `None` when it is healthy.
    pub fn need(&self, now: Instant) -> Option<usize> {
        if self.health.is_down() || self.health.is_silent(now) {
            return Some(1);
        }
        let is_held_back = self.ready() > 0 || self.health.is_pacing(now);
        self.health.rate(now).filter(|_| is_held_back).map(|rate| (rate as usize).max(1))
    }
}

/// The destinations that have a batch ready stand in one of two lines.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Line {
    /// May start a call whatever `concurrency` says: it has none in flight or, where one call
    /// serves many destinations, it is down and is probed apart from the others.
    Exempt,
    Ordinary,
}

pub enum Turn {
    Now(usize, Line),
    Later(usize, Instant),
}

pub struct Destinations {
    destinations: Slab<Destination>,
    by_name: HashMap<u64, usize>,
    lines: [VecDeque<usize>; 2],
    first_line: Line,
    /// The calls in flight that each line started.
    in_flight: [usize; 2],
    /// The destination of the last call, and when a call last went to another.
    last_called: (usize, Option<Instant>),
    concurrency: usize,
    concurrency_each: usize,
    rate_each: Option<f64>,
    mixes: bool,
    has_many: bool,
}

impl Destinations {
    pub fn new(plan: &OutputPlan) -> Self {
        Self {
            destinations: Slab::new(),
            by_name: HashMap::default(),
            lines: Default::default(),
            first_line: Line::Exempt,
            in_flight: [0; 2],
            last_called: (0, None),
            concurrency: plan.concurrency,
            concurrency_each: plan.isolate.as_ref().and_then(|isolate| isolate.concurrency).unwrap_or(usize::MAX),
            rate_each: plan.isolate.as_ref().and_then(|isolate| isolate.rate_limit).map(|limit| limit.0),
            mixes: plan.mixes(),
            has_many: plan.has_many_destinations(),
        }
    }

    pub fn find(&self, hash: u64) -> Option<usize> {
        self.by_name.get(&hash).copied()
    }

    pub fn find_or_add(&mut self, name: &DestinationName, now: Instant) -> usize {
        *self.by_name.entry(name.hash()).or_insert_with(|| {
            self.destinations.insert(Destination {
                name: name.clone(),
                health: Health::new(self.rate_each, now),
                fresh: VecDeque::new(),
                again: VecDeque::new(),
                asleep: 0,
                is_shown_down: false,
                is_under_review: false,
                prefers_fresh: false,
                is_listed: [false; 2],
            })
        })
    }

    pub fn contains(&self, index: usize) -> bool {
        self.destinations.contains(index)
    }

    pub fn iter(&self) -> slab::Iter<'_, Destination> {
        self.destinations.iter()
    }

    /// Forgets the destinations about which there is nothing to know. Returns those that were shown as down.
    pub fn tidy(&mut self, now: Instant) -> usize {
        let mut were_down = 0;
        self.destinations.retain(|_, destination| {
            let stays = destination.health.tidy(now)
                || !self.has_many
                || !destination.is_idle()
                || destination.is_under_review
                || destination.is_listed.contains(&true);
            if !stays {
                self.by_name.remove(&destination.name.hash());
                were_down += usize::from(destination.is_shown_down);
            }
            stays
        });
        were_down
    }

    /// Puts the destination in line, if it has a batch ready.
    pub fn list(&mut self, index: usize) {
        let line = self.line_of(index);
        let destination = &mut self.destinations[index];
        if destination.ready() > 0 && !std::mem::replace(&mut destination.is_listed[line as usize], true) {
            self.lines[line as usize].push_back(index);
        }
    }

    pub fn has_any_in_line(&self) -> bool {
        self.lines.iter().any(|line| !line.is_empty())
    }

    /// Takes the next destination out of its line; of `only` that line, to add to a call from it.
    /// One that is at a limit is left out, and listed again when one of its calls ends.
    pub fn next(&mut self, only: Option<Line>, now: Instant) -> Option<Turn> {
        let second = if self.first_line == Line::Exempt { Line::Ordinary } else { Line::Exempt };
        for line in [self.first_line, second] {
            let is_open = only.map_or_else(|| self.is_open(line), |only| only == line);
            while is_open && let Some(index) = self.lines[line as usize].pop_front() {
                self.destinations[index].is_listed[line as usize] = false;
                let next_call = self.destinations[index].next_call();
                if self.destinations[index].ready() == 0 {
                    continue;
                } else if self.line_of(index) != line {
                    self.list(index);
                    return self.next(only, now);
                } else if next_call > now {
                    return Some(Turn::Later(index, next_call));
                } else if self.has_room(index, now) {
                    self.first_line = if line == self.first_line { second } else { self.first_line };
                    return Some(Turn::Now(index, line));
                }
            }
        }
        None
    }

    pub fn start_call(&mut self, line: Line, index: usize, now: Instant) {
        self.in_flight[line as usize] += 1;
        if self.last_called.0 != index {
            self.last_called = (index, Some(now));
        }
    }

    pub fn end_call(&mut self, line: Line) {
        self.in_flight[line as usize] -= 1;
    }

    fn line_of(&self, index: usize) -> Line {
        let health = &self.destinations[index].health;
        let is_exempt = if self.mixes { self.has_many && health.is_down() } else { health.in_flight == 0 };
        if is_exempt { Line::Exempt } else { Line::Ordinary }
    }

    fn is_open(&self, line: Line) -> bool {
        let [exempt, ordinary] = self.in_flight;
        match (line, self.mixes) {
            (Line::Exempt, true) => exempt < MOST_PROBES,
            (Line::Exempt, false) => true,
            (Line::Ordinary, true) => ordinary < self.concurrency,
            (Line::Ordinary, false) => exempt + ordinary < self.concurrency,
        }
    }

    /// One that shares the output takes no more calls than it leaves free, so that the others still
    /// have room should it hang.
    fn has_room(&self, index: usize, now: Instant) -> bool {
        let health = &self.destinations[index].health;
        let is_shared = !health.has_answered() || self.last_called.1.is_some_and(|at| now - at < SHARED_FOR);
        let free = self.concurrency.saturating_sub(self.in_flight.iter().sum());
        let leaves_room = !(self.has_many && is_shared) || self.mixes || health.in_flight < free.max(1);
        health.in_flight < self.concurrency_each && leaves_room
    }
}

impl Index<usize> for Destinations {
    type Output = Destination;

    fn index(&self, index: usize) -> &Destination {
        &self.destinations[index]
    }
}

impl IndexMut<usize> for Destinations {
    fn index_mut(&mut self, index: usize) -> &mut Destination {
        &mut self.destinations[index]
    }
}
