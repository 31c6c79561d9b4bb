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

/// The rate that a throttling destination takes. After a refusal the rate stays a little below the
/// refused one, for the longer the more that refusal's pause has cost, and then climbs in search of more.
pub struct Throttle {
    pub since: Instant,
    resumes_at: Instant,
    /// How long the rate stays about level, in seconds.
    level: f64,
    /// Messages a second when calls resume.
    base: f64,
    /// `base` is only what a burst was allowed, which says little about the rate.
    is_searching: bool,
}

impl Throttle {
    const SLOWEST: f64 = 1.0;
    const MARGIN: f64 = 0.95;
    /// So that the pauses take about a twentieth of the time.
    const LEVEL_FOR_EACH_SECOND_PAUSED: f64 = 20.0;
    const LONGEST_LEVEL: f64 = 60.0;
    /// How long the rate takes to double, in seconds.
    const DOUBLING: f64 = 3.0;
    const SEARCH_DOUBLING: f64 = 0.5;
    /// After so many doublings the rate holds nothing back.
    const MOST_DOUBLINGS: f64 = 12.0;

    /// `taken` is what the destination took in the last second.
    pub fn new(taken: f64, pause: Duration, now: Instant) -> Self {
        let level = (pause.as_secs_f64() * Self::LEVEL_FOR_EACH_SECOND_PAUSED).min(Self::LONGEST_LEVEL);
        Self { since: now, resumes_at: now + pause, level, base: taken * Self::MARGIN, is_searching: true }
    }

    /// Whether a call that began at `started` was made at the present rate.
    pub fn governs(&self, started: Instant) -> bool {
        started >= self.resumes_at
    }

    pub fn lower(&mut self, taken: f64, pause: Duration, now: Instant) {
        let refused = self.rate(now);
        // Less than a second at this rate has filled only a part of the meter.
        let base = match self.is_searching || now - self.resumes_at >= Duration::from_secs(1) {
            true => refused.min(taken) * Self::MARGIN,
            false => (refused * 0.8).max(taken * Self::MARGIN).min(refused),
        };
        let is_searching = base < 2.0 * Self::SLOWEST || (base < refused / 4.0 && !self.is_searching);
        let lowered = Self { since: self.since, base, is_searching, ..Self::new(taken, pause, now) };
        // A long search has passed the limit too fast to have measured it.
        let is_rough = self.is_searching && now - self.resumes_at >= Duration::from_secs(1);
        *self = if is_rough { Self { level: f64::EPSILON, ..lowered } } else { lowered };
    }

    /// Counts the successes of calls that were under way when a burst was refused.
    pub fn add_late(&mut self, messages: usize) {
        if self.is_searching {
            self.base += messages as f64 * Self::MARGIN;
        }
    }

    pub fn resumes_at(&self) -> Instant {
        self.resumes_at
    }

    /// Messages a second.
    pub fn rate(&self, now: Instant) -> f64 {
        self.base.max(Self::SLOWEST) * self.doublings(now).min(Self::MOST_DOUBLINGS).exp2()
    }

    pub fn is_over(&self, now: Instant) -> bool {
        self.doublings(now) >= Self::MOST_DOUBLINGS
    }

    fn doublings(&self, now: Instant) -> f64 {
        let lasted = now.saturating_duration_since(self.resumes_at).as_secs_f64();
        match self.is_searching {
            true => lasted / Self::SEARCH_DOUBLING,
            false => (lasted / self.level).min(1.0) / 20.0 + (lasted - self.level).max(0.0) / Self::DOUBLING,
        }
    }
}
