use std::future::ready;

use pipe_testharness::conformance::Provider;
use pipe_testharness::{Answer, Gateway, Sink, free_port, http_client, pipe, repository, server, unique};
use serde_json::{Value, json};

use crate::kinesis::Stream;
use crate::rig::{consume, keyed, sorted};
use crate::sqs::{Fifo, Standard};

#[tokio::test]
async fn their_own_tests_pass() {
    for name in ["sqs", "kinesis", "event-handlers"] {
        pipe(["test".as_ref(), repository().join("examples").join(name).as_os_str()]).await.success();
    }
}

#[tokio::test]
#[ignore = "needs SQS"]
async fn sqs() {
    let (orders, mut shipments, mut failed) =
        (Standard::create().await, Fifo::create().await, Standard::create().await);
    let warehouse = Sink::scripted(|order| {
        ready(if order.json()["id"] == 1 { Answer::ok().json(json!({ "parcel": "P-1" })) } else { Answer::status(422) })
    })
    .await;
    let _gateway = (Gateway::example("sqs").env("SQS_ENDPOINT", server("SQS")).env("WAREHOUSE_URL", warehouse.url("")))
        .env("ORDERS_QUEUE", &orders.name)
        .env("SHIPMENTS_QUEUE", &shipments.name)
        .env("FAILED_QUEUE", &failed.name)
        .start()
        .await;
    orders.publish(&[1, 2].map(|id| keyed("", json!({ "id": id, "customer": "c-7" })))).await;

    let shipment = consume(&mut shipments, 1).await.remove(0);
    assert_eq!(serde_json::from_slice::<Value>(&shipment.body).unwrap(), json!({ "order": 1, "parcel": "P-1" }));
    assert_eq!(shipment.key.as_deref(), Some("c-7"));
    let failure = consume(&mut failed, 1).await.remove(0);
    assert!(failure.headers.iter().any(|(name, value)| name == "pipe-error" && value.contains("422")), "{failure:?}");
    orders.wait_until_empty().await;
}

#[tokio::test]
#[ignore = "needs Kinesis and DynamoDB"]
async fn kinesis() {
    let (stream, port) = (Stream::create().await, free_port());
    let gateway = (Gateway::example("kinesis").env("PORT", port.to_string()).env("STREAM", &stream.name))
        .env("KINESIS_ENDPOINT", server("KINESIS"))
        .env("DYNAMODB_ENDPOINT", server("DYNAMODB"))
        .env("LEASE_TABLE", unique("leases"))
        .start()
        .await;
    for celsius in [21, 95] {
        let reading = json!({ "sensor": "boiler", "celsius": celsius }).to_string();
        let reply = http_client().post(format!("http://127.0.0.1:{port}/readings")).body(reading).send().await;
        assert_eq!(reply.unwrap().status(), 200);
    }
    assert_eq!(gateway.wait_for_lines(1).await, ["boiler is at 95 degrees"]);
}

#[tokio::test]
#[ignore = "needs Kinesis"]
async fn event_handlers() {
    let (stream, services) = (Stream::create().await, Sink::start().await);
    let signup = |plan| keyed(plan, json!({ "type": "signed_up", "data": { "email": "a@example.com", "plan": plan } }));
    stream.publish(&[signup("free"), signup("team-yearly"), keyed("other", json!({ "type": "unknown" }))]).await;
    let _gateway = (Gateway::example("event-handlers").env("STREAM", &stream.name))
        .env("KINESIS_ENDPOINT", server("KINESIS"))
        .env("SERVICES_URL", services.url(""))
        .start()
        .await;

    // The last is the timer's first event, which has been through the stream.
    let paths = sorted(services.wait_for(4).await.into_iter().map(|request| request.path));
    assert_eq!(paths, ["/chat", "/mail", "/mail", "/trials/expire"]);
}
