//! Deletes, hands back and renews received messages, ten to a call.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use aws_sdk_sqs::types::{
    BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry,
};
use futures_util::{StreamExt, stream};
use pipe_api::Error;
use tokio::sync::Mutex;

use super::queue::Queue;
use super::received::Received;
use super::{MAX_BATCH, MAX_VISIBILITY, whole_seconds};
use crate::failure;

const CALLS_AT_ONCE: usize = 32;
/// SQS refuses to pass the 12-hour limit instead of stopping at it, and its clock is not ours.
const LIMIT_MARGIN: Duration = Duration::from_secs(30);

pub struct Leases {
    queue: Arc<Queue>,
    /// Keeps a renewal from landing after a hand-back and replacing its delay.
    changing: Mutex<()>,
}

impl Leases {
    pub fn new(queue: Arc<Queue>) -> Self {
        Self { queue, changing: Mutex::new(()) }
    }

    pub async fn delete(&self, mut messages: Vec<&Received>) -> Result<(), Error> {
        messages.retain(|message| !message.is_deleted.load(Relaxed));
        run_all(messages.chunks(MAX_BATCH).map(|batch| self.delete_batch(batch)).collect()).await
    }

    /// Has each message delivered again after its delay.
    pub async fn hand_back(&self, messages: Vec<(&Received, Duration)>) -> Result<(), Error> {
        self.hide(messages, |message, _| message.lease.end()).await
    }

    pub async fn renew(&self, messages: Vec<&Received>) -> Result<(), Error> {
        let messages = messages.into_iter().map(|message| (message, self.queue.visibility)).collect();
        self.hide(messages, |message, until| _ = message.lease.move_to(until)).await
    }

    async fn hide(
        &self,
        mut messages: Vec<(&Received, Duration)>,
        hidden: fn(&Received, Instant),
    ) -> Result<(), Error> {
        if messages.is_empty() {
            return Ok(());
        }
        let _changing = self.changing.lock().await;
        // Without its lease a message may be with another consumer, whose timing is not ours to change.
        messages.retain(|(message, _)| !message.lease.has_passed());
        for (message, duration) in &mut messages {
            *duration = MAX_VISIBILITY.saturating_sub(message.at.elapsed() + LIMIT_MARGIN).min(*duration);
        }
        run_all(messages.chunks(MAX_BATCH).map(|batch| self.hide_batch(batch, hidden)).collect()).await
    }

    async fn delete_batch(&self, batch: &[&Received]) -> Result<(), Error> {
        const ACTION: &str = "delete from SQS";
        let mut call = self.queue.client.delete_message_batch().queue_url(&self.queue.url);
        for (id, message) in batch.iter().enumerate() {
            let entry = DeleteMessageBatchRequestEntry::builder().id(id.to_string()).receipt_handle(&message.handle);
            call = call.entries(entry.build().map_err(Error::permanent)?);
        }
        let failed = call.send().await.map(|reply| reply.failed).map_err(|error| failure::call(ACTION, &error));
        let mut outcome = Ok(());
        for (id, message) in batch.iter().enumerate() {
            match result_of(ACTION, id, &failed) {
                Err(error) if error.is_transient() => outcome = Err(error),
                result => {
                    // A stale handle stays stale: the queue delivers that message again.
                    result.unwrap_or_else(|error| tracing::debug!("{error}"));
                    message.is_deleted.store(true, Relaxed);
                    message.lease.end();
                }
            }
        }
        outcome
    }

    async fn hide_batch(&self, batch: &[(&Received, Duration)], hidden: fn(&Received, Instant)) -> Result<(), Error> {
        const ACTION: &str = "change a message's visibility in SQS";
        let mut call = self.queue.client.change_message_visibility_batch().queue_url(&self.queue.url);
        for (id, (message, duration)) in batch.iter().enumerate() {
            let entry = ChangeMessageVisibilityBatchRequestEntry::builder().id(id.to_string());
            let entry = entry.receipt_handle(&message.handle).visibility_timeout(whole_seconds(*duration));
            call = call.entries(entry.build().map_err(Error::permanent)?);
        }
        let asked = Instant::now();
        let failed = call.send().await.map(|reply| reply.failed).map_err(|error| failure::call(ACTION, &error));
        let mut outcome = Ok(());
        for (id, (message, duration)) in batch.iter().enumerate() {
            match result_of(ACTION, id, &failed) {
                Ok(()) => hidden(message, asked + *duration),
                Err(error) if error.is_transient() => outcome = Err(error),
                Err(error) => {
                    tracing::debug!("{error}");
                    message.lease.end();
                }
            }
        }
        outcome
    }
}

/// The result for one entry, given the call's own and the entries that it lists as failed.
fn result_of(action: &str, id: usize, failed: &Result<Vec<BatchResultErrorEntry>, Error>) -> Result<(), Error> {
    match failed.as_ref().map_err(Error::clone)?.iter().find(|entry| entry.id.parse() == Ok(id)) {
        Some(entry) => Err(failure::refusal(action, &entry.code, entry.message(), entry.sender_fault)),
        None => Ok(()),
    }
}

/// Makes every call, whether or not another fails.
async fn run_all(calls: Vec<impl Future<Output = Result<(), Error>>>) -> Result<(), Error> {
    stream::iter(calls).buffer_unordered(CALLS_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
}
