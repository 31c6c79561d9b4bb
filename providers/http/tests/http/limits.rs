//! Sizes, deadlines, and senders that would starve the others.

use std::time::Duration;

use futures_util::future::join_all;
use pipe_testharness::{Answer, Sink};
use tokio::io::AsyncWriteExt;

use crate::support::*;

const MIB: usize = 1 << 20;

#[tokio::test]
async fn max_body_holds_however_the_size_shows() {
    let (relay, sink) = input(r#"max_body = "1KiB""#).with_sink().await;

    let mut declared = relay.connect(post_head(1025)).await;
    assert!(read_head(&mut declared).await.starts_with("HTTP/1.1 413"));
    let chunks = format!("200\r\n{}\r\n", "x".repeat(0x200)).repeat(3);
    let mut chunked = relay.connect(format!("POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n{chunks}")).await;
    assert!(read_head(&mut chunked).await.starts_with("HTTP/1.1 413"));
    refusal(relay.post(gzip(&[0; 1025])).header("content-encoding", "gzip"), 413).await;
    assert!(sink.requests().is_empty());

    assert_eq!(relay.send(vec![0; 1024]).await, 200);
    assert_eq!(status(relay.post(gzip(&[0; 1024])).header("content-encoding", "gzip")).await, 200);
}

#[tokio::test]
async fn a_sender_that_writes_before_it_reads_still_sees_its_refusal() {
    let (relay, _sink) = input(r#"max_in_flight_bytes = "1MiB""#).with_sink().await;
    let mut stream = relay.connect(post_head(12 * MIB) + &"x".repeat(12 * MIB)).await;
    assert!(read_head(&mut stream).await.starts_with("HTTP/1.1 413"));
}

#[tokio::test]
async fn gzip_bombs_are_refused_inside_the_window() {
    let (relay, sink) = input("max_body = \"4MiB\"\nmax_in_flight_bytes = \"16MiB\"").with_sink().await;
    let bomb = gzip(&vec![0; MIB]).repeat(64);
    assert_eq!(relay.send("before").await, 200);
    let before = relay.gateway.peak_memory();

    let bombs = join_all((0..24).map(|_| status(relay.post(bomb.clone()).header("content-encoding", "gzip"))));
    let (statuses, honest) = tokio::join!(bombs, relay.send("during"));
    assert!(statuses.contains(&413) && statuses.iter().all(|status| [413, 503].contains(status)), "{statuses:?}");
    assert_eq!((honest, sink.requests().len()), (200, 2));
    assert_grew_less_than(&relay, before, 64 * MIB);
}

#[tokio::test]
async fn deeply_nested_json_is_refused() {
    let (relay, sink) = Blocks { action: r#"template = "{{ JSON.a }}""#, ..Blocks::default() }.with_sink().await;
    let deep = format!(r#"{{"a": {}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    refusal(relay.post(deep), 400).await;
    assert_eq!(relay.send(r#"{"a": 1}"#).await, 200);
    assert_eq!(sink.requests().len(), 1);
}

#[tokio::test]
async fn oversized_headers_are_refused() {
    let (relay, _sink) = Blocks::default().with_sink().await;
    let mut stream = relay.connect(format!("POST / HTTP/1.1\r\nx-long: {}", "x".repeat(32 << 10))).await;
    let head = read_head(&mut stream).await;
    assert!(head.starts_with("HTTP/1.1 431"), "{head}");
}

#[tokio::test]
async fn slow_headers_and_bodies_time_out_but_slow_deliveries_do_not() {
    let sink = Sink::scripted(|_| async { Answer::ok().after(std::time::Duration::from_secs(8)) }).await;
    let relay = input(r#"read_timeout = "2s""#).start(&sink.url("/")).await;
    let outcome = async |first_bytes: String| read_head(&mut relay.connect(first_bytes).await).await;

    let (silent, slow_head, slow_body, slow_delivery) = tokio::join!(
        outcome(String::new()),
        outcome("POST / HTTP/1.1\r\nhost".into()),
        outcome(post_head(5) + "hal"),
        outcome(post_head(5) + "whole"),
    );
    assert_eq!((&*silent, &*slow_head), ("", ""));
    assert!(slow_body.starts_with("HTTP/1.1 408"), "{slow_body}");
    assert!(slow_delivery.starts_with("HTTP/1.1 200"), "{slow_delivery}");
}

#[tokio::test]
async fn a_full_window_means_503() {
    let sink = Sink::scripted(|_| async { Answer::hang() }).await;
    let relay = input("max_in_flight = 1").start(&sink.url("/")).await;
    let _waiting = relay.connect(post_head(1) + "x").await;
    sink.wait_for(1).await;

    let response = answer(relay.post("y")).await;
    assert_eq!(response.status(), 503);
    assert!(response.headers().contains_key("retry-after"));
}

/// Opens uploads that each stop one byte short, and shows that whole ones still get through.
async fn stall_and_serve(fields: &str, count: usize, size: usize, memory: usize) {
    let (relay, sink) = input(&format!("read_timeout = \"10m\"\n{fields}")).with_sink().await;
    assert_eq!(relay.send("before").await, 200);
    let before = relay.gateway.peak_memory();

    let (most, mut stalled) = (vec![b'x'; size - 1], Vec::new());
    for _ in 0..count {
        let mut stream = relay.connect(post_head(size)).await;
        // One that is thrown out for the next may find its connection closed.
        let _ = stream.write_all(&most).await;
        stalled.push(stream);
    }
    assert!(read_head(&mut stalled[0]).await.starts_with("HTTP/1.1 503"));
    assert_eq!(relay.send("small").await, 200);
    assert_eq!(relay.send(vec![b'y'; size / 4]).await, 200);
    assert_eq!(sink.requests().len(), 3);
    assert_grew_less_than(&relay, before, memory);
}

#[tokio::test]
async fn a_few_large_stalled_uploads_starve_nobody() {
    stall_and_serve("", 12, 32 * MIB, 256 * MIB).await;
}

#[tokio::test]
async fn hundreds_of_stalled_uploads_starve_nobody() {
    stall_and_serve("max_in_flight_bytes = \"16MiB\"\nmax_in_flight = 8", 400, MIB / 2, 100 * MIB).await;
}

#[tokio::test]
async fn a_stranger_is_refused_before_its_body_is_read() {
    for guard in [r#"auth_bearer { token = "sesame" }"#, r#"verify "github" { secret = "sesame" }"#] {
        let (relay, _sink) = input(guard).with_sink().await;
        let mut stream = relay.connect(post_head(30 * MIB)).await;
        assert!(read_head(&mut stream).await.starts_with("HTTP/1.1 401"));
    }
}

#[tokio::test]
async fn idle_connections_give_way_at_the_cap_and_deliveries_do_not() {
    let (release, released) = tokio::sync::watch::channel(false);
    let sink = Sink::scripted(move |request| {
        let mut released = released.clone();
        async move {
            released.wait_for(|&released| released || request.index > 0).await.unwrap();
            Answer::ok()
        }
    })
    .await;
    let relay = input("max_connections = 16\nread_timeout = \"10m\"").start(&sink.url("/")).await;
    let mut delivering = relay.connect(post_head(1) + "x").await;
    sink.wait_for(1).await;

    let mut idle = Vec::new();
    for first_bytes in ["", "POST / HT", &post_head(9)].repeat(30) {
        idle.push(relay.connect(first_bytes).await);
    }
    assert_eq!(relay.send("served").await, 200);
    for stream in &mut idle[..60] {
        assert_eq!(read_head(stream).await, "");
    }
    release.send_replace(true);
    assert!(read_head(&mut delivering).await.starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn accepting_resumes_when_the_connections_that_filled_the_cap_have_closed() {
    let sink = Sink::scripted(|_| async { Answer::ok().after(Duration::from_millis(300)) }).await;
    let relay = input("max_connections = 1").start(&sink.url("/")).await;
    let request = post_head(1).replace("host:", "connection: close\r\nhost:") + "x";
    let mut first = relay.connect(&request).await;
    sink.wait_for(1).await;
    let mut second = relay.connect(&request).await;
    for stream in [&mut first, &mut second] {
        assert!(read_head(stream).await.starts_with("HTTP/1.1 200"));
    }
    assert_eq!(relay.send("third").await, 200);
}

#[track_caller]
fn assert_grew_less_than(relay: &Relay, before: u64, bytes: usize) {
    let growth = (relay.gateway.peak_memory() - before) as usize;
    assert!(growth < bytes, "memory grew by {} MiB", growth / MIB);
}
