use std::future::ready;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use pipe_testharness::aws::list;
use pipe_testharness::conformance::Provider;
use pipe_testharness::{Answer, Gateway, Sink, eventually};
use serde_json::{Value, json};

use super::{Fifo, Standard};
use crate::proxy::{Fault, Proxy};
use crate::rig::{consume, into_sink, into_stdout, keyed, numbered, numbers, sorted};

const NO_RETRIES: &str = "retry {\nattempts = 1\nbackoff = \"2s\"\nmax_backoff = \"5s\"\n}";

#[tokio::test]
#[ignore = "needs SQS"]
async fn messages_that_wait_for_a_slow_destination_are_renewed() {
    let queue = Standard::create().await;
    let sink = Sink::scripted(|_| ready(Answer::ok().after(Duration::from_secs(4)))).await;
    queue.publish(&numbered(0..10, 1)).await;
    let _gateway = Gateway::start(into_sink("sqs", &queue.input(), &sink, "concurrency = 5", "")).await;

    queue.wait_until_empty().await;
    assert_eq!(sorted(numbers(&sink.requests())), Vec::from_iter(0..10));
}

#[tokio::test]
#[ignore = "needs SQS"]
async fn a_failed_message_comes_back_ever_later_until_it_is_redriven() {
    let (queue, mut dead) = Standard::with_dead_letters(2).await;
    let sink = Sink::scripted(|_| ready(Answer::status(500))).await;
    let proxy = Proxy::start(queue.sqs.clone(), |_| Fault::None).await;
    let _gateway = Gateway::start(into_sink("sqs", &queue.input_at(&proxy.url()), &sink, "", NO_RETRIES)).await;
    queue.publish(&[keyed("", "unlucky")]).await;

    assert_eq!(consume(&mut dead, 1).await[0].body, "unlucky");
    let [first, second] = &sink.requests()[..] else { panic!("it was not received twice") };
    assert!(second.at - first.at >= Duration::from_secs(2));
    let changes = proxy.calls("ChangeMessageVisibilityBatch");
    let delays = Vec::from_iter(changes.iter().map(|call| call.json()["Entries"][0]["VisibilityTimeout"].take()));
    assert_eq!(delays, [2, 4]);
}

#[tokio::test]
#[ignore = "needs SQS"]
async fn a_failure_holds_up_its_own_group_only() {
    let (queue, failures) = (Fifo::create().await, AtomicUsize::new(0));
    let sink = Sink::scripted(move |request| {
        ready(Answer::status(if request.text() == "A1" && failures.fetch_add(1, SeqCst) < 2 { 500 } else { 200 }))
    })
    .await;
    queue.publish(&[keyed("a", "A1"), keyed("a", "A2"), keyed("b", "B1")]).await;
    let retry = "retry {\nattempts = 1\nmax_backoff = \"1s\"\n}";
    let _gateway = Gateway::start(into_sink("sqs", &queue.input(), &sink, "", retry)).await;

    let accepted = sink.wait_for_accepted(3).await;
    assert_eq!(Vec::from_iter(accepted.iter().map(|request| request.text())), ["B1", "A1", "A2"]);
    queue.wait_until_empty().await;
}

#[tokio::test]
#[ignore = "needs SQS"]
async fn nothing_is_received_beyond_the_window_and_a_stop_hands_it_back() {
    let queue = Standard::with(json!({ "VisibilityTimeout": "600" })).await;
    let sink = Sink::scripted(|_| ready(Answer::hang())).await;
    queue.publish(&numbered(0..80, 1)).await;
    let input = queue.input_at(&queue.sqs.url) + "max_in_flight = 45";
    let config = into_sink("sqs", &input, &sink, "", "");
    let mut gateway = Gateway::with(config).args(["--shutdown-timeout", "1s"]).start().await;

    sink.wait_for(45).await;
    let [visible, hidden, _] = queue.counts().await;
    assert!(visible >= 35 && hidden <= 45, "{hidden} were received");
    gateway.stop().await;
    eventually("all to be visible", async || queue.counts().await == [80, 0, 0]).await;
}

