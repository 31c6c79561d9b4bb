//! The open output.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use pipe_api::config::Templated;
use pipe_api::{Context, Error, ErrorKind, Output, Request, Room, Written, async_trait, prepare_all};
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer as _;

use super::failure::kind_of;
use super::producer::{self, Producer};
use super::topics::{Found, Topics};
use super::waves;
use crate::cluster::REQUEST_TIMEOUT;
use crate::health::Health;
use crate::threads;

pub const BATCH_SIZE: usize = 1_000_000;

pub struct Writer {
    config: ClientConfig,
    topic: Templated,
    health: Arc<Health>,
    topics: Arc<Topics>,
    /// The producers that no write is using. One whose write is called off is dropped with its records.
    idle: Mutex<Vec<Producer>>,
    batch_size: usize,
    /// The most records that librdkafka puts into one batch.
    batch_count: usize,
    /// How long into a write a wave may still start, and have its outcome before the `timeout`.
    last_start: Duration,
}

#[derive(Clone, Copy)]
struct Route<'a> {
    request: &'a Request,
    topic: &'a str,
    /// `None` leaves it to the partitioner.
    partition: Option<i32>,
}

impl Writer {
    pub async fn open(mut config: ClientConfig, topic: Templated, context: &Context) -> Result<Self, Error> {
        producer::set_timing(&mut config, context.timeout);
        // librdkafka cuts a batch at the smaller of the two.
        let size = |name| config.get(name).and_then(|size| size.parse().ok());
        let batch_size = size("batch.size").unwrap_or(BATCH_SIZE).min(size("message.max.bytes").unwrap_or(usize::MAX));
        let batch_count = size("batch.num.messages").unwrap_or(usize::MAX);

        let health = Health::new(context);
        let producer = Producer::new(&config, batch_size, health.clone())?;
        let client = producer.tended.client()?;
        let answer = threads::blocking(move || Ok(client.client().fetch_cluster_id(REQUEST_TIMEOUT))).await?;
        answer.ok_or_else(|| health.explain("cannot reach Kafka", "no broker answers").with_kind(ErrorKind::Outage))?;
        Ok(Self {
            topics: Topics::new(&config, health.clone()),
            config,
            topic,
            health,
            idle: Mutex::new(vec![producer]),
            batch_size,
            batch_count,
            last_start: context.timeout / 5,
        })
    }

    fn new_producer(&self, batch_size: usize) -> Result<Producer, Error> {
        Producer::new(&self.config, batch_size, self.health.clone())
    }

    /// Looks up the requests' topics, and fits the producer to them.
    async fn find_topics<'a>(
        &'a self,
        requests: &'a [Arc<Request>],
        producer: &mut Producer,
    ) -> Result<HashMap<&'a str, Found>, Error> {
        let mut names: Vec<&str> = requests.iter().map(|request| request.field(&self.topic)).collect();
        names.dedup();
        names.sort_unstable();
        names.dedup();
        let found = self.topics.find(producer.tended.client()?, &names).await?;
        let max_batch = found.iter().flatten().map(|topic| topic.max_batch).min();
        if let Some(smaller) = max_batch.filter(|&max_batch| max_batch < producer.batch_size) {
            *producer = self.new_producer(smaller)?;
        }
        Ok(names.into_iter().zip(found).collect())
    }

    async fn try_write(&self, requests: &[Arc<Request>]) -> Result<Vec<Written>, Error> {
        let last_start = Instant::now() + self.last_start;
        let idle = self.idle.lock().pop().filter(|producer| !producer.is_broken());
        let mut producer = idle.map_or_else(|| self.new_producer(self.batch_size), Ok)?;
        let topics = self.find_topics(requests, &mut producer).await?;
        let routes = prepare_all(requests, |request| {
            let name = request.field(&self.topic);
            let topic = topics[name].clone()?;
            topic.check(name, request)?;
            Ok(Route { request, topic: name, partition: choose(request, topic.partitions) })
        });
        let results = match routes {
            Ok(routes) => self.send_waves(&mut producer, &routes, last_start).await?,
            Err(results) => results,
        };
        self.idle.lock().push(producer);
        Ok(results)
    }

    /// Stops after the first wave in which anything fails, or that ends after `last_start`.
    async fn send_waves(
        &self,
        producer: &mut Producer,
        routes: &[Route<'_>],
        last_start: Instant,
    ) -> Result<Vec<Written>, Error> {
        let planned = waves::plan(routes.iter().map(|route| (route.request.order, route.topic)));
        let batch = Room { count: self.batch_count, bytes: producer.batch_size };
        let size_of = |index: usize| routes[index].request.size();
        let waves = Vec::from_iter(planned.iter().flat_map(|wave| waves::cut(wave, batch, size_of)));
        let (mut waves, mut results) = (waves.into_iter(), vec![Ok(None); routes.len()]);
        for wave in waves.by_ref() {
            let is_delivered = self.send(producer, routes, wave, &mut results).await?;
            if !is_delivered || Instant::now() >= last_start {
                break;
            }
        }
        waves.flatten().for_each(|&index| results[index] = Err(Error::unsent()));
        Ok(results)
    }

    /// Sends a wave, notes its failures in `results`, and tells whether all of it was delivered.
    async fn send(
        &self,
        producer: &mut Producer,
        routes: &[Route<'_>],
        wave: &[usize],
        results: &mut [Written],
    ) -> Result<bool, Error> {
        let client = producer.tended.client()?;
        let unqueued = wave.iter().enumerate().find_map(|(at, &index)| {
            let Route { request, topic, partition } = routes[index];
            producer::queue(&client, index, request, topic, partition).err().map(|code| (at, code))
        });
        drop(client);
        let failures = producer.send_queued().await?;
        for &(index, code) in &failures {
            results[index] = Err(self.describe(code, routes[index].topic).shared());
        }
        if let Some((at, code)) = unqueued {
            wave[at..].iter().for_each(|&index| results[index] = Err(Error::unsent()));
            // A queue that the records ahead of it have filled says nothing against this one.
            if code != Code::QueueFull || at == 0 {
                results[wave[at]] = Err(self.describe(code, routes[wave[at]].topic));
            }
        }
        Ok(failures.is_empty() && unqueued.is_none())
    }

    fn describe(&self, code: Code, topic: &str) -> Error {
        // The topic may have been changed, or made anew.
        if code != Code::MessageTimedOut {
            self.topics.forget(topic);
        }
        match kind_of(code) {
            ErrorKind::Permanent => Error::permanent(format!("the topic `{topic}` cannot hold the record: {code}")),
            kind => self.health.explain(format_args!("cannot write to the topic `{topic}`"), code).with_kind(kind),
        }
    }
}

#[async_trait]
impl Output for Writer {
    async fn write(&self, batch: &[Arc<Request>]) -> Vec<Written> {
        self.try_write(batch).await.unwrap_or_else(|error| vec![Err(error); batch.len()])
    }

    async fn close(&self) {
        let producers = std::mem::take(&mut *self.idle.lock());
        for producer in producers {
            producer.tended.close().await;
        }
    }
}

/// Records without a key stay in order only if they share a partition.
fn choose(request: &Request, partitions: i32) -> Option<i32> {
    let order = request.order.filter(|_| request.key.is_none() || partitions == 1)?;
    Some((order.0 % partitions as u64) as i32)
}
