//! What a failure costs a message: one of its attempts, or only time.

use std::time::Duration;

use pipe_api::{Error, ErrorKind};
use tokio::time::Instant;

use crate::plan::Backoff;

/// A message that is not at fault comes back at least this often, so that it soon notices a recovery.
const LONGEST_OUTAGE_BACKOFF: Duration = Duration::from_secs(6);
/// A longer `Retry-After` is more likely a mistake than a plan.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(900);

/// How long one step of one message is tried.
#[derive(Clone, Copy)]
pub struct Policy {
    pub limit: Limit,
    pub backoff: Backoff,
    /// `retry.for`.
    pub longest_wait: Option<Duration>,
    /// Throttling uses no turn.
    pub waits_out_throttling: bool,
    /// A 500 counts even when nothing shows that the destination takes other messages.
    pub counts_lone_500: bool,
    /// A caller is better told to come back later than kept waiting for a long `Retry-After`.
    pub has_caller: bool,
    /// The message has failed for good before, so another failure says nothing about the destination.
    pub is_held: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    /// So many backoffs pass, whatever the cause and whether or not a call is made.
    Turns(u32),
    /// So many failures that the message is blamed for.
    Attempts(u32),
}

/// The record of a request that has failed at least once.
#[derive(Clone, Copy)]
pub struct AttemptCount {
    pub turns: u32,
    /// The turns that count against the limit.
    pub used: u32,
    /// How many calls the output had completed with success when the last attempt began.
    pub successes_before: u64,
    pub due: Instant,
}

pub fn is_throttling(error: &Error) -> bool {
    error.kind() == ErrorKind::Throttled || (error.is_transient() && error.retry_after().is_some())
}

pub fn retry_after(error: &Error) -> Duration {
    error.retry_after().unwrap_or_default().min(LONGEST_RETRY_AFTER)
}

impl AttemptCount {
    pub fn none(now: Instant) -> Self {
        Self { turns: 0, used: 0, successes_before: 0, due: now }
    }

    /// Counts a turn that ended with `error` at `ended`. `false` when it was the last.
    pub fn fail(&mut self, policy: &Policy, error: &Error, is_blamed: bool, ended: Instant) -> bool {
        let (most, counts) = match policy.limit {
            Limit::Turns(most) => (most, !(policy.waits_out_throttling && is_throttling(error))),
            Limit::Attempts(most) => (most, is_blamed),
        };
        self.turns = self.turns.saturating_add(1);
        self.used = self.used.saturating_add(counts.into());
        let (backoff, asked) = (&policy.backoff, retry_after(error));
        let wait = match counts {
            true => backoff.jittered(self.used),
            false if !asked.is_zero() => asked,
            false => {
                Backoff { max: LONGEST_OUTAGE_BACKOFF.clamp(backoff.first, backoff.max.max(backoff.first)), ..*backoff }
                    .jittered(self.turns)
            }
        };
        self.due = ended + wait.max(asked);
        error.is_transient() && self.used < most && !(policy.has_caller && asked > backoff.max)
    }

    /// When the last of `most` turns will have passed, if no call is made.
    pub fn last_turn(&self, backoff: &Backoff, most: u32) -> Option<Instant> {
        /// After so many doublings every backoff is the longest.
        const DOUBLINGS: u32 = 40;
        let turns = self.used + 1..most.max(self.used + 1);
        let growing: Duration = turns.clone().take(DOUBLINGS as usize).map(|turn| backoff.wait(turn)).sum();
        let flat = backoff.max.checked_mul((turns.end - turns.start).saturating_sub(DOUBLINGS))?;
        self.due.checked_add(growing.checked_add(flat)?)
    }
}
