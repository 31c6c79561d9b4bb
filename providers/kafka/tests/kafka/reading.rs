//! Where an input begins and ends, and what it makes of a record.

use pipe_testharness::{Gateway, PrivateServer, Sink, eventually, server, unique};
use serde_json::{Value, json};

use crate::commits::write_transactions;
use crate::pipes::*;
use crate::topic::{Topic, client, send_with};

/// The lines that `follow = false` prints.
async fn drain(topic: &Topic, action: &str) -> Vec<String> {
    let config = from_kafka(topic.input() + "follow = false") + STDOUT + &pipe("", action);
    run_over(config, "", 0).await.stdout().lines().map(String::from).collect()
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn without_follow_each_run_reads_what_is_new_and_ends() {
    let topic = Topic::new(3).await;
    assert!(drain(&topic, "").await.is_empty());
    topic.send_numbers(0..500).await;
    assert_eq!(drain(&topic, "").await.len(), 500);
    assert!(drain(&topic, "").await.is_empty());
    topic.send_numbers([500]).await;
    assert_eq!(drain(&topic, "").await, ["500"]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn without_follow_a_transaction_marker_can_be_the_end() {
    let topic = Topic::new(1).await;
    let committed = write_transactions(&topic, 0..2).await;
    assert_eq!(drain(&topic, "").await.len(), committed.len());
    assert_eq!(topic.committed(), [topic.end()]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn without_follow_later_records_are_left_for_the_next_run() {
    let topic = Topic::new(1).await;
    topic.send_numbers(0..50).await;
    let (sink, fault) = Fault::stalling(|_| true).await;
    let mut gateway =
        Gateway::start(kafka_to_sink(topic.input() + "follow = false\nmax_in_flight = 10", &sink, "")).await;
    topic.send_numbers(50..100).await;
    fault.mend();

    assert_eq!(gateway.wait().await, Some(0));
    await_exactly(&sink, 0..50).await;
    assert_eq!(topic.committed(), [50]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn latest_is_stored_before_the_first_read_and_new_partitions_start_at_their_oldest() {
    let (mut topic, sink) = (Topic::new(2).await, Sink::start().await);
    topic.send_numbers(0..10).await;
    let mut gateway = Gateway::start(kafka_to_sink(topic.input() + "start = \"latest\"", &sink, "")).await;
    gateway.kill().await;

    topic.send_numbers(10..20).await;
    topic.grow(3).await;
    topic.kcat(&["-P", "-p", "2"], "20\n").await;
    gateway.restart().await;
    topic.await_all_committed().await;
    await_exactly(&sink, 10..=20).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn one_input_reads_several_topics_even_one_that_is_not_there_yet() {
    let (topic, missing, sink) = (Topic::new(1).await, unique("pipe"), Sink::start().await);
    let input = topic
        .input()
        .replace(&format!("topic = \"{}\"", topic.name), &format!("topic = {:?}", [&topic.name, &missing]));
    let _gateway = Gateway::start(kafka_to_sink(input, &sink, "")).await;

    topic.send_numbers([1]).await;
    topic
        .send(
            [topic.record().payload(b"2")].map(|record| rdkafka::producer::FutureRecord { topic: &missing, ..record }),
        )
        .await;
    await_exactly(&sink, [1, 2]).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn templates_see_the_facts_of_a_record_from_kcat() {
    let topic = Topic::new(2).await;
    topic.kcat(&["-P", "-p", "1", "-K", ":", "-Z", "-H", "Tenant=acme"], "a:first\nb:\n").await;
    let template = r#"template = "[{{ Key }}, {{ Headers.tenant }}, {{ Meta }}]""#;
    let mut lines: Vec<Value> = drain(&topic, template).await.iter().map(|line| line.parse().unwrap()).collect();
    lines.sort_by_key(Value::to_string);

    let meta = |offset, tombstone| json!({ "input": "source", "topic": topic.name, "partition": 1, "offset": offset, "tombstone": tombstone });
    assert_eq!(lines, [json!(["a", "acme", meta(0, false)]), json!(["b", "acme", meta(1, true)])]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_header_name_that_is_not_utf8_does_no_harm() {
    use std::os::unix::ffi::OsStrExt;
    let topic = Topic::new(1).await;
    let mut kcat = tokio::process::Command::new("kcat");
    kcat.args(["-P", "-b", &server("KAFKA"), "-t", &topic.name, "-H"]).arg(std::ffi::OsStr::from_bytes(b"n\xff=1"));
    pipe_testharness::run(kcat.args(["-H", "after=2"]), "body\n").await.success();
    assert_eq!(drain(&topic, r#"template = "{{ Headers['n\uFFFD'] }} {{ Headers.after }}""#).await, ["1 2"]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_topic_made_anew_gives_new_ids() {
    let (mut name, mut ids) = (unique("pipe"), Vec::new());
    let time = rdkafka::Timestamp::now().to_millis().unwrap();
    for body in [b"old", b"new"] {
        let topic = Topic::named(name, 1, &[]).await;
        let producer = client().create().unwrap();
        send_with(&producer, [topic.record().payload(body).timestamp(time)]).await;
        // A request that the broker handles after the gateway has gone must not make the topic again.
        let input = topic.default_input() + "follow = false\nproperties = { \"allow.auto.create.topics\" = false }";
        let config = from_kafka(input) + STDOUT + &pipe("", r#"template = "{{ ID }}""#);
        ids.extend(run_over(config, "", 0).await.stdout().lines().map(String::from));
        name = topic.delete().await;
    }
    assert!(ids.len() == 2 && ids[0] != ids[1], "{ids:?}");
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_backlog_behind_a_stalled_destination_stays_in_the_broker() {
    const BOUND: u64 = 300_000_000;
    const COUNT: usize = 1536;
    let (topic, body) = (Topic::new(32).await, vec![b'x'; 256 << 10]);
    assert!((COUNT * body.len()) as u64 > BOUND);
    let keys: Vec<String> = (0..COUNT).map(|number| number.to_string()).collect();
    for keys in keys.chunks(128) {
        topic.send(keys.iter().map(|key| topic.record().key(key.as_bytes()).payload(&body[..]))).await;
    }

    let (sink, fault) = Fault::stalling(|_| true).await;
    let config = from_kafka(topic.default_input()) + &to_sink(&sink) + &pipe("", r#"template = "{{ Key }}""#);
    let gateway = Gateway::start(config).await;
    sink.wait_for(100).await;
    // Time for a prefetch without a bound to show.
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    fault.mend();
    await_exactly(&sink, 0..COUNT).await;

    let peak = gateway.peak_memory();
    drop(gateway);
    topic.delete().await;
    assert!(peak < BOUND, "the gateway took {peak} bytes");
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn input_and_output_outlast_their_broker() {
    let (broker, sink) = (PrivateServer::start("kafka").await, Sink::start().await);
    let fields = format!("brokers = \"{}\"\ntopic = \"numbers\"\n", broker.address("KAFKA"));
    let mut writer = Gateway::start(to_kafka(&fields) + STDIN + &pipe("retry { attempts = \"forever\" }", "")).await;
    let reader = Gateway::start(kafka_to_sink(fields + "group = \"readers\"", &sink, "")).await;
    writer.write_stdin("1\n").await;
    await_exactly(&sink, [1]).await;

    let is_down = async |gateway: &Gateway| gateway.metric("pipe_provider_down", &[]).await > 0.0;
    broker.kill().await;
    eventually("both to notice", async || is_down(&reader).await && is_down(&writer).await).await;
    writer.write_stdin("2\n").await;
    broker.restart().await;
    await_exactly(&sink, [1, 2]).await;
    eventually("both to recover", async || !is_down(&reader).await && !is_down(&writer).await).await;
}
