//! Replicas that share a topic.

use std::collections::BTreeSet;
use std::time::Duration;

use pipe_testharness::{Answer, Gateway, Sink, eventually};

use crate::pipes::*;
use crate::topic::Topic;

async fn replica(input: String, sink: &Sink, name: &str) -> Gateway {
    Gateway::start(from_kafka(input) + &to_sink(sink) + &pipe("", &format!("headers = {{ replica = \"{name}\" }}")))
        .await
}

pub async fn await_partitions(gateway: &Gateway, count: usize) {
    let has_them = async || {
        let logs = gateway.logs();
        let last = logs.lines().rfind(|line| line.contains("rebalanced"));
        last.is_some_and(|line| line.ends_with(&format!("partitions={count}")))
    };
    eventually(&format!("a replica to have {count} partitions"), has_them).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_replica_finishes_the_work_of_one_that_was_killed() {
    const KEYS: usize = 20;
    let topic = Topic::new(4).await;
    let (sink, _fault) =
        Fault::stalling(|request| request.header("replica") == Some("a") && number(request) >= 200).await;
    let mut doomed = replica(topic.default_input(), &sink, "a").await;
    let survivor = replica(topic.default_input(), &sink, "b").await;
    await_partitions(&survivor, 2).await;

    let texts: Vec<String> = (0..600).map(|number| number.to_string()).collect();
    let record = |n: usize| topic.record().key(texts[n % KEYS].as_bytes()).payload(texts[n].as_bytes());
    topic.send((0..600).map(record)).await;
    let is_stuck =
        |request: &pipe_testharness::Request| request.header("replica") == Some("a") && number(request) >= 200;
    eventually("the first replica to be stuck", async || sink.requests().iter().any(is_stuck)).await;
    doomed.kill().await;

    await_exactly(&sink, 0..600).await;
    topic.await_all_committed().await;
    let mut seen = BTreeSet::new();
    for number in sink.accepted().iter().map(number) {
        assert!(number < KEYS || seen.contains(&(number - KEYS)), "{number} overtook the one before it in its key");
        seen.insert(number);
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn late_results_from_a_lost_partition_do_not_move_its_offset_back() {
    let topic = Topic::new(2).await;
    topic.send_numbers(0..20).await;
    let (sink, fault) = Fault::stalling(|request| request.header("replica") == Some("a") && number(request) < 20).await;
    let first = replica(topic.input(), &sink, "a").await;
    sink.wait_for(20).await;

    let _second = replica(topic.input(), &sink, "b").await;
    await_partitions(&first, 1).await;
    topic.send_numbers(20..100).await;
    let mut highest = eventually("the second replica to move ahead", async || {
        Some(topic.committed()).filter(|offsets| offsets.iter().any(|&offset| offset > 20))
    })
    .await;

    fault.mend();
    eventually("the group's lag to reach 0", async || {
        let committed = topic.committed();
        assert!(committed.iter().zip(&highest).all(|(now, before)| now >= before), "{highest:?} fell to {committed:?}");
        highest = committed;
        highest.iter().sum::<i64>() == 100
    })
    .await;
    await_exactly(&sink, 0..100).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn no_partition_falls_silent_while_a_replica_comes_and_goes() {
    let topic = Topic::new(6).await;
    let sink = Sink::scripted(|_| async { Answer::ok().after(Duration::from_millis(10)) }).await;
    let input = || topic.input() + "max_in_flight = 16";
    let _steady = replica(input(), &sink, "a").await;

    let mut sent = 0;
    let churn = async {
        for _ in 0..5 {
            let mut visitor = replica(input(), &sink, "b").await;
            await_partitions(&visitor, 3).await;
            assert_eq!(visitor.stop().await, Some(0));
        }
    };
    let load = async {
        loop {
            sent += 10;
            topic.send_numbers(sent - 10..sent).await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! { () = churn => {}, () = load => {} }

    topic.send_numbers(sent..sent + 60).await;
    await_exactly(&sink, 0..sent + 60).await;
    topic.await_all_committed().await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn backpressure_does_not_cost_the_membership() {
    let topic = Topic::new(2).await;
    topic.send_numbers(0..200).await;
    let (sink, fault) = Fault::stalling(|_| true).await;
    let input = topic.input().replace("properties = {", "properties = { \"max.poll.interval.ms\" = 4000,");
    let gateway = replica(input + "max_in_flight = 10", &sink, "a").await;
    sink.wait_for(1).await;
    tokio::time::sleep(Duration::from_secs(6)).await;

    fault.mend();
    await_exactly(&sink, 0..200).await;
    assert!(!gateway.logs().contains("MAXPOLL"));
}
