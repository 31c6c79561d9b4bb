use std::collections::BTreeMap;
use std::future::ready;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use pipe_testharness::aws::{Service, list, text};
use pipe_testharness::conformance::Provider;
use pipe_testharness::{Answer, Gateway, Signal, Sink, eventually, unique};
use serde_json::{Value, json};

use super::Stream;
use crate::proxy::{Fault, Proxy};
use crate::rig::{Switch, all_in_order, into_sink, numbered, numbers, sorted};

const KEYS: usize = 20;

pub struct Table {
    pub name: String,
    pub dynamodb: Service,
}

impl Table {
    pub fn new() -> Self {
        Self { name: unique("leases"), dynamodb: Service::dynamodb() }
    }

    pub fn at(&self, endpoint: &str, lease_time: &str) -> String {
        format!("lease_table = \"{}\"\nlease_endpoint = \"{endpoint}\"\nlease_time = \"{lease_time}\"\n", self.name)
    }

    pub fn fields(&self, lease_time: &str) -> String {
        self.at(&self.dynamodb.url, lease_time)
    }

    pub async fn create(&self, hash: &str, range: &str) {
        let request = json!({
            "TableName": self.name,
            "BillingMode": "PAY_PER_REQUEST",
            "KeySchema": [{ "AttributeName": hash, "KeyType": "HASH" }, { "AttributeName": range, "KeyType": "RANGE" }],
            "AttributeDefinitions": ([hash, range].map(|name| json!({ "AttributeName": name, "AttributeType": "S" }))),
        });
        self.dynamodb.call("CreateTable", request).await;
    }

    /// Waits out the table's creation.
    pub async fn put(&self, item: &Value) {
        let request = json!({ "TableName": self.name, "Item": item });
        eventually("the item to be stored", async || self.dynamodb.try_call("PutItem", &request).await.0 == 200).await;
    }

    async fn items(&self, prefix: &str) -> Vec<Value> {
        let all = self.dynamodb.call("Scan", json!({ "TableName": self.name })).await;
        list(&all["Items"]).iter().filter(|item| text(&item["entry"]["S"]).starts_with(prefix)).cloned().collect()
    }

    /// Waits until the owners hold these numbers of shards.
    async fn wait_for_shares(&self, shares: &[usize]) {
        eventually(&format!("shares of {shares:?}"), async || {
            let (shards, mut owners) = (self.items("shard").await, BTreeMap::<_, usize>::new());
            shards
                .iter()
                .filter_map(|item| item["owner"]["S"].as_str())
                .for_each(|owner| *owners.entry(owner).or_default() += 1);
            sorted(owners.into_values()) == shares
        })
        .await;
    }
}

async fn replica(stream: &Stream, leases: &str, sink: &Sink) -> Gateway {
    let forever = "retry {\nattempts = \"forever\"\nmax_backoff = \"100ms\"\n}";
    Gateway::start(into_sink("kinesis", &(stream.input() + leases), sink, "", forever)).await
}

#[tokio::test]
#[ignore = "needs Kinesis and DynamoDB"]
async fn two_replicas_share_a_stream_and_one_finishes_for_the_other() {
    let (stream, table) = (Stream::with_shards(4).await, Table::new());
    let sink = Sink::scripted(|_| ready(Answer::ok().after(Duration::from_millis(50)))).await;
    let leases = table.fields("3s");
    let (mut first, second) = tokio::join!(replica(&stream, &leases, &sink), replica(&stream, &leases, &sink));
    table.wait_for_shares(&[2, 2]).await;

    stream.publish(&numbered(0..600, KEYS)).await;
    sink.wait_for_accepted(200).await;
    first.kill().await;
    all_in_order(&sink, 600, KEYS).await;
    table.wait_for_shares(&[4]).await;
    eventually("the dead replica to be forgotten", async || table.items("replica/").await.len() == 1).await;
    assert!(!second.path(".pipe").exists(), "a fleet needs no data directory");
}

#[tokio::test]
#[ignore = "needs Kinesis and DynamoDB"]
async fn replicas_join_and_leave_without_a_repeat_or_a_wait() {
    let (stream, table) = (Stream::with_shards(4).await, Table::new());
    let sink = Sink::scripted(|_| ready(Answer::ok().after(Duration::from_millis(100)))).await;
    // Longer than any wait in a test, so that only a hand-over can move a shard.
    let leases = table.fields("10m");
    let mut first = replica(&stream, &leases, &sink).await;
    stream.publish(&numbered(0..400, KEYS)).await;
    sink.wait_for_accepted(1).await;

    let mut second = replica(&stream, &leases, &sink).await;
    table.wait_for_shares(&[2, 2]).await;
    stream.publish(&numbered(400..600, KEYS)).await;
    assert_eq!(first.stop().await, Some(0));
    all_in_order(&sink, 600, KEYS).await;
    assert_eq!(second.stop().await, Some(0));
    assert_eq!(sink.requests().len(), 600);
    table.wait_for_shares(&[]).await;
}

