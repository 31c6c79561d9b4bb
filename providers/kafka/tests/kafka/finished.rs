//! Records that were delivered after an unfinished one do not come again.

use pipe_testharness::direct::{self, acknowledge, assert_progress_is_kept, read};
use pipe_testharness::{Gateway, PrivateServer, Sink, eventually, server};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::FutureRecord;

use crate::groups::await_partitions;
use crate::pipes::*;
use crate::topic::{Topic, client, send_with};

fn deliveries(sink: &Sink) -> Vec<usize> {
    let mut numbers = Vec::from_iter(sink.accepted().iter().map(number));
    numbers.sort_unstable();
    numbers
}

/// Stops a gateway that holds the second of `count` records, and has delivered the others.
async fn stopped_with_one_held(count: usize) -> (Topic, Sink, Fault, Gateway) {
    let topic = Topic::new(1).await;
    topic.send_numbers(0..count).await;
    let (sink, fault) = Fault::refusing(404, |number| number == 1).await;
    let mut gateway = Gateway::start(kafka_to_sink(topic.input(), &sink, "")).await;
    sink.wait_for_accepted(count - 1).await;
    gateway.stop().await;
    (topic, sink, fault, gateway)
}

/// Runs with `follow = false`, and gives the numbers that were read.
async fn drain(topic: &Topic) -> Vec<usize> {
    let sink = Sink::start().await;
    run_over(kafka_to_sink(topic.input() + "follow = false", &sink, ""), "", 0).await;
    deliveries(&sink)
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn two_restarts_repeat_nothing_behind_a_held_record() {
    let (topic, sink, fault, mut gateway) = stopped_with_one_held(1000).await;
    let requests = sink.requests().len();
    gateway.restart().await;
    sink.wait_for(requests + 1).await;
    gateway.stop().await;

    fault.mend();
    gateway.restart().await;
    topic.await_all_committed().await;
    assert_eq!(deliveries(&sink), Vec::from_iter(0..1000));
    assert_eq!(topic.commit_metadata(), "");
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn metadata_counts_only_with_its_own_offset_and_records() {
    let (topic, ..) = stopped_with_one_held(6).await;
    let metadata = topic.commit_metadata();
    assert_eq!(drain(&topic).await, [1]);
    assert_eq!(topic.committed(), [6]);

    for (offset, metadata) in [(0, &*metadata), (3, &metadata), (1, &metadata[1..]), (1, "{\"of\": \"another tool\"}")]
    {
        topic.commit(offset as i64, metadata);
        assert_eq!(drain(&topic).await, Vec::from_iter(offset..6));
    }

    let other = Topic::new(1).await;
    other.send_numbers(10..16).await;
    other.commit(1, &metadata);
    assert_eq!(drain(&other).await, Vec::from_iter(11..16));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_rebalance_repeats_nothing_behind_a_held_record() {
    let topic = Topic::new(2).await;
    let texts = Vec::from_iter((0..400).map(|number| number.to_string()));
    let record =
        |n: usize| topic.record().partition(n as i32 % 2).key(texts[n].as_bytes()).payload(texts[n].as_bytes());
    topic.send((0..400).map(record)).await;
    let (refusing, _fault) = Fault::refusing(404, |number| number < 2).await;
    let mut first = Gateway::start(kafka_to_sink(topic.input(), &refusing, "")).await;
    let in_flight = async || first.metric("pipe_input_in_flight", &[]).await;
    refusing.wait_for_accepted(398).await;
    eventually("all but two to settle", async || in_flight().await <= 2.0).await;

    let sink = Sink::start().await;
    let second = Gateway::start(kafka_to_sink(topic.input(), &sink, "")).await;
    await_partitions(&second, 1).await;
    eventually("the moved partition to be finished", async || topic.committed().contains(&200)).await;
    first.stop().await;
    topic.await_all_committed().await;
    assert_eq!(deliveries(&sink), [0, 1]);
}

async fn open(brokers: &str, name: &str) -> Box<dyn pipe_api::Input> {
    let fields = [("brokers", brokers), ("topic", name), ("group", name)];
    direct::open(pipe_kafka::register, "kafka", &fields, "".as_ref()).await
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn each_pipes_progress_is_kept() {
    let topic = Topic::new(1).await;
    topic.send_numbers(0..10).await;
    assert_progress_is_kept(async || open(&server("KAFKA"), &topic.name).await).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn what_does_not_fit_is_cut_from_the_highest_offsets() {
    let topic = Topic::new(1).await;
    topic.send_numbers(0..4000).await;
    let input = open(&server("KAFKA"), &topic.name).await;
    acknowledge(&*input, read(&*input, 4000).await.iter().skip(1).step_by(2)).await;
    // Metadata is committed while the offset stands still, and so outlasts a crash.
    let is_committed = eventually("the metadata", async || topic.commit_metadata().len() > 4000);
    tokio::select! { () = input.idle() => {}, () = is_committed => {} }
    input.close().await.unwrap();

    let again = drain(&topic).await;
    let cut = *again.iter().find(|&number| number % 2 == 1).unwrap();
    assert!(cut > 3000 && again.into_iter().eq((0..cut).step_by(2).chain(cut..4000)), "cut at {cut}");
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn offsets_are_committed_where_metadata_is_refused() {
    let broker = PrivateServer::with_settings("kafka", "offset.metadata.max.bytes=8").await;
    let (brokers, mut config) = (broker.address("KAFKA"), client());
    config.set("bootstrap.servers", brokers).set("allow.auto.create.topics", "true");
    let producer = config.clone().set("enable.idempotence", "true").create().unwrap();
    send_with(&producer, (0..9).map(|_| FutureRecord::to("numbers").partition(0).payload(&b"x"[..]))).await;
    let observer: BaseConsumer = config.set("group.id", "numbers").create().unwrap();
    let committed = || {
        let mut list = rdkafka::TopicPartitionList::new();
        list.add_partition("numbers", 0);
        observer.committed_offsets(list, pipe_testharness::PATIENCE).ok()?.elements()[0].offset().to_raw()
    };

    // The very first commit with metadata is the last before a stop.
    let input = open(brokers, "numbers").await;
    let messages = read(&*input, 9).await;
    acknowledge(&*input, [&messages[0], &messages[2]]).await;
    input.close().await.unwrap();
    assert_eq!(committed(), Some(1));

    let input = open(brokers, "numbers").await;
    let messages = read(&*input, 8).await;
    acknowledge(&*input, &messages[7..]).await;
    for (message, offset) in messages.iter().zip(2..5) {
        acknowledge(&*input, [message]).await;
        let is_committed = eventually("the commit", async || committed() == Some(offset));
        tokio::select! { () = input.idle() => {}, () = is_committed => {} }
    }
}
