use anyhow::Result;
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use bytes::Bytes;
use pipe_testharness::aws::{list, text};
use pipe_testharness::http_client;
use reqwest::Method;
use serde_json::{Value, json};

use super::{Block, Destination, Seat, Source};
use crate::lab::Lab;
use crate::message::Message;
use crate::schedule::{Fault, Strike};

const PROJECT: &str = "faults";
const MOST_PULLS: usize = 20;

/// A topic, and an ordered subscription of the same name.
pub struct Topic {
    name: String,
    admin: String,
    client: reqwest::Client,
}

impl Topic {
    pub async fn create(lab: &Lab, name: String) -> Result<Self> {
        let path = format!("projects/{PROJECT}/topics/{name}");
        let topic = Self { name, admin: lab.address("PUBSUB_ADMIN").into(), client: http_client() };
        topic.call(Method::PUT, "topics", "", json!({})).await?;
        let subscription = json!({ "topic": path, "ackDeadlineSeconds": 10, "enableMessageOrdering": true });
        topic.call(Method::PUT, "subscriptions", "", subscription).await?;
        Ok(topic)
    }

    async fn call(&self, method: Method, kind: &str, verb: &str, body: Value) -> Result<Value> {
        let url = format!("{}/v1/projects/{PROJECT}/{kind}/{}{verb}", self.admin, self.name);
        let reply = self.client.request(method, url).body(body.to_string()).send().await?.error_for_status()?;
        Ok(serde_json::from_slice(&reply.bytes().await?)?)
    }

    fn block(&self, seat: Seat<'_>, field: &str) -> Block {
        Block::new("pubsub", &[("endpoint", &seat.url("pubsub")), ("project", PROJECT), (field, &self.name)])
    }
}

#[async_trait(?Send)]
impl Source for Topic {
    fn input(&self, seat: Seat<'_>) -> Block {
        self.block(seat, "subscription").with("ack_deadline = \"10s\"")
    }

    async fn send(&self, round: &[Message]) -> Result<()> {
        let encode = |message: &Message| json!({ "data": BASE64.encode(&message.body), "orderingKey": message.key });
        let messages = Vec::from_iter(round.iter().map(encode));
        self.call(Method::POST, "topics", ":publish", json!({ "messages": messages })).await.map(drop)
    }
}

#[async_trait(?Send)]
impl Destination for Topic {
    fn output(&self, seat: Seat<'_>) -> Block {
        self.block(seat, "topic")
    }

    /// A pull gives one message of each key.
    async fn receive(&self) -> Result<Vec<Bytes>> {
        let mut bodies = Vec::new();
        for _ in 0..MOST_PULLS {
            let pulled =
                self.call(Method::POST, "subscriptions", ":pull", json!({ "returnImmediately": true })).await?;
            let messages = list(&pulled["receivedMessages"]);
            if messages.is_empty() {
                break;
            }
            for received in messages {
                bodies.push(BASE64.decode(text(&received["message"]["data"]))?.into());
            }
            let ids = Vec::from_iter(messages.iter().map(|received| &received["ackId"]));
            self.call(Method::POST, "subscriptions", ":acknowledge", json!({ "ackIds": ids })).await?;
        }
        Ok(bodies)
    }

    fn faults(&self) -> &'static [Fault] {
        &[Fault::Fail, Fault::Throttle]
    }

    async fn suffer(&self, strike: Strike) -> Result<()> {
        let code = if strike.fault == Fault::Throttle { "RESOURCE_EXHAUSTED" } else { "UNAVAILABLE" };
        let fail = |count| self.call(Method::POST, "topics", ":failPublish", json!({ "code": code, "count": count }));
        fail(i32::MAX).await?;
        strike.last().await;
        fail(0).await.map(drop)
    }
}
