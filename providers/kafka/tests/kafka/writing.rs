//! What the output puts where.

use std::collections::BTreeSet;

use pipe_testharness::{server, unique};
use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};

use crate::pipes::*;
use crate::topic::Topic;

fn lines(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

async fn copy(source: &Topic, output: String) {
    run_over(from_kafka(source.input() + "follow = false") + &to_kafka(output) + &pipe("", ""), "", 0).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn null_empty_and_the_text_null_stay_distinct() {
    let (source, mut destination) = (Topic::new(1).await, Topic::new(1).await);
    let values: [Option<&[u8]>; 3] = [None, Some(b""), Some(b"null")];
    let headers = values.map(|value| Header { key: "kind", value });
    let records = values.map(|value| {
        let mut record =
            source.record().headers(headers.iter().cloned().fold(OwnedHeaders::new(), OwnedHeaders::insert));
        (record.key, record.payload) = (value, value);
        record
    });
    let tombstone = source.record().key(b"gone").headers(records[0].headers.clone().unwrap());
    source.send(records.into_iter().chain([tombstone])).await;
    copy(&source, destination.fields()).await;

    let records = destination.records(4).await;
    let arrived: BTreeSet<_> = records.iter().map(|record| (record.key(), record.payload())).collect();
    assert_eq!(arrived, values.into_iter().zip(values).chain([(Some(&b"gone"[..]), None)]).collect());
    for record in records {
        assert_eq!(record.headers().unwrap().iter().collect::<Vec<_>>(), headers);
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn keys_land_where_the_java_client_puts_them() {
    let (ours, theirs) = (Topic::new(7).await, Topic::new(7).await);
    run_over(to_kafka(ours.fields() + "key = \"{{ Raw }}\"") + STDIN + &pipe("", ""), lines(0..50), 0).await;
    let pairs: String = (0..50).map(|number| format!("{number}:{number}\n")).collect();
    theirs.kcat(&["-P", "-K", ":", "-X", "partitioner=murmur2"], pairs).await;

    let layout = async |topic: &Topic| {
        topic.kcat(&["-C", "-e", "-f", "%k %s %p\n"], "").await.lines().map(String::from).collect::<BTreeSet<_>>()
    };
    let expected = layout(&theirs).await;
    assert_eq!(expected.len(), 50);
    assert_eq!(layout(&ours).await, expected);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn lines_without_a_key_stay_in_order_in_one_partition() {
    let mut topic = Topic::new(5).await;
    run_over(to_kafka(topic.fields()) + STDIN + &pipe("", ""), lines(0..10_000), 0).await;
    let records = topic.records(10_000).await;
    assert!(records.iter().all(|record| record.partition() == records[0].partition() && record.key().is_none()));
    assert_eq!(topic.texts(10_000).await.join("\n") + "\n", lines(0..10_000));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn every_compression_is_written_and_read() {
    let topic = Topic::new(1).await;
    let line = "compressible ".repeat(1000) + "end\n";
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        let output = format!("{}compression = \"{codec}\"\nproperties = {{ debug = \"msg\" }}", topic.fields());
        let config = to_kafka(output) + STDIN + &pipe("", "");
        let mut gateway = pipe_testharness::Gateway::with(config).args(["--log-level", "debug"]).spawn();
        gateway.write_stdin(&line).await;
        assert_eq!(gateway.wait().await, Some(0));
        assert!(gateway.logs().contains(&format!("{codec})")), "librdkafka should log a {codec} batch");
    }
    assert_eq!(topic.kcat(&["-C", "-e"], "").await, line.repeat(4));
    let reader = from_kafka(topic.input() + "follow = false") + STDOUT + &pipe("", "");
    assert_eq!(run_over(reader, "", 0).await.stdout(), line.repeat(4));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_templated_topic_routes_each_message_and_a_bad_name_fails_alone() {
    let prefix = unique("pipe");
    let mut red = Topic::named(format!("{prefix}.red"), 1, &[]).await;
    let mut blue = Topic::named(format!("{prefix}.blue"), 1, &[]).await;
    let output = format!("brokers = \"{}\"\ntopic = \"{prefix}.{{{{ Raw }}}}\"", server("KAFKA"));
    let gateway = run_over(to_kafka(output) + STDIN + &pipe("", ""), "red\nblue\ngrün\nred\n", 1).await;

    assert!(gateway.logs().contains("line 3"));
    assert_eq!(red.texts(2).await, ["red", "red"]);
    assert_eq!(blue.texts(1).await, ["blue"]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_topic_with_a_low_limit_takes_all_that_fits_in_order() {
    let mut topic = Topic::named(unique("pipe"), 1, &[("max.message.bytes", "2000")]).await;
    let stdin = lines(0..1000) + &"x".repeat(3000) + "\n" + &lines(1000..2000);
    let gateway = run_over(to_kafka(topic.fields()) + STDIN + &pipe("", ""), stdin, 1).await;

    assert!(gateway.logs().contains("too large") && gateway.logs().contains("line 1001"));
    assert_eq!(topic.texts(2000).await.join("\n") + "\n", lines(0..2000));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_topic_with_a_high_limit_takes_large_records() {
    let mut topic = Topic::named(unique("pipe"), 1, &[("max.message.bytes", "4000000")]).await;
    run_over(to_kafka(topic.fields()) + STDIN + &pipe("", ""), "x".repeat(3_000_000), 0).await;
    assert_eq!(topic.texts(1).await[0].len(), 3_000_000);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_record_that_only_the_broker_refuses_fails_alone() {
    let mut topic = Topic::named(unique("pipe"), 1, &[("max.message.bytes", "2000")]).await;
    let output = topic.fields() + "properties = { \"message.max.bytes\" = 100000 }";
    let stdin = lines(0..20) + &"x".repeat(3000) + "\n" + &lines(20..40);
    let gateway = run_over(to_kafka(output) + STDIN + &pipe("", ""), stdin, 1).await;

    assert!(gateway.logs().contains("cannot hold the record") && gateway.logs().contains("line 21"));
    assert_eq!(topic.texts(40).await.join("\n") + "\n", lines(0..40));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn nothing_lands_behind_a_batch_that_the_broker_refuses() {
    let (source, mut destination) = (Topic::new(1).await, Topic::new(1).await);
    let output = destination.fields() + "properties = { \"batch.num.messages\" = 4, \"linger.ms\" = 0 }";
    let fields = "order_by = \"{{ 1 }}\"\non_fail { output = \"failures\" }";
    let config =
        from_kafka(source.input()) + &to_kafka(output) + "output \"stdout\" \"failures\" {}\n" + &pipe(fields, "");
    let gateway = pipe_testharness::Gateway::start(config).await;
    source.send_numbers(0..1).await;
    destination.records(1).await;

    // The output still knows the topic as it was, so only the broker objects to the missing key.
    destination.compact().await;
    let texts = Vec::from_iter((1..30).map(|number| number.to_string()));
    let mut records =
        Vec::from_iter(texts.iter().map(|text| source.record().key(text.as_bytes()).payload(text.as_bytes())));
    records.insert(10, source.record().payload(b"no key"));
    source.send(records).await;

    assert_eq!(gateway.wait_for_lines(1).await, ["no key"]);
    let probes = destination.texts(1).await.iter().filter(|text| *text == "probe").count();
    let arrived = destination.texts(30 + probes).await.into_iter().filter(|text| text != "probe");
    assert_eq!(String::from_iter(arrived.map(|text| text + "\n")), lines(0..30));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn nothing_of_a_key_lands_behind_its_held_record() {
    let source = Topic::new(1).await;
    let mut destination = Topic::named(unique("pipe"), 1, &[("max.message.bytes", "2000")]).await;
    let large = [b'x'; 3000];
    let records: [(&[u8], &[u8]); 4] = [(b"a", b"before"), (b"a", &large), (b"a", b"behind"), (b"b", b"other key")];
    source.send(records.map(|(key, value)| source.record().key(key).payload(value))).await;

    let config = from_kafka(source.input()) + &to_kafka(destination.fields()) + &pipe("", "");
    let mut gateway = pipe_testharness::Gateway::start(config).await;
    gateway.wait_for_log("offset 1").await;
    destination.records(2).await;
    gateway.stop().await;
    let mut arrived = destination.texts(2).await;
    arrived.sort();
    assert_eq!(arrived, ["before", "other key"]);
    assert_eq!(source.committed(), [1]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_compacted_topic_asks_for_a_key() {
    let topic = Topic::named(unique("pipe"), 1, &[("cleanup.policy", "compact")]).await;
    let gateway = run_over(to_kafka(topic.fields()) + STDIN + &pipe("", ""), "no key\n", 1).await;
    assert!(gateway.logs().contains("set `key`"));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn several_writes_at_once_keep_each_key_in_order() {
    let mut topic = Topic::new(3).await;
    let output = topic.fields() + "key = \"{{ JSON % 7 }}\"\nconcurrency = 4";
    run_over(to_kafka(output) + STDIN + &pipe("order_by = \"{{ JSON % 7 }}\"", ""), lines(0..5000), 0).await;

    let numbers: Vec<usize> = topic.texts(5000).await.iter().map(|text| text.parse().unwrap()).collect();
    for key in 0..7 {
        assert!(numbers.iter().copied().filter(|number| number % 7 == key).eq((key..5000).step_by(7)));
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn lines_spread_by_a_key_keep_their_order_in_each_partition() {
    let mut topic = Topic::new(5).await;
    let output = topic.fields() + "key = \"{{ JSON % 50 }}\"";
    run_over(to_kafka(output) + STDIN + &pipe("", ""), lines(0..20_000), 0).await;
    let mut last = [None; 5];
    for record in topic.records(20_000).await {
        let number = str::from_utf8(record.payload().unwrap()).unwrap().parse::<usize>().ok();
        assert!(std::mem::replace(&mut last[record.partition() as usize], number) < number);
    }
}
