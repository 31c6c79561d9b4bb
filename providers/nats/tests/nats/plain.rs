//! Core NATS: request/reply, queue groups and overflow.

use std::time::Duration;

use async_nats::{HeaderMap, Message, Request};
use futures_util::StreamExt;
use pipe_testharness::{Answer, Gateway, PATIENCE, Sink, eventually, free_port, unique};
use serde_json::{Value, json};

use crate::support::{Nats, copy, copy_to, listener, post};

async fn ask(nats: &Nats, subject: &str, body: &'static str) -> Message {
    let request = Request::new().payload(body.into()).timeout(Some(PATIENCE));
    nats.client.send_request(subject.to_owned(), request).await.unwrap()
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_requester_gets_the_response_or_the_reason() {
    let (nats, root) = (Nats::shared().await, unique("greet"));
    let pipe = r#"
        pipe "greet" {
          input = "source"
          respond { template = "hello {{ JSON.name }} on {{ Meta.subject }}" }
        }
    "#;
    let _gateway = Gateway::start(nats.plain("input", &format!("{root}.*"), "") + pipe).await;

    let subject = format!("{root}.en");
    assert_eq!(ask(&nats, &subject, r#"{"name": "Ada"}"#).await.payload, format!("hello Ada on {subject}"));
    for (body, code) in [("not JSON", "400"), ("{}", "422")] {
        let headers = ask(&nats, &subject, body).await.headers.unwrap();
        assert_eq!(headers.get("Nats-Service-Error-Code").unwrap().as_str(), code);
    }
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_request_enriches_a_message_and_a_service_error_fails_it() {
    let (nats, root, port) = (Nats::shared().await, unique("prices"), free_port());
    let pipe = r#"
        pipe "quote" {
          input = "source"
          retry { attempts = 1 }
          enrich "price" { output = "destination" }
          respond { template = "{\"cents\": {{ Enrich.price.cents }}}" }
        }
    "#;
    let output = nats.plain("output", &format!("{root}.{{{{ JSON.sku }}}}"), "request = true\ntimeout = \"3s\"");
    let _gateway = Gateway::start(listener(port) + &output + pipe).await;
    let quote = async |sku| post(port, "/", json!({ "sku": sku })).await;
    assert_eq!(quote("tea").await.0, 503, "nobody serves the subject yet");

    let (mut requests, client) = (nats.subscribe(&format!("{root}.*")).await, nats.client.clone());
    tokio::spawn(async move {
        while let Some(request) = requests.next().await {
            let mut headers = HeaderMap::new();
            match request.subject.rsplit('.').next().unwrap() {
                "silent" => continue,
                "tea" => {}
                code => headers.insert("Nats-Service-Error-Code", code),
            }
            client.publish_with_headers(request.reply.unwrap(), headers, r#"{"cents": 250}"#.into()).await.unwrap();
        }
    });
    assert_eq!(serde_json::from_str::<Value>(&quote("tea").await.1).unwrap(), json!({ "cents": 250 }));
    for (sku, status) in [("404", 502), ("500", 503), ("silent", 503), ("tea", 200)] {
        assert_eq!(quote(sku).await.0, status, "{sku}");
    }
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_queue_group_delivers_each_message_to_one_member() {
    let (nats, subject, sink) = (Nats::shared().await, unique("group"), Sink::start().await);
    let config = nats.plain("input", &subject, "group = \"workers\"") + &copy_to(&sink, "");
    let (mut first, mut second) = tokio::join!(Gateway::start(&config), Gateway::start(&config));

    for number in 0..50 {
        nats.client.publish(subject.clone(), number.to_string().into()).await.unwrap();
    }
    sink.wait_for(50).await;
    tokio::join!(first.stop(), second.stop());
    assert_eq!(sink.requests().len(), 50);
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn what_overflows_a_stalled_input_is_dropped_and_counted() {
    let (nats, subject) = (Nats::shared().await, unique("flood"));
    let sink = Sink::scripted(|_| async { Answer::ok().after(Duration::MAX) }).await;
    let input = nats.plain("input", &subject, "max_in_flight = 1\nmax_in_flight_bytes = 10000");
    let gateway = Gateway::start(input + &copy_to(&sink, "")).await;

    let publish = async || nats.client.publish(subject.clone(), vec![b'x'; 1000].into()).await.unwrap();
    publish().await;
    sink.wait_for(1).await;
    for _ in 0..50 {
        publish().await;
    }
    let dropped = async || gateway.statsd().count("pipe.provider.dropped", &[]) == 40;
    eventually("all but the ten that may wait to be dropped", dropped).await;
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn all_is_sent_before_a_finite_run_ends() {
    let (nats, subject) = (Nats::shared().await, unique("finite"));
    let subscriber = nats.subscribe(&subject).await;
    let config = "input \"stdin\" \"source\" {}\n".to_owned() + &nats.plain("output", &subject, "") + &copy("");
    let mut gateway = Gateway::start(config).await;

    let lines: Vec<_> = (0..5000).map(|number| number.to_string()).collect();
    gateway.write_stdin(lines.join("\n")).await;
    assert_eq!(gateway.wait().await, Some(0));
    let arrived = subscriber.take(lines.len()).map(|message| message.payload).collect::<Vec<_>>();
    assert_eq!(pipe_testharness::within("every line", arrived).await, lines);
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_stop_delivers_what_was_already_sent_to_it() {
    let (nats, subject) = (Nats::shared().await, unique("parting"));
    let sink = Sink::scripted(|_| async { Answer::ok().after(Duration::from_millis(100)) }).await;
    let mut gateway = Gateway::start(nats.plain("input", &subject, "max_in_flight = 1") + &copy_to(&sink, "")).await;

    for number in 0..10 {
        nats.client.publish(subject.clone(), number.to_string().into()).await.unwrap();
    }
    sink.wait_for(2).await;
    assert_eq!(gateway.stop().await, Some(0));
    assert_eq!(sink.accepted().len(), 10);
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_cached_request_is_told_from_one_with_another_key() {
    let (nats, subject, port) = (Nats::shared().await, unique("users"), free_port());
    let (mut requests, client) = (nats.subscribe(&subject).await, nats.client.clone());
    tokio::spawn(async move {
        for count in 1.. {
            let reply = requests.next().await.unwrap().reply.unwrap();
            client.publish(reply, count.to_string().into()).await.unwrap();
        }
    });
    let pipe = r#"
        pipe "greet" {
          input = "source"
          enrich "user" {
            output   = "destination"
            template = "{}"
            key      = "{{ JSON.user }}"
            cache    = "1h"
          }
          respond { template = "{{ Enrich.user }}" }
        }
    "#;
    let _gateway = Gateway::start(listener(port) + &nats.plain("output", &subject, "request = true") + pipe).await;
    for (user, reply) in [("ada", "1"), ("bob", "2"), ("ada", "1")] {
        assert_eq!(post(port, "/", json!({ "user": user })).await.1, reply, "{user}");
    }
}
