//! One delivery of a stored message.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use async_nats::Subject;
use pipe_api::{Message, Meta, Origin, Redrive};

use super::consumer::Incarnation;
use crate::wire;

pub struct Delivery {
    pub incarnation: Arc<Incarnation>,
    /// Takes the acknowledgement, and spells out the server's facts about the message.
    pub reply: Subject,
    subject: Subject,
    redrive: Option<Redrive>,
}

/// The numbers that end a reply subject, counted from its end.
#[derive(Clone, Copy)]
pub enum Fact {
    Waiting = 0,
    StoredAtNanos = 1,
    Sequence = 3,
    Deliveries = 4,
}

impl Delivery {
    /// `None` for a notice from the server, which has no reply subject.
    pub fn decode(
        received: async_nats::Message,
        incarnation: &Arc<Incarnation>,
        redrive: Option<Redrive>,
    ) -> Option<Message> {
        let delivery =
            Self { incarnation: incarnation.clone(), reply: received.reply?, subject: received.subject, redrive };
        let stored_at = UNIX_EPOCH + Duration::from_nanos(delivery.number(Fact::StoredAtNanos));
        Some(wire::decode(&received.payload, &received.headers, stored_at, Arc::new(delivery)))
    }

    pub fn fact_of(message: &Message, fact: Fact) -> u64 {
        message.origin.downcast_ref::<Self>().map_or(0, |delivery| delivery.number(fact))
    }

    fn number(&self, fact: Fact) -> u64 {
        self.text(fact).parse().unwrap_or_default()
    }

    fn text(&self, fact: Fact) -> &str {
        self.reply.rsplit(['.']).nth(fact as usize).unwrap_or_default()
    }
}

impl Origin for Delivery {
    /// The time tells apart the messages that share a number in two lives of a stream.
    fn id(&self) -> String {
        [&self.incarnation.stream, self.text(Fact::Sequence), self.text(Fact::StoredAtNanos)].join("-")
    }

    fn meta(&self) -> Meta {
        Meta::from_iter([
            ("subject".into(), self.subject.as_str().into()),
            ("stream".into(), self.incarnation.stream.as_str().into()),
            ("sequence".into(), self.number(Fact::Sequence).into()),
            ("deliveries".into(), self.deliveries().into()),
        ])
    }

    fn position(&self) -> String {
        format!("stream {} sequence {}", self.incarnation.stream, self.text(Fact::Sequence))
    }

    fn deliveries(&self) -> u32 {
        self.number(Fact::Deliveries).try_into().unwrap_or(u32::MAX)
    }

    fn redrive(&self) -> Option<Redrive> {
        self.redrive
    }
}
