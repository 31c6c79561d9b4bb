//! Pulls messages from a consumer, never more than there is room for.
//!
//! The client's own message stream prefetches a fixed number, whose leases nobody would renew.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_nats::message::OutboundMessage;
use async_nats::{StatusCode, Subject};
use futures_util::FutureExt;
use pipe_api::{Error, Message, Redrive, Room};
use serde_json::json;
use tokio::task::unconstrained;
use tokio::time::{Instant, sleep, timeout_at};

use super::consumer::{Consumer, Incarnation};
use super::delivery::{Delivery, Fact};
use crate::connection::{Connection, connection_lost};
use crate::inbox::Inbox;
use crate::wire;

/// Well below the client's queue of 65,536 messages and the server's 64 MiB for a slow reader.
const LARGEST_PULL: Room = Room { count: 8192, bytes: 16 << 20 };
const EXPIRY: Duration = Duration::from_secs(5);
/// The expiry of a pull for messages that should be there already.
const BRIEF_EXPIRY: Duration = Duration::from_millis(500);
/// How late the server may be with what it does by its clock.
const GRACE: Duration = Duration::from_secs(5);
const REDELIVERY_GRACE: Duration = Duration::from_secs(1);

/// Lasts until the connection or the consumer is lost. One pull is open at a time.
pub struct Puller {
    pub ack_wait: Duration,
    connection: Connection,
    generation: u64,
    incarnation: Arc<Incarnation>,
    redrive: Option<Redrive>,
    subject: Subject,
    inbox: Inbox,
    largest: Room,
    longest_expiry: Duration,
    open: Option<Pull>,
    /// The next message is larger than the room in bytes, and so must be asked for alone.
    next_is_large: bool,
    /// How many earlier deliveries were unsettled when this began, if order matters.
    strays: usize,
    /// Those that have come back and wait for room, by sequence number.
    recovered: BTreeMap<u64, Message>,
}

struct Pull {
    number: u64,
    asked: usize,
    received: usize,
    overdue: Instant,
}

impl Puller {
    pub async fn attach(consumer: &Consumer, ordered: bool) -> Result<Self, Error> {
        let connection = consumer.api.connection.clone();
        let generation = connection.generation();
        let (incarnation, info) = consumer.attach().await?;
        Ok(Self {
            ack_wait: info.config.ack_wait(),
            redrive: info.config.redrive(),
            subject: format!("$JS.API.{}", consumer.subject("MSG.NEXT", &incarnation.stream)).into(),
            inbox: Inbox::open(&connection.client).await?,
            largest: Room {
                count: LARGEST_PULL.count.min(info.config.limit("max_batch")),
                bytes: LARGEST_PULL.bytes.min(info.config.limit("max_bytes")),
            },
            longest_expiry: Duration::from_nanos(info.config.limit("max_expires") as u64),
            open: None,
            next_is_large: false,
            strays: if ordered { info.num_ack_pending } else { 0 },
            recovered: BTreeMap::new(),
            connection,
            generation,
            incarnation,
        })
    }

    /// Gives at least one message. After an error the puller is of no more use.
    pub async fn read(&mut self, consumer: &Consumer, room: Room) -> Result<Vec<Message>, Error> {
        if self.strays > 0 {
            self.recover_strays(consumer, room).await?;
        }
        let mut batch = Batch { messages: Vec::new(), room };
        while !batch.room.is_empty()
            && let Some((_, message)) = self.recovered.pop_first()
        {
            batch.add(message);
        }
        while batch.messages.is_empty() {
            self.receive(&mut batch, EXPIRY).await?;
        }
        // Messages were in transit when the old connection broke, and these must not overtake them.
        self.check_generation()?;
        Ok(batch.messages)
    }

    /// Gives the messages that have arrived and were not read.
    pub async fn close(self) -> Result<Vec<Message>, Error> {
        let unread = self.inbox.close().await?;
        let unread =
            unread.into_iter().filter_map(|received| Delivery::decode(received, &self.incarnation, self.redrive));
        Ok(self.recovered.into_values().chain(unread).collect())
    }

