//! What reaches a dead-letter queue, and what must not.

use std::future::ready;
use std::sync::OnceLock;
use std::time::Duration;

use pipe_testharness::conformance::Provider;
use pipe_testharness::{Answer, Gateway, Sink};

use super::{Fifo, Standard};
use crate::rig::{bodies, consume, into_sink, keyed, numbered, numbers, sorted};

#[tokio::test]
#[ignore = "needs SQS"]
async fn an_outage_uses_no_receives() {
    const OUTAGE: Duration = Duration::from_secs(10);
    let ((queue, dead), began) = (Standard::with_dead_letters(3).await, OnceLock::new());
    let sink = Sink::scripted(move |request| {
        ready(Answer::status(if request.at < *began.get_or_init(|| request.at) + OUTAGE { 503 } else { 200 }))
    })
    .await;
    queue.publish(&numbered(0..5, 1)).await;
    let retry = "retry {\nbackoff = \"10ms\"\nmax_backoff = \"100ms\"\n}";
    let _gateway = Gateway::start(into_sink("sqs", &queue.input(), &sink, "", retry)).await;

    queue.wait_until_empty().await;
    assert_eq!(dead.counts().await, [0; 3]);
    let mut delivered = sorted(numbers(&sink.accepted()));
    delivered.dedup();
    assert_eq!(delivered, [0, 1, 2, 3, 4]);
}

/// Sends one group through a destination that refuses each `bad` message.
async fn only_the_bad_of_a_group_are_moved(max_receives: u32, group: &[&str]) {
    let (queue, mut dead) = Fifo::with_dead_letters(max_receives).await;
    let sink =
        Sink::scripted(|request| ready(Answer::status(if request.text().starts_with("bad") { 400 } else { 200 })));
    let sink = sink.await;
    queue.publish(&Vec::from_iter(group.iter().map(|body| keyed("group", body)))).await;
    let _gateway = Gateway::start(into_sink("sqs", &queue.input(), &sink, "", "")).await;

    queue.wait_until_empty().await;
    let (bad, good): (Vec<&str>, Vec<&str>) = group.iter().partition(|body| body.starts_with("bad"));
    assert_eq!(Vec::from_iter(sink.accepted().iter().map(|request| request.text())), good);
    assert_eq!(bodies(&consume(&mut dead, bad.len()).await), bad);
}

#[tokio::test]
#[ignore = "needs SQS"]
async fn a_bad_message_of_a_fifo_group_is_moved_alone() {
    only_the_bad_of_a_group_are_moved(3, &["1", "bad", "2", "3", "4"]).await;
}

#[tokio::test]
#[ignore = "needs SQS"]
async fn a_second_bad_message_costs_its_followers_no_further_receive() {
    only_the_bad_of_a_group_are_moved(2, &["bad 1", "bad 2", "1", "2"]).await;
}

#[tokio::test]
#[ignore = "needs SQS"]
async fn followers_survive_a_limit_of_one_receive() {
    only_the_bad_of_a_group_are_moved(1, &["bad", "1", "2"]).await;
}
