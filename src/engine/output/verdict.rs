//! Reads a call's results: who has landed, who is to blame, and who goes again. It keeps no state.

use std::time::Duration;

use pipe_api::{Error, ErrorKind, Written};
use tokio::time::Instant;

use super::delivery::{Deliveries, Delivery, Outcome, Reports, Sender, hash_of, sift};
use super::health::{Health, PROBE_INTERVAL};
use super::retry::{AttemptCount, Limit, is_throttling};
use crate::plan::OutputPlan;

/// How long a message that cannot wait stays in line for a throttled destination before its turn passes.
const LONGEST_THROTTLED_TURN: Duration = Duration::from_secs(1);
/// A batch keeps its idempotency key for so many tries, in case one of them has landed.
const TURNS_BEFORE_HALVING: u32 = 3;

/// When a call began, and how many successes the output had had by then.
#[derive(Clone, Copy)]
pub struct Start {
    pub at: Instant,
    pub successes: u64,
}

/// The deliveries of one call that did not land, by what happens to them next.
pub struct Leftovers<S> {
    /// Not tried, so they go again at once.
    pub unsent: Vec<Deliveries<S>>,
    /// Refused together, for a fault that only some of them may have.
    pub refused: Deliveries<S>,
    pub failed: Vec<(Deliveries<S>, Error)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Unsent,
    Refused,
    FailedTogether,
    FailedAlone,
}

/// Reports what has landed, and what follows a message of its key that has not.
pub fn sort<S>(
    batches: impl Iterator<Item = Deliveries<S>>,
    results: Vec<Written>,
    joins: bool,
    reports: &mut Reports<S>,
    mut landed: impl FnMut(&Delivery<S>),
) -> Leftovers<S> {
    let is_shared_refusal = |error: &Error| error.is_shared() && !error.is_transient();
    let refusals = results.iter().filter(|result| result.as_ref().is_err_and(is_shared_refusal)).count();
    let mut left = Leftovers { unsent: Vec::new(), refused: Deliveries::new(), failed: Vec::new() };
    let mut results = results.into_iter();
    for batch in batches {
        let (mut unsent, mut together) = (Deliveries::new(), None::<(Deliveries<S>, Error)>);
        let mut ahead = None;
        for (mut delivery, result) in batch.into_iter().zip(&mut results) {
            ahead = ahead.filter(|_| delivery.follows);
            let error = match result {
                Ok(reply) => {
                    landed(&delivery);
                    reports.push((delivery.sender, Outcome::Delivered(reply.map(Box::new))));
                    continue;
                }
                Err(error) => error,
            };
            let fate = match error.kind() {
                ErrorKind::Unsent => Fate::Unsent,
                _ if refusals > 1 && is_shared_refusal(&error) => Fate::Refused,
                _ if joins && error.is_transient() => Fate::FailedTogether,
                _ => Fate::FailedAlone,
            };
            if ahead.is_some_and(|ahead| ahead != fate || fate == Fate::FailedAlone) {
                ahead = Some(Fate::FailedAlone);
                reports.push((delivery.sender, Outcome::Unsent));
                continue;
            }
            delivery.follows = ahead.replace(fate).is_some();
            match fate {
                Fate::Unsent => unsent.push(delivery),
                Fate::Refused => left.refused.push(delivery),
                Fate::FailedTogether => together.get_or_insert((Deliveries::new(), error)).0.push(delivery),
                Fate::FailedAlone => left.failed.push((smallvec::smallvec![delivery], error)),
            }
        }
        left.unsent.extend((!unsent.is_empty()).then_some(unsent));
        left.failed.extend(together);
    }
    left
}

/// The two halves go side by side, so what follows a message in the first cannot go in the second.
pub fn halve<S>(mut deliveries: Deliveries<S>, reports: &mut Reports<S>) -> [Deliveries<S>; 2] {
    let mut second = deliveries.drain(deliveries.len().div_ceil(2)..).peekable();
    while let Some(follower) = second.next_if(|delivery| delivery.follows) {
        reports.push((follower.sender, Outcome::Unsent));
    }
    let second = second.collect();
    [deliveries, second]
}

pub fn url_of<S>(delivery: &Delivery<S>) -> u64 {
    match delivery.request.fields.is_empty() {
        true => 0,
        false => hash_of(delivery.request.fields.iter().map(String::as_bytes)),
    }
}

fn is_plain_500(error: &Error) -> bool {
    error.reply().is_some_and(|(status, _)| *status == 500) && !is_throttling(error)
}

/// Judges failures at one destination.
pub struct Judge<'a> {
    pub plan: &'a OutputPlan,
    pub health: &'a mut Health,
    pub now: Instant,
}

