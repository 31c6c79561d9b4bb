use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use pipe_testharness::eventually;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer, StreamConsumer};
use rdkafka::error::RDKafkaErrorCode::TopicAlreadyExists;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::util::Timeout;
use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};

use super::{Block, Destination, Seat, Source};
use crate::lab::Lab;
use crate::message::Message;
use crate::schedule::{Fault, Strike};

const PARTITIONS: i32 = 4;
const MEMBERSHIP: [(&str, &str); 2] = [("session.timeout.ms", "3000"), ("heartbeat.interval.ms", "500")];

/// Makes a topic, and gives the settings of its clients.
async fn create(lab: &Lab, name: &str) -> Result<ClientConfig> {
    let mut client = ClientConfig::new();
    client.set("bootstrap.servers", lab.address("KAFKA")).set("reconnect.backoff.max.ms", "1000");
    let admin: AdminClient<_> = client.create()?;
    let topic = NewTopic::new(name, PARTITIONS, TopicReplication::Fixed(1));
    eventually("a topic", async || {
        let outcomes = admin.create_topics([&topic], &AdminOptions::new()).await;
        matches!(outcomes.as_deref(), Ok([Ok(_) | Err((_, TopicAlreadyExists))]))
    })
    .await;
    Ok(client)
}

fn consumer(client: &ClientConfig, group: &str) -> ClientConfig {
    let mut consumer = client.clone();
    consumer.set("group.id", group).set("enable.auto.commit", "false").set("auto.offset.reset", "earliest");
    consumer
}

/// A topic that the group of the same name reads.
pub struct Feed {
    name: String,
    client: ClientConfig,
    producer: FutureProducer,
}

impl Feed {
    pub async fn create(lab: &Lab, name: String) -> Result<Self> {
        let client = create(lab, &name).await?;
        Ok(Self { name, producer: client.create()?, client })
    }
}

#[async_trait(?Send)]
impl Source for Feed {
    fn input(&self, seat: Seat<'_>) -> Block {
        let properties = MEMBERSHIP.map(|(name, value)| format!("{name:?} = {value}")).join(", ");
        Block::new("kafka", &[("brokers", seat.reach("kafka")), ("topic", &self.name), ("group", &self.name)])
            .with(&format!("properties = {{ {properties} }}"))
    }

    async fn send(&self, round: &[Message]) -> Result<()> {
        let records = round.iter().map(|it| FutureRecord::to(&self.name).key(&it.key).payload(&it.body[..]));
        let confirmations = try_join_all(records.map(|record| self.producer.send(record, Timeout::Never)));
        confirmations.await.map(drop).map_err(|(error, _)| error.into())
    }

    fn faults(&self) -> &'static [Fault] {
        &[Fault::Rebalance]
    }

    /// A stranger joins the group, takes partitions, commits nothing and leaves.
    async fn suffer(&self, strike: Strike) -> Result<()> {
        let mut settings = consumer(&self.client, &self.name);
        settings.set("partition.assignment.strategy", "cooperative-sticky");
        settings.extend(MEMBERSHIP.map(|(name, value)| (name.into(), value.into())));
        let stranger: BaseConsumer = settings.create()?;
        stranger.subscribe(&[&self.name])?;
        let end = Instant::now() + Duration::from_secs(1) + strike.length;
        let stay = move || {
            while Instant::now() < end {
                stranger.poll(Duration::from_millis(200));
            }
        };
        Ok(tokio::task::spawn_blocking(stay).await?)
    }
}

/// A topic that is read from its start.
pub struct Tail {
    name: String,
    bodies: Arc<Mutex<Vec<Bytes>>>,
}

impl Tail {
    pub async fn create(lab: &Lab, name: String) -> Result<Self> {
        // Each fetch waits for more than will come, which makes for two a second.
        let mut settings = consumer(&create(lab, &name).await?, &name);
        let consumer: StreamConsumer = settings.set("fetch.min.bytes", "500000").create()?;
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_range(&name, 0, PARTITIONS - 1);
        partitions.set_all_offsets(Offset::Beginning)?;
        consumer.assign(&partitions)?;
        let tail = Self { name, bodies: Arc::default() };
        let bodies = tail.bodies.clone();
        tokio::spawn(async move {
            loop {
                if let Ok(record) = consumer.recv().await {
                    bodies.lock().push(Bytes::copy_from_slice(record.payload().unwrap_or_default()));
                }
            }
        });
        Ok(tail)
    }
}

#[async_trait(?Send)]
impl Destination for Tail {
    fn output(&self, seat: Seat<'_>) -> Block {
        Block::new("kafka", &[("brokers", seat.reach("kafka")), ("topic", &self.name)])
    }

    async fn receive(&self) -> Result<Vec<Bytes>> {
        Ok(std::mem::take(&mut self.bodies.lock()))
    }
}
