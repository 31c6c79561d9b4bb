//! What is known about one destination: whether it is up, and how fast it may be called.
//!
//! | State | Begins when | Calls |
//! |---|---|---|
//! | Up | Any call is answered with a success or a final refusal | As many as `concurrency` allows |
//! | Failing | A call fails | The same; each message keeps to its own backoff |
//! | Down | Three different messages have failed in a row | Only probes, a few a second |
//!
//! Beside these it may be throttled, which sets a pace, or silent: calls are out, and none comes back.

use std::time::Duration;

use foldhash::HashMap;
use pipe_api::{Error, ErrorKind};
use smallvec::SmallVec;
use tokio::time::Instant;

use super::pace::{Meter, Pace, Throttle};
use super::retry::retry_after;
use crate::plan::RateLimit;

const FAILURES_UNTIL_DOWN: usize = 3;
/// A little over a fifth of a second, so that no second holds more than five.
pub const PROBE_INTERVAL: Duration = Duration::from_millis(225);
/// A probe that hangs delays the next by only this much.
const HANGING_PROBE_INTERVAL: Duration = Duration::from_secs(3);
const HEAD_START: Duration = Duration::from_millis(250);
const SHORTEST_SILENCE: Duration = Duration::from_millis(400);
const LONG_SILENCE: Duration = Duration::from_secs(5);
/// Calls stop for this long after a refusal that names no time, while those under way come back.
const THROTTLING_PAUSE: Duration = Duration::from_millis(20);

pub struct Health {
    trouble: Option<Streak>,
    /// When it last stopped being down.
    returned_at: Option<Instant>,
    /// The output's count of successes at this destination's last one.
    pub last_success: u64,
    pub in_flight: usize,
    /// When it last answered, or was called while idle.
    heard_at: Instant,
    /// About the longest that an answer has taken lately; `None` before the first.
    slowest: Option<Duration>,
    called_at: Instant,
    meter: Meter,
    throttle: Option<(Throttle, Error)>,
    /// `isolate`'s `rate_limit`, in messages a second.
    rate_limit: Option<f64>,
    pace: Pace,
    /// The URLs that have answered with throttling, by their hash.
    retry_afters: HashMap<u64, RetryAfter>,
}

struct Streak {
    since: Instant,
    error: Error,
    failed_calls: usize,
    /// The first few different messages that failed.
    messages: SmallVec<[u64; FAILURES_UNTIL_DOWN]>,
}

struct RetryAfter {
    until: Instant,
    error: Error,
    last_success: u64,
}

impl Health {
    pub fn new(rate_limit: Option<f64>, now: Instant) -> Self {
        Self {
            trouble: None,
            returned_at: None,
            last_success: 0,
            in_flight: 0,
            heard_at: now,
            slowest: None,
            called_at: now,
            meter: Meter::new(now),
            throttle: None,
            rate_limit,
            pace: Pace { next: now },
            retry_afters: HashMap::default(),
        }
    }

