//! The committed offset never passes a record that has not been delivered.

use std::time::Duration;

use pipe_testharness::{Answer, Gateway, PATIENCE, Sink, eventually};
use rdkafka::producer::{FutureProducer, Producer};

use crate::pipes::*;
use crate::topic::{Topic, client, send_with};

/// Records 1, 2 and 3 in one partition, of which the sink refuses the second.
async fn with_second_refused(status: u16) -> (Topic, Sink, Fault) {
    let topic = Topic::new(1).await;
    topic.send_numbers(1..=3).await;
    let (sink, fault) = Fault::refusing(status, |number| number == 2).await;
    (topic, sink, fault)
}

async fn await_held(gateway: &Gateway, topic: &Topic) {
    let position = format!("{}[0] offset 1", topic.name);
    eventually("/ready to name the record", async || gateway.admin("/ready").await.contains(&position)).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_record_answered_401_comes_again_after_a_restart() {
    let (topic, sink, fault) = with_second_refused(401).await;
    let mut gateway = Gateway::start(kafka_to_sink(topic.input(), &sink, QUICK_RETRY)).await;
    await_exactly(&sink, [1, 3]).await;
    await_held(&gateway, &topic).await;
    gateway.stop().await;
    assert_eq!(topic.committed(), [1]);

    fault.mend();
    gateway.restart().await;
    await_exactly(&sink, 1..=3).await;
    topic.await_all_committed().await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_failed_record_reaches_on_fail_before_the_commit_passes_it() {
    let (topic, sink, _fault) = with_second_refused(401).await;
    let (dead_letters, stall) = Fault::stalling(|_| true).await;
    let on_fail = format!("{QUICK_RETRY}on_fail {{ output = \"dead\" }}");
    let output = to_sink(&dead_letters).replace("destination", "dead");
    let _gateway = Gateway::start(kafka_to_sink(topic.input(), &sink, &on_fail) + &output).await;

    dead_letters.wait_for(1).await;
    await_exactly(&sink, [1, 3]).await;
    assert_commit_rests_at(&topic, 1).await;
    stall.mend();
    await_exactly(&dead_letters, [2]).await;
    topic.await_all_committed().await;
}

async fn assert_commit_rests_at(topic: &Topic, offset: i64) {
    eventually("a commit", async || topic.committed()[0] >= offset).await;
    // Time for a wrong commit to show.
    tokio::time::sleep(Duration::from_millis(1200)).await;
    assert_eq!(topic.committed(), [offset]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_skipped_record_does_not_commit_an_unfinished_one_before_it() {
    let topic = Topic::new(1).await;
    topic.send_numbers(1..=3).await;
    let (sink, fault) = Fault::stalling(|request| number(request) == 2).await;
    let mut gateway = Gateway::start(kafka_to_sink(topic.input(), &sink, "when = \"JSON != 3\"")).await;
    sink.wait_for(2).await;
    assert_commit_rests_at(&topic, 1).await;

    gateway.kill().await;
    fault.mend();
    gateway.restart().await;
    assert_eq!(number(&sink.wait_for(3).await[2]), 2);
    topic.await_all_committed().await;
    await_exactly(&sink, [1, 2]).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_reload_clears_a_held_record() {
    let (topic, sink, _fault) = with_second_refused(404).await;
    let gateway = Gateway::start(kafka_to_sink(topic.input(), &sink, "")).await;
    await_exactly(&sink, [1, 3]).await;
    await_held(&gateway, &topic).await;

    let right_sink = Sink::start().await;
    gateway.reload(kafka_to_sink(topic.input(), &right_sink, ""));
    topic.await_all_committed().await;
    await_exactly(&right_sink, [2]).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_held_partition_does_not_stop_the_others() {
    let topic = Topic::new(2).await;
    let texts: Vec<String> = (0..500).map(|number| number.to_string()).collect();
    let into = |partition, range: std::ops::Range<usize>| {
        let topic = &topic;
        texts[range].iter().map(move |text| topic.record().partition(partition).payload(text.as_bytes()))
    };
    topic.send(into(0, 0..300)).await;
    let (sink, fault) = Fault::refusing(500, |number| number == 1).await;
    let gateway = Gateway::start(kafka_to_sink(topic.input() + "max_in_flight = 100", &sink, QUICK_RETRY)).await;
    await_held(&gateway, &topic).await;

    topic.send(into(1, 300..500)).await;
    await_exactly(&sink, (300..500).chain([0])).await;
    eventually("the commits", async || topic.committed() == [1, 200]).await;
    eventually("the lag", async || gateway.metric("pipe_input_lag", &[]).await == 299.0).await;

    fault.mend();
    await_exactly(&sink, 0..500).await;
    let held_partition: Vec<usize> = sink.accepted().iter().map(number).filter(|&number| number < 300).collect();
    assert!(held_partition.into_iter().eq(0..300), "each record comes once and in order");
    eventually("the lag to fall", async || gateway.metric("pipe_input_lag", &[]).await == 0.0).await;
}

/// Writes ten numbers a transaction, aborting every second one. Gives all that are committed.
pub async fn write_transactions(topic: &Topic, tens: std::ops::Range<usize>) -> Vec<usize> {
    let producer: FutureProducer = client().set("transactional.id", &topic.name).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    for ten in tens.clone() {
        producer.begin_transaction().unwrap();
        let texts: Vec<String> = (ten * 10..ten * 10 + 10).map(|number| number.to_string()).collect();
        send_with(&producer, texts.iter().map(|text| topic.record().key(text.as_bytes()).payload(text.as_bytes())))
            .await;
        if ten % 2 == 0 { producer.commit_transaction(PATIENCE) } else { producer.abort_transaction(PATIENCE) }
            .unwrap();
    }
    // Markers are written a moment after a transaction ends.
    eventually("the markers", async || topic.end() == tens.end as i64 * 11).await;
    (0..tens.end * 10).filter(|number| number / 10 % 2 == 0).collect()
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn transactions_leave_gaps_that_neither_stall_nor_repeat() {
    let topic = Topic::new(1).await;
    let late = |request| async move { Answer::ok().after(Duration::from_millis(number(&request) as u64 * 7 % 40)) };
    let sink = Sink::scripted(late).await;
    let committed = write_transactions(&topic, 0..4).await;
    let mut gateway = Gateway::start(kafka_to_sink(topic.input(), &sink, "")).await;
    await_exactly(&sink, committed).await;
    topic.await_all_committed().await;
    assert_eq!(gateway.stop().await, Some(0));

    let committed = write_transactions(&topic, 4..6).await;
    gateway.restart().await;
    topic.await_all_committed().await;
    assert_eq!(sink.requests().len(), committed.len());
    await_exactly(&sink, committed).await;
}
