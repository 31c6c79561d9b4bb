//! Leases, hand-backs, bounds and identity on JetStream.

use std::collections::BTreeSet;
use std::time::Duration;

use async_nats::HeaderMap;
use async_nats::jetstream::stream::{Config, DiscardPolicy};
use pipe_testharness::{Answer, Gateway, Sink, eventually, free_port, unique};
use serde_json::{Value, json};

use crate::support::{Nats, block, copy, copy_to, listener, post, texts};

#[tokio::test]
#[ignore = "needs NATS"]
async fn leases_are_renewed_for_slow_and_waiting_messages() {
    let (nats, subject) = (Nats::shared().await, unique("slow"));
    let sink = Sink::scripted(|_| async { Answer::ok().after(Duration::from_secs(3)) }).await;
    let output = block("output", "http", &format!("url = \"{}\"\nconcurrency = 5", sink.url("/")));
    let _gateway = Gateway::start(nats.queue("input", &subject, "ack_wait = \"2500ms\"") + &output + &copy("")).await;

    nats.store_all(&subject, 0..10).await;
    nats.wait_until_settled(&subject).await;
    assert_eq!(nats.consumer(&subject).await.delivered.consumer_sequence, 10, "a message was delivered again");
    assert_eq!(sink.requests().len(), 10);
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_failed_message_returns_after_a_growing_delay() {
    let (nats, subject) = (Nats::shared().await, unique("failing"));
    let sink = Sink::scripted(|request| async move { Answer::status(if request.index < 3 { 503 } else { 200 }) }).await;
    let retry = "retry {\nattempts = 1\nbackoff = \"600ms\"\n}";
    let _gateway = Gateway::start(nats.queue("input", &subject, "ack_wait = \"10m\"") + &copy_to(&sink, retry)).await;

    nats.store(&subject, "once").await;
    nats.wait_until_settled(&subject).await;
    let requests = sink.requests();
    let gaps: Vec<_> = requests.windows(2).map(|pair| pair[1].at - pair[0].at).collect();
    assert_eq!(gaps.len(), 3);
    assert!(gaps[0] >= Duration::from_millis(250) && gaps[2] >= Duration::from_secs(1), "{gaps:?}");
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn over_a_thousand_failing_messages_do_not_stop_the_rest() {
    let (nats, subject, sink) = (Nats::shared().await, unique("poison"), Sink::start().await);
    nats.make_stream(&subject).await;
    nats.store_all(&subject, std::iter::repeat_n("not JSON", 1100).chain([r#"{"good":true}"#])).await;
    let pipe = copy_to(&sink, "when = \"JSON.good\"\nretry { backoff = \"20s\" }");
    let _gateway = Gateway::start(nats.queue("input", &subject, "") + &pipe).await;
    assert_eq!(texts(&sink.wait_for(1).await), [r#"{"good":true}"#]);
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn no_more_is_pulled_than_fits_and_the_rest_is_lag() {
    let (nats, subject) = (Nats::shared().await, unique("stalled"));
    let sink = Sink::scripted(|_| async { Answer::hang() }).await;
    nats.make_stream(&subject).await;
    nats.store_all(&subject, 0..30).await;
    let gateway = Gateway::start(nats.queue("input", &subject, "max_in_flight = 10") + &copy_to(&sink, "")).await;

    sink.wait_for(10).await;

    eventually("the lag", async || gateway.statsd().values("pipe.input.lag", &[]).last() == Some(&20.0)).await;
    assert_eq!(nats.consumer(&subject).await.num_ack_pending, 10);
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_message_larger_than_the_window_passes_alone() {
    let (nats, subject, sink) = (Nats::shared().await, unique("large"), Sink::start().await);
    let input = nats.queue("input", &subject, "max_in_flight_bytes = \"10KiB\"");
    let _gateway = Gateway::start(input + &copy_to(&sink, "order_by = \"all\"")).await;

    let bodies = ["small".to_owned(), "x".repeat(100_000), "after".to_owned()];
    nats.store_all(&subject, &bodies).await;
    assert_eq!(texts(&sink.wait_for(3).await), bodies);
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn stopping_hands_back_what_is_stuck() {
    let (nats, subject) = (Nats::shared().await, unique("stuck"));
    let sink =
        Sink::scripted(|request| async move { if request.index == 0 { Answer::hang() } else { Answer::ok() } }).await;
    let config = nats.queue("input", &subject, "ack_wait = \"10m\"") + &copy_to(&sink, "");
    let mut gateway = Gateway::with(config).args(["--shutdown-timeout", "1s"]).start().await;

    nats.store(&subject, "stuck").await;
    sink.wait_for(1).await;
    gateway.stop().await;
    gateway.restart().await;
    assert_eq!(texts(&sink.wait_for_accepted(1).await), ["stuck"]);
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn latest_skips_the_past_only_once() {
    let (nats, subject, sink) = (Nats::shared().await, unique("latest"), Sink::start().await);
    nats.make_stream(&subject).await;
    nats.store(&subject, "past").await;
    let mut gateway = Gateway::start(nats.queue("input", &subject, "start = \"latest\"") + &copy_to(&sink, "")).await;

    gateway.kill().await;
    nats.store(&subject, "while down").await;
    gateway.restart().await;
    nats.wait_until_settled(&subject).await;
    assert_eq!(texts(&sink.requests()), ["while down"]);
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn two_replicas_share_a_consumer() {
    let (nats, subject, sink) = (Nats::shared().await, unique("shared"), Sink::start().await);
    let config = nats.queue("input", &subject, "max_in_flight = 5") + &copy_to(&sink, "");
    let _replicas = tokio::join!(Gateway::start(&config), Gateway::start(&config));

    nats.store_all(&subject, 0..100).await;
    nats.wait_until_settled(&subject).await;
    let requests = sink.requests();
    assert_eq!((requests.len(), BTreeSet::from_iter(texts(&requests)).len()), (100, 100));
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn templates_see_the_key_the_time_and_the_position() {
    let (nats, subject) = (Nats::shared().await, unique("facts"));
    let pipe = r#"
        output "stdout" "log" {}
        pipe "show" {
          input = "source"
          action {
            output   = "log"
            template = "[{{ Key }}, {{ Meta.subject }}, {{ Meta.stream }}, {{ Meta.sequence }}, {{ Meta.deliveries }}]"
          }
        }
        pipe "too_old" {
          input      = "source"
          expiration = "1s"
          action { output = "log" }
        }
    "#;
    nats.make_stream(&subject).await;
    nats.store_with(&subject, headers(&[("pipe-key", "k1")]), "body".into()).await;
    tokio::time::sleep(Duration::from_millis(1100)).await;
    let gateway = Gateway::start(nats.queue("input", &subject, "") + pipe).await;

    nats.wait_until_settled(&subject).await;
    let shown: Value = serde_json::from_str(&gateway.stdout()).expect("the age counts from when it was stored");
    assert_eq!(shown, json!(["k1", subject, subject, 1, 1]));
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn keys_and_tombstones_travel_and_reserved_headers_do_not() {
    let (nats, from, to) = (Nats::shared().await, unique("from"), unique("to"));
    let config = nats.queue("input", &from, "") + &nats.queue("output", &to, "") + &copy("order_by = \"all\"");
    let _gateway = Gateway::start(config).await;

    let travelling = [("pipe-key", "żółw"), ("pipe-key-base64", "/wANCg=="), ("pipe-tombstone", "true")];
    for (name, value) in travelling {
        let sent = headers(&[(name, value), ("Nats-Expected-Stream", &from), ("Nats-Msg-Id", name)]);
        nats.store_with(&from, sent, "".into()).await;
    }
    for (stored, (name, value)) in nats.stored(&to, 3).await.iter().zip(travelling) {
        assert_eq!(stored.headers.get(name).unwrap().as_str(), value);
        assert_ne!(stored.headers.get("Nats-Msg-Id").unwrap().as_str(), name);
        assert_eq!(stored.headers.len(), 2, "{:?}", stored.headers);
    }
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_repeated_delivery_is_stored_once() {
    let (nats, from, to) = (Nats::shared().await, unique("from"), unique("to"));
    let mut gateway = Gateway::start(nats.queue("input", &from, "") + &nats.queue("output", &to, "") + &copy("")).await;
    nats.store_all(&from, ["same", "same"]).await;
    nats.wait_until_settled(&from).await;
    gateway.stop().await;

    nats.stream_of(&from).await.delete_consumer("source").await.unwrap();
    gateway.restart().await;
    nats.wait_until_settled(&from).await;
    assert_eq!(nats.stored(&to, 2).await.len(), 2);
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_caller_learns_whether_a_refusal_can_pass() {
    let (nats, subject, port) = (Nats::shared().await, unique("limited"), free_port());
    let limits = Config { max_messages: 1, max_message_size: 500, discard: DiscardPolicy::New, ..Config::default() };
    nats.make_stream_like(&subject, limits).await;
    let _gateway = Gateway::start(listener(port) + &nats.queue("output", &subject, "") + &copy("")).await;

    assert_eq!(post(port, "/", "x".repeat(1000)).await.0, 502);
    assert_eq!(post(port, "/", "fits").await.0, 200);
    assert_eq!(post(port, "/", "the stream is full").await.0, 503);
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_subscriber_that_answers_is_not_taken_for_a_stream() {
    let (nats, subject, port) = (Nats::shared().await, unique("impostor"), free_port());
    let output = nats.queue("output", &subject, "timeout = \"1s\"");
    let _gateway = Gateway::start(listener(port) + &output + &copy("retry { attempts = 1 }")).await;
    nats.stream_of(&subject).await;
    nats.jetstream.delete_stream(&subject).await.unwrap();
    let mut subscriber = nats.subscribe(&subject).await;

    let answer = async {
        let request = futures_util::StreamExt::next(&mut subscriber).await.unwrap();
        nats.client.publish(request.reply.unwrap(), "{\"ok\": true}".into()).await.unwrap();
    };
    assert_eq!(tokio::join!(post(port, "/", "stored nowhere"), answer).0.0, 503);
    eventually("the stream to be made again", async || post(port, "/", "stored").await.0 == 200).await;
}

fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn messages_for_a_dead_tenant_go_back_to_make_room_and_come_again() {
    let (nats, subject) = (Nats::shared().await, unique("tenants"));
    let seen = parking_lot::Mutex::new(BTreeSet::new());
    let sink = Sink::scripted(move |request| {
        let mut seen = seen.lock();
        seen.extend(request.json()["n"].as_u64().filter(|_| request.json()["tenant"] == "up"));
        std::future::ready(Answer::status(if request.json()["tenant"] == "up" || seen.len() == 50 { 200 } else { 503 }))
    })
    .await;
    nats.make_stream(&subject).await;
    nats.store_all(&subject, (0..250).map(|n| json!({ "n": n, "tenant": if n < 200 { "down" } else { "up" } }))).await;
    let output =
        block("output", "http", &format!("url = \"{}\"\nisolate {{ by = \"{{{{ JSON.tenant }}}}\" }}", sink.url("/")));
    let _gateway =
        Gateway::start(nats.queue("input", &subject, "max_in_flight = 32\nack_wait = \"3s\"") + &output + &copy(""))
            .await;
    nats.wait_until_settled(&subject).await;
    assert_eq!(BTreeSet::from_iter(sink.accepted().iter().map(|request| request.json()["n"].as_u64())).len(), 250);
}
