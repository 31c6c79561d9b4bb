//! librdkafka's producer, which takes one wave of records at a time.
//!
//! Left to itself it sends the first five records of a partition one by one, and then keeps a core
//! busy until they are confirmed. Worse, when a new partition is not ready for a first batch but takes
//! the second, it reports both as delivered. So a wave is queued whole, and only then let go, as one
//! batch for each partition.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pipe_api::{Error, Request};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Statistics};

use super::failure::code_of;
use crate::health::Health;
use crate::threads::Tended;
use crate::{cluster, native};

const DEFAULTS: &[(&str, &str)] = &[
    ("enable.idempotence", "true"),
    ("partitioner", "murmur2_random"),
    ("sticky.partitioning.linger.ms", "10"),
    ("statistics.interval.ms", "3000"),
    // Each record is checked against its own topic's limit instead.
    ("message.max.bytes", "1000000000"),
];

/// How long a blocking call goes on before its thread looks whether it is still needed.
const TURN: Duration = Duration::from_millis(100);

/// Adds the timing that follows from an output's `timeout`.
pub fn set_timing(config: &mut ClientConfig, timeout: Duration) {
    let record_timeout = (timeout * 3 / 4).as_millis().clamp(100, i32::MAX as u128);
    config.set("message.timeout.ms", record_timeout.to_string());
    // It only holds a wave back while that is being queued. A shorter one would cut the wave into
    // several batches, and the later ones would land even if the first was refused.
    config.set("linger.ms", (record_timeout / 2).min(1000).to_string());
}

pub type Client = BaseProducer<Reports>;

/// The records that failed, each with the index that it was queued under.
pub type Failures = Vec<(usize, Code)>;

pub struct Producer {
    pub tended: Tended<Client>,
    /// The most bytes that it puts into one batch.
    pub batch_size: usize,
}

impl Producer {
    pub fn new(config: &ClientConfig, batch_size: usize, health: Arc<Health>) -> Result<Self, Error> {
        let mut config = config.clone();
        config.set("batch.size", batch_size.max(1).to_string());
        let client: Client = cluster::connect(&config, DEFAULTS, Reports { health, failures: Mutex::default() })?;
        Ok(Self { tended: Tended::new(client, Duration::ZERO, |client| client.poll(TURN))?, batch_size })
    }

    /// Whether it has met an error after which it refuses every record.
    pub fn is_broken(&self) -> bool {
        !self.tended.client().is_ok_and(|client| client.client().fatal_error().is_none())
    }

    /// Sends the records that are queued, and waits until each has been confirmed or has failed.
    pub async fn send_queued(&mut self) -> Result<Failures, Error> {
        loop {
            let client = self.tended.client()?;
            let reports = client.context().clone();
            let flush = tokio::task::spawn_blocking(move || native::flush(client.client(), TURN));
            if flush.await.map_err(|_| Error::transient("the gateway is stopping"))? {
                return Ok(std::mem::take(&mut reports.failures.lock()));
            }
        }
    }
}

/// Queues a record. Without a `partition`, its key decides.
pub fn queue(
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
        headers: (!request.headers.is_empty()).then(|| request.headers.iter_nullable().fold(OwnedHeaders::new(), add)),
        delivery_opaque: index,
    };
    client.send(record).map_err(|(error, _)| code_of(&error))
}

pub struct Reports {
    health: Arc<Health>,
    failures: Mutex<Failures>,
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        self.health.log(level, facility, line);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.health.note(&error, reason);
    }

    /// librdkafka reports that the brokers are gone, but only its statistics show that they are back.
    fn stats_raw(&self, json: &[u8]) {
        let is_up = |statistics: Statistics| {
            statistics.brokers.values().any(|broker| broker.nodeid >= 0 && broker.state == "UP")
        };
        if self.health.is_down() && serde_json::from_slice(json).is_ok_and(is_up) {
            self.health.up();
        }
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, index: usize) {
        if let Err((error, _)) = result {
            self.failures.lock().push((index, code_of(error)));
        }
    }
}