#[tokio::test]
#[ignore = "needs SQS"]
async fn a_message_whose_lease_is_lost_starts_no_further_attempt() {
    let queue = Standard::create().await;
    let proxy = Proxy::start(queue.sqs.clone(), |call| match call.action {
        "ChangeMessageVisibilityBatch" => {
            Fault::FailEntries { count: 10, code: "MessageNotInflight", sender_fault: true }
        }
        _ => Fault::None,
    })
    .await;
    let sink = Sink::scripted(|request| ready(Answer::status(if request.text() == "1" { 503 } else { 200 }))).await;
    let config = format!(
        r#"
        input "sqs" "source" {{
          {}
          visibility_timeout = "2s"
          max_in_flight      = 1
        }}
        output "http" "sink" {{ url = "{}" }}
        pipe "copy" {{
          input = "source"
          retry {{
            attempts    = "forever"
            max_backoff = "200ms"
          }}
          action {{
            output   = "sink"
            template = "{{{{ Meta.deliveries }}}}"
          }}
        }}"#,
        queue.input_at(&proxy.url()),
        sink.url("/")
    );
    let _gateway = Gateway::start(config).await;
    queue.publish(&[keyed("", "once")]).await;

    // The window holds one message, so a second delivery shows that the first was given up.
    assert_ne!(sink.wait_for_accepted(1).await[0].text(), "1");
    queue.wait_until_empty().await;
}

#[tokio::test]
#[ignore = "needs SQS"]
async fn throttled_receives_and_failed_deletes_are_made_again() {
    let (queue, sink) = (Standard::with(json!({ "VisibilityTimeout": "600" })).await, Sink::start().await);
    let proxy = Proxy::start(queue.sqs.clone(), |call| match (call.action, call.index) {
        ("ReceiveMessage", 0 | 1) => Fault::Refuse(400, "RequestThrottled"),
        ("DeleteMessageBatch", 0 | 1) => Fault::FailEntries { count: 2, code: "InternalError", sender_fault: false },
        _ => Fault::None,
    })
    .await;
    queue.publish(&numbered(0..10, 1)).await;
    let _gateway = Gateway::start(into_sink("sqs", &queue.input_at(&proxy.url()), &sink, "", "")).await;

    queue.wait_until_empty().await;
    assert_eq!(sorted(numbers(&sink.requests())), Vec::from_iter(0..10));
    assert!(proxy.calls("DeleteMessageBatch").iter().all(|call| list(&call.json()["Entries"]).len() <= 10));
}

#[tokio::test]
#[ignore = "needs SQS"]
async fn an_envelope_is_opened_only_when_asked() {
    let envelope = json!({
        "Type": "Notification", "MessageId": "m", "TopicArn": "arn", "Message": "inner",
        "MessageAttributes": { "raw": { "Type": "Binary", "Value": "Ynl0ZXM=" } }
    });
    let template = "{{ Raw }}|{{ Headers.raw | default('none') }}";
    for (unwrap, expected) in [(true, "inner|bytes".to_owned()), (false, format!("{envelope}|none"))] {
        let queue = Standard::create().await;
        queue.publish(&[keyed("", &envelope), keyed("", Value::from("plain"))]).await;
        let gateway = Gateway::start(into_stdout("sqs", &format!("{}unwrap_sns = {unwrap}", queue.input()), template));
        assert_eq!(sorted(gateway.await.wait_for_lines(2).await), ["\"plain\"|none", &expected]);
    }
}

#[tokio::test]
#[ignore = "needs SQS"]
async fn a_stop_leaves_no_poll_behind_to_hide_the_next_message() {
    let (mut queue, sink) = (Standard::with(json!({ "VisibilityTimeout": "600" })).await, Sink::start().await);
    let proxy = Proxy::start(queue.sqs.clone(), |_| Fault::None).await;
    let mut gateway = Gateway::start(into_sink("sqs", &queue.at(&proxy.url()), &sink, "", "")).await;
    eventually("a poll", async || !proxy.calls("ReceiveMessage").is_empty()).await;

    assert_eq!(gateway.stop().await, Some(0));
    assert!(!gateway.logs().contains("WARN"), "{}", gateway.logs());
    queue.publish(&[keyed("", "next")]).await;
    assert_eq!(consume(&mut queue, 1).await[0].body, "next");
}