impl Judge<'_> {
    /// Counts a turn for deliveries that failed as one, with a call or without, and takes out those
    /// that have had their last. Returns whether the rest must be halved to find the one at fault.
    pub fn fail<S: Sender>(
        &mut self,
        deliveries: &mut Deliveries<S>,
        error: &Error,
        call: Option<Start>,
        reports: &mut Reports<S>,
    ) -> bool {
        let is_blamed = match (deliveries.first(), call) {
            (Some(first), Some(call)) => self.blame(first, error, call),
            _ => false,
        };
        let (now, since) = (self.now, self.health.trouble_since(self.now).unwrap_or(self.now));
        // Where every batch has a message that crashes the destination, only a smaller one can show that it is up.
        let may_hide_poison = call.is_some() && is_plain_500(error) && self.health.is_down();
        let (is_alone, mut must_halve) = (deliveries.len() == 1, false);
        sift(deliveries, reports, |delivery| {
            let (deadline, policy) = (delivery.deadline(since), delivery.sender.policy());
            let attempts = delivery.attempts.get_or_insert_with(|| Box::new(AttemptCount::none(now)));
            let mut goes_on = attempts.fail(&policy, error, is_blamed, now);
            attempts.successes_before = call.map_or(attempts.successes_before, |call| call.successes);
            if !is_alone && matches!(policy.limit, Limit::Attempts(_)) {
                let is_spent = is_blamed && !goes_on;
                (attempts.used, goes_on) = (attempts.used - u32::from(is_spent), goes_on || is_spent);
                must_halve |= is_spent || (may_hide_poison && attempts.turns >= TURNS_BEFORE_HALVING);
            }
            attempts.due = attempts.due.min(deadline.unwrap_or(attempts.due));
            let is_over = !goes_on || deadline.is_some_and(|deadline| deadline <= now);
            is_over.then(|| Outcome::Failed { error: error.clone(), turns: attempts.turns, is_behind: false })
        });
        for delivery in deliveries.iter().filter(|_| call.is_some()) {
            let turns = delivery.attempts.as_ref().map_or(1, |attempts| attempts.turns);
            reports.push((delivery.sender.clone(), Outcome::Retrying { error: error.clone(), turns }));
        }
        must_halve
    }

    /// Notes the failure in the destination's health, and says whether it uses one of the message's attempts.
    fn blame<S: Sender>(&mut self, delivery: &Delivery<S>, error: &Error, call: Start) -> bool {
        let (health, now) = (&mut *self.health, self.now);
        if is_throttling(error) {
            let url = (!delivery.request.fields.is_empty()).then(|| url_of(delivery));
            health.note_throttling(url, error, call.at, now);
            return false;
        }
        if !error.is_transient() {
            if error.reply().is_some() || error.is_shared() {
                health.note_answer(call.at, now);
            }
            return true;
        }
        let is_chosen_and_missing = error.kind() == ErrorKind::Missing && self.plan.lets_messages_choose();
        let is_ambiguous = error.kind() == ErrorKind::Transient;
        let (earlier, policy) = (delivery.attempts.as_deref(), delivery.sender.policy());
        let took_others = earlier.is_some_and(|earlier| health.last_success > earlier.successes_before);
        // A subject that no stream holds says nothing about the other subjects.
        let is_own_fault = (is_ambiguous && took_others) || (is_chosen_and_missing && !self.plan.has_address());
        if !is_own_fault && !policy.is_held {
            health.note_failure(delivery.sender.message(), error, now);
            health.backdate(delivery.sender.waiting_since(health.trouble_since(now).unwrap_or(now)));
        }
        let is_lone_500 = policy.counts_lone_500 && is_plain_500(error) && !health.is_down();
        is_chosen_and_missing || (is_ambiguous && (earlier.is_none() || took_others || is_lone_500))
    }

    /// Lets time pass for deliveries that have been ready since `ready_since`, and that the destination
    /// is too ill or too busy to be called for.
    pub fn review<S: Sender>(
        &mut self,
        deliveries: &mut Deliveries<S>,
        ready_since: Instant,
        reports: &mut Reports<S>,
    ) {
        let (now, is_down) = (self.now, self.health.is_down());
        let cause = if is_down { self.health.failure() } else { self.health.throttling(now) };
        let Some((error, since)) = cause else { return };
        let has_had_its_chance = now - ready_since >= if is_down { PROBE_INTERVAL } else { LONGEST_THROTTLED_TURN };
        let is_missing = error.kind() == ErrorKind::Missing && self.plan.lets_messages_choose();
        sift(deliveries, reports, |delivery| {
            if !delivery.sender.is_wanted() {
                return Some(delivery.withdrawn(None));
            }
            if (delivery.follows && !self.plan.traits.joins) || !(is_down || has_had_its_chance) {
                return None;
            }
            let mut is_over = delivery.deadline(since).is_some_and(|deadline| deadline <= now);
            let policy = delivery.sender.policy();
            let passes_turns = is_missing || matches!(policy.limit, Limit::Turns(_));
            if passes_turns && (has_had_its_chance || delivery.attempts.is_some()) {
                let attempts = delivery.attempts.get_or_insert_with(|| Box::new(AttemptCount::none(ready_since)));
                while !is_over && attempts.due <= now {
                    is_over = !attempts.fail(&policy, error, true, attempts.due);
                }
            }
            let turns = delivery.attempts.as_ref().map_or(0, |attempts| attempts.turns);
            is_over.then(|| Outcome::Failed { error: error.clone(), turns, is_behind: false })
        });
    }

    /// The outcome for a delivery that its sender takes back. Its turns go on passing meanwhile.
    pub fn withdraw<S: Sender>(&self, delivery: &mut Delivery<S>) -> Outcome {
        let Some(since) = self.health.trouble_since(self.now) else { return delivery.withdrawn(None) };
        let is_missing = self.health.failure().is_some_and(|(error, _)| error.kind() == ErrorKind::Missing);
        let policy = delivery.sender.policy();
        let most = match policy.limit {
            Limit::Turns(most) => Some(most),
            Limit::Attempts(most) => (is_missing && self.plan.lets_messages_choose()).then_some(most),
        };
        let last_turn = most.filter(|_| self.health.is_down()).and_then(|most| {
            let attempts = delivery.attempts.get_or_insert_with(|| Box::new(AttemptCount::none(self.now)));
            attempts.last_turn(&policy.backoff, most)
        });
        delivery.withdrawn(delivery.deadline(since).into_iter().chain(last_turn).min())
    }
}