    /// Until the leases of a dead process or connection run out, the server would hand out newer
    /// messages. Afterwards it hands out the old ones first, but in the order of their expiry.
    /// So all are fetched, even those that there is no room for yet: the oldest may come last.
    async fn recover_strays(&mut self, consumer: &Consumer, room: Room) -> Result<(), Error> {
        tracing::info!(messages = self.strays, "waiting out `ack_wait`, so that unsettled messages come back first");
        let expired = Instant::now() + self.ack_wait + REDELIVERY_GRACE;
        while self.strays > 0 && Instant::now() < expired {
            sleep(BRIEF_EXPIRY).await;
            self.strays = consumer.refresh().await?.map_or(0, |info| info.num_ack_pending);
        }
        while self.recovered.len() < self.strays {
            let before = self.recovered.len();
            let mut batch = Batch { messages: Vec::new(), room: Room { count: self.strays - before, ..room } };
            self.receive(&mut batch, BRIEF_EXPIRY).await?;
            while self.open.is_some() {
                self.receive(&mut batch, BRIEF_EXPIRY).await?;
            }
            let has_new = batch.messages.iter().any(|message| Delivery::fact_of(message, Fact::Deliveries) == 1);
            let numbered = |message| (Delivery::fact_of(&message, Fact::Sequence), message);
            self.recovered.extend(batch.messages.into_iter().map(numbered));
            // The rest are not coming back: their leases are being renewed.
            if has_new || (self.recovered.len() == before && !self.next_is_large) {
                break;
            }
        }
        self.strays = 0;
        Ok(())
    }

    /// Waits for a message or the end of a pull, then takes what else has arrived.
    async fn receive(&mut self, batch: &mut Batch, expiry: Duration) -> Result<(), Error> {
        self.check_generation()?;
        let overdue = match &self.open {
            Some(pull) => pull.overdue,
            None => self.pull(batch.room, expiry.min(self.longest_expiry)).await?,
        };
        let first = timeout_at(overdue, self.connection.while_up(self.inbox.next())).await;
        self.take(first.map_err(|_| Error::transient("the JetStream consumer stopped answering"))??, batch)?;
        while !batch.room.is_empty()
            && let Some(received) = unconstrained(self.inbox.next()).now_or_never()
        {
            self.take(received?, batch)?;
        }
        Ok(())
    }

    async fn pull(&mut self, room: Room, expiry: Duration) -> Result<Instant, Error> {
        let (asked, max_bytes) = if std::mem::take(&mut self.next_is_large) {
            (1, 0)
        } else {
            (room.count.min(self.largest.count), room.bytes.min(self.largest.bytes))
        };
        let payload =
            json!({ "batch": asked, "max_bytes": max_bytes, "expires": expiry.as_nanos() }).to_string().into();
        let (number, overdue) = (self.inbox.next_number(), Instant::now() + expiry + GRACE);
        let request =
            OutboundMessage { subject: self.subject.clone(), reply: self.inbox.issue(), headers: None, payload };
        self.connection.while_up(wire::send(&self.connection.client, request)).await?;
        self.open = Some(Pull { number, asked, received: 0, overdue });
        Ok(overdue)
    }

    fn take(&mut self, received: async_nats::Message, batch: &mut Batch) -> Result<(), Error> {
        if received.reply.is_none() {
            return self.heed(&received);
        }
        if let Some(message) = Delivery::decode(received, &self.incarnation, self.redrive) {
            batch.add(message);
        }
        self.open.take_if(|pull| {
            pull.received += 1;
            pull.received >= pull.asked
        });
        Ok(())
    }

    /// Acts on the notice that ends a pull.
    fn heed(&mut self, notice: &async_nats::Message) -> Result<(), Error> {
        let number = self.inbox.number_of(notice);
        let Some(pull) = self.open.take_if(|pull| Some(pull.number) == number) else { return Ok(()) };
        match (notice.status, notice.description.as_deref().unwrap_or_default()) {
            (Some(StatusCode::TIMEOUT), _) | (_, "Batch Completed") => {}
            (_, "Message Size Exceeds MaxBytes") => self.next_is_large = pull.received == 0,
            (Some(StatusCode::NO_RESPONDERS), _) => return Err(Error::transient("the JetStream consumer is gone")),
            (_, reason) => return Err(Error::transient(format!("JetStream ended a pull: {reason}"))),
        }
        Ok(())
    }

    fn check_generation(&self) -> Result<(), Error> {
        if self.connection.generation() == self.generation { Ok(()) } else { Err(connection_lost()) }
    }
}

struct Batch {
    messages: Vec<Message>,
    room: Room,
}

impl Batch {
    fn add(&mut self, message: Message) {
        self.room = self.room.after(message.size());
        self.messages.push(message);
    }
}
