use pipe_testharness::aws::{list, text};
use pipe_testharness::conformance::Provider;
use serde_json::json;

use super::{Fifo, Standard};
use crate::proxy::{Fault, Proxy};
use crate::rig::{bodies, consume, from_stdin, send_lines, sorted};

#[tokio::test]
#[ignore = "needs SQS"]
async fn what_the_queue_cannot_hold_fails_alone_with_its_reason() {
    let mut queue = Standard::with(json!({ "MaximumMessageSize": "1024" })).await;
    let sent = ["first", "", "bell \u{7}", "not a character \u{ffff}", &"x".repeat(1025), "tab\t\u{fffd}"];
    let config = from_stdin("sqs", &queue.output(), r#"template = "{{ JSON.text }}""#);
    let errors = send_lines(config, &sent.map(|text| json!({ "text": text }).to_string())).await;

    let count = |reason| errors.iter().filter(|error| text(&error["message"]).contains(reason)).count();
    assert_eq!(["empty body", "base64encode", "the limit is 1024"].map(count), [1, 2, 1], "{errors:?}");
    assert_eq!(bodies(&consume(&mut queue, 2).await), [sent[0], sent[5]]);
}

#[tokio::test]
#[ignore = "needs SQS"]
async fn attributes_past_the_limits_fail_the_message() {
    let queue = Standard::create().await;
    let eleven = String::from_iter((0..11).map(|n| format!("h{n} = \"x\"\n")));
    for headers in [&eleven, "\"a..b\" = \"{{ Raw }}\""] {
        let config = from_stdin("sqs", &queue.output(), &format!("headers = {{\n{headers}\n}}"));
        assert_eq!(send_lines(config, &["line"]).await.len(), 1, "{headers}");
    }
    assert_eq!(queue.counts().await, [0; 3]);
}

#[tokio::test]
#[ignore = "needs SQS"]
async fn only_the_failed_entries_of_a_batch_are_sent_again() {
    let mut queue = Standard::create().await;
    let proxy = Proxy::start(queue.sqs.clone(), |call| match (call.action, call.index) {
        ("SendMessageBatch", 0) => Fault::FailEntries { count: 2, code: "InternalError", sender_fault: false },
        ("SendMessageBatch", 1) => Fault::FailEntries { count: 1, code: "InvalidParameterValue", sender_fault: true },
        _ => Fault::None,
    })
    .await;
    let lines = Vec::from_iter((0..35).map(|n| n.to_string()));
    let errors = send_lines(from_stdin("sqs", &(queue.at(&proxy.url()) + "concurrency = 1"), ""), &lines).await;

    assert!(errors.len() == 1 && text(&errors[0]["message"]).contains("InvalidParameterValue"), "{errors:?}");
    assert_eq!(queue.counts().await, [34, 0, 0]);
    assert!(bodies(&consume(&mut queue, 34).await).windows(2).all(|pair| pair[0] != pair[1]));
    let sizes = proxy.calls("SendMessageBatch").into_iter().map(|call| list(&call.json()["Entries"]).len());
    assert_eq!(sizes.max(), Some(10));
}

#[tokio::test]
#[ignore = "needs SQS"]
async fn an_entry_that_fails_the_whole_call_is_found() {
    let queue = Standard::create().await;
    let proxy = Proxy::start(queue.sqs.clone(), |call| {
        let is_spoilt = list(&call.body["Entries"]).iter().any(|entry| entry["MessageBody"] == "bad");
        if is_spoilt { Fault::Refuse(400, "InvalidParameterValue") } else { Fault::None }
    })
    .await;
    let config = from_stdin("sqs", &(queue.at(&proxy.url()) + "concurrency = 1"), "");
    assert_eq!(send_lines(config, &["a", "b", "c", "bad", "d", "e"]).await.len(), 1);
    assert_eq!(queue.counts().await, [5, 0, 0]);
}

#[tokio::test]
#[ignore = "needs SQS"]
async fn each_attempt_is_one_call_with_the_same_deduplication_id() {
    let queue = Fifo::create().await;
    let proxy = Proxy::start(queue.sqs.clone(), |call| match call.action {
        "SendMessageBatch" => Fault::Refuse(503, "ServiceUnavailable"),
        _ => Fault::None,
    })
    .await;
    let errors = send_lines(from_stdin("sqs", &queue.at(&proxy.url()), ""), &["line"]).await;

    assert_eq!(errors[0]["attempts"], 3);
    let calls = proxy.calls("SendMessageBatch");
    let ids = Vec::from_iter(calls.iter().map(|call| call.json()["Entries"][0]["MessageDeduplicationId"].take()));
    assert_eq!(ids, [text(&ids[0]); 3]);
}

#[tokio::test]
#[ignore = "needs SQS"]
async fn equal_bodies_are_distinct_unless_a_header_says_otherwise() {
    for (header, expected) in [("Other", 2), ("MessageDeduplicationId", 1), ("Idempotency-Key", 1)] {
        let queue = Fifo::with(json!({ "ContentBasedDeduplication": "true" })).await;
        let action = format!("headers = {{ \"{header}\" = \"id-{{{{ Raw }}}}\" }}");
        let errors = send_lines(from_stdin("sqs", &(queue.output() + "concurrency = 1"), &action), &["7", "7"]).await;
        assert_eq!((errors.len(), queue.counts().await[0]), (0, expected), "{header}");
    }
}

#[tokio::test]
#[ignore = "needs SQS"]
async fn a_key_that_is_no_group_fails_alone() {
    let mut queue = Fifo::create().await;
    let errors = send_lines(from_stdin("sqs", &queue.output(), r#"key = "{{ Raw }}""#), &["two words", "word"]).await;
    assert!(errors.len() == 1 && text(&errors[0]["message"]).contains("without spaces"), "{errors:?}");
    assert_eq!(consume(&mut queue, 1).await[0].key.as_deref(), Some("word"));
}

#[tokio::test]
#[ignore = "needs SQS"]
async fn a_message_chooses_its_queue_by_name_or_within_a_url() {
    let (mut one, mut two) = (Standard::create().await, Standard::create().await);
    let folder = one.url.trim_end_matches(&one.name).to_owned();
    let by_name = format!("queue = \"{{{{ Raw }}}}\"\nendpoint = \"{}\"", one.sqs.url);
    for fields in [by_name, format!("queue = \"{folder}{{{{ Raw }}}}\"")] {
        let lines = [&one.name, "no-such-queue", &two.name, &two.url, &one.name];
        let errors = send_lines(from_stdin("sqs", &fields, ""), &lines).await;

        let is_missing = sorted(errors.iter().map(|error| text(&error["message"]).contains("does not exist")));
        assert_eq!(is_missing, [false, true], "{errors:?}");
        assert_eq!(bodies(&consume(&mut one, 2).await), [&one.name, &one.name]);
        assert_eq!(bodies(&consume(&mut two, 1).await), [&two.name]);
    }
}

#[tokio::test]
#[ignore = "needs SQS"]
async fn a_role_that_may_only_send_can_send_with_a_delay() {
    let queue = Standard::create().await;
    let proxy = Proxy::start(queue.sqs.clone(), |call| match call.action {
        "GetQueueAttributes" => Fault::Refuse(403, "AccessDenied"),
        _ => Fault::None,
    })
    .await;
    send_lines(from_stdin("sqs", &(queue.at(&proxy.url()) + "delay = \"10m\""), ""), &["later"]).await;
    assert_eq!(queue.counts().await, [0, 0, 1]);
}
