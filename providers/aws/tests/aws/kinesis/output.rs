use pipe_testharness::aws::text;
use pipe_testharness::conformance::Provider;
use pipe_testharness::{Gateway, eventually};

use super::Stream;
use crate::proxy::{Fault, Proxy};
use crate::rig::{Switch, bodies, consume, from_stdin, numbered, send_lines};
use crate::sqs::Standard;

fn throttled(count: usize) -> Fault {
    Fault::FailEntries { count, code: "ProvisionedThroughputExceededException", sender_fault: false }
}

#[tokio::test]
#[ignore = "needs Kinesis and SQS"]
async fn records_that_fail_inside_a_200_are_stored_once_before_the_source_hears_of_it() {
    let (queue, mut stream) = (Standard::create().await, Stream::create().await);
    let (failing, is_failing) = Switch::pair();
    failing.set(true);
    let proxy = Proxy::start(stream.kinesis.clone(), move |call| match call.action {
        "PutRecords" if is_failing.is_on() => throttled(2),
        _ => Fault::None,
    })
    .await;
    queue.publish(&numbered(0..5, 1)).await;
    let config = format!(
        r#"
        input "sqs" "source" {{
          {}
        }}
        output "kinesis" "stream" {{
          {}
        }}
        pipe "copy" {{
          input = "source"
          action {{ output = "stream" }}
        }}"#,
        queue.input_at(&queue.sqs.url),
        stream.at(&proxy.url())
    );
    let _gateway = Gateway::start(config).await;

    eventually("a retry", async || proxy.calls("PutRecords").len() >= 3).await;
    assert!(queue.counts().await.iter().sum::<usize>() >= 2, "failed records were acknowledged");
    failing.set(false);
    queue.wait_until_empty().await;
    assert_eq!(bodies(&stream.consume().await), ["0", "1", "2", "3", "4"]);
}

#[tokio::test]
#[ignore = "needs Kinesis"]
async fn partial_failures_do_not_reorder_a_key() {
    let mut stream = Stream::create().await;
    let proxy = Proxy::start(stream.kinesis.clone(), |call| match call.action {
        "PutRecords" if [0, 3, 7].contains(&call.index) => throttled(1),
        _ => Fault::None,
    })
    .await;
    let config = from_stdin("kinesis", &stream.at(&proxy.url()), "").replace("false", r#""{{ JSON % 3 }}""#);
    let config = config.replace("order_by", "retry { attempts = 5 }\norder_by");
    assert!(send_lines(config, &Vec::from_iter((10..40).map(|n| n.to_string()))).await.is_empty());

    let stored = consume(&mut stream, 30).await;
    for key in stored.iter().map(|record| &record.key) {
        let of_key = Vec::from_iter(stored.iter().filter(|record| record.key == *key).map(|record| &record.body));
        assert!(of_key.len() == 10 && of_key.is_sorted(), "{of_key:?}");
    }
}

#[tokio::test]
#[ignore = "needs Kinesis"]
async fn throttling_sends_nothing_to_on_fail() {
    let mut stream = Stream::create().await;
    // The stream takes other records meanwhile, and the last ones are refused more often than they have attempts.
    let proxy = Proxy::start(stream.kinesis.clone(), |call| match (call.action, call.index) {
        ("PutRecords", 0) => Fault::Refuse(400, "ProvisionedThroughputExceededException"),
        ("PutRecords", 1..10) => throttled(2),
        _ => Fault::None,
    })
    .await;
    let config = from_stdin("kinesis", &(stream.at(&proxy.url()) + "concurrency = 1"), "");
    let config = config.replace("order_by", "retry {\nbackoff = \"10ms\"\nmax_backoff = \"50ms\"\n}\norder_by");
    let lines = Vec::from_iter((10..20).map(|n| n.to_string()));

    let errors = send_lines(config, &lines).await;
    assert!(errors.is_empty(), "{errors:?}");
    assert_eq!(bodies(&consume(&mut stream, 10).await), lines);
}

#[tokio::test]
#[ignore = "needs Kinesis"]
async fn messages_without_any_key_spread_over_the_shards() {
    let mut stream = Stream::create().await;
    send_lines(from_stdin("kinesis", &stream.output(), ""), &["line"; 60]).await;
    assert!(stream.consume_by_shard().await.iter().all(|shard| !shard.is_empty()));
}

#[tokio::test]
#[ignore = "needs Kinesis"]
async fn a_key_that_is_too_long_fails_alone() {
    let mut stream = Stream::create().await;
    let keys = ["ż".repeat(256), "k".repeat(257)];
    let errors = send_lines(from_stdin("kinesis", &stream.output(), r#"key = "{{ Raw }}""#), &keys).await;
    assert!(errors.len() == 1 && text(&errors[0]["message"]).contains("256 characters"), "{errors:?}");
    assert_eq!(consume(&mut stream, 1).await[0].key.as_ref(), Some(&keys[0]));
}
