//! Which streams and consumers are used, made or refused.

use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::stream::{Config, RetentionPolicy, StorageType};
use pipe_testharness::{Gateway, Sink, free_port, unique};
use serde_json::json;

use crate::support::{CustomServer, Nats, copy, copy_to, listener, post, texts};

async fn assert_run_fails(config: String, remedy: &str) {
    let mut gateway = Gateway::with(config).spawn();
    assert_eq!(gateway.wait().await, Some(1));
    assert!(gateway.logs().contains(remedy), "{remedy:?} is not in the log");
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_stream_is_made_from_the_literal_text_and_values_stay_one_token() {
    let (nats, root, port) = (Nats::shared().await, unique("made"), free_port());
    let output = nats.queue("output", &format!("{root}.in-{{{{ JSON.place }}}}"), "");
    let _gateway = Gateway::start(listener(port) + &output + &copy("")).await;

    let config = nats.stream_of(&format!("{root}.any")).await.cached_info().config.clone();
    assert_eq!(config.subjects, [format!("{root}.*")]);
    assert_eq!((config.storage, config.max_age), (StorageType::File, Duration::from_secs(7 * 24 * 3600)));

    for place in ["a.b", "*", ">", "", "a b", "a\r\nb", &"long".repeat(2000)] {
        let (status, _) = post(port, "/", json!({ "place": place })).await;
        assert!([422, 502].contains(&status), "{place:?} gave {status}");
    }
    assert_eq!(post(port, "/", json!({ "place": "oslo" })).await.0, 200);
    let stored = nats.stored(&format!("{root}.*"), 1).await;
    assert_eq!(stored.iter().map(|message| message.subject.as_str()).collect::<Vec<_>>(), [format!("{root}.in-oslo")]);
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn narrow_outputs_share_the_stream_of_a_wide_input() {
    let (nats, root, sink) = (Nats::shared().await, unique("shared"), Sink::start().await);
    let narrow = |name| nats.queue("output", &format!("{root}.{name}"), "").replace("destination", name);
    let fan_out = r#"
        input "stdin" "lines" {}
        pipe "fan_out" {
          input = "lines"
          action { output = "new" }
          action { output = "paid" }
        }
    "#;
    let wide = nats.queue("input", &format!("{root}.*"), &format!("stream = \"{root}\""));
    let mut gateway = Gateway::start(narrow("new") + &narrow("paid") + fan_out + &wide + &copy_to(&sink, "")).await;

    gateway.write_stdin("order\n").await;
    assert_eq!(texts(&sink.wait_for(2).await), ["order", "order"]);
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_stream_that_pipe_made_is_widened_for_a_later_input() {
    let (nats, root, sink, port) = (Nats::shared().await, unique("widened"), Sink::start().await, free_port());
    let _writer = Gateway::start(listener(port) + &nats.queue("output", &format!("{root}.new"), "") + &copy("")).await;
    assert_eq!(post(port, "/", "new").await.0, 200);

    let reader = nats.queue("input", &format!("{root}.>"), "") + &copy_to(&sink, "order_by = \"all\"");
    let _reader = Gateway::start(reader).await;
    nats.store(&format!("{root}.paid"), "paid").await;
    assert_eq!(texts(&sink.wait_for(2).await), ["new", "paid"]);
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn an_existing_work_queue_and_consumer_keep_their_settings() {
    let (nats, subject, sink) = (Nats::shared().await, unique("existing"), Sink::start().await);
    let work_queue = Config { retention: RetentionPolicy::WorkQueue, ..Config::default() };
    let stream = nats.make_stream_like(&subject, work_queue).await;
    let limited = pull::Config {
        durable_name: Some("source".into()),
        max_ack_pending: 3,
        max_batch: 2,
        max_deliver: 9,
        max_expires: Duration::from_secs(1),
        ..pull::Config::default()
    };
    stream.create_consumer(limited).await.unwrap();
    nats.store_all(&subject, 0..20).await;
    let _gateway = Gateway::start(nats.queue("input", &subject, "ack_wait = \"7s\"") + &copy_to(&sink, "")).await;

    sink.wait_for(20).await;
    let config = nats.consumer(&subject).await.config;
    assert_eq!((config.max_ack_pending, config.max_deliver, config.ack_wait), (3, 9, Duration::from_secs(7)));
    assert_eq!(nats.stream_of(&subject).await.cached_info().config, stream.cached_info().config);
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn what_would_lose_messages_is_refused() {
    let (nats, subject, sink) = (Nats::shared().await, unique("unfit"), Sink::start().await);
    let stream = nats.make_stream(&subject).await;
    let careless =
        pull::Config { durable_name: Some("source".into()), ack_policy: AckPolicy::All, ..Default::default() };
    stream.create_consumer(careless).await.unwrap();
    let pipe = copy_to(&sink, "");
    assert_run_fails(nats.queue("input", &subject, "") + &pipe, "explicit acknowledgements").await;

    let elsewhere = nats.queue("input", &unique("elsewhere"), &format!("stream = \"{subject}\""));
    assert_run_fails(elsewhere + &pipe, "does not hold the subject").await;

    for part in ["a", "b"] {
        let config = Config { name: unique(part), subjects: vec![format!("{subject}.{part}")], ..Config::default() };
        nats.jetstream.create_stream(config).await.unwrap();
    }
    assert_run_fails(nats.queue("input", &format!("{subject}.*"), "") + &pipe, "choose one with `stream`").await;
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_server_without_jetstream_is_an_error_with_a_remedy() {
    let (server, sink) = (CustomServer::start("").await, Sink::start().await);
    let nats = Nats::at(&server.url()).await;
    let remedy = "or use the provider `nats`";
    assert_run_fails(nats.queue("input", "a", "") + &copy_to(&sink, ""), remedy).await;
    assert_run_fails(listener(free_port()) + &nats.queue("output", "a", "") + &copy(""), remedy).await;
}
