//! What flows where.

use std::fmt;
use std::time::Duration;

use Crew::{Pair, Soak, Solo};
use Kind::{Fifo, File, Http, JetStream, Kafka, Kinesis, PubSub, Request, Spool, Sqs, Stdout};
use Order::{ByKey, Native, Unordered};

/// Who runs a route. Each crew is one configuration, with all of its routes.
#[derive(Clone, Copy, PartialEq)]
pub enum Crew {
    Solo,
    Pair,
    /// One replica that is never stopped.
    Soak,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Http,
    Spool,
    JetStream,
    /// Core NATS with `request = true`. Without it, nothing is promised.
    Request,
    Kafka,
    Sqs,
    Fifo,
    Kinesis,
    PubSub,
    File,
    Stdout,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// None is promised, so none is judged.
    Unordered,
    /// The input's default order key.
    Native,
    /// `order_by`, which holds within one replica.
    ByKey,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Dedupe {
    DeliverWhenDown,
    WaitWhenDown,
}

#[derive(Clone, Copy)]
pub struct Route {
    pub crew: Crew,
    pub from: Kind,
    pub to: Kind,
    pub order: Order,
    pub keys: usize,
    pub dedupe: Option<Dedupe>,
}

pub const ROUTES: &[Route] = &[
    route(Solo, Http, File, ByKey, 4),
    route(Solo, Http, Http, ByKey, 3).with(Dedupe::WaitWhenDown),
    route(Solo, Spool, Http, ByKey, 6),
    route(Solo, JetStream, Http, ByKey, 8),
    route(Solo, Kafka, Kafka, Native, 48),
    route(Solo, Kafka, File, Native, 48),
    route(Solo, Sqs, PubSub, Unordered, 4),
    route(Solo, Fifo, Kinesis, Native, 3),
    route(Solo, Kinesis, Fifo, Native, 3),
    route(Solo, PubSub, JetStream, Native, 8),
    route(Solo, File, Kafka, ByKey, 40),
    route(Solo, File, File, Native, 32),
    route(Pair, Http, Kafka, Unordered, 4),
    route(Pair, Spool, JetStream, Unordered, 4),
    route(Pair, JetStream, JetStream, Unordered, 16),
    route(Pair, Kafka, Http, Native, 8),
    route(Pair, Kafka, Kafka, Native, 40),
    route(Pair, Kafka, Request, Native, 4).with(Dedupe::DeliverWhenDown),
    route(Pair, Sqs, Http, Unordered, 4),
    route(Pair, Fifo, Http, Native, 3),
    route(Pair, Kinesis, Http, Native, 8),
    route(Pair, PubSub, PubSub, Native, 8),
    route(Soak, Http, JetStream, ByKey, 3),
    route(Soak, Spool, File, ByKey, 3),
    route(Soak, JetStream, Kafka, ByKey, 12),
    route(Soak, Kafka, Http, Native, 8).with(Dedupe::DeliverWhenDown),
    route(Soak, Kinesis, Sqs, Unordered, 2),
    route(Soak, PubSub, Http, Native, 4),
    route(Soak, File, Stdout, Native, 16),
];

const fn route(crew: Crew, from: Kind, to: Kind, order: Order, keys: usize) -> Route {
    Route { crew, from, to, order, keys, dedupe: None }
}

impl Route {
    const fn with(self, dedupe: Dedupe) -> Self {
        Self { dedupe: Some(dedupe), ..self }
    }

    /// How often each key gets a message. The emulators spend milliseconds on a call, so they get fewer.
    pub fn beat(&self) -> Duration {
        Duration::from_millis(if self.from.is_emulated() || self.to.is_emulated() { 1000 } else { 250 })
    }
}

impl Kind {
    pub fn is_emulated(self) -> bool {
        matches!(self, Sqs | Fifo | Kinesis | PubSub)
    }
}

impl Crew {
    pub const ALL: [Self; 3] = [Solo, Pair, Soak];

    pub fn name(self) -> &'static str {
        match self {
            Solo => "solo",
            Pair => "pair",
            Soak => "soak",
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dedupe = if self.dedupe.is_some() { "-dedupe" } else { "" };
        f.write_str(&format!("{}-{:?}-{:?}{dedupe}", self.crew.name(), self.from, self.to).to_lowercase())
    }
}
