//! What version 1 stored must keep opening. Both fixtures stop in the middle of an aggregate.

use pipe_testharness::aws::{list, text};
use pipe_testharness::conformance::Provider;
use pipe_testharness::{Gateway, Setup};
use serde_json::Value;

use super::Stream;
use super::aggregates::SIX_MEMBERS;
use super::leases::Table;
use crate::rig::{into_stdout, sorted};

const CHECKPOINTS: &str = include_str!("../fixtures/checkpoints-v1.json");
const LEASES: &str = include_str!("../fixtures/leases-v1.json");
const PATH: &str = ".pipe/kinesis/source.json";

/// A stream, and `fixture` with that stream's identity and sequence number filled in.
async fn stream_for(fixture: &str) -> (Stream, String) {
    let stream = Stream::with_shards(1).await;
    stream.put(b"before").await;
    let sequence = stream.put(SIX_MEMBERS).await;
    stream.put(b"next").await;
    let summary = stream.summary().await;
    let created = summary["StreamCreationTimestamp"].as_f64().unwrap().floor();
    let identity = format!("{}@{created}", text(&summary["StreamARN"]));
    (stream, fixture.replace("STREAM", &identity).replace("SEQUENCE", &sequence))
}

fn gateway(stream: &Stream, fields: &str) -> Setup {
    Gateway::with(into_stdout("kinesis", &(stream.input() + fields), "{{ Raw }}"))
}

async fn assert_resumes(setup: Setup) {
    assert_eq!(sorted(setup.start().await.wait_for_lines(3).await), ["member 4", "member 5", "next"]);
}

async fn assert_refuses(setup: Setup) {
    let mut gateway = setup.spawn();
    assert_eq!(gateway.wait().await, Some(1));
    assert!(gateway.logs().contains("format version 3"), "{}", gateway.logs());
}

#[tokio::test]
#[ignore = "needs Kinesis"]
async fn a_checkpoint_file_of_version_1_opens_and_a_newer_one_is_refused() {
    let (stream, stored) = stream_for(CHECKPOINTS).await;
    assert_resumes(gateway(&stream, "").file(PATH, &stored)).await;
    assert_refuses(gateway(&stream, "").file(PATH, stored.replace("\"version\":1", "\"version\":3"))).await;
}

#[tokio::test]
#[ignore = "needs Kinesis and DynamoDB"]
async fn a_lease_table_of_version_1_opens_and_a_newer_one_is_refused() {
    let ((stream, stored), table) = (stream_for(LEASES).await, Table::new());
    let mut items: Value = serde_json::from_str(&stored).unwrap();
    table.create("consumer", "entry").await;
    for item in list(&items) {
        table.put(item).await;
    }
    assert_resumes(gateway(&stream, &table.fields("2s"))).await;

    items[0]["version"]["N"] = "3".into();
    table.put(&items[0]).await;
    assert_refuses(gateway(&stream, &table.fields("2s"))).await;
}
