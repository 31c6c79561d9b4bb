use std::sync::Arc;
use std::time::Duration;

use aws_sdk_sqs::Client;
use pipe_api::config::Fields;
use pipe_api::{
    Context, Error, Input, InputSpec, InputTraits, Message, Monitor, Receipt, Room, Settlement, Source, Unhandled,
    Verdict, async_trait,
};
use tokio::sync::Mutex;

use super::MAX_VISIBILITY;
use super::leases::Leases;
use super::polls::Polls;
use super::queue::Address;
use super::received::Received;
use super::returns::Returns;
use crate::connection::Plain;

const SECOND: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(20);
/// How long a call may take, beyond a long poll's wait.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a stop waits for the polls: enough for the default `wait_time`.
const LAST_POLL_TIMEOUT: Duration = Duration::from_secs(6);

pub struct Spec {
    address: Address,
    visibility: Option<Duration>,
    wait: Duration,
    unwrap_sns: bool,
}

impl Spec {
    pub fn configure(fields: &mut Fields<'_>) -> Self {
        let Plain(text) = fields.required("queue", "The queue's name or URL.");
        let address = Address::configure(fields, text);
        let visibility = fields.optional(
            "visibility_timeout",
            "How long a receive or a renewal hides a message; by default the queue's own setting.",
        );
        if visibility.is_some_and(|visibility| !(SECOND..=MAX_VISIBILITY).contains(&visibility)) {
            fields.invalid("visibility_timeout", "`visibility_timeout` must be from 1s to 12h");
        }
        let wait = fields.defaulted("wait_time", "5s", "How long a poll of a quiet queue waits for a message.");
        if !(SECOND..=MAX_WAIT).contains(&wait) {
            fields.invalid("wait_time", "`wait_time` must be from 1s to 20s");
        }
        let unwrap_sns = fields.defaulted("unwrap_sns", false, "Takes messages out of SNS's JSON envelope.");
        Self { address, visibility, wait, unwrap_sns }
    }
}

#[async_trait]
impl InputSpec for Spec {
    fn traits(&self) -> InputTraits {
        // What one replica holds the others cannot work on, and each message held costs renewals.
        InputTraits { max_in_flight: 512, ..InputTraits::new(Unhandled::HandBack) }
    }

    async fn open(&self, context: &Context) -> Result<Source, Error> {
        let client = Client::new(&self.address.connection.load(self.wait + CALL_TIMEOUT).await?);
        let mut queue = self.address.find(&client, &self.address.text.expose()).await?;
        queue.visibility = self.visibility.unwrap_or(queue.visibility);
        let queue = Arc::new(queue);
        Ok(Source::Reader(Box::new(Receiver {
            visibility: queue.visibility,
            polls: Mutex::new(Polls::new(queue.clone(), self.wait, self.unwrap_sns)),
            returns: Returns::new(&queue),
            leases: Leases::new(queue),
            monitor: context.monitor.clone(),
        })))
    }
}

struct Receiver {
    visibility: Duration,
    polls: Mutex<Polls>,
    returns: Returns,
    leases: Leases,
    monitor: Arc<dyn Monitor>,
}

impl Receiver {
    async fn release(&self, messages: &[Message]) -> Result<(), Error> {
        let received = messages.iter().filter_map(|message| message.origin.downcast_ref());
        self.leases.hand_back(received.map(|received| (received, Duration::ZERO)).collect()).await
    }
}

#[async_trait]
impl Input for Receiver {
    async fn read(&self, room: Room) -> Result<Option<Vec<Message>>, Error> {
        let mut polls = self.polls.lock().await;
        loop {
            polls.start(room, &self.returns);
            let mut messages = match polls.next().await {
                Some(Ok(messages)) => messages,
                // The engine backs off after an error, and what other polls brought would wait for that.
                Some(Err(error)) if polls.is_idle() => return Err(error),
                _ => continue,
            };
            self.monitor.connected();
            if messages.len() > room.count {
                // The room shrank while the poll waited. Should this fail, their visibility runs out.
                _ = self.release(&messages.split_off(room.count)).await;
            }
            if !messages.is_empty() {
                return Ok(Some(messages));
            }
        }
    }

    /// Lets the polls end, and gives back what they bring: SQS may still answer one that is
    /// abandoned, and its messages would stay hidden for a whole visibility timeout.
    async fn idle(&self) {
        let mut polls = self.polls.lock().await;
        while let Some(polled) = polls.next().await {
            _ = self.release(&polled.unwrap_or_default()).await;
        }
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<(), Error> {
        let (mut delivered, mut failed) = (Vec::with_capacity(settlements.len()), Vec::new());
        for Settlement { receipt, verdict } in settlements {
            let Some(received) = receipt.downcast_ref::<Received>() else { continue };
            match verdict {
                Verdict::Ack(_) => {
                    self.returns.delete(received);
                    delivered.push(received);
                }
                Verdict::HandBack { delay, .. } => failed.push((received, self.returns.hand_back(received, *delay))),
            }
        }
        let (deleted, handed_back) = tokio::join!(self.leases.delete(delivered), self.leases.hand_back(failed));
        deleted.and(handed_back)
    }

    fn lease(&self) -> Option<Duration> {
        Some(self.visibility)
    }

    async fn extend(&self, receipts: &[Receipt]) -> Result<(), Error> {
        let messages = Vec::from_iter(receipts.iter().filter_map(|receipt| receipt.downcast_ref::<Received>()));
        messages.iter().for_each(|message| self.returns.keep(message));
        self.leases.renew(messages).await
    }

    async fn close(&self) -> Result<(), Error> {
        _ = tokio::time::timeout(LAST_POLL_TIMEOUT, self.idle()).await;
        Ok(())
    }
}
