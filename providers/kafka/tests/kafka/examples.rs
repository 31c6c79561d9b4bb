//! The examples, run as they stand.

use std::time::UNIX_EPOCH;

use aws_lc_rs::hmac;
use pipe_testharness::{Answer, Gateway, Request, Setup, Sink, free_port, http_client, server};
use serde_json::json;

use crate::topic::Topic;

fn example(name: &str, topic: &Topic) -> Setup {
    Gateway::example(name).env("KAFKA", server("KAFKA")).env("TOPIC", &topic.name).env("GROUP", &topic.name)
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn kafka() {
    let (topic, port) = (Topic::new(2).await, free_port());
    let gateway = example("kafka", &topic).env("PORT", port.to_string()).start().await;
    let order =
        http_client().post(format!("http://127.0.0.1:{port}/orders")).body(r#"{"customer":"c7","total":12.50}"#);
    assert_eq!(order.send().await.unwrap().status(), 200);

    assert!(gateway.wait_for_lines(1).await[0].ends_with("c7 spent 12.50"));
    assert_eq!(topic.kcat(&["-C", "-e", "-K", " "], "").await, "c7 {\"customer\":\"c7\",\"total\":12.50}\n");
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn transformer() {
    let (topic, analytics, mailer) = (Topic::new(1).await, Sink::start().await, Sink::start().await);
    let accounts =
        Sink::scripted(|_| async { Answer::ok().json(json!({ "email": "ada@example.com", "name": "Ada" })) }).await;
    let urls = [("ACCOUNTS_URL", &accounts), ("ANALYTICS_URL", &analytics), ("MAILER_URL", &mailer)];
    let setup = urls.iter().fold(example("transformer", &topic), |setup, (name, sink)| setup.env(name, sink.url("")));
    let _gateway = setup.start().await;
    let events = [json!({ "kind": "login" }), json!({ "kind": "signup", "data": { "account_id": 7, "plan": "team" } })];
    topic.kcat(&["-P"], events.map(|event| event.to_string()).join("\n")).await;
    topic.await_all_committed().await;

    let bodies = |sink: &Sink| sink.requests().iter().map(Request::json).collect::<Vec<_>>();
    assert_eq!(accounts.requests()[0].path, "/accounts/7");
    assert_eq!(bodies(&analytics), [json!({ "id": 7, "plan": "team", "email": "ada@example.com", "name": "Ada" })]);
    assert_eq!(bodies(&mailer), [json!({ "to": "ada@example.com", "subject": "Welcome to the team plan, Ada" })]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn change_capture() {
    let topic = Topic::new(3).await;
    let api = Sink::scripted(|request| async move { Answer::status(if request.index == 0 { 503 } else { 200 }) }).await;
    topic.kcat(&["-P", "-K", "=", "-Z"], "a/1={\"v\":1}\nb={\"v\":1}\na/1=\na/1={\"v\":2}\nb=\n").await;
    let _gateway = example("change-capture", &topic).env("CATALOG_URL", api.url("")).start().await;

    let calls = api.wait_for_accepted(5).await;
    let history = |path: &str| -> Vec<String> {
        calls.iter().filter(|call| call.path == path).map(|call| format!("{} {}", call.method, call.text())).collect()
    };
    assert_eq!(history("/products/a%2F1"), [r#"PUT {"v":1}"#, "DELETE ", r#"PUT {"v":2}"#]);
    assert_eq!(history("/products/b"), [r#"PUT {"v":1}"#, "DELETE "]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn stripe_to_kafka() {
    const SECRET: &str = "whsec_for_this_test";
    let (topic, port) = (Topic::new(1).await, free_port());
    let setup = Gateway::example("stripe-to-kafka").env("PORT", port.to_string()).env("STRIPE_WEBHOOK_SECRET", SECRET);
    let _gateway = setup.env("KAFKA_BROKERS", server("KAFKA")).env("KAFKA_TOPIC", &topic.name).start().await;

    let event = json!({ "id": "evt_1", "type": "invoice.paid", "data": { "object": { "id": "in_1" } } }).to_string();
    for (secret, status) in [("whsec_another", 401), (SECRET, 200), (SECRET, 200)] {
        let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
        let tag =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), format!("{now}.{event}").as_bytes());
        let request = http_client().post(format!("http://127.0.0.1:{port}/stripe")).body(event.clone());
        let reply = request.header("stripe-signature", format!("t={now},v1={}", hex::encode(tag))).send().await;
        assert_eq!(reply.unwrap().status(), status);
    }
    assert_eq!(topic.kcat(&["-C", "-e", "-f", "%k %s"], "").await, format!("in_1 {event}"));
    assert!(topic.kcat(&["-C", "-e", "-f", "%h"], "").await.contains("type=invoice.paid"));
}
