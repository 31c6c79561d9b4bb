//! The open output.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use pipe_api::config::Templated;
use pipe_api::{Context, Error, OrderKey, Output, Request, Written, async_trait};
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer as _;

use super::producer::{self, Failures, Producer};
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
    /// How long into a write a wave may still start, and have its outcome before the `timeout`.
    last_start: Duration,
}

#[derive(Clone, Copy)]
struct Route<'a> {
    topic: &'a str,
    /// `None` leaves it to the partitioner.
    partition: Option<i32>,
}

/// One call of `write`.
struct Write<'a> {
    requests: &'a [Arc<Request>],
    routes: Vec<Route<'a>>,
    results: Vec<Written>,
    /// The first request that failed, for each order key that has one.
    first_failures: HashMap<OrderKey, usize>,
}

impl Write<'_> {
    fn fail(&mut self, index: usize, error: Error) {
        self.results[index] = Err(error);
        if let Some(order) = self.requests[index].order {
            let first = self.first_failures.entry(order).or_insert(index);
            *first = index.min(*first);
        }
    }

    /// Whether the request is still to be sent. One behind a failure of its key fails here.
    fn admit(&mut self, index: usize) -> bool {
        let first_failure = self.requests[index].order.and_then(|order| self.first_failures.get(&order));
        if first_failure.is_some_and(|&first| first < index) {
            self.results[index] = Err(Error::transient("an earlier record with the same order key failed"));
        }
        self.results[index].is_ok()
    }
}

impl Writer {
    pub async fn open(mut config: ClientConfig, topic: Templated, context: &Context) -> Result<Self, Error> {
        producer::set_timing(&mut config, context.timeout);
        // librdkafka cuts a batch at the smaller of the two.
        let size = |name| config.get(name).and_then(|size| size.parse().ok());
        let batch_size = size("batch.size").unwrap_or(BATCH_SIZE).min(size("message.max.bytes").unwrap_or(usize::MAX));

        let health = Health::new(context);
        let producer = Producer::new(&config, batch_size, health.clone())?;
        let client = producer.tended.client()?;
        let answer = threads::blocking(move || Ok(client.client().fetch_cluster_id(REQUEST_TIMEOUT))).await?;
        answer.ok_or_else(|| health.explain("cannot reach Kafka", "no broker answers"))?;
        Ok(Self {
            topics: Topics::new(&config, health.clone()),
            config,
            topic,
            health,
            idle: Mutex::new(vec![producer]),
            batch_size,
            last_start: context.timeout / 5,
        })
    }

    fn new_producer(&self, batch_size: usize) -> Result<Producer, Error> {
        Producer::new(&self.config, batch_size, self.health.clone())
    }

    /// Routes each request, fails those that their topic cannot hold, and fits the producer to the topics.
    async fn prepare<'a>(&'a self, requests: &'a [Arc<Request>], producer: &mut Producer) -> Result<Write<'a>, Error> {
        let mut names: Vec<&str> = requests.iter().map(|request| request.field(&self.topic)).collect();
        names.dedup();
        names.sort_unstable();
        names.dedup();
        let found = self.topics.find(producer.tended.client()?, &names).await?;
        let max_batch = found.iter().flatten().map(|topic| topic.max_batch).min();
        if let Some(smaller) = max_batch.filter(|&max_batch| max_batch < producer.batch_size) {
            *producer = self.new_producer(smaller)?;
        }
        let topics: HashMap<&str, Found> = names.into_iter().zip(found).collect();

        let (routes, results) = (Vec::with_capacity(requests.len()), vec![Ok(None); requests.len()]);
        let mut write = Write { requests, routes, results, first_failures: HashMap::default() };
        for (index, request) in requests.iter().enumerate() {
            let name = request.field(&self.topic);
            let topic = topics[name].clone().and_then(|topic| topic.check(name, request).map(|()| topic));
            let partitions = topic.map_err(|error| write.fail(index, error)).map_or(1, |topic| topic.partitions);
            write.routes.push(Route { topic: name, partition: choose(request, partitions) });
        }
        Ok(write)
    }

    async fn try_write(&self, requests: &[Arc<Request>]) -> Result<Vec<Written>, Error> {
        let last_start = Instant::now() + self.last_start;
        let idle = self.idle.lock().pop().filter(|producer| !producer.is_broken());
        let mut producer = idle.map_or_else(|| self.new_producer(self.batch_size), Ok)?;
        let mut write = self.prepare(requests, &mut producer).await?;
        let routes = requests.iter().map(|request| request.order).zip(write.routes.iter().map(|route| route.topic));
        let mut may_start = true;
        let (planned, batch_size) = (waves::plan(routes), producer.batch_size);
        for wave in planned.iter().flat_map(|wave| waves::cut(wave, batch_size, |index| requests[index].size())) {
            let mut failures = self.send(&mut producer, &mut write, wave, may_start).await?;
            failures.sort_unstable_by_key(|&(index, _)| index);
            for (index, mut code) in failures {
                // The broker may have refused it for the sake of another record in its batch.
                if is_refusal(code) && wave.len() > 1 {
                    self.topics.forget(write.routes[index].topic);
                    match self.send(&mut producer, &mut write, &[index], Instant::now() < last_start).await?.pop() {
                        Some((_, own)) => code = own,
                        None => continue,
                    }
                }
                write.fail(index, self.describe(code, write.routes[index].topic));
            }
            may_start = Instant::now() < last_start;
        }
        self.idle.lock().push(producer);
        Ok(write.results)
    }

    /// Sends a wave, and gives the failures that were reported for it.
    async fn send(
        &self,
        producer: &mut Producer,
        write: &mut Write<'_>,
        wave: &[usize],
        may_start: bool,
    ) -> Result<Failures, Error> {
        let client = producer.tended.client()?;
        for &index in wave {
            if !write.admit(index) {
                continue;
            }
            let Route { topic, partition } = write.routes[index];
            if !may_start {
                write.fail(index, Error::transient("the records ahead of this one took too long to write"));
            } else if let Err(code) = producer::queue(&client, index, &write.requests[index], topic, partition) {
                write.fail(index, self.describe(code, topic));
            }
        }
        drop(client);
        producer.send_queued().await
    }

    fn describe(&self, code: Code, topic: &str) -> Error {
        // The topic may have been changed, or made anew.
        if code != Code::MessageTimedOut {
            self.topics.forget(topic);
        }
        if is_refusal(code) {
            return Error::permanent(format!("the topic `{topic}` cannot hold the record: {code}"));
        }
        self.health.explain(format_args!("cannot write to the topic `{topic}`"), code)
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

/// Whether the broker objects to what it was sent.
fn is_refusal(code: Code) -> bool {
    matches!(
        code,
        Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge
            | Code::InvalidRecord
            | Code::InvalidDifferentRecord
            | Code::InvalidTimestamp
            | Code::InvalidTopic
    )
}