    pub fn is_down(&self) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| trouble.messages.len() >= FAILURES_UNTIL_DOWN)
    }

    /// While it is down, and for a moment after, it may be the backlog that is at fault and not the
    /// destination. The newest messages are then the likeliest to pass.
    pub fn prefers_newest(&self, now: Instant) -> bool {
        self.is_down() || self.retries_resume_at().is_some_and(|at| now < at)
    }

    /// Until then, those that have failed before could only bring it down again before the others are tried.
    pub fn retries_resume_at(&self) -> Option<Instant> {
        self.returned_at.filter(|_| !self.is_down()).map(|at| at + HEAD_START)
    }

    /// The last error and the time of the first, while it is failing or down.
    pub fn failure(&self) -> Option<(&Error, Instant)> {
        self.trouble.as_ref().map(|trouble| (&trouble.error, trouble.since))
    }

    /// Why an operator should take it for down. That needs less evidence than rationing its calls does.
    pub fn alarm(&self) -> Option<&Error> {
        let is_serious =
            |trouble: &&Streak| trouble.error.reply().is_none() || trouble.failed_calls >= FAILURES_UNTIL_DOWN;
        self.trouble.as_ref().filter(is_serious).map(|trouble| &trouble.error)
    }

    /// The refusal that set its pace, and the time of the first.
    pub fn throttling(&self, now: Instant) -> Option<(&Error, Instant)> {
        let (throttle, error) = self.throttle.as_ref().filter(|(throttle, _)| !throttle.is_over(now))?;
        Some((error, throttle.since))
    }

    pub fn trouble_since(&self, now: Instant) -> Option<Instant> {
        self.failure().into_iter().chain(self.throttling(now)).map(|(_, since)| since).min()
    }

    pub fn has_answered(&self) -> bool {
        self.slowest.is_some()
    }

    pub fn is_silent(&self, now: Instant) -> bool {
        self.in_flight > 0 && now - self.heard_at > SHORTEST_SILENCE.max(self.slowest.unwrap_or_default() * 3)
    }

    pub fn may_be_slow(&self, now: Instant) -> bool {
        self.is_silent(now) && self.trouble.is_none() && now - self.heard_at < LONG_SILENCE
    }

    /// Messages a second, where throttling or a limit of its own sets a pace.
    pub fn rate(&self, now: Instant) -> Option<f64> {
        let learnt = self.throttle.as_ref().filter(|(throttle, _)| !throttle.is_over(now));
        learnt.map(|(throttle, _)| throttle.rate(now)).into_iter().chain(self.rate_limit).reduce(f64::min)
    }

    /// Whether its pace holds calls back just now.
    pub fn is_pacing(&self, now: Instant) -> bool {
        self.pace.next > now || self.retry_afters.values().take(1).any(|binding| binding.until > now)
    }

    pub fn batch_size(&self, now: Instant) -> usize {
        self.rate(now).map_or(usize::MAX, |rate| RateLimit(rate).batch_size())
    }

    /// When the next call may start.
    pub fn next_call(&self) -> Instant {
        match (self.is_down(), self.in_flight) {
            (false, _) => self.pace.next,
            (true, 0) => self.pace.next.max(self.called_at + PROBE_INTERVAL),
            (true, _) => self.pace.next.max(self.called_at + HANGING_PROBE_INTERVAL),
        }
    }

    /// The answer that binds `url`, with what is left of its `Retry-After`.
    pub fn binding(&self, url: impl FnOnce() -> u64, now: Instant) -> Option<Error> {
        if self.retry_afters.is_empty() {
            return None;
        }
        let binding = self.retry_afters.get(&url()).filter(|binding| binding.until > now)?;
        Some(binding.error.clone().with_retry_after(Some(binding.until - now)))
    }

    pub fn start_call(&mut self, messages: usize, now: Instant) {
        if self.in_flight == 0 {
            self.heard_at = now;
        }
        self.in_flight += 1;
        self.called_at = now;
        if let Some(rate) = self.rate(now) {
            self.pace.spend(messages, rate, now);
        }
    }

    /// A success, or a final refusal, which shows just as well that it is up.
    pub fn note_answer(&mut self, started: Instant, now: Instant) {
        if self.is_down() {
            self.returned_at = Some(now);
        }
        self.trouble = None;
        self.note_latency(started, now);
    }

    pub fn note_success(&mut self, messages: usize, successes: u64, started: Instant, now: Instant) {
        self.note_answer(started, now);
        self.last_success = successes;
        self.meter.add(messages, now);
        if let Some((throttle, _)) = self.throttle.as_mut().filter(|(throttle, _)| !throttle.governs(started)) {
            throttle.add_late(messages);
        }
    }

    pub fn note_failure(&mut self, message: u64, error: &Error, now: Instant) {
        let new = || Streak { since: now, error: error.clone(), failed_calls: 0, messages: SmallVec::new() };
        let trouble = self.trouble.get_or_insert_with(new);
        trouble.error.clone_from(error);
        trouble.failed_calls += 1;
        if trouble.messages.len() < FAILURES_UNTIL_DOWN && !trouble.messages.contains(&message) {
            trouble.messages.push(message);
        }
    }

    /// Trouble that began before a reload replaced the output is as old as the messages that waited.
    pub fn backdate(&mut self, since: Instant) {
        if let Some(trouble) = self.trouble.as_mut().filter(|_| self.last_success == 0) {
            trouble.since = trouble.since.min(since);
        }
    }

    /// `url` is `None` where the destination has only one.
    pub fn note_throttling(&mut self, url: Option<u64>, error: &Error, started: Instant, now: Instant) {
        self.note_answer(started, now);
        let binding =
            RetryAfter { until: now + retry_after(error), error: error.clone(), last_success: self.last_success };
        let earlier = self.retry_afters.insert(url.unwrap_or_default(), binding);
        // One URL that keeps refusing while others are taken must not slow them down.
        if url.is_some() && earlier.is_some_and(|earlier| earlier.last_success < self.last_success) {
            return;
        }
        let pause = if url.is_none() { retry_after(error).max(THROTTLING_PAUSE) } else { THROTTLING_PAUSE };
        let taken = self.meter.last_second(now);
        let throttle = match &mut self.throttle {
            Some((throttle, _)) if !throttle.governs(started) => return,
            Some((throttle, last)) if !throttle.is_over(now) => {
                throttle.lower(taken, pause, now);
                last.clone_from(error);
                throttle
            }
            throttle => &mut throttle.insert((Throttle::new(taken, pause, now), error.clone())).0,
        };
        // `Retry-After` keeps messages back, and tells each caller why.
        self.pace.next = throttle.resumes_at().min(now + THROTTLING_PAUSE);
    }

    /// Forgets what is over, and says whether anything is left worth keeping.
    pub fn tidy(&mut self, now: Instant) -> bool {
        /// How long a destination that nobody calls is still shown as down.
        const MEMORY: Duration = Duration::from_secs(600);
        const RETRY_AFTER_MEMORY: Duration = Duration::from_secs(10);
        self.retry_afters.retain(|_, binding| now < binding.until + RETRY_AFTER_MEMORY);
        self.throttle.take_if(|(throttle, _)| throttle.is_over(now));
        let is_troubled = self.trouble.is_some() && now - self.called_at < MEMORY;
        is_troubled || self.throttle.is_some() || !self.retry_afters.is_empty() || self.pace.next > now
    }

    pub fn is_unreachable(&self) -> bool {
        self.failure().is_some_and(|(error, _)| matches!(error.kind(), ErrorKind::Outage | ErrorKind::Missing))
    }

    fn note_latency(&mut self, started: Instant, now: Instant) {
        self.heard_at = now;
        let slowest = self.slowest.unwrap_or_default();
        self.slowest = Some((slowest - slowest / 32).max(now - started));
    }
}
