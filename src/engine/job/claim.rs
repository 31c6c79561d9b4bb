//! The `dedupe` stage.

use std::time::Duration;

use bytes::Bytes;
use pipe_api::{Error, Refusal, Unhandled};
use tokio::time::Instant;

use super::Job;
use super::failure::{Failure, Stop, at};
use super::steps::Pass;
use crate::engine::dedupe::{Claimed, Sighting};
use crate::plan::OnStoreError;

/// How long a caller waits for a store that is down.
const CALLER_PATIENCE: Duration = Duration::from_secs(30);

/// Empty where the pipe has no `dedupe`.
#[derive(Default)]
pub struct Claim(Option<Box<Details>>);

struct Details {
    key: Bytes,
    value: Bytes,
    state: State,
    store_down_since: Option<Instant>,
}

enum State {
    Unasked,
    /// A copy is being delivered, here or by another replica.
    Busy,
    StoreDown(Error),
    First(Claimed),
    Delivered(Claimed),
    Seen,
}

impl Claim {
    pub fn of(job: &Job) -> Result<Self, Stop> {
        let Some(plan) = &job.pipe().plan.dedupe else { return Ok(Self(None)) };
        let key = plan.key.render_key(&job.scope).map_err(at("dedupe"))?.filter(|key| !key.is_empty());
        let key = key.ok_or_else(|| Failure::new("dedupe", "the dedupe key is null or empty", Refusal::Unfit))?;
        let key = Bytes::from([plan.prefix.as_bytes(), b":", &key].concat());
        let value = match &plan.value {
            Some(value) => value.render_key(&job.scope).map_err(at("dedupe"))?.unwrap_or_default(),
            None => Bytes::from_static(b"1"),
        };
        Ok(Self(Some(Box::new(Details { key, value, state: State::Unasked, store_down_since: None }))))
    }

    pub fn key(&self) -> Option<Bytes> {
        Some(self.0.as_ref()?.key.clone())
    }

    pub fn release(&mut self) {
        if let Some(details) = &mut self.0 {
            details.state = State::Unasked;
        }
    }

    /// Returns whether there is a key to confirm.
    pub fn begin_confirming(&mut self) -> bool {
        let Some(details) = &mut self.0 else { return false };
        let State::First(claimed) = std::mem::replace(&mut details.state, State::Seen) else { return false };
        details.state = State::Delivered(claimed);
        true
    }

    /// Claims the key, or confirms it. It waits only for a shared store.
    pub async fn call_store(mut self, job: &Job) -> Self {
        let pipe = job.pipe();
        let (Some(details), Some(plan), Some(claims)) = (&mut self.0, &pipe.plan.dedupe, &pipe.claims) else {
            return self;
        };
        details.state = match std::mem::replace(&mut details.state, State::Unasked) {
            State::Unasked => match claims.claim(details.key.clone()).await {
                Sighting::First(claimed) => State::First(claimed),
                Sighting::Seen => State::Seen,
                Sighting::Busy => State::Busy,
                Sighting::Unknown(claimed, error) => {
                    pipe.metrics.store_errors.increment();
                    match plan.on_store_error {
                        OnStoreError::Deliver => State::First(claimed),
                        OnStoreError::Retry => State::StoreDown(error),
                    }
                }
            },
            // The message has been delivered whatever the store says, so an error is only counted.
            State::Delivered(claimed) => {
                pipe.metrics.store_errors.add(claimed.confirm(&details.value, plan).await.is_err().into());
                State::Seen
            }
            state => state,
        };
        self
    }
}

impl Pass {
    /// Stops until the message is known to be the first with its key, or a copy.
    pub(super) fn is_copy(&mut self, job: &Job) -> Result<bool, Stop> {
        let Some(details) = &mut self.claim.0 else { return Ok(false) };
        match &details.state {
            State::First(_) | State::Delivered(_) => return Ok(false),
            State::Seen => return Ok(true),
            State::Unasked => return Err(Stop::Store),
            State::Busy => {}
            State::StoreDown(error) => {
                let waited = details.store_down_since.get_or_insert_with(Instant::now).elapsed();
                if job.route.input.unhandled == Unhandled::Answer && waited > CALLER_PATIENCE {
                    return Err(
                        Failure { is_final: true, ..Failure::of_output("dedupe", &Error::transient(error)) }.into()
                    );
                }
            }
        }
        details.state = State::Unasked;
        Err(self.sleep())
    }
}
