use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::AckKind;
use async_nats::message::OutboundMessage;
use pipe_api::config::Fields;
use pipe_api::{
    Bytes, Context, Error, Input, InputSpec, InputTraits, Message, Monitor, Receipt, Room, Settlement, Source,
    Unhandled, Verdict, async_trait,
};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::api::Api;
use super::consumer::{Consumer, Durable};
use super::delivery::{Delivery, Fact};
use super::pull::Puller;
use super::streams::{Need, Streams};
use crate::connection::Server;
use crate::{subject, wire};

const LAG_INTERVAL: Duration = Duration::from_secs(3);

pub struct QueueInputSpec {
    server: Server,
    need: Arc<Need>,
    durable: Durable,
}

impl QueueInputSpec {
    pub fn configure(fields: &mut Fields<'_>, streams: &Arc<Streams>) -> Self {
        let subject = subject::declare_pattern(fields, "queue");
        let durable = Durable::declare(fields, subject.clone());
        let server = Server::declare(fields);
        Self { need: streams.declare(fields, &server, Some(subject)), server, durable }
    }
}

#[async_trait]
impl InputSpec for QueueInputSpec {
    fn traits(&self) -> InputTraits {
        InputTraits::new(Unhandled::HandBack)
    }

    async fn open(&self, context: &Context) -> Result<Source, Error> {
        let api = Api::new(self.server.connect(context).await?);
        let consumer = Arc::new(Consumer::new(api, self.durable.clone(), self.need.clone()));
        let puller = Puller::attach(&consumer, context.ordered).await?;
        Ok(Source::Reader(Box::new(QueueInput {
            _lag_watch: AbortOnDropHandle::new(tokio::spawn(watch_lag(consumer.clone(), context.monitor.clone()))),
            consumer,
            ack_wait: puller.ack_wait.into(),
            puller: Mutex::new(Some(puller)),
            ordered: context.ordered,
            monitor: context.monitor.clone(),
        })))
    }
}

/// Messages tell the lag as well, but none come while the window is full.
async fn watch_lag(consumer: Arc<Consumer>, monitor: Arc<dyn Monitor>) {
    loop {
        if let Ok(Some(info)) = consumer.refresh().await {
            monitor.lag(info.num_pending);
        }
        tokio::time::sleep(LAG_INTERVAL).await;
    }
}

struct QueueInput {
    consumer: Arc<Consumer>,
    /// `None` from a failure until the next read.
    puller: Mutex<Option<Puller>>,
    /// A consumer that is made again may have another.
    ack_wait: parking_lot::Mutex<Duration>,
    ordered: bool,
    monitor: Arc<dyn Monitor>,
    _lag_watch: AbortOnDropHandle<()>,
}

impl QueueInput {
    async fn pull(&self, slot: &mut Option<Puller>, room: Room) -> Result<Vec<Message>, Error> {
        let puller = match slot {
            Some(puller) => puller,
            None => {
                // It worked once, so a refusal is more likely a server on its way down or up.
                let puller = Puller::attach(&self.consumer, self.ordered).await.map_err(Error::transient)?;
                *self.ack_wait.lock() = puller.ack_wait;
                self.monitor.connected();
                slot.insert(puller)
            }
        };
        puller.read(&self.consumer, room).await
    }

    /// Sends each receipt its answer without waiting for the server: one that is lost costs a repeat.
    async fn answer(&self, answers: impl Iterator<Item = (&Receipt, Bytes)>) -> Result<(), Error> {
        let (connection, current) = (&self.consumer.api.connection, self.consumer.incarnation());
        let send_all = async {
            for (receipt, payload) in answers {
                // In a stream that was made again, the same sequence number is another message.
                if let Some(delivery) = receipt.downcast_ref::<Delivery>()
                    && current.as_ref() == Some(&delivery.incarnation)
                {
                    let answer =
                        OutboundMessage { subject: delivery.reply.clone(), reply: None, headers: None, payload };
                    wire::send(&connection.client, answer).await?;
                }
            }
            Ok(())
        };
        connection.while_up(send_all).await
    }

    fn spell(&self, verdict: &Verdict) -> Bytes {
        match verdict {
            Verdict::Ack(_) => AckKind::Ack,
            // The next run waits for `ack_wait` only, before it goes on to newer messages.
            Verdict::HandBack { delay, .. } if self.ordered => AckKind::Nak(Some(self.ack_wait.lock().min(*delay))),
            Verdict::HandBack { delay, .. } => AckKind::Nak(Some(*delay)),
        }
        .into()
    }
}

#[async_trait]
impl Input for QueueInput {
    async fn read(&self, room: Room) -> Result<Option<Vec<Message>>, Error> {
        let mut slot = self.puller.lock().await;
        let messages = self.pull(&mut slot, room).await.inspect_err(|_| *slot = None)?;
        if let Some(last) = messages.last() {
            self.monitor.lag(Delivery::fact_of(last, Fact::Waiting));
        }
        Ok(Some(messages))
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<(), Error> {
        self.answer(settlements.iter().map(|settlement| (&settlement.receipt, self.spell(&settlement.verdict)))).await
    }

    fn lease(&self) -> Option<Duration> {
        Some(*self.ack_wait.lock())
    }

    async fn extend(&self, receipts: &[Receipt]) -> Result<(), Error> {
        self.answer(receipts.iter().map(|receipt| (receipt, AckKind::Progress.into()))).await
    }

    async fn close(&self) -> Result<(), Error> {
        if let Some(puller) = self.puller.lock().await.take() {
            let unread = self.consumer.api.connection.while_up(puller.close()).await?;
            self.answer(unread.iter().map(|message| (&message.origin, AckKind::Nak(None).into()))).await?;
        }
        // The server reads a connection in order, so its reply shows that it has every acknowledgement.
        self.consumer.refresh().await.map(drop)
    }
}
