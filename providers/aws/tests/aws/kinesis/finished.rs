//! Records that were delivered after an unfinished one do not come again.

use std::future::ready;

use pipe_testharness::conformance::Provider;
use pipe_testharness::{Answer, Gateway, Sink};

use super::Stream;
use super::leases::Table;
use crate::rig::{Switch, into_sink, numbered, numbers, sorted};

const COUNT: usize = 1000;
const HELD: [&str; 3] = ["1", "500", "501"];

async fn assert_restarts_repeat_nothing(fields: &str) {
    let stream = Stream::with_shards(1).await;
    stream.publish(&numbered(0..COUNT, COUNT)).await;
    let (mended, is_mended) = Switch::pair();
    let refuses = move |text: &str| !is_mended.is_on() && HELD.contains(&text);
    let sink =
        Sink::scripted(move |request| ready(Answer::status(if refuses(request.text()) { 404 } else { 200 }))).await;
    let mut gateway = Gateway::start(into_sink("kinesis", &(stream.input() + fields), &sink, "", "")).await;
    sink.wait_for_accepted(COUNT - HELD.len()).await;
    gateway.stop().await;

    let requests = sink.requests().len();
    gateway.restart().await;
    sink.wait_for(requests + 1).await;
    gateway.stop().await;

    mended.set(true);
    stream.publish(&numbered(COUNT..COUNT + 1, 1)).await;
    gateway.restart().await;
    sink.wait_for_accepted(COUNT + 1).await;
    assert_eq!(gateway.stop().await, Some(0));
    assert_eq!(sorted(numbers(&sink.accepted())), Vec::from_iter(0..=COUNT));
}

#[tokio::test]
#[ignore = "needs Kinesis"]
async fn restarts_with_a_checkpoint_file_repeat_nothing_behind_held_records() {
    assert_restarts_repeat_nothing("").await;
}

#[tokio::test]
#[ignore = "needs Kinesis and DynamoDB"]
async fn restarts_with_a_lease_table_repeat_nothing_behind_held_records() {
    assert_restarts_repeat_nothing(&Table::new().fields("30s")).await;
}
