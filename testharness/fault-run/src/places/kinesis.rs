use std::cell::RefCell;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use bytes::Bytes;
use pipe_testharness::aws::{Service, list, text};
use pipe_testharness::eventually;
use serde_json::{Value, json};

use super::{Block, Destination, Seat, Source};
use crate::lab::Lab;
use crate::message::Message;
use crate::routes::Crew;
use crate::schedule::{Fault, Strike};

const FIRST_SHARDS: [&str; 2] = ["shardId-000000000000", "shardId-000000000001"];
const MOST_SHARDS: usize = 4;

/// As a source it is resharded, and as a destination it keeps its first shards.
pub struct Stream {
    name: String,
    kinesis: Service,
    iterators: RefCell<Vec<Value>>,
}

impl Stream {
    pub async fn create(lab: &Lab, name: String) -> Result<Self> {
        let mut stream =
            Self { name, kinesis: Service::kinesis_at(lab.address("KINESIS")), iterators: RefCell::default() };
        stream.change("CreateStream", json!({ "ShardCount": FIRST_SHARDS.len() })).await?;
        for shard in FIRST_SHARDS {
            let start = json!({ "ShardId": shard, "ShardIteratorType": "TRIM_HORIZON" });
            let iterator = stream.call("GetShardIterator", start).await?["ShardIterator"].take();
            stream.iterators.get_mut().push(iterator);
        }
        Ok(stream)
    }

    async fn call(&self, action: &str, mut body: Value) -> Result<Value> {
        if body.get("ShardIterator").is_none() {
            body["StreamName"] = self.name.clone().into();
        }
        let (status, reply) = self.kinesis.try_call(action, &body).await;
        ensure!(status == 200, "{action} failed: {reply}");
        Ok(reply)
    }

    /// Makes a call, and waits until the stream is active again.
    async fn change(&self, action: &str, body: Value) -> Result<()> {
        self.call(action, body).await?;
        let is_active = |summary: Value| summary["StreamDescriptionSummary"]["StreamStatus"] == "ACTIVE";
        eventually("the stream", async || self.call("DescribeStreamSummary", json!({})).await.is_ok_and(is_active))
            .await;
        Ok(())
    }

    /// The first and last hash key, and the id, of each open shard, in order.
    async fn open_shards(&self) -> Result<Vec<(u128, u128, Value)>> {
        let mut shards = Vec::new();
        for shard in list(&self.call("ListShards", json!({})).await?["Shards"]) {
            if shard["SequenceNumberRange"]["EndingSequenceNumber"].is_null() {
                let bound = |name: &str| text(&shard["HashKeyRange"][name]).parse();
                shards.push((bound("StartingHashKey")?, bound("EndingHashKey")?, shard["ShardId"].clone()));
            }
        }
        shards.sort_by_key(|&(first, ..)| first);
        Ok(shards)
    }

    fn block(&self, seat: Seat<'_>) -> Block {
        Block::new("kinesis", &[("endpoint", &seat.url("kinesis")), ("stream", &self.name)])
    }
}

#[async_trait(?Send)]
impl Source for Stream {
    fn input(&self, seat: Seat<'_>) -> Block {
        if seat.crew != Crew::Pair {
            return self.block(seat);
        }
        let endpoint = format!("lease_endpoint = {:?}", seat.url("dynamodb"));
        self.block(seat).with("lease_table = \"leases\"").with("lease_time = \"5s\"").with(&endpoint)
    }

    async fn send(&self, round: &[Message]) -> Result<()> {
        let encode = |message: &Message| json!({ "PartitionKey": message.key, "Data": BASE64.encode(&message.body) });
        let reply = self.call("PutRecords", json!({ "Records": Vec::from_iter(round.iter().map(encode)) })).await?;
        ensure!(reply["FailedRecordCount"] == 0, "records were refused: {reply}");
        Ok(())
    }

    fn faults(&self) -> &'static [Fault] {
        &[Fault::Reshard]
    }

    async fn suffer(&self, mut strike: Strike) -> Result<()> {
        let shards = self.open_shards().await?;
        if strike.rng.usize(1..MOST_SHARDS) >= shards.len() {
            let (first, last, id) = &shards[strike.rng.usize(..shards.len())];
            let split = json!({ "ShardToSplit": id, "NewStartingHashKey": first.midpoint(*last).to_string() });
            self.change("SplitShard", split).await
        } else {
            let upper = strike.rng.usize(1..shards.len());
            let merge = json!({ "ShardToMerge": shards[upper - 1].2, "AdjacentShardToMerge": shards[upper].2 });
            self.change("MergeShards", merge).await
        }
    }
}

#[async_trait(?Send)]
impl Destination for Stream {
    fn output(&self, seat: Seat<'_>) -> Block {
        self.block(seat)
    }

    async fn receive(&self) -> Result<Vec<Bytes>> {
        let (mut iterators, mut bodies) = (self.iterators.borrow().clone(), Vec::new());
        for iterator in &mut iterators {
            let mut page = self.call("GetRecords", json!({ "ShardIterator": iterator })).await?;
            *iterator = page["NextShardIterator"].take();
            for record in list(&page["Records"]) {
                bodies.push(BASE64.decode(text(&record["Data"]))?.into());
            }
        }
        self.iterators.replace(iterators);
        Ok(bodies)
    }
}
