//! librdkafka's producer, with one wake-up for a whole wave of records.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pipe_api::{Error, Request};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};
use tokio::sync::oneshot;

use crate::cluster;
use crate::health::Health;
use crate::threads::Tended;

const DEFAULTS: &[(&str, &str)] = &[
    ("enable.idempotence", "true"),
    ("partitioner", "murmur2_random"),
    // The engine hands over whatever has gathered, so waiting for more only slows a lone message.
    ("linger.ms", "0"),
    // Each record is checked against its own topic's limit instead.
    ("message.max.bytes", "1000000000"),
];

pub type Client = BaseProducer<Reports>;

/// The records that failed, each with the index that it was sent under.
pub type Failures = Vec<(usize, Code)>;

pub struct Producer {
    pub tended: Tended<Client>,
    /// The most bytes that it puts into one batch.
    pub batch_size: usize,
}

impl Producer {
    pub fn new(config: &ClientConfig, batch_size: usize, health: Arc<Health>) -> Result<Self, Error> {
        let mut config = config.clone();
        config.set("batch.size", batch_size.to_string());
        let client: Client = cluster::connect(&config, DEFAULTS, Reports(health))?;
        Ok(Self { tended: Tended::new(client, Duration::ZERO, tend)?, batch_size })
    }

    /// Whether it has met an error after which it refuses every record.
    pub fn is_broken(&self) -> bool {
        !self.tended.client().is_ok_and(|client| client.client().fatal_error().is_none())
    }
}

fn tend(client: &Client) {
    const TURN: Duration = Duration::from_millis(100);
    client.poll(TURN);
    // librdkafka reports that the brokers are gone, but not that they are back.
    let Reports(health) = &**client.context();
    if health.is_down() && client.client().fetch_metadata(None, TURN * 10).is_ok() {
        health.up();
    }
}

/// Records that are in flight together. Each holds a reference, and the last to go gives the outcome.
pub struct Flight {
    failures: Mutex<Failures>,
    outcome: Option<oneshot::Sender<Failures>>,
}

impl Flight {
    pub fn new() -> (Arc<Self>, oneshot::Receiver<Failures>) {
        let (sender, receiver) = oneshot::channel();
        (Arc::new(Self { failures: Mutex::default(), outcome: Some(sender) }), receiver)
    }

    /// Queues a record. Without a `partition`, its key decides.
    pub fn send(
        self: &Arc<Self>,
        client: &Client,
        index: usize,
        request: &Request,
        topic: &str,
        partition: Option<i32>,
    ) -> Result<(), Code> {
        let add = |headers: OwnedHeaders, (key, value)| headers.insert(Header { key, value });
        let record = BaseRecord {
            topic,
            partition,
            payload: (!request.tombstone).then_some(&*request.body),
            key: request.key.as_deref(),
            timestamp: None,
            headers: (!request.headers.is_empty())
                .then(|| request.headers.iter_nullable().fold(OwnedHeaders::new(), add)),
            delivery_opaque: Box::new((self.clone(), index)),
        };
        client.send(record).map_err(|(error, _)| code_of(&error))
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        if let Some(outcome) = self.outcome.take() {
            let _ = outcome.send(std::mem::take(self.failures.get_mut()));
        }
    }
}

pub struct Reports(Arc<Health>);

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        self.0.log(level, facility, line);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.note(&error, reason);
    }

    fn stats_raw(&self, _: &[u8]) {}
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Box<(Arc<Flight>, usize)>;

    fn delivery(&self, result: &DeliveryResult<'_>, ticket: Self::DeliveryOpaque) {
        let (flight, index) = *ticket;
        if let Err((error, _)) = result {
            flight.failures.lock().push((index, code_of(error)));
        }
    }
}

fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Unknown)
}
