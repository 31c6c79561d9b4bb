mod aggregates;
mod finished;
mod input;
mod leases;
mod output;
mod stored;

use std::collections::BTreeMap;

use base64::prelude::*;
use pipe_testharness::aws::{Service, list, text};
use pipe_testharness::conformance::{Provider, Record};
use pipe_testharness::{eventually, unique};
use serde_json::{Value, json};

pub const FIRST_SHARD: &str = "shardId-000000000000";

pub struct Stream {
    pub name: String,
    pub kinesis: Service,
    /// Where `consume` goes on in each shard.
    iterators: BTreeMap<String, Value>,
}

mod conformance {
    pipe_testharness::conformance!(
        super::Stream,
        #[ignore = "needs Kinesis"],
        [binary, keys, order, redelivery, crash_order, size_limit]
    );
}

impl Stream {
    pub async fn with_shards(count: usize) -> Self {
        let stream = Self { name: unique("stream"), kinesis: Service::kinesis(), iterators: BTreeMap::new() };
        stream.change("CreateStream", json!({ "ShardCount": count })).await;
        stream
    }

    /// The fields that name this stream at `endpoint`.
    pub fn at(&self, endpoint: &str) -> String {
        format!("stream = \"{}\"\nendpoint = \"{endpoint}\"\n", self.name)
    }

    pub fn input_at(&self, endpoint: &str) -> String {
        self.at(endpoint) + "poll_interval = \"200ms\"\n"
    }

    pub async fn call(&self, action: &str, mut body: Value) -> Value {
        body["StreamName"] = self.name.clone().into();
        self.kinesis.call(action, body).await
    }

    pub async fn summary(&self) -> Value {
        self.call("DescribeStreamSummary", json!({})).await["StreamDescriptionSummary"].take()
    }

    /// Makes a call, and waits until the stream is active again.
    pub async fn change(&self, action: &str, body: Value) {
        self.call(action, body).await;
        eventually("the stream to be active", async || self.summary().await["StreamStatus"] == "ACTIVE").await;
    }

    pub async fn split_first_shard(&self) {
        let middle = (u128::MAX / 2).to_string();
        self.change("SplitShard", json!({ "ShardToSplit": FIRST_SHARD, "NewStartingHashKey": middle })).await;
    }

    /// Puts one record, and gives its sequence number.
    pub async fn put(&self, data: &[u8]) -> String {
        let reply = self.call("PutRecord", json!({ "PartitionKey": "outer", "Data": BASE64_STANDARD.encode(data) }));
        text(&reply.await["SequenceNumber"]).into()
    }

    /// What `consume` gives, shard by shard.
    pub async fn consume_by_shard(&mut self) -> Vec<Vec<Record>> {
        if self.iterators.is_empty() {
            for shard in list(&self.call("ListShards", json!({})).await["Shards"]) {
                let request = json!({ "ShardId": shard["ShardId"], "ShardIteratorType": "TRIM_HORIZON" });
                let iterator = self.call("GetShardIterator", request).await["ShardIterator"].take();
                self.iterators.insert(text(&shard["ShardId"]).into(), iterator);
            }
        }
        let record = |record: &Value| Record {
            key: Some(text(&record["PartitionKey"]).into()),
            ..Record::new(BASE64_STANDARD.decode(text(&record["Data"])).unwrap())
        };
        let mut shards = Vec::new();
        for iterator in self.iterators.values_mut() {
            let mut page = self.kinesis.call("GetRecords", json!({ "ShardIterator": iterator })).await;
            *iterator = page["NextShardIterator"].take();
            shards.push(list(&page["Records"]).iter().map(record).collect());
        }
        shards
    }
}

impl Provider for Stream {
    const TYPE: &str = "kinesis";

    async fn create() -> Self {
        Self::with_shards(2).await
    }

    fn input(&self) -> String {
        self.input_at(&self.kinesis.url)
    }

    fn output(&self) -> String {
        self.at(&self.kinesis.url)
    }

    /// The emulator, unlike Kinesis, keeps the order of a batch.
    async fn publish(&self, records: &[Record]) {
        let entry =
            |record: &Record| json!({ "PartitionKey": record.key, "Data": BASE64_STANDARD.encode(&record.body) });
        for batch in records.chunks(500) {
            let reply = self.call("PutRecords", json!({ "Records": Vec::from_iter(batch.iter().map(entry)) })).await;
            assert_eq!(reply["FailedRecordCount"], 0);
        }
    }

    async fn consume(&mut self) -> Vec<Record> {
        self.consume_by_shard().await.concat()
    }
}
