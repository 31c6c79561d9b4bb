//! How a job ends, and what becomes of one that has failed: it is never simply dropped.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use pipe_api::{Answer, Refusal, Response, Unhandled};

use super::failure::{Failure, Stop};
use super::{Job, admit};
use crate::plan::Order;
use crate::telemetry::Telemetry;
use crate::telemetry::logs::UNTHROTTLED;
use crate::telemetry::metrics::Gauge;
use crate::telemetry::status::{HELD_REMEDY, Held, RecentError};
use crate::telemetry::tap::Event;

pub enum Ending {
    Delivered(Option<Box<Response>>),
    Skipped,
    Expired,
    Duplicate,
    /// `on_fail` took every failure.
    Handled,
    /// Other jobs have taken its place.
    Passed,
    Failed(Box<Failure>),
    CalledOff,
}

/// A message's line in `/ready`, for as long as it is held.
pub struct HeldEntry {
    telemetry: Arc<Telemetry>,
    slot: usize,
    count: Gauge,
}

impl Drop for HeldEntry {
    fn drop(&mut self) {
        self.telemetry.status.held.lock().remove(self.slot);
        self.count.lower(1);
    }
}

impl Job {
    pub(super) fn finish(mut self: Box<Self>, ending: Ending) {
        let metrics = &self.pipe.metrics;
        let mut backoff = None;
        let (name, counter, answer) = match ending {
            Ending::Delivered(response) => ("delivered", &metrics.delivered, Answer::Done(response)),
            Ending::Skipped => ("skipped", &metrics.skipped, Answer::Done(None)),
            Ending::Expired => ("expired", &metrics.expired, Answer::Done(None)),
            Ending::Duplicate => ("duplicate", &metrics.duplicates, Answer::Done(None)),
            Ending::Handled => ("handled", &metrics.handled, Answer::Accepted),
            Ending::Failed(failure) => {
                self.log_unhandled(&failure);
                backoff = Some(failure.retry.unwrap_or(self.pipe.plan.retry).backoff.max(failure.retry_after));
                ("failed", &metrics.failed, Answer::Refused(failure.refusal))
            }
            Ending::Passed => return self.share.finish(Answer::Done(None), None),
            Ending::CalledOff => {
                if let Some(key) = self.order {
                    self.intake().break_key(key, self.ticket().serial);
                }
                return self.share.finish(Answer::Refused(Refusal::BUSY), None);
            }
        };
        counter.increment();
        metrics.called.observe(self.ticket().received.elapsed());
        self.tap(name, Event::default);
        self.share.finish(answer, backoff);
    }

    fn log_unhandled(&self, failure: &Failure) {
        let (pipe, position) = (&self.pipe.plan.name, self.position());
        match self.intake().unhandled {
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
        self.intake().environment.telemetry.status.note_error(&self.pipe.plan.name, error);
    }

    pub(super) fn is_held_on_failure(&self) -> bool {
        match self.intake().unhandled {
            Unhandled::Hold => true,
            Unhandled::HandBack => self.order.is_some() || matches!(self.pipe.plan.order, Order::By(_)),
            Unhandled::Answer | Unhandled::Report | Unhandled::Drop => false,
        }
    }

    /// Returns when it is time to try the pipe again.
    pub(super) async fn hold(&self, failure: &Failure) -> Result<(), Stop> {
        if !std::mem::replace(&mut self.progress.lock().is_exhausted, true) {
            self.pipe.metrics.failed.increment();
        }
        self.show_as_held(failure);
        self.pause(failure.retry.unwrap_or(self.pipe.plan.retry).max_backoff.max(failure.retry_after)).await?;
        self.pipe.metrics.retries.increment();
        Ok(())
    }

    pub(super) fn show_as_held(&self, failure: &Failure) {
        let (intake, pipe) = (self.intake(), &self.pipe.plan.name);
        let held = Held {
            input: intake.plan.name.clone(),
            pipe: pipe.clone(),
            position: self.position(),
            error: failure.to_string(),
            lane: self.scope.message().origin.lane(),
        };
        tracing::error!(%pipe, input = %held.input, "{} is held: {failure}; {HELD_REMEDY}", held.position);
        let (telemetry, count) = (intake.environment.telemetry.clone(), self.pipe.metrics.held.clone());
        let slot = telemetry.status.held.lock().insert(held);
        count.raise(1);
        self.progress.lock().held = Some(HeldEntry { telemetry, slot, count });
    }

    /// A reload has removed the pipe. The pipes that have begun to read the input since the
    /// message was read get it instead.
    pub(super) fn orphan(&self) -> Ending {
        let ticket = self.ticket();
        if ticket.intake.draining.is_cancelled() {
            return Ending::CalledOff;
        }
        let route = ticket.intake.route.load();
        let mut newcomers =
            route.pipes.iter().filter(|pipe| pipe.reads_since[&*ticket.intake.name] > ticket.generation).peekable();
        if newcomers.peek().is_none() {
            tracing::warn!(pipe = %self.pipe.plan.name, "{} is skipped, because its pipe was removed", self.position());
            return Ending::Skipped;
        }
        if !ticket.is_adopted.swap(true, Relaxed) {
            newcomers.for_each(|pipe| adopt(Self::new(ticket, pipe)));
        }
        Ending::Passed
    }
}

/// The first poll queues the job, so a key's orphans keep their order.
fn adopt(job: Box<Job>) {
    let mut admission = admit(vec![job], None).boxed();
    if (&mut admission).now_or_never().is_none() {
        tokio::spawn(admission);
    }
}
