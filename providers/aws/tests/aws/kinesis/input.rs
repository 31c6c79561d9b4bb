use std::future::ready;
use std::time::Duration;

use base64::prelude::*;
use pipe_testharness::conformance::Provider;
use pipe_testharness::{Answer, Gateway, Sink, eventually};
use serde_json::json;

use super::{FIRST_SHARD, Stream};
use crate::proxy::{Fault, Proxy};
use crate::rig::{Switch, all_in_order, into_sink, into_stdout, keyed, numbered, numbers, sorted};

const QUICK_RETRIES: &str = "retry {\nattempts = 1\nmax_backoff = \"200ms\"\n}";

#[tokio::test]
#[ignore = "needs Kinesis"]
async fn parents_are_delivered_before_their_children() {
    let stream = Stream::with_shards(1).await;
    stream.publish(&numbered(0..10, 10)).await;
    stream.split_first_shard().await;
    stream.publish(&numbered(10..20, 10)).await;
    let merge = json!({ "ShardToMerge": "shardId-000000000001", "AdjacentShardToMerge": "shardId-000000000002" });
    stream.change("MergeShards", merge).await;
    stream.publish(&numbered(20..30, 10)).await;

    // One slow message in each generation gives the next one time to overtake it.
    let is_slow = |body: &str| ["3", "14"].contains(&body);
    let sink = Sink::scripted(move |sent| ready(Answer::ok().after(Duration::from_secs(is_slow(sent.text()).into()))));
    let sink = sink.await;
    let mut gateway = Gateway::start(into_sink("kinesis", &stream.input(), &sink, "", "order_by = false")).await;

    let arrived = numbers(&sink.wait_for_accepted(30).await);
    assert!(arrived.is_sorted_by_key(|n| n / 10), "{arrived:?}");
    assert_eq!(gateway.stop().await, Some(0));
    stream.publish(&numbered(30..31, 10)).await;
    gateway.restart().await;
    assert_eq!(sorted(numbers(&sink.wait_for_accepted(31).await)), Vec::from_iter(0..31));
}

#[tokio::test]
#[ignore = "needs Kinesis"]
async fn latest_is_stored_before_the_first_read_and_later_shards_are_read_whole() {
    let (stream, sink) = (Stream::with_shards(1).await, Sink::start().await);
    stream.publish(&[keyed("old", 99)]).await;
    let mut gateway =
        Gateway::start(into_sink("kinesis", &(stream.input() + "start = \"latest\""), &sink, "", "")).await;
    gateway.kill().await;

    stream.publish(&numbered(0..10, 5)).await;
    gateway.restart().await;
    sink.wait_for_accepted(10).await;
    stream.split_first_shard().await;
    stream.publish(&numbered(10..20, 5)).await;
    all_in_order(&sink, 20, 5).await;
    assert_eq!(sink.requests().len(), 20);
}

#[tokio::test]
#[ignore = "needs Kinesis"]
async fn expired_iterators_and_throttling_leave_no_gap() {
    let (stream, sink) = (Stream::with_shards(1).await, Sink::start().await);
    let (stalled, is_stalled) = Switch::pair();
    let proxy = Proxy::start(stream.kinesis.clone(), move |call| match call.action {
        "GetRecords" if is_stalled.is_on() => Fault::Refuse(400, "ExpiredIteratorException"),
        "GetRecords" if call.index == 1 => Fault::Refuse(400, "ProvisionedThroughputExceededException"),
        _ => Fault::None,
    })
    .await;
    stalled.set(true);
    let input = stream.input_at(&proxy.url()) + "start = \"latest\"";
    let _gateway = Gateway::start(into_sink("kinesis", &input, &sink, "", "")).await;

    for round in [0..5, 5..10] {
        stalled.set(true);
        let renewed = proxy.calls("GetShardIterator").len().max(1);
        stream.publish(&numbered(round.clone(), 1)).await;
        eventually("a new iterator", async || proxy.calls("GetShardIterator").len() > renewed).await;
        stalled.set(false);
        sink.wait_for_accepted(round.end).await;
    }
    assert_eq!(numbers(&sink.requests()), Vec::from_iter(0..10));
}

