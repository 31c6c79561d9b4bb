//! Sends a request until it succeeds, fails for good, or is no longer wanted.

use std::sync::Arc;
use std::time::Duration;

use pipe_api::{Error, Reply, Unhandled};
use tokio::time::{interval, sleep};

use super::Job;
use super::failure::{Failure, Stop};
use super::request::Outgoing;

/// A message that is still being retried after this many attempts is shown as held.
const HELD_AFTER: u32 = 8;
/// How soon a waiting job notices that its partition or lease is lost.
const REVOCATION_POLL: Duration = Duration::from_secs(1);

impl Job {
    pub(super) async fn send(&self, outgoing: &Outgoing) -> Result<Option<Arc<Reply>>, Stop> {
        let mut known_error = {
            let mut progress = self.progress.lock();
            if let Some((_, reply)) = progress.done.iter().find(|(step, _)| Some(*step) == outgoing.mark) {
                return Ok(reply.clone());
            }
            progress.known_error.take()
        };
        self.check_wanted()?;
        self.count_start(outgoing);
        let outlet = &self.pipe.targets[outgoing.target].outlet;
        let (mut attempts, mut cohort) = (0, self.first_cohort(outlet));
        loop {
            let written = match known_error.take() {
                Some((error, made)) => {
                    attempts = made;
                    Err(error)
                }
                None => {
                    attempts += 1;
                    outlet.write(&outgoing.request, self.ticket(), &mut cohort).await
                }
            };
            match written {
                Ok(reply) => return Ok(self.note_success(outgoing, reply)),
                Err(error) => Box::pin(self.back_off(outgoing, error, attempts)).await?,
            }
        }
    }

    pub(super) fn count_start(&self, outgoing: &Outgoing) {
        if let Some(publish) = &self.pipe.targets[outgoing.target].publish {
            publish.called.increment();
        }
    }

    pub(super) fn note_success(&self, outgoing: &Outgoing, reply: Option<Reply>) -> Option<Arc<Reply>> {
        let target = &self.pipe.targets[outgoing.target];
        target.sent.increment();
        if let Some(publish) = &target.publish {
            publish.success.increment();
        }
        let reply = reply.map(Arc::new);
        self.progress.lock().done.extend(outgoing.mark.map(|mark| (mark, reply.clone())));
        reply
    }

    pub(super) fn will_retry(&self, outgoing: &Outgoing, error: &Error, attempts: u32) -> bool {
        let most = outgoing.retry.attempts.unwrap_or(self.intake().plan.attempts).0;
        // A caller is better told to come back later than kept waiting.
        let keeps_caller =
            self.intake().unhandled == Unhandled::Answer && error.retry_after() > Some(outgoing.retry.max_backoff);
        error.is_transient() && attempts < most && !keeps_caller && !self.progress.lock().is_exhausted
    }

    /// Returns when it is time for the next attempt.
    pub(super) async fn back_off(&self, outgoing: &Outgoing, error: Error, attempts: u32) -> Result<(), Stop> {
        if error.is_fatal() {
            self.intake().halt();
        }
        self.check_wanted()?;
        if error.is_transient() {
            self.check_current()?;
        }
        let (target, retry) = (&self.pipe.targets[outgoing.target], outgoing.retry);
        let output = Some(target.outlet.plan.name.clone());
        let failure = Failure {
            step: outgoing.step,
            output,
            attempts,
            retry: Some(retry),
            ..Failure::of_output(outgoing.stage.name(), &error)
        };
        target.errors.increment();
        if !self.will_retry(outgoing, &error, attempts) {
            if let Some(publish) = &target.publish {
                publish.failed.increment();
            }
            return Err(failure.into());
        }
        self.note_error(&failure);
        if attempts >= HELD_AFTER {
            self.show_as_held(&failure);
        }
        tracing::warn!(pipe = %self.pipe.plan.name, "{}: {failure}; retrying", self.position());
        // The members of one request come back together.
        let wait = if target.outlet.plan.traits.joins { retry.wait(attempts) } else { retry.jittered_wait(attempts) };
        self.pause(wait.max(failure.retry_after)).await?;
        self.pipe.metrics.retries.increment();
        Ok(())
    }

    pub(super) async fn pause(&self, duration: Duration) -> Result<(), Stop> {
        self.interruptible(sleep(duration)).await
    }

    /// Waits for `future`, unless the job is called off or its pipe is reloaded first.
    pub(super) async fn interruptible<T>(&self, future: impl Future<Output = T>) -> Result<T, Stop> {
        let intake = self.intake();
        // A stop waits neither for what has been failing for long, nor for what is safe in a spool.
        let is_held = self.progress.lock().held.is_some() && self.is_held_on_failure();
        let yields_to_stop = is_held || intake.plan.spool.is_some();
        let mut future = std::pin::pin!(future);
        let mut polls = interval(REVOCATION_POLL);
        loop {
            self.check_wanted()?;
            self.check_current()?;
            tokio::select! {
                result = &mut future => return self.check_wanted().map(|()| result),
                () = intake.draining.cancelled(), if yields_to_stop => return Err(Stop::CalledOff),
                () = intake.halted.cancelled() => {}
                () = self.pipe.retired.cancelled(), if self.pipe.successor.get().is_none() => {}
                _ = polls.tick() => {}
            }
        }
    }

    /// A removed pipe finishes its messages, except those that it would hold for ever.
    fn check_current(&self) -> Result<(), Stop> {
        match self.pipe.successor.get() {
            Some(Some(_)) => Err(Stop::Reloaded),
            Some(None) if self.is_held_on_failure() => Err(Stop::Removed),
            _ => Ok(()),
        }
    }
}
