//! The `dedupe` stage.

use std::time::Duration;

use bytes::Bytes;
use pipe_api::{Error, Refusal, Unhandled};
use tokio::sync::watch;
use tokio::time::Instant;

use super::Job;
use super::failure::{Failure, Stop, at};
use crate::engine::dedupe::{Claimed, Sighting};
use crate::plan::{OnStoreError, Retry};

/// How the store is asked about a key that another replica holds, or while it is down.
const POLL: Retry =
    Retry { attempts: None, backoff: Duration::from_millis(10), max_backoff: Duration::from_millis(500) };
/// How long a caller waits for a store that is down.
const CALLER_PATIENCE: Duration = Duration::from_secs(30);

pub enum Claim {
    First { key: Bytes, value: Bytes, claimed: Claimed },
    Copy,
}

pub enum Claiming {
    Decided(Claim),
    Busy { key: Bytes, outcome: Option<watch::Receiver<bool>> },
    StoreDown(Error),
}

impl Job {
    /// Waits until the message is known to be the first with its key, or a copy.
    pub(super) async fn claim(&self) -> Result<Claim, Stop> {
        let mut down_since = None;
        let mut polls = 0;
        loop {
            match self.try_claim().await? {
                Claiming::Decided(claim) => return Ok(claim),
                Claiming::Busy { outcome: Some(mut outcome), .. } => {
                    if Box::pin(self.interruptible(outcome.wait_for(|is_seen| *is_seen))).await?.is_ok() {
                        return Ok(Claim::Copy);
                    }
                    continue;
                }
                Claiming::Busy { .. } => {}
                Claiming::StoreDown(error) => {
                    let waited = down_since.get_or_insert_with(Instant::now).elapsed();
                    if self.intake().unhandled == Unhandled::Answer && waited > CALLER_PATIENCE {
                        return Err(Failure {
                            is_final: true,
                            ..Failure::of_output("dedupe", &Error::transient(error))
                        }
                        .into());
                    }
                }
            }
            polls += 1;
            Box::pin(self.pause(POLL.jittered_wait(polls))).await?;
        }
    }

    pub(super) async fn try_claim(&self) -> Result<Claiming, Stop> {
        let (Some(plan), Some(claims)) = (&self.pipe.plan.dedupe, &self.pipe.claims) else {
            return Err(Stop::Reloaded);
        };
        let key = plan.key.render_key(&self.scope).map_err(at("dedupe"))?.filter(|key| !key.is_empty());
        let key = key.ok_or_else(|| Failure::new("dedupe", "the dedupe key is null or empty", Refusal::Unfit))?;
        let key = Bytes::from([plan.prefix.as_bytes(), b":", &key].concat());
        let value = match &plan.value {
            Some(value) => value.render_key(&self.scope).map_err(at("dedupe"))?.unwrap_or_default(),
            None => Bytes::from_static(b"1"),
        };
        Ok(match claims.claim(key.clone()).await {
            Sighting::First(claimed) => Claiming::Decided(Claim::First { key, value, claimed }),
            Sighting::Seen => Claiming::Decided(Claim::Copy),
            Sighting::Busy(outcome) => Claiming::Busy { key, outcome },
            Sighting::Unknown(claimed, error) => {
                self.pipe.metrics.store_errors.increment();
                match plan.on_store_error {
                    OnStoreError::Deliver => Claiming::Decided(Claim::First { key, value, claimed }),
                    OnStoreError::Retry => Claiming::StoreDown(error),
                }
            }
        })
    }

    /// The message has been delivered whatever the store says, so an error is only counted.
    pub(super) async fn confirm(&self, claimed: Claimed, value: &[u8]) {
        if let Some(plan) = &self.pipe.plan.dedupe
            && claimed.confirm(value, plan).await.is_err()
        {
            self.pipe.metrics.store_errors.increment();
        }
    }
}
