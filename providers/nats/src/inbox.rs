//! Subscriptions that take the replies to many requests each.

use std::time::Duration;

use async_nats::{Client, Message, Subject, Subscriber};
use bytes::BytesMut;
use futures_util::StreamExt;
use parking_lot::Mutex;
use pipe_api::{Context, Error};

use crate::connection::{client_failed, connection_lost};

/// How long an output waits for replies: a little less than its `timeout`, so that it can say what it missed.
pub fn patience(context: &Context) -> Duration {
    context.timeout.mul_f32(0.95)
}

/// Gives each request a numbered reply subject. No number is used twice, so that a late reply
/// cannot pass for that of a later request.
pub struct Inbox {
    subscriber: Subscriber,
    prefix: String,
    issued: u64,
    /// The subjects are cut from this, and so share an allocation.
    buffer: BytesMut,
}

impl Inbox {
    pub async fn open(client: &Client) -> Result<Self, Error> {
        let prefix = format!("{}.", client.new_inbox());
        let subscriber = client.subscribe(format!("{prefix}*")).await.map_err(client_failed)?;
        Ok(Self { subscriber, prefix, issued: 0, buffer: BytesMut::with_capacity(4096) })
    }

    /// The number that [`Self::issue`] gives next.
    pub fn next_number(&self) -> u64 {
        self.issued
    }

    pub fn issue(&mut self) -> Option<Subject> {
        self.buffer.extend_from_slice(self.prefix.as_bytes());
        self.buffer.extend_from_slice(itoa::Buffer::new().format(self.issued).as_bytes());
        self.issued += 1;
        Subject::from_utf8(self.buffer.split().freeze()).ok()
    }

    /// The number of the request that `reply` answers.
    pub fn number_of(&self, reply: &Message) -> Option<u64> {
        reply.subject.strip_prefix(&self.prefix)?.parse().ok()
    }

    pub async fn next(&mut self) -> Result<Message, Error> {
        self.subscriber.next().await.ok_or_else(connection_lost)
    }

    /// Unsubscribes, and gives what had arrived.
    pub async fn close(mut self) -> Result<Vec<Message>, Error> {
        self.subscriber.drain().await.map_err(client_failed)?;
        Ok(self.subscriber.collect().await)
    }
}

/// The inboxes that no write is using. Keeping them saves a subscription for each write.
#[derive(Default)]
pub struct Inboxes(Mutex<Vec<Inbox>>);

impl Inboxes {
    pub async fn take(&self, client: &Client) -> Result<Inbox, Error> {
        let spare = self.0.lock().pop();
        match spare {
            Some(inbox) => Ok(inbox),
            None => Inbox::open(client).await,
        }
    }

    pub fn put_back(&self, inbox: Inbox) {
        self.0.lock().push(inbox);
    }
}
