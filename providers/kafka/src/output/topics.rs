//! What each topic can hold.
//!
//! A broker refuses a whole batch for the sake of one record, and then accepts the batches behind
//! it. Knowing a topic's rules lets such a record fail before it is sent, alone and in order.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pipe_api::{Error, ErrorKind, Request};
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, ConfigResource, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;
use rdkafka::producer::Producer as _;
use tokio::runtime::Handle;

use super::failure::{code_of, kind_of};
use super::producer::Client;
use crate::cluster::{self, REQUEST_TIMEOUT};
use crate::health::Health;
use crate::{threads, topic};

/// Kafka's default `max.message.bytes`, for a topic whose settings we may not read.
const USUAL_LIMIT: usize = 1_048_588;

/// The most that a batch of one record takes beyond the record's key, value and headers.
const FRAMING: usize = 96;

const REMEMBER_TOPIC: Duration = Duration::from_secs(60);
const REMEMBER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Topic {
    pub partitions: i32,
    /// The largest batch that the broker accepts.
    pub max_batch: usize,
    /// The largest record to try. A user who compresses may set it above `max_batch`.
    max_record: usize,
    is_compacted: bool,
}

impl Topic {
    pub fn check(&self, name: &str, request: &Request) -> Result<(), Error> {
        let (size, limit) = (request.size() + FRAMING, self.max_record);
        if size > limit {
            return Err(Error::permanent(format!(
                "the record is too large for the topic `{name}`: {size} bytes, over the limit of {limit}; \
                 send less, or raise the topic's `max.message.bytes`"
            )));
        }
        if self.is_compacted && request.key.is_none() {
            return Err(Error::permanent(format!(
                "the compacted topic `{name}` takes no record without a key; set `key`"
            )));
        }
        Ok(())
    }
}

pub type Found = Result<Topic, Error>;

pub struct Topics {
    config: ClientConfig,
    health: Arc<Health>,
    /// Each with the time until which it holds.
    known: Mutex<HashMap<String, (Instant, Found)>>,
}

impl Topics {
    pub fn new(config: &ClientConfig, health: Arc<Health>) -> Arc<Self> {
        Arc::new(Self { config: config.clone(), health, known: Mutex::default() })
    }

    /// One result for each name.
    pub async fn find(self: &Arc<Self>, client: Arc<Client>, names: &[&str]) -> Result<Vec<Found>, Error> {
        if let Some(found) = names.iter().map(|name| self.recall(name)).collect() {
            return Ok(found);
        }
        let names: Vec<String> = names.iter().map(|&name| name.into()).collect();
        let (topics, runtime) = (self.clone(), Handle::current());
        threads::blocking(move || {
            let admin = cluster::connect(&topics.config, &[], DefaultClientContext)?;
            let deadline = Instant::now() + topic::CREATION_TIME;
            let ask = |name| topics.remember(name, topics.ask(&client, &admin, &runtime, name, deadline));
            let found = names.iter().map(|name| topics.recall(name).unwrap_or_else(|| ask(name))).collect();
            // Dropping it takes a tenth of a second, which the records need not wait for.
            threads::spawn(move || drop(admin))?;
            Ok(found)
        })
        .await
    }

    pub fn forget(&self, name: &str) {
        self.known.lock().remove(name);
    }

    fn recall(&self, name: &str) -> Option<Found> {
        if !topic::is_valid_name(name) {
            return Some(Err(Error::permanent(format!("the message's topic is not valid: {}", topic::NAME_RULE))));
        }
        self.known.lock().get(name).filter(|(until, _)| *until > Instant::now()).map(|(_, found)| found.clone())
    }

    fn remember(&self, name: &str, found: Found) -> Found {
        let (mut known, now) = (self.known.lock(), Instant::now());
        known.retain(|_, (until, _)| *until > now);
        known.insert(name.into(), (now + if found.is_ok() { REMEMBER_TOPIC } else { REMEMBER_FAILURE }, found.clone()));
        found
    }

    /// Blocks.
    fn ask(
        &self,
        client: &Client,
        admin: &AdminClient<DefaultClientContext>,
        runtime: &Handle,
        name: &str,
        deadline: Instant,
    ) -> Found {
        let failed = |error| {
            let kind = kind_of(code_of(&error)).retried();
            self.health.explain(format_args!("cannot look up the topic `{name}`"), error).with_kind(kind)
        };
        let partitions = topic::partition_count(client.client(), name, deadline).map_err(failed)?;
        let partitions = partitions
            .ok_or_else(|| Error::new(ErrorKind::Missing, format!("the topic `{name}` does not exist; create it")))?;

        let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
        let described = runtime.block_on(admin.describe_configs([&ResourceSpecifier::Topic(name)], &options));
        let settings: Option<ConfigResource> = match described {
            // Silence says nothing about the topic, and a guess would refuse records that it takes.
            Err(error) if kind_of(code_of(&error)) == ErrorKind::Outage => return Err(failed(error)),
            described => described.ok().and_then(|mut all| all.pop()?.ok()),
        };
        let setting = |name| settings.as_ref()?.get(name)?.value.as_deref();
        let number = |text: Option<&str>| text?.parse().ok();

        let (stated, configured) = (number(setting("max.message.bytes")), number(self.config.get("message.max.bytes")));
        Ok(Topic {
            partitions,
            max_batch: stated.or(configured).unwrap_or(USUAL_LIMIT),
            max_record: configured.or(stated).unwrap_or(USUAL_LIMIT),
            is_compacted: setting("cleanup.policy").is_some_and(|policy| policy.contains("compact")),
        })
    }
}
