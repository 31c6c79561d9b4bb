//! Where the gateway connects, and that an emulator needs no credentials.

use pipe_testharness::conformance::Provider;
use pipe_testharness::{Gateway, Sink, free_port, server};

use crate::topic::{Topic, from_stdin};

#[tokio::test]
#[ignore = "needs Pub/Sub"]
async fn the_emulator_variable_wins_over_a_tls_endpoint_and_no_token_is_sought() {
    let (mut topic, bystander) = (Topic::create().await, Sink::start().await);
    let address = format!("127.0.0.1:{}", bystander.port());
    let output = format!("endpoint = \"https://{address}\"\ntopic = \"projects/{}/topics/events\"", topic.project);
    let setup = Gateway::with(from_stdin(&output, "")).env("GCE_METADATA_HOST", &address);
    let mut gateway = setup.env("PUBSUB_EMULATOR_HOST", server("PUBSUB").trim_start_matches("http://")).start().await;

    gateway.write_stdin("hello\n").await;
    assert_eq!(topic.wait_for(1).await[0].body, "hello");
    assert!(bystander.requests().is_empty());
}

#[tokio::test]
#[ignore = "needs Pub/Sub"]
async fn an_endpoint_that_is_down_is_reported_and_retried() {
    let config = Topic::create().await.to_sink(&Sink::start().await, "", "", "");
    let mut gateway =
        Gateway::with(config.replace(&server("PUBSUB"), &format!("http://127.0.0.1:{}", free_port()))).spawn();
    gateway.wait_for_log("cannot connect to Pub/Sub").await;
    assert!(!gateway.is_ready().await && gateway.is_running());
}

#[tokio::test]
async fn mistakes_are_errors_at_load() {
    let cases = [
        ("topic = \"events\"", "add `project`"),
        ("topic = \"projects/p/subscriptions/events\"", "bad `topic`"),
        ("topic = \"events\"\nproject = \"a/b\"", "bad `project`"),
        ("topic = \"events\"\nproject = \"p\"\nendpoint = \"127.0.0.1:1\"", "bad `endpoint`"),
    ];
    for (fields, remedy) in cases {
        let emulator = format!("127.0.0.1:{}", free_port());
        let mut gateway = Gateway::with(from_stdin(fields, "")).env("PUBSUB_EMULATOR_HOST", emulator).spawn();
        assert_eq!(gateway.wait().await, Some(2), "{fields}");
        assert!(gateway.logs().contains(remedy), "{fields}");
    }
}
