use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode::QueueFull;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::{Address, Backlog, Place, SAMPLES};

const TIMEOUT: Duration = Duration::from_secs(60);

/// A topic with one partition.
pub struct Topic {
    brokers: String,
    name: String,
    admin: AdminClient<DefaultClientContext>,
    consumer: BaseConsumer,
}

fn client(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers);
    config
}

impl Topic {
    pub async fn create(brokers: String, name: String) -> Result<Self> {
        let admin: AdminClient<_> = client(&brokers).create()?;
        let topic = NewTopic::new(&name, 1, TopicReplication::Fixed(1));
        for outcome in admin.create_topics([&topic], &AdminOptions::new()).await? {
            outcome.map_err(|(_, error)| anyhow!("cannot make a topic: {error}"))?;
        }
        let consumer = client(&brokers).set("group.id", &name).set("enable.auto.commit", "false").create()?;
        let topic = Self { brokers, name, admin, consumer };
        pipe_testharness::eventually("the topic's leader", async || topic.end().is_ok()).await;
        Ok(topic)
    }

    fn end(&self) -> Result<u64> {
        Ok(self.consumer.fetch_watermarks(&self.name, 0, TIMEOUT)?.1.try_into()?)
    }
}

#[async_trait(?Send)]
impl Place for Topic {
    fn address(&self) -> Address {
        Address::Kafka { brokers: self.brokers.clone(), topic: self.name.clone() }
    }

    async fn fill(&self, backlog: Backlog<'_>) -> Result<()> {
        let producer: ThreadedProducer<DefaultProducerContext> =
            client(&self.brokers).set("enable.idempotence", "true").create()?;
        let mut sent = 0;
        for (key, body) in backlog {
            while let Err((error, _)) = producer.send(BaseRecord::to(&self.name).key(&key).payload(&body)) {
                ensure!(error.rdkafka_error_code() == Some(QueueFull), error);
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            sent += 1;
        }
        producer.flush(TIMEOUT)?;
        ensure!(self.end()? == sent, "the broker did not take the whole backlog");
        Ok(())
    }

    async fn count(&mut self) -> Result<u64> {
        self.end()
    }

    async fn samples(&mut self) -> Result<Vec<Bytes>> {
        let end = self.end()?;
        let start = end.saturating_sub(SAMPLES);
        let mut position = TopicPartitionList::new();
        position.add_partition_offset(&self.name, 0, Offset::Offset(start.try_into()?))?;
        self.consumer.assign(&position)?;
        let next = |_| {
            let record = self.consumer.poll(TIMEOUT).context("the topic cannot be read")??;
            Ok(Bytes::copy_from_slice(record.payload().unwrap_or_default()))
        };
        (start..end).map(next).collect()
    }

    async fn remove(&self) -> Result<()> {
        self.consumer.unassign()?;
        self.admin.delete_topics(&[&self.name], &AdminOptions::new()).await?;
        Ok(())
    }
}
