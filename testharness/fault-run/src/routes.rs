//! What flows where.

use std::fmt;
use std::time::Duration;

use Crew::{Pair, Soak, Solo};
use Feature::{Batch, Enrich, Hosts, Labels, Paths, Split};
use Kind::{Fifo, File, Http, JetStream, Kafka, Kinesis, PubSub, Request, Services, Spool, Sqs, Stdout};
use Order::{ByKey, Native, Unordered};

use crate::leg::Leg;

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
    /// Several HTTP services, called by pipes and actions that each reload lays out anew. Some messages are bad.
    Services,
}

/// What a route to [`Services`] has besides.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    Split,
    Enrich,
    Batch,
    /// Its actions have labels.
    Labels,
    /// A URL whose host is the tenant's.
    Hosts,
    /// A URL whose path is the tenant's, and `isolate`.
    Paths,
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
    features: &'static [Feature],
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
    services(Solo, File, ByKey, 4, &[Split]),
    services(Solo, Kafka, Native, 4, &[Enrich]).with(Dedupe::DeliverWhenDown),
    services(Solo, JetStream, ByKey, 4, &[Enrich, Labels]),
    services(Solo, Kafka, Native, 4, &[Split, Hosts]),
    services(Solo, Spool, ByKey, 8, &[Batch, Paths]),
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
    services(Pair, Kafka, Native, 8, &[Split, Batch]),
    route(Soak, Http, JetStream, ByKey, 3),
    route(Soak, Spool, File, ByKey, 3),
    route(Soak, JetStream, Kafka, ByKey, 12),
    route(Soak, Kafka, Http, Native, 8).with(Dedupe::DeliverWhenDown),
    route(Soak, Kinesis, Sqs, Unordered, 2),
    route(Soak, PubSub, Http, Native, 4),
    route(Soak, File, Stdout, Native, 16),
    services(Soak, Spool, ByKey, 4, &[Split, Enrich]).with(Dedupe::WaitWhenDown),
    services(Soak, File, ByKey, 8, &[Batch]),
    services(Soak, File, ByKey, 4, &[Hosts]),
    services(Soak, Kafka, ByKey, 4, &[Labels, Paths]),
];

const fn route(crew: Crew, from: Kind, to: Kind, order: Order, keys: usize) -> Route {
    Route { crew, from, to, order, keys, dedupe: None, features: &[] }
}

/// Only for a source that waits out an outage, and with tenants only for one that reads on past waiting messages.
const fn services(crew: Crew, from: Kind, order: Order, keys: usize, features: &'static [Feature]) -> Route {
    Route { features, ..route(crew, from, Services, order, keys) }
}

impl Route {
    const fn with(self, dedupe: Dedupe) -> Self {
        Self { dedupe: Some(dedupe), ..self }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    pub fn has_tenants(&self) -> bool {
        self.has(Hosts) || self.has(Paths)
    }

    pub fn legs(&self) -> &'static [Leg] {
        if self.to == Services { &Leg::ALL } else { &[Leg::Main] }
    }

    /// How often each key gets a message. The emulators spend milliseconds on a call, so they get fewer,
    /// and so do messages that make many calls.
    pub fn beat(&self) -> Duration {
        Duration::from_millis(match self.from.is_emulated() || self.to.is_emulated() {
            true => 1000,
            false if self.has(Split) || self.has(Batch) => 400,
            false => 250,
        })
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
        let features = String::from_iter(self.features.iter().map(|feature| format!("-{feature:?}")));
        f.write_str(&format!("{}-{:?}-{:?}{features}{dedupe}", self.crew.name(), self.from, self.to).to_lowercase())
    }
}
