//! The webhook examples, run as they stand.

use pipe_testharness::{Answer, Gateway, Sink, free_port, http_client, run, server, unique};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn github_to_slack_outlasts_an_outage_and_a_crash() {
    let (port, slack_port) = (free_port(), free_port());
    let mut gateway = Gateway::example("github-to-slack")
        .env("PORT", port.to_string())
        .env("GITHUB_WEBHOOK_SECRET", "sesame")
        .env("SLACK_WEBHOOK_URL", format!("http://127.0.0.1:{slack_port}/services/T0/B0/x"))
        .start()
        .await;
    let event = json!({
        "action": "published",
        "repository": {"full_name": "acme/rockets"},
        "release": {"tag_name": "v2", "html_url": "https://github.example/v2"},
    })
    .to_string();
    let signed_with = |secret| {
        let signature = format!("sha256={}", hex::encode(hmac_sha256(secret, &event)));
        let request = http_client().post(format!("http://127.0.0.1:{port}/github")).body(event.clone());
        request.header("x-github-event", "release").header("x-hub-signature-256", signature)
    };

    assert_eq!([status(signed_with("forged")).await, status(signed_with("sesame")).await], [401, 202]);
    gateway.restart().await;
    let slack = Sink::on_port(slack_port, |_| async { Answer::ok() }).await;
    assert_eq!(
        slack.wait_for(1).await[0].json(),
        json!({"text": "acme/rockets released v2: https://github.example/v2"})
    );
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn stripe_to_kafka_writes_each_event_once() {
    let (port, brokers, topic) = (free_port(), server("KAFKA"), unique("stripe"));
    let _gateway = Gateway::example("stripe-to-kafka")
        .env("PORT", port.to_string())
        .env("STRIPE_WEBHOOK_SECRET", "whsec_sesame")
        .env("KAFKA_BROKERS", &brokers)
        .env("KAFKA_TOPIC", &topic)
        .start()
        .await;
    let event = |id| json!({"id": id, "type": "invoice.paid", "data": {"object": {"id": "in_1"}}}).to_string();

    for body in ["evt_1", "evt_1", "evt_2"].map(event) {
        let time = unix_now();
        let signature = format!("t={time},v1={}", hex::encode(hmac_sha256("whsec_sesame", format!("{time}.{body}"))));
        let request =
            http_client().post(format!("http://127.0.0.1:{port}/stripe")).header("stripe-signature", signature);
        assert_eq!(status(request.body(body)).await, 200);
    }
    let mut kcat = tokio::process::Command::new("kcat");
    let records = run(kcat.args(["-C", "-e", "-q", "-b", &brokers, "-t", &topic, "-f", "%k %s\n"]), "").await.success();
    assert_eq!(records, format!("in_1 {}\nin_1 {}\n", event("evt_1"), event("evt_2")));
}