#[tokio::test]
#[ignore = "needs Kinesis"]
async fn a_held_record_is_never_checkpointed_and_other_keys_go_on() {
    let stream = Stream::with_shards(1).await;
    let (healthy, is_healthy) = Switch::pair();
    let sink = Sink::scripted(move |sent| {
        ready(Answer::status(if sent.text() == "1" && !is_healthy.is_on() { 400 } else { 200 }))
    })
    .await;
    stream.publish(&numbered(0..4, 4)).await;
    let config = into_sink("kinesis", &stream.input(), &sink, "", QUICK_RETRIES);
    let mut gateway = Gateway::with(config).args(["--shutdown-timeout", "1s"]).start().await;

    sink.wait_for_accepted(3).await;
    eventually("/ready to name the shard", async || gateway.admin("/ready").await.contains(FIRST_SHARD)).await;
    gateway.stop().await;
    healthy.set(true);
    gateway.restart().await;
    assert_eq!(sorted(numbers(&sink.wait_for_accepted(4).await)), [0, 1, 2, 3]);
}

#[tokio::test]
#[ignore = "needs Kinesis"]
async fn many_stuck_shards_leave_room_for_a_healthy_one() {
    const SHARDS: u128 = 12;
    let stream = Stream::with_shards(SHARDS as usize).await;
    let (healthy, is_healthy) = Switch::pair();
    let sink = Sink::scripted(move |sent| {
        ready(Answer::status(if sent.text().starts_with("0 ") || is_healthy.is_on() { 200 } else { 400 }))
    })
    .await;
    let fill = async |shard: u128, count: usize| {
        let hash = (u128::MAX / SHARDS * shard + u128::MAX / SHARDS / 2).to_string();
        let data = |n| BASE64_STANDARD.encode(format!("{shard} {n}"));
        let record = |n| json!({ "PartitionKey": shard.to_string(), "ExplicitHashKey": hash, "Data": data(n) });
        stream.call("PutRecords", json!({ "Records": Vec::from_iter((0..count).map(record)) })).await;
    };
    for shard in 1..SHARDS {
        fill(shard, 100).await;
    }
    let input = stream.input() + "max_in_flight = 1000";
    let _gateway = Gateway::start(into_sink("kinesis", &input, &sink, "", QUICK_RETRIES)).await;
    sink.wait_for(30).await;

    fill(0, 20).await;
    sink.wait_for_accepted(20).await;
    healthy.set(true);
    let mut arrived = sorted(sink.wait_for_accepted(1120).await.into_iter().map(|sent| sent.body));
    arrived.dedup();
    assert_eq!(arrived.len(), 1120);
}

#[tokio::test]
#[ignore = "needs Kinesis"]
async fn a_stalled_destination_stops_the_fetching_however_many_shards_there_are() {
    let stream = Stream::with_shards(40).await;
    let record = |n: usize| json!({ "SequenceNumber": n.to_string(), "PartitionKey": n.to_string(), "Data": "eA==" });
    let page = json!({
        "Records": Vec::from_iter((1..100).map(record)), "NextShardIterator": "next", "MillisBehindLatest": 90_000
    });
    let script = move |call: crate::proxy::Call<'_>| match call.action {
        "GetRecords" => Fault::Reply(page.clone()),
        _ => Fault::None,
    };
    let proxy = Proxy::start(stream.kinesis.clone(), script).await;
    let sink = Sink::scripted(|_| ready(Answer::hang())).await;
    let input = stream.input_at(&proxy.url()) + "max_in_flight = 1";
    let gateway = Gateway::start(into_sink("kinesis", &input, &sink, "", "")).await;

    eventually("the lag to grow", async || gateway.metric("pipe_input_lag_seconds", &[]).await >= 92.0).await;
    assert_eq!(proxy.calls("GetRecords").len(), 8);
}

#[tokio::test]
#[ignore = "needs Kinesis"]
async fn a_stream_made_again_does_not_inherit_checkpoints() {
    let stream = Stream::with_shards(1).await;
    stream.split_first_shard().await;
    stream.put(b"first").await;
    let arn = format!("stream = {}\nendpoint = \"{}\"", stream.summary().await["StreamARN"], stream.kinesis.url);
    let mut gateway = Gateway::start(into_stdout("kinesis", &arn, "{{ Raw }} in {{ Meta.stream }}")).await;
    gateway.wait_for_lines(1).await;
    assert_eq!(gateway.stop().await, Some(0));

    stream.call("DeleteStream", json!({})).await;
    // Creation times count in seconds.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let create = json!({ "StreamName": stream.name, "ShardCount": 1 });
    eventually("the name to be free", async || stream.kinesis.try_call("CreateStream", &create).await.0 == 200).await;
    gateway.restart().await;
    stream.put(b"second").await;
    assert_eq!(gateway.wait_for_lines(2).await[1], format!("second in {}", stream.name));
}
