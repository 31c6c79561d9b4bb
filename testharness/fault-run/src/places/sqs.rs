use std::sync::Arc;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use pipe_testharness::aws::{StrictSqs, list, text};
use serde_json::{Value, json};

use super::{Block, Destination, Seat, Source};
use crate::message::Message;

pub struct Queue {
    sqs: Arc<StrictSqs>,
    name: String,
    url: Value,
    is_fifo: bool,
}

impl Queue {
    pub async fn create(sqs: Arc<StrictSqs>, name: String, is_fifo: bool) -> Result<Self> {
        let (name, attributes) =
            if is_fifo { (name + ".fifo", json!({ "FifoQueue": "true" })) } else { (name, json!({})) };
        let (status, mut reply) = sqs.call("CreateQueue", json!({ "QueueName": name, "Attributes": attributes })).await;
        ensure!(status == 200, "cannot make a queue: {reply}");
        Ok(Self { sqs, name, url: reply["QueueUrl"].take(), is_fifo })
    }

    async fn call(&self, action: &str, mut body: Value) -> Result<Value> {
        body["QueueUrl"] = self.url.clone();
        let (status, reply) = self.sqs.call(action, body).await;
        ensure!(status == 200 && list(&reply["Failed"]).is_empty(), "{action} failed: {reply}");
        Ok(reply)
    }

    fn block(&self, seat: Seat<'_>) -> Block {
        Block::new("sqs", &[("endpoint", &seat.url("sqs")), ("queue", &self.name)])
    }
}

#[async_trait(?Send)]
impl Source for Queue {
    fn input(&self, seat: Seat<'_>) -> Block {
        self.block(seat).with("visibility_timeout = \"5s\"").with("wait_time = \"2s\"")
    }

    async fn send(&self, round: &[Message]) -> Result<()> {
        let encode = |message: &Message| {
            let id = message.number.to_string();
            let mut entry = json!({ "Id": id, "MessageBody": String::from_utf8_lossy(&message.body) });
            if self.is_fifo {
                (entry["MessageGroupId"], entry["MessageDeduplicationId"]) = (json!(message.key), json!(id));
            }
            entry
        };
        self.call("SendMessageBatch", json!({ "Entries": Vec::from_iter(round.iter().map(encode)) })).await.map(drop)
    }
}

#[async_trait(?Send)]
impl Destination for Queue {
    fn output(&self, seat: Seat<'_>) -> Block {
        self.block(seat)
    }

    async fn receive(&self) -> Result<Vec<Bytes>> {
        let mut bodies = Vec::new();
        loop {
            let reply =
                self.call("ReceiveMessage", json!({ "MaxNumberOfMessages": 10, "VisibilityTimeout": 600 })).await?;
            let messages = list(&reply["Messages"]);
            bodies.extend(messages.iter().map(|message| Bytes::from(text(&message["Body"]).to_owned())));
            if !messages.is_empty() {
                let entry = |it: &Value| json!({ "Id": it["MessageId"], "ReceiptHandle": it["ReceiptHandle"] });
                self.call("DeleteMessageBatch", json!({ "Entries": Vec::from_iter(messages.iter().map(entry)) }))
                    .await?;
            }
            if messages.len() < 10 {
                return Ok(bodies);
            }
        }
    }
}
