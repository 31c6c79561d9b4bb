//! How a job ends, and what becomes of one that has failed: it is never simply dropped.

use std::time::Duration;

use pipe_api::{Answer, Refusal, Response, Unhandled};
use tokio::time::Instant;

use super::failure::Failure;
use super::{Job, Key, Waiting};
use crate::telemetry::logs::UNTHROTTLED;
use crate::telemetry::status::{HELD_REMEDY, RecentError};
use crate::telemetry::tap::Event;

/// How a pass through the pipe ended.
pub enum Ending {
    Delivered(Option<Box<Response>>),
    Skipped,
    Expired,
    Duplicate,
    /// `on_fail` took every failure.
    Handled,
    Failed(Box<Failure>),
}

/// Why a job stops running.
pub enum Exit {
    /// The pipe is done with it.
    Finished(Answer),
    /// It has failed for good, and its source is told. A queue delivers it again after at least `backoff`.
    Refused {
        refusal: Box<Refusal>,
        backoff: Duration,
    },
    Held(Box<Hold>),
    Waiting(Box<Waiting>),
    /// It shared a call with an earlier job of its key that did not land, and must stand in line again.
    Unsent,
    /// Its plan is retired, or its partition or lease is lost.
    CalledOff,
}

pub struct Hold {
    pub position: Box<str>,
    pub reason: Box<str>,
    /// Held jobs that share this are likely to pass together.
    pub destination: u64,
    pub retry_in: Duration,
}

impl Job {
    /// Counts and logs the ending. `was_held` when the job has failed for good before.
    pub(super) fn conclude(&self, ending: Ending, was_held: bool, now: Instant) -> Exit {
        let metrics = &self.pipe().metrics;
        if was_held {
            metrics.retries.increment();
        }
        let (name, counter, exit) = match ending {
            Ending::Delivered(response) => ("delivered", &metrics.delivered, Exit::Finished(Answer::Done(response))),
            Ending::Skipped => ("skipped", &metrics.skipped, Exit::Finished(Answer::Done(None))),
            Ending::Expired => ("expired", &metrics.expired, Exit::Finished(Answer::Done(None))),
            Ending::Duplicate => ("duplicate", &metrics.duplicates, Exit::Finished(Answer::Done(None))),
            Ending::Handled => ("handled", &metrics.handled, Exit::Finished(Answer::Accepted)),
            Ending::Failed(failure) if self.is_held_on_failure() => {
                metrics.failed.add((!was_held).into());
                return self.hold(&failure);
            }
            Ending::Failed(failure) => {
                self.log_unhandled(&failure);
                let backoff = failure.backoff.unwrap_or(self.pipe().plan.retry.backoff).first.max(failure.retry_after);
                ("failed", &metrics.failed, Exit::Refused { refusal: Box::new(failure.refusal), backoff })
            }
        };
        counter.increment();
        metrics.called.observe(now - self.ticket.received);
        self.tap(name, Event::default);
        exit
    }

    /// An ordered message goes back only where its queue is known to set it aside in the end.
    pub(super) fn is_held_on_failure(&self) -> bool {
        match self.route.input.unhandled {
            Unhandled::Hold => true,
            Unhandled::HandBack => {
                let redrive = self.scope.message().origin.redrive();
                self.key != Key::Unordered && !redrive.is_some_and(|redrive| redrive.dead_letters)
            }
            Unhandled::Answer | Unhandled::Report | Unhandled::Drop => false,
        }
    }

    fn hold(&self, failure: &Failure) -> Exit {
        let (pipe, input, position) = (self.pipe_name(), &self.route.input.name, self.position());
        tracing::error!(%pipe, %input, "{position} is held: {failure}; {HELD_REMEDY}");
        Exit::Held(Box::new(Hold {
            position: position.into(),
            reason: failure.to_string().into(),
            destination: failure.destination,
            retry_in: failure.backoff.unwrap_or(self.pipe().plan.retry.backoff).max.max(failure.retry_after),
        }))
    }

    fn log_unhandled(&self, failure: &Failure) {
        let (pipe, position) = (self.pipe_name(), self.position());
        match self.route.input.unhandled {
            Unhandled::Answer => {
                tracing::warn!(%pipe, "{position}: {failure}; the caller gets {}", failure.refusal.status())
            }
            Unhandled::HandBack | Unhandled::Hold => {
                tracing::error!(%pipe, "{position}: {failure}; it goes back to the broker")
            }
            Unhandled::Report => tracing::error!(target: UNTHROTTLED, %pipe, "{position}: {failure}"),
            Unhandled::Drop => {
                tracing::error!(%pipe, "{position}: {failure}; its source cannot deliver it again, so add `on_fail` to keep it")
            }
        }
    }

    pub(super) fn note_error(&self, failure: &Failure) {
        let (stage, output, message) = (failure.stage, failure.output.clone(), failure.message.clone());
        self.tap(stage, || Event { output: output.clone(), error: Some(message.clone()), ..Event::default() });
        let error = RecentError { at: jiff::Timestamp::now().as_second(), stage, output, message };
        self.route.telemetry.status.note_error(self.pipe_name(), error);
    }
}
