use std::collections::BTreeSet;
use std::time::Duration;

use pipe_testharness::conformance::{Provider, Record};
use pipe_testharness::{Answer, Gateway, Sink, eventually, server, unique};

use crate::topic::Topic;

/// The last of them waits for longer than the ack deadline, most of that time outside the window.
#[tokio::test]
#[ignore = "needs Pub/Sub"]
async fn messages_that_wait_for_a_slow_destination_come_once() {
    const COUNT: usize = 30;
    let topic = Topic::create().await;
    let sink = Sink::scripted(|_| async { Answer::ok().after(Duration::from_millis(500)) }).await;
    topic.publish(&(0..COUNT).map(|number| Record::new(number.to_string())).collect::<Vec<_>>()).await;
    let _gateway = Gateway::start(topic.to_sink(&sink, "max_in_flight = 3", "concurrency = 1", "")).await;

    sink.wait_for_accepted(COUNT).await;
    // It queues behind any repeat.
    topic.publish(&[Record::new("last")]).await;
    eventually("the last message", async || sink.accepted().iter().any(|request| request.text() == "last")).await;
    let bodies: Vec<_> = sink.requests().into_iter().map(|request| request.body).collect();
    assert_eq!((bodies.len(), BTreeSet::from_iter(&bodies).len()), (COUNT + 1, COUNT + 1));
}

#[tokio::test]
#[ignore = "needs Pub/Sub"]
async fn a_failed_message_returns_after_a_growing_delay() {
    let topic = Topic::create().await;
    let sink = Sink::scripted(|request| async move { Answer::status(if request.index < 3 { 503 } else { 200 }) }).await;
    let _gateway = Gateway::start(topic.to_sink(&sink, "", "", "retry {\nattempts = 1\nbackoff = \"800ms\"\n}")).await;

    topic.publish(&[Record::new("once")]).await;
    sink.wait_for_accepted(1).await;
    let gaps: Vec<_> = sink.requests().windows(2).map(|pair| pair[1].at - pair[0].at).collect();
    assert!(gaps[0] >= Duration::from_millis(350) && gaps[2] >= Duration::from_millis(1500), "{gaps:?}");
}

/// The delay is longer than the ack deadline, and the stream that brought the message is replaced during it.
#[tokio::test]
#[ignore = "needs Pub/Sub"]
async fn a_delay_outlasts_its_stream_and_others_go_on() {
    let topic = Topic::create().await;
    let sink =
        Sink::scripted(|request| async move { Answer::status(if request.index == 0 { 400 } else { 200 }) }).await;
    let _gateway = Gateway::start(topic.to_sink(&sink, "max_in_flight = 1", "", "retry { backoff = \"14s\" }")).await;
    topic.publish(&[Record::new("delayed")]).await;
    let refused_at = sink.wait_for(1).await[0].at;
    topic.publish(&[Record::new("other")]).await;

    let arrival =
        async |text| eventually(text, async || sink.accepted().into_iter().find(|it| it.text() == text)).await;
    arrival("other").await;
    assert!(arrival("delayed").await.at - refused_at >= Duration::from_secs(13));
}

#[tokio::test]
#[ignore = "needs Pub/Sub"]
async fn a_missing_subscription_ends_the_run() {
    let config = Topic::create().await.to_sink(&Sink::start().await, "", "", "").replace("events", "absent");
    let mut gateway = Gateway::with(config).spawn();
    assert_eq!(gateway.wait().await, Some(1));
    assert!(gateway.logs().contains("the subscription does not exist"));
}

#[tokio::test]
#[ignore = "needs Pub/Sub"]
async fn a_subscription_that_is_missing_after_a_reload_is_waited_for() {
    let (topic, sink) = (Topic::create().await, Sink::start().await);
    let config = topic.to_sink(&sink, "", "", "");
    let gateway = Gateway::start(&config).await;
    gateway.reload(config.replace("events", "later"));
    gateway.wait_for_log("the subscription does not exist").await;

    Topic::named(&topic.project, "later").await.publish(&[Record::new("found")]).await;
    assert_eq!(sink.wait_for(1).await[0].text(), "found");
}

#[tokio::test]
#[ignore = "needs Pub/Sub"]
async fn the_example_publishes_the_peaks() {
    let project = unique("project");
    let (readings, mut peaks) = (Topic::named(&project, "readings").await, Topic::named(&project, "peaks").await);
    let _gateway = Gateway::example("pubsub").env("PUBSUB", server("PUBSUB")).env("PROJECT", &project).start().await;

    readings.publish(&[300, 7200].map(|watts| Record::new(format!(r#"{{"meter": "m1", "watts": {watts}}}"#)))).await;
    let peak = peaks.wait_for(1).await.remove(0);
    let body: serde_json::Value = serde_json::from_slice(&peak.body).unwrap();
    assert_eq!((body, peak.key.as_deref()), (serde_json::json!({ "meter": "m1", "peak": 7200 }), Some("m1")));
}
