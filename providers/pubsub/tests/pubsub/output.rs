use pipe_testharness::Gateway;
use pipe_testharness::conformance::Provider;
use serde_json::json;

use crate::topic::{Topic, from_stdin};

#[tokio::test]
#[ignore = "needs Pub/Sub"]
async fn an_ordering_key_resumes_after_failed_publishes() {
    let mut topic = Topic::create().await;
    topic.fail_publish("UNAVAILABLE", 4).await;
    let mut gateway = Gateway::start(from_stdin(&(topic.output() + "\nkey = \"k\""), "retry { attempts = 8 }")).await;

    gateway.write_stdin("1\n2\n3\n4\n5\n").await;
    assert_eq!(gateway.wait().await, Some(0));
    assert_eq!(gateway.stdout(), "");
    let bodies: Vec<_> = topic.wait_for(5).await.into_iter().map(|record| record.body).collect();
    assert_eq!(bodies, ["1", "2", "3", "4", "5"]);
}

#[tokio::test]
#[ignore = "needs Pub/Sub"]
async fn a_missing_topic_or_an_unfit_key_fails_its_message_alone() {
    let mut topic = Topic::create().await;
    let output = topic.output().replace("events", "{{ JSON.topic }}") + "\nkey = \"{{ JSON.key }}\"";
    let mut gateway = Gateway::start(from_stdin(&output, "order_by = false")).await;

    let long = "k".repeat(1025);
    let lines = [("events", "a"), ("absent", "a"), ("events", &long), ("events", "b")];
    gateway.write_stdin(lines.map(|(topic, key)| json!({ "topic": topic, "key": key }).to_string()).join("\n")).await;
    assert_eq!(gateway.wait().await, Some(0));

    let failures = gateway.stdout();
    assert_eq!(failures.lines().count(), 2, "{failures}");
    assert!(failures.contains("the topic does not exist") && failures.contains("at most 1,024 bytes"), "{failures}");
    let mut keys: Vec<_> = topic.wait_for(2).await.into_iter().filter_map(|record| record.key).collect();
    keys.sort();
    assert_eq!(keys, ["a", "b"]);
}

#[tokio::test]
#[ignore = "needs Pub/Sub"]
async fn only_the_messages_that_spoil_a_call_fail() {
    let mut topic = Topic::create().await;
    topic.refuse("bad").await;
    let mut gateway = Gateway::start(from_stdin(&(topic.output() + "\nkey = \"k\""), "")).await;

    let lines = Vec::from_iter((0..60).map(|n| if n % 25 == 7 { "bad".into() } else { n.to_string() }));
    gateway.write_stdin(lines.join("\n")).await;
    assert_eq!(gateway.wait().await, Some(0));
    assert_eq!(gateway.stdout().lines().count(), 3, "{}", gateway.stdout());
    let bodies = Vec::from_iter(topic.wait_for(57).await.into_iter().map(|record| record.body));
    assert_eq!(bodies, Vec::from_iter(lines.into_iter().filter(|line| line != "bad")));
}