#[tokio::test]
#[ignore = "needs Kinesis and DynamoDB"]
async fn a_fleet_follows_a_split() {
    let (stream, table, sink) = (Stream::with_shards(1).await, Table::new(), Sink::start().await);
    let leases = table.fields("10m");
    let _fleet = tokio::join!(replica(&stream, &leases, &sink), replica(&stream, &leases, &sink));
    stream.publish(&numbered(0..100, KEYS)).await;
    stream.split_first_shard().await;
    stream.publish(&numbered(100..200, KEYS)).await;
    all_in_order(&sink, 200, KEYS).await;
    table.wait_for_shares(&[1, 1]).await;
}

#[tokio::test]
#[ignore = "needs Kinesis and DynamoDB"]
async fn a_replica_that_was_frozen_gives_way_to_its_heir() {
    let (stream, table) = (Stream::with_shards(1).await, Table::new());
    let (slow, quick) = (Sink::scripted(|_| ready(Answer::status(503))).await, Sink::start().await);
    stream.publish(&numbered(0..5, 1)).await;
    let mut frozen = replica(&stream, &table.fields("2s"), &slow).await;
    slow.wait_for(1).await;
    frozen.signal(Signal::SIGSTOP);

    let _heir = replica(&stream, &table.fields("2s"), &quick).await;
    let last = format!("after:{}", stream.put(b"5").await);
    eventually("the checkpoint", async || table.items("shard").await[0]["checkpoint"]["S"] == last).await;
    let attempts = slow.requests().len();
    frozen.signal(Signal::SIGCONT);
    frozen.wait_for_log("no longer reading").await;
    frozen.stop().await;

    assert_eq!(table.items("shard").await[0]["checkpoint"]["S"], last);
    assert!(slow.requests().len() <= attempts + 1, "it went on trying after it had lost the shard");
    assert_eq!(sorted(numbers(&quick.requests())), Vec::from_iter(0..6));
}

#[tokio::test]
#[ignore = "needs Kinesis and DynamoDB"]
async fn a_write_from_a_stale_view_is_fenced_off() {
    let (stream, table, sink) = (Stream::with_shards(1).await, Table::new(), Sink::start().await);
    let view = Arc::new(OnceLock::<Value>::new());
    let stale = view.clone();
    let proxy = Proxy::start(table.dynamodb.clone(), move |call| match (call.action, stale.get()) {
        ("Query", Some(items)) => Fault::Reply(json!({ "Items": items })),
        _ => Fault::None,
    })
    .await;
    let gateway = replica(&stream, &table.at(&proxy.url(), "10m"), &sink).await;
    gateway.wait_for_log("reading shard").await;

    view.set(table.items("").await.into()).unwrap();
    let mut taken = table.items("shard").await.remove(0);
    (taken["owner"], taken["counter"]) = (json!({ "S": "another" }), json!({ "N": "2" }));
    table.put(&taken).await;
    stream.put(b"worth a checkpoint").await;
    gateway.wait_for_log("no longer reading").await;
    assert_eq!(table.items("shard").await, [taken]);
}

#[tokio::test]
#[ignore = "needs Kinesis and DynamoDB"]
async fn an_outage_of_the_table_is_reported_and_outlived() {
    let (stream, table, sink) = (Stream::with_shards(2).await, Table::new(), Sink::start().await);
    let (down, is_down) = Switch::pair();
    let script = move |_: crate::proxy::Call<'_>| match is_down.is_on() {
        true => Fault::Refuse(400, "ProvisionedThroughputExceededException"),
        false => Fault::None,
    };
    let proxy = Proxy::start(table.dynamodb.clone(), script).await;
    let gateway = replica(&stream, &table.at(&proxy.url(), "2s"), &sink).await;
    stream.publish(&numbered(0..40, KEYS)).await;
    sink.wait_for_accepted(40).await;

    down.set(true);
    let writes = proxy.calls("PutItem").len();
    eventually("the lease to run out", async || proxy.calls("PutItem").len() > writes + 8).await;
    assert!(gateway.admin("/ready").await.contains("lease table"));
    stream.publish(&numbered(40..80, KEYS)).await;
    down.set(false);
    all_in_order(&sink, 80, KEYS).await;
    eventually("the report to clear", async || !gateway.admin("/ready").await.contains("lease table")).await;
}

#[tokio::test]
#[ignore = "needs Kinesis and DynamoDB"]
async fn a_table_of_another_shape_is_left_alone() {
    let (stream, table, sink) = (Stream::with_shards(1).await, Table::new(), Sink::start().await);
    table.create("leaseKey", "other").await;
    let mut gateway =
        Gateway::with(into_sink("kinesis", &(stream.input() + &table.fields("2s")), &sink, "", "")).spawn();
    assert_eq!(gateway.wait().await, Some(1));
    assert!(gateway.logs().contains("belongs to something else"));
}
