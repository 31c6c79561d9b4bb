//! Spacing calls: at a rate that the user set, or at one learnt from a destination's refusals.

use std::time::Duration;

use tokio::time::Instant;

/// Timers wake late, and a sender may catch up by this much.
const SLACK: Duration = Duration::from_millis(5);

/// Spaces messages evenly.
pub struct Pace {
    pub next: Instant,
}

impl Pace {
    pub fn spend(&mut self, messages: usize, per_second: f64, now: Instant) {
        let turn = self.next.max(now.checked_sub(SLACK).unwrap_or(now));
        self.next = turn + Duration::from_secs_f64(messages as f64 / per_second);
    }
}

/// About how many messages were taken in the last second.
pub struct Meter {
    /// When the last of `slots` began.
    since: Instant,
    slots: [u32; Self::SLOTS],
}

impl Meter {
    const SLOTS: usize = 8;
    const SLOT: Duration = Duration::from_millis(125);

    pub fn new(now: Instant) -> Self {
        Self { since: now, slots: [0; Self::SLOTS] }
    }

    pub fn add(&mut self, messages: usize, now: Instant) {
        self.advance(now);
        self.slots[Self::SLOTS - 1] += messages as u32;
    }

    pub fn last_second(&mut self, now: Instant) -> f64 {
        self.advance(now);
        self.slots.iter().sum::<u32>().into()
    }

    fn advance(&mut self, now: Instant) {
        if now >= self.since + Self::SLOT * Self::SLOTS as u32 {
            *self = Self::new(now);
        }
        while now >= self.since + Self::SLOT {
            self.since += Self::SLOT;
            self.slots[0] = 0;
            self.slots.rotate_left(1);
        }
    }
}

/// The rate that a throttling destination takes. A refusal may cost a whole `Retry-After`, so the
/// rate stays a little below the last refused one for a while, and only then climbs in search of more.
pub struct Throttle {
    pub since: Instant,
    /// Refusals of calls that began before this belong to the same event.
    refused_at: Instant,
    resumes_at: Instant,
    /// What was taken in the second before the refusal.
    taken: f64,
    /// The rate that was refused, lowered by a margin.
    ceiling: f64,
    /// The refusal came in a burst, which says little about the rate.
    is_searching: bool,
}

impl Throttle {
    const SLOWEST: f64 = 1.0;
    /// How long the rate stays level, and how fast it then doubles, in seconds.
    const LEVEL: f64 = 12.0;
    const DOUBLING: f64 = 3.0;
    const SEARCH_DOUBLING: f64 = 0.5;
    /// After so many doublings the rate holds nothing back.
    const MOST_DOUBLINGS: f64 = 12.0;

    pub fn new(taken: f64, pause: Duration, now: Instant) -> Self {
        Self { since: now, refused_at: now, resumes_at: now + pause, taken, ceiling: f64::MAX, is_searching: true }
    }

    /// Whether a call that began at `started` was made at the present rate.
    pub fn governs(&self, started: Instant) -> bool {
        started >= self.resumes_at
    }

    pub fn lower(&mut self, taken: f64, pause: Duration, now: Instant) {
        let (rate, lasted) = (self.rate(now), (now - self.resumes_at).as_secs_f64());
        // Less than a second at this rate has filled only a part of the meter.
        let gap = (self.resumes_at - self.refused_at).as_secs_f64();
        let taken = taken / (1.0 - gap.min(1.0 - lasted).max(0.0)).max(0.25);
        let is_searching = taken < rate / 4.0 || taken < 2.0 * Self::SLOWEST;
        let margin = if lasted < 1.5 && !self.is_searching { 0.8 } else { 0.92 };
        *self = Self { since: self.since, ceiling: rate * margin, is_searching, ..Self::new(taken, pause, now) };
    }

    /// Counts the successes of calls that were under way at the refusal.
    pub fn add_late(&mut self, messages: usize) {
        self.taken += messages as f64;
    }

    pub fn resumes_at(&self) -> Instant {
        self.resumes_at
    }

    /// Messages a second.
    pub fn rate(&self, now: Instant) -> f64 {
        (self.taken * 0.97).min(self.ceiling).max(Self::SLOWEST) * self.doublings(now).min(Self::MOST_DOUBLINGS).exp2()
    }

    pub fn is_over(&self, now: Instant) -> bool {
        self.doublings(now) >= Self::MOST_DOUBLINGS
    }

    fn doublings(&self, now: Instant) -> f64 {
        let lasted = now.saturating_duration_since(self.resumes_at).as_secs_f64();
        match self.is_searching {
            true => lasted / Self::SEARCH_DOUBLING,
            false => (lasted / Self::LEVEL).min(1.0) / 10.0 + (lasted - Self::LEVEL).max(0.0) / Self::DOUBLING,
        }
    }
}
