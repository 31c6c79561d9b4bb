//! The long polls that are under way.
//!
//! Polls outlive a `read`, but together they never ask for more than the room that it was given,
//! even were every message as large as the queue allows. So the engine always comes straight back
//! for what they bring, and no message waits here while its visibility runs out.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_sqs::types::Message as Sent;
use pipe_api::{Error, Message, Room};
use tokio::task::JoinSet;

use super::queue::Queue;
use super::returns::Returns;
use super::{received, whole_seconds};
use crate::failure;

const MAX_POLLS: usize = 16;
/// Polls that follow a successful one wait only this long, so that the extra ones end with the burst.
const BUSY_WAIT: Duration = Duration::from_secs(1);

pub struct Polls {
    queue: Arc<Queue>,
    wait: Duration,
    unwrap_sns: bool,
    /// Each with how many messages it asked for.
    running: JoinSet<(usize, Result<Vec<Message>, Error>)>,
    asked: usize,
    /// How many polls the queue has lately kept busy.
    wanted: usize,
    is_busy: bool,
}

impl Polls {
    pub fn new(queue: Arc<Queue>, wait: Duration, unwrap_sns: bool) -> Self {
        Self { queue, wait, unwrap_sns, running: JoinSet::new(), asked: 0, wanted: 1, is_busy: false }
    }

    /// Starts as many polls as are wanted and fit in `room`.
    pub fn start(&mut self, room: Room, returns: &Returns) {
        let fitting = room.count.min(room.bytes.div_ceil(self.queue.max_message_bytes)).max(1);
        while self.running.len() < self.wanted {
            let wait = if self.is_busy { BUSY_WAIT } else { self.wait };
            let size = returns.poll_size(wait);
            let count = fitting.saturating_sub(self.asked).min(size);
            if count < size && !self.running.is_empty() {
                break;
            }
            self.asked += count;
            let (queue, unwrap_sns) = (self.queue.clone(), self.unwrap_sns);
            self.running.spawn(async move {
                let convert = |sent| received::message(&queue, sent, unwrap_sns);
                (count, receive(&queue, count, wait).await.map(|sent| sent.into_iter().map(convert).collect()))
            });
        }
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    /// What the next poll to end brought; `None` when none is running.
    pub async fn next(&mut self) -> Option<Result<Vec<Message>, Error>> {
        let (asked, result) = match self.running.join_next().await? {
            Ok(ended) => ended,
            Err(panic) => return Some(Err(Error::permanent(panic))),
        };
        self.asked -= asked;
        let brought = result.as_ref().map_or(0, Vec::len);
        self.is_busy = brought > 0;
        self.wanted = match brought {
            0 => 1,
            1 if asked > 1 => self.wanted,
            _ => MAX_POLLS.min(self.wanted + 1),
        };
        Some(result)
    }
}

/// Every failure is transient: an input that has opened waits for its queue to come back.
async fn receive(queue: &Queue, count: usize, wait: Duration) -> Result<Vec<Sent>, Error> {
    let call = queue.client.receive_message().queue_url(&queue.url);
    let reply = call
        .max_number_of_messages(count as i32)
        .wait_time_seconds(whole_seconds(wait))
        .visibility_timeout(whole_seconds(queue.visibility))
        .message_attribute_names("All")
        .set_message_system_attribute_names(Some(received::SYSTEM_ATTRIBUTES.into()))
        .send()
        .await
        .map_err(|error| Error::transient(failure::call("receive from SQS", &error)))?;
    Ok(reply.messages.unwrap_or_default())
}
