//! The examples, each on a server of its own because their subjects are fixed.

use pipe_testharness::{Answer, Gateway, PrivateServer, Sink, free_port, repository};
use serde_json::json;

use crate::support::{Nats, post};

#[tokio::test]
#[ignore = "needs NATS"]
async fn http_to_nats_feeds_nats_to_http() {
    let (server, port) = (PrivateServer::start("nats").await, free_port());
    let nats = Nats::at(server.address("NATS")).await;
    let shipping = Sink::scripted(|_| async { Answer::ok().json(json!({ "parcel": "P-1" })) }).await;
    let _front = Gateway::example("http-to-nats").env("NATS", &nats.url).env("PORT", port.to_string()).start().await;

    let order = json!({ "id": 7, "customer": { "name": "Ada", "country": "uk" }, "items": ["tea"] });
    for _ in 0..2 {
        assert_eq!(post(port, "/orders", &order).await.0, 200);
    }
    assert_eq!(nats.stored("orders.uk", 1).await.len(), 1, "the repeat was stored too");

    let back =
        Gateway::example("nats-to-http").env("NATS", &nats.url).env("SHIPPING_URL", shipping.url("/")).start().await;
    assert_eq!(back.wait_for_lines(1).await, ["order 7 is parcel P-1"]);
    assert_eq!(
        shipping.requests()[0].json(),
        json!({ "reference": "order-7", "recipient": "Ada", "contents": ["tea"] })
    );
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn dead_letters_are_parked_and_replayed_once() {
    let server = PrivateServer::start("nats").await;
    let nats = Nats::at(server.address("NATS")).await;
    let start = async |file, ledger: &Sink| {
        let config = std::fs::read_to_string(repository().join("examples/dead-letters").join(file)).unwrap();
        Gateway::with(config).env("NATS", &nats.url).env("LEDGER_URL", ledger.url("/")).start().await
    };
    let faulty =
        Sink::scripted(|request| async move { Answer::status(if request.json()["number"] == 2 { 409 } else { 200 }) })
            .await;
    let _service = start("pipe.hcl", &faulty).await;

    let invoices = [r#"{"number": 1}"#, r#"{"number":  2}"#, r#"{"number": 3}"#];
    nats.store_all("invoices", invoices).await;
    faulty.wait_for_accepted(2).await;
    let letter = nats.stored("dead.invoices", 1).await.remove(0);
    assert_eq!(letter.payload, invoices[1]);
    assert_eq!(letter.headers.get("pipe-name").unwrap().as_str(), "book");
    assert!(letter.headers.get("pipe-error").unwrap().as_str().contains("409"));

    let mended = Sink::start().await;
    let mut replay = start("replay.hcl", &mended).await;
    assert!(replay.wait_for_lines(1).await[0].starts_with("replayed invoice 2, which had failed with: "));
    assert_eq!(replay.stop().await, Some(0));
    let request = &mended.requests()[0];
    assert_eq!((request.text(), request.header("idempotency-key")), (invoices[1], Some("invoice-2")));
    let consumer = nats.stream_of("dead.invoices").await.consumer_info("replay").await.unwrap();
    assert_eq!((consumer.num_pending, consumer.num_ack_pending), (0, 0));
}
