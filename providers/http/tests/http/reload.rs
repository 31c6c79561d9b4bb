//! The socket and its connections through reloads and a stop.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use pipe_testharness::{Answer, Signal, Sink, TestCa, eventually};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::support::*;
use crate::tls::{block, client, post};

#[tokio::test]
async fn a_changed_input_takes_over_the_socket_and_its_connections() {
    let (relay, sink) = Blocks::default().with_sink().await;
    let mut uploading = relay.connect(post_head(4) + "sl").await;
    let is_done = Cell::new(false);

    let call = async || {
        let (mut stream, mut count) = (relay.connect("").await, 0);
        while !is_done.get() {
            stream.write_all((post_head(1) + "x").as_bytes()).await.unwrap();
            let head = read_head(&mut stream).await;
            assert!(head.starts_with("HTTP/1.1 200"), "{head}");
            count += 1;
        }
        count
    };
    let reload = async {
        for limit in 100..110 {
            relay.gateway.reload(input(&format!("max_body = {limit}")).config(relay.port, &sink.url("/")));
            let oversize = || answer(relay.post("y".repeat(200)));
            eventually("the new limit", async || oversize().await.text().await.unwrap().contains(&limit.to_string()))
                .await;
            if limit == 100 {
                uploading.write_all(b"ow").await.unwrap();
                assert!(read_head(&mut uploading).await.starts_with("HTTP/1.1 200"));
            }
        }
        is_done.set(true);
    };
    let (counts, ()) = tokio::join!(join_all([call(), call(), call()]), reload);
    assert_eq!(sink.requests().iter().filter(|sent| sent.body == "x").count(), counts.iter().sum::<usize>());
}

#[tokio::test]
async fn the_socket_closes_with_its_last_input() {
    let (relay, sink) = Blocks::default().with_sink().await;
    let mut idle = relay.connect("").await;
    let moved = pipe_testharness::free_port();
    relay.gateway.reload(Blocks::default().config(moved, &sink.url("/")));

    assert_eq!(read_head(&mut idle).await, "");
    assert!(TcpStream::connect(("127.0.0.1", relay.port)).await.is_err());
    pipe_testharness::wait_for_port(moved).await;
    assert_eq!(Relay { port: moved, ..relay }.send("x").await, 200);
}

#[tokio::test]
async fn a_rotated_certificate_is_served_and_old_connections_go_on() {
    let (old, new) = (TestCa::generate(), TestCa::generate());
    let (relay, sink) = input(&block("tls_config", Some(&old.server()), None)).with_sink().await;
    let (trusts_old, trusts_new) = (client(&old, None).build().unwrap(), client(&new, None).build().unwrap());
    assert_eq!(post(&trusts_old, &relay).await.unwrap().status(), 200);

    relay.gateway.reload(input(&block("tls_config", Some(&new.server()), None)).config(relay.port, &sink.url("/")));
    eventually("the new certificate", async || post(&trusts_new, &relay).await.is_ok()).await;
    assert_eq!(post(&trusts_old, &relay).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_connection_from_before_mutual_tls_is_not_trusted_after_it() {
    let ca = TestCa::generate();
    let (relay, sink) = input(&block("tls_config", Some(&ca.server()), None)).with_sink().await;
    let anonymous = || client(&ca, None).build().unwrap();
    let connected = anonymous();
    assert_eq!(post(&connected, &relay).await.unwrap().status(), 200);

    relay.gateway.reload(input(&block("auth_mtls", Some(&ca.server()), Some(&ca))).config(relay.port, &sink.url("/")));
    eventually("certificates to be required", async || post(&anonymous(), &relay).await.is_err()).await;
    let before = sink.requests().len();
    assert_eq!(post(&connected, &relay).await.unwrap().status(), 503);
    assert_eq!(sink.requests().len(), before);
}

#[tokio::test]
async fn a_stop_answers_those_in_flight_and_does_not_wait_for_the_stalled() {
    let sink = Sink::scripted(|_| async { Answer::ok().after(Duration::from_secs(1)) }).await;
    let mut relay = input(r#"read_timeout = "10m""#)
        .start_with(&sink.url("/"), |setup| setup.args(["--shutdown-timeout", "10m"]))
        .await;
    let _stalled = [relay.connect("").await, relay.connect("POST /").await, relay.connect(post_head(9)).await];
    let mut in_flight = relay.connect(post_head(1) + "x").await;
    sink.wait_for(1).await;

    relay.gateway.signal(Signal::SIGTERM);
    assert!(read_head(&mut in_flight).await.starts_with("HTTP/1.1 200"));
    assert_eq!(relay.gateway.wait().await, Some(0));
}
