//! Servers, consumers and streams that go away under a running gateway.

use std::collections::BTreeSet;
use std::time::Duration;

use async_nats::jetstream::{AckKind, consumer::pull};
use futures_util::TryStreamExt;
use pipe_testharness::{Answer, Gateway, PrivateServer, Sink, eventually, free_port, unique};

use crate::support::{Nats, copy, copy_to, listener, post, texts};

#[tokio::test]
#[ignore = "needs NATS"]
async fn keys_stay_in_order_through_a_server_crash_in_mid_backlog() {
    const COUNT: usize = 400;
    let server = PrivateServer::start("nats").await;
    let nats = Nats::at(server.address("NATS")).await;
    let sink = Sink::scripted(|_| async { Answer::ok().after(Duration::from_millis(10)) }).await;
    nats.make_stream("backlog").await;
    nats.store_all("backlog", 0..COUNT).await;
    let input = nats.queue("input", "backlog", "ack_wait = \"2s\"\nmax_in_flight = 20");
    let _gateway = Gateway::start(input + &copy_to(&sink, "order_by = \"{{ JSON % 2 }}\"")).await;

    sink.wait_for(50).await;
    server.restart().await;
    let first_copies = eventually("every message", async || {
        let mut seen = BTreeSet::new();
        let numbers = sink.accepted().into_iter().map(|request| request.text().parse::<usize>().unwrap());
        Some(numbers.filter(|number| seen.insert(*number)).collect::<Vec<_>>()).filter(|all| all.len() == COUNT)
    })
    .await;
    for key in 0..2 {
        assert!(first_copies.iter().filter(|number| *number % 2 == key).is_sorted(), "{first_copies:?}");
    }
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_server_that_a_reload_has_replaced_is_no_longer_reported_as_down() {
    let (server, sink) = (PrivateServer::start("nats").await, Sink::start().await);
    let (old, new, subject) = (Nats::at(server.address("NATS")).await, Nats::shared().await, unique("moved"));
    let config = |nats: &Nats| nats.queue("input", &subject, "") + &copy_to(&sink, "");
    let gateway = Gateway::with(config(&old)).args(["--shutdown-timeout", "1s"]).start().await;
    drop(server);
    let is_reported = async || gateway.admin("/ready").await.contains("NATS server");
    eventually("the outage to show", is_reported).await;

    gateway.reload(config(&new));
    eventually("the outage to be forgotten", async || !is_reported().await).await;
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn order_holds_when_more_is_unsettled_than_the_window_takes() {
    let (nats, subject, sink) = (Nats::shared().await, unique("unsettled"), Sink::start().await);
    let stream = nats.make_stream(&subject).await;
    nats.store_all(&subject, 0..30).await;
    let ack_wait = Duration::from_secs(3);
    let config = pull::Config { durable_name: Some("source".into()), ack_wait, ..Default::default() };
    let earlier_run = stream.create_consumer(config).await.unwrap();
    let taken: Vec<_> = earlier_run.batch().max_messages(20).messages().await.unwrap().try_collect().await.unwrap();
    for message in taken.iter().rev() {
        message.ack_with(AckKind::Nak(None)).await.unwrap();
    }

    let input = nats.queue("input", &subject, "max_in_flight = 5");
    let _gateway = Gateway::start(input + &copy_to(&sink, "order_by = \"one\"")).await;
    nats.wait_until_settled(&subject).await;
    let mut seen = BTreeSet::new();
    let numbers = sink.accepted().into_iter().map(|request| request.text().parse::<usize>().unwrap());
    assert_eq!(Vec::from_iter(numbers.filter(|number| seen.insert(*number))), Vec::from_iter(0..30));
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn an_outage_at_start_or_later_is_waited_out() {
    let (server, port, sink) = (PrivateServer::start("nats").await, free_port(), Sink::start().await);
    let nats = Nats::at(server.address("NATS")).await;
    server.kill().await;
    let mut writer = Gateway::with(listener(port) + &nats.queue("output", "orders", "") + &copy("")).spawn();
    let mut reader = Gateway::with(nats.queue("input", "orders", "") + &copy_to(&sink, "")).spawn();
    reader.wait_for_log("cannot connect to the NATS server").await;
    assert!(!reader.is_ready().await);

    server.restart().await;
    tokio::join!(writer.wait_until_ready(), reader.wait_until_ready());
    eventually("the first order", async || post(port, "/", "first").await.0 == 200).await;
    sink.wait_for(1).await;

    server.kill().await;
    assert_eq!(post(port, "/", "refused").await.0, 503);
    eventually("the outage to show", async || reader.admin("/ready").await.contains("NATS server")).await;
    server.restart().await;
    eventually("the second order", async || post(port, "/", "second").await.0 == 200).await;
    eventually("its delivery", async || texts(&sink.requests()).contains(&"second")).await;
    eventually("the outage to clear", async || !reader.admin("/ready").await.contains("NATS server")).await;

    server.kill().await;
    assert_eq!(writer.stop().await, Some(0));
    assert!(reader.stop().await.is_some());
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_deleted_consumer_is_made_again_with_no_gap() {
    let (nats, subject, sink) = (Nats::shared().await, unique("deleted"), Sink::start().await);
    let stream = nats.make_stream(&subject).await;
    nats.store(&subject, "past").await;
    let _gateway = Gateway::start(nats.queue("input", &subject, "start = \"latest\"") + &copy_to(&sink, "")).await;

    stream.delete_consumer("source").await.unwrap();
    nats.store(&subject, "in the gap").await;
    sink.wait_for(1).await;
    nats.wait_until_settled(&subject).await;
    assert_eq!(texts(&sink.requests()), ["in the gap"]);
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_message_of_a_deleted_stream_is_not_taken_for_its_successor() {
    let (nats, subject) = (Nats::shared().await, unique("reborn"));
    let (release, released) = tokio::sync::watch::channel(false);
    let sink = Sink::scripted(move |request| {
        let mut released = released.clone();
        async move {
            released.wait_for(|released| *released).await.unwrap();
            if request.text() == "old" { Answer::ok() } else { Answer::hang() }
        }
    })
    .await;
    let _gateway = Gateway::start(nats.queue("input", &subject, "") + &copy_to(&sink, "")).await;
    nats.store(&subject, "old").await;
    sink.wait_for(1).await;

    nats.jetstream.delete_stream(&subject).await.unwrap();
    nats.stream_of(&subject).await;
    nats.store(&subject, "new").await;
    let requests = sink.wait_for(2).await;
    assert_ne!(requests[0].header("idempotency-key"), requests[1].header("idempotency-key"));

    release.send_replace(true);
    sink.wait_for_accepted(1).await;
    // Time for a wrong acknowledgement to arrive.
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(nats.consumer(&subject).await.num_ack_pending, 1);
}
