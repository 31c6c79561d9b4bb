use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use google_cloud_gax::retry_policy::{NeverRetry, RetryPolicyExt};
use google_cloud_pubsub::client::{BasePublisher, Publisher};
use google_cloud_pubsub::error::PublishError;
use google_cloud_pubsub::model::Message;
use google_cloud_pubsub::publisher::PublishFuture;
use pipe_api::config::{Fields, Place, Templated};
use pipe_api::{Context, Error, Output, OutputSpec, OutputTraits, Request, Written, async_trait, prepare_all};
use tokio::time::{Instant, timeout_at};

use crate::TOMBSTONE;
use crate::service::{Service, classify, client_failed};

const MAX_REQUEST_BYTES: u32 = 10_000_000;
const MAX_REQUEST_MESSAGES: u32 = 1000;
/// Leaves room in a request for the topic's name and the framing.
const MAX_MESSAGE_BYTES: usize = MAX_REQUEST_BYTES as usize - 2000;
const MAX_ATTRIBUTES: usize = 100;
const MAX_NAME_BYTES: usize = 256;
/// Of an attribute's value, and of an ordering key.
const MAX_VALUE_BYTES: usize = 1024;

pub struct TopicSpec {
    topic: Templated,
    service: Service,
}

impl TopicSpec {
    pub fn configure(fields: &mut Fields<'_>) -> Self {
        let topic = fields.required("topic", "The topic to publish to, which must exist.");
        let topic = fields.templated("topic", topic, Place::Topic);
        Self { service: Service::declare(fields, "topic", topic.skeleton("x").as_deref()), topic }
    }
}

#[async_trait]
impl OutputSpec for TopicSpec {
    fn traits(&self) -> OutputTraits {
        OutputTraits {
            max_count: 256,
            max_bytes: 3 << 20,
            keeps_order: true,
            concurrency: 16,
            keyed: true,
            max_headers: MAX_ATTRIBUTES,
            reserves_header: |name| is_googles(name) || name == TOMBSTONE,
            holds_header: |name, value| {
                (1..=MAX_NAME_BYTES).contains(&name.len()) && !is_googles(name) && as_value(value).is_some()
            },
            ..OutputTraits::default()
        }
    }

    async fn open(&self, context: &Context) -> Result<Box<dyn Output>, Error> {
        let endpoint = self.service.endpoint()?;
        let patience = context.timeout.mul_f32(0.95);
        let builder = BasePublisher::builder()
            .with_endpoint(endpoint.origin())
            .with_credentials(endpoint.credentials()?)
            .with_retry_policy(NeverRetry.with_time_limit(patience));
        endpoint.probe().await?;
        let client = builder.build().await.map_err(client_failed)?;
        Ok(Box::new(Topic { client, topic: self.topic.clone(), service: self.service.clone(), patience }))
    }
}

fn is_googles(name: &str) -> bool {
    name.get(..4).is_some_and(|prefix| prefix.eq_ignore_ascii_case("goog"))
}

fn as_value(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_VALUE_BYTES)
}

struct Topic {
    client: BasePublisher,
    topic: Templated,
    service: Service,
    patience: Duration,
}

#[async_trait]
impl Output for Topic {
    async fn write(&self, mut batch: &[Arc<Request>]) -> Vec<Written> {
        let deadline = Instant::now() + self.patience;
        let mut messages = match prepare_all(batch, encode) {
            Ok(messages) => messages.into_iter(),
            Err(results) => return results,
        };
        let (mut results, mut has_failed) = (Vec::with_capacity(batch.len()), false);
        while !has_failed && let Some(wave) = batch.split_off(..self.wave_length(batch)).filter(|wave| !wave.is_empty())
        {
            for published in self.publish(wave, &mut messages) {
                let result =
                    timeout_at(deadline, published).await.map_err(|_| too_slow()).and_then(|id| id.map_err(explain));
                has_failed |= result.is_err();
                results.push(result.map(|_message_id| None).map_err(Error::shared));
            }
        }
        results
    }
}

impl Topic {
    /// How many requests can be sent side by side. Those with one topic and key go in one call, which
    /// succeeds or fails as a whole; an order key's request for another must wait for that call.
    fn wave_length(&self, batch: &[Arc<Request>]) -> usize {
        let mut calls = HashMap::new();
        let must_wait = batch.iter().position(|request| {
            let call = (request.field(&self.topic), &request.key);
            request.order.is_some_and(|order| *calls.entry(order).or_insert(call) != call)
        });
        must_wait.unwrap_or(batch.len())
    }

    /// A publisher keeps a task for every key that it has seen, and pauses a key at its first failure.
    /// So each wave has publishers of its own, which send all that they hold when they are dropped.
    fn publish(&self, wave: &[Arc<Request>], messages: impl Iterator<Item = Message>) -> Vec<PublishFuture> {
        let mut publishers = HashMap::new();
        let published = wave.iter().zip(messages).map(|(request, message)| {
            let topic = request.field(&self.topic);
            publishers.entry(topic).or_insert_with(|| self.publisher(topic)).publish(message)
        });
        published.collect()
    }

    fn publisher(&self, topic: &str) -> Publisher {
        (self.client.publisher(self.service.path("topics", topic)))
            .set_message_count_threshold(MAX_REQUEST_MESSAGES)
            .set_byte_threshold(MAX_REQUEST_BYTES)
            .set_delay_threshold(self.patience)
            .build()
    }
}

/// Checks here what Pub/Sub would, since it refuses a whole call for one bad message.
fn encode(request: &Request) -> Result<Message, Error> {
    let key = as_value(request.key.as_deref().unwrap_or_default()).ok_or_else(|| {
        Error::permanent(
            "a Pub/Sub ordering key is text of at most 1,024 bytes; set `key`, as to \"{{ Key | sha256 }}\"",
        )
    })?;
    let attributes = request.headers.iter().filter_map(|(name, value)| Some((name, as_value(value)?)));
    let attributes = attributes.chain(request.tombstone.then_some((TOMBSTONE, "true")));
    let message = Message::new().set_data(request.body.clone()).set_ordering_key(key).set_attributes(attributes);
    if message.data.is_empty() && message.attributes.is_empty() {
        Err(Error::permanent("Pub/Sub takes no message without a body or an attribute; add one with `headers`"))
    } else if message.attributes.len() > MAX_ATTRIBUTES {
        Err(Error::permanent(format!("Pub/Sub takes at most {MAX_ATTRIBUTES} attributes on a message")))
    } else if request.size() > MAX_MESSAGE_BYTES {
        Err(Error::permanent("the message is larger than the 10 MB that Pub/Sub takes"))
    } else {
        Ok(message)
    }
}

fn explain(error: PublishError) -> Error {
    match error {
        PublishError::Rpc(error) => classify(&error, "topic"),
        other => Error::transient(other),
    }
}

fn too_slow() -> Error {
    Error::transient("Pub/Sub did not confirm the message in time")
}
