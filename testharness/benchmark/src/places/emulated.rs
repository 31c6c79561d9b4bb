//! SQS, Kinesis and Pub/Sub. Their emulators check no signature, so plain JSON over HTTP is client enough.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use bytes::Bytes;
use pipe_testharness::{eventually, http_client};
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};

use super::{Address, Backlog, Place};

async fn send(request: RequestBuilder, body: Value) -> Result<Value> {
    let reply = request.body(body.to_string()).send().await?;
    let (status, text) = (reply.status(), reply.text().await?);
    ensure!(status.is_success(), "the emulator answered {status}: {text}");
    Ok(if text.is_empty() { Value::Null } else { serde_json::from_str(&text)? })
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn decode(data: &Value) -> Result<Bytes> {
    Ok(BASE64.decode(data.as_str().context("a message has no data")?)?.into())
}

struct Aws {
    client: Client,
    endpoint: String,
    service: &'static str,
    target: &'static str,
    json_version: &'static str,
}

impl Aws {
    async fn call(&self, operation: &str, body: Value) -> Result<Value> {
        let scope = format!("test/20260101/us-east-1/{}/aws4_request", self.service);
        let request = (self.client.post(&self.endpoint))
            .header("authorization", format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0"))
            .header("content-type", format!("application/x-amz-json-{}", self.json_version))
            .header("x-amz-date", "20260101T000000Z")
            .header("x-amz-target", format!("{}.{operation}", self.target));
        send(request, body).await
    }
}

pub struct Sqs {
    aws: Aws,
    name: String,
    url: Value,
}

impl Sqs {
    pub async fn create(endpoint: String, name: String) -> Result<Self> {
        let aws = Aws { client: http_client(), endpoint, service: "sqs", target: "AmazonSQS", json_version: "1.0" };
        let url = aws.call("CreateQueue", json!({ "QueueName": name })).await?["QueueUrl"].take();
        Ok(Self { aws, name, url })
    }
}

#[async_trait(?Send)]
impl Place for Sqs {
    fn address(&self) -> Address {
        Address::Sqs { endpoint: self.aws.endpoint.clone(), queue: self.name.clone() }
    }

    async fn fill(&self, backlog: Backlog<'_>) -> Result<()> {
        let entries: Vec<_> = backlog.map(|(key, body)| json!({ "Id": key, "MessageBody": body })).collect();
        for batch in entries.chunks(10) {
            self.aws.call("SendMessageBatch", json!({ "QueueUrl": self.url, "Entries": batch })).await?;
        }
        Ok(())
    }

    async fn count(&mut self) -> Result<u64> {
        const COUNT: &str = "ApproximateNumberOfMessages";
        let reply = self.aws.call("GetQueueAttributes", json!({ "QueueUrl": self.url, "AttributeNames": [COUNT] }));
        Ok(reply.await?["Attributes"][COUNT].as_str().context("the queue has no count")?.parse()?)
    }

    async fn samples(&mut self) -> Result<Vec<Bytes>> {
        let reply = self.aws.call("ReceiveMessage", json!({ "QueueUrl": self.url, "MaxNumberOfMessages": 10 })).await?;
        let bodies = list(&reply["Messages"]).iter().filter_map(|message| message["Body"].as_str());
        Ok(bodies.map(|body| body.to_owned().into()).collect())
    }
}

/// A stream with one shard.
pub struct Kinesis {
    aws: Aws,
    name: String,
    iterator: Value,
    arrived: Vec<Bytes>,
}

impl Kinesis {
    pub async fn create(endpoint: String, name: String) -> Result<Self> {
        let target = "Kinesis_20131202";
        let aws = Aws { client: http_client(), endpoint, service: "kinesis", target, json_version: "1.1" };
        aws.call("CreateStream", json!({ "StreamName": name, "ShardCount": 1 })).await?;
        let start =
            json!({ "StreamName": name, "ShardId": "shardId-000000000000", "ShardIteratorType": "TRIM_HORIZON" });
        let mut reply = eventually("the stream", async || aws.call("GetShardIterator", start.clone()).await.ok()).await;
        Ok(Self { aws, name, iterator: reply["ShardIterator"].take(), arrived: Vec::new() })
    }
}

#[async_trait(?Send)]
impl Place for Kinesis {
    fn address(&self) -> Address {
        Address::Kinesis { endpoint: self.aws.endpoint.clone(), stream: self.name.clone() }
    }

    async fn fill(&self, backlog: Backlog<'_>) -> Result<()> {
        let records: Vec<_> =
            backlog.map(|(key, body)| json!({ "PartitionKey": key, "Data": BASE64.encode(body) })).collect();
        for batch in records.chunks(500) {
            self.aws.call("PutRecords", json!({ "StreamName": self.name, "Records": batch })).await?;
        }
        Ok(())
    }

    async fn count(&mut self) -> Result<u64> {
        let mut reply = self.aws.call("GetRecords", json!({ "ShardIterator": self.iterator })).await?;
        self.iterator = reply["NextShardIterator"].take();
        for record in list(&reply["Records"]) {
            self.arrived.push(decode(&record["Data"])?);
        }
        Ok(self.arrived.len() as u64)
    }

    async fn samples(&mut self) -> Result<Vec<Bytes>> {
        Ok(self.arrived.clone())
    }
}

pub struct PubSub {
    client: Client,
    endpoint: String,
    admin: String,
    name: String,
    arrived: Vec<Bytes>,
}

impl PubSub {
    pub async fn create(endpoint: String, admin: String, name: String) -> Result<Self> {
        let subscription = json!({ "topic": format!("projects/bench/topics/{name}"), "ackDeadlineSeconds": 60 });
        let place = Self { client: http_client(), endpoint, admin, name, arrived: Vec::new() };
        place.call(Method::PUT, "topics", "", json!({})).await?;
        place.call(Method::PUT, "subscriptions", "", subscription).await?;
        Ok(place)
    }

    async fn call(&self, method: Method, kind: &str, verb: &str, body: Value) -> Result<Value> {
        let url = format!("{}/v1/projects/bench/{kind}/{}{verb}", self.admin, self.name);
        send(self.client.request(method, url), body).await
    }
}

#[async_trait(?Send)]
impl Place for PubSub {
    fn address(&self) -> Address {
        Address::PubSub { endpoint: self.endpoint.clone(), name: self.name.clone() }
    }

    async fn fill(&self, backlog: Backlog<'_>) -> Result<()> {
        let messages: Vec<_> = backlog.map(|(_, body)| json!({ "data": BASE64.encode(body) })).collect();
        self.call(Method::POST, "topics", ":publish", json!({ "messages": messages })).await.map(drop)
    }

    async fn count(&mut self) -> Result<u64> {
        let pull = json!({ "maxMessages": 10_000, "returnImmediately": true });
        let reply = self.call(Method::POST, "subscriptions", ":pull", pull).await?;
        let mut ids = Vec::new();
        for received in list(&reply["receivedMessages"]) {
            self.arrived.push(decode(&received["message"]["data"])?);
            ids.push(&received["ackId"]);
        }
        self.call(Method::POST, "subscriptions", ":acknowledge", json!({ "ackIds": ids })).await?;
        Ok(self.arrived.len() as u64)
    }

    async fn samples(&mut self) -> Result<Vec<Bytes>> {
        Ok(self.arrived.clone())
    }
}
