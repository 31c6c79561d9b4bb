//! Destinations that treat their connections in awkward ways.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use pipe_testharness::{eventually, free_port};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

const OK: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

/// A gateway that never retries, in front of a script that runs for each connection. Also counts them.
async fn relay_to<F>(script: impl Fn(TcpStream) -> F + Send + 'static) -> (Relay, Arc<AtomicUsize>)
where
    F: Future<Output = ()> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let connections = Arc::new(AtomicUsize::new(0));
    let counter = connections.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            counter.fetch_add(1, SeqCst);
            tokio::spawn(script(stream));
        }
    });
    (Blocks { pipe: ONE_ATTEMPT, ..Blocks::default() }.start(&url).await, connections)
}

/// Reads a request with a body of one byte, and writes `response`.
async fn serve_one(stream: &mut TcpStream, response: &[u8]) -> bool {
    read_head(stream).await;
    stream.read_u8().await.is_ok() && stream.write_all(response).await.is_ok()
}

async fn assert_all_delivered(relay: &Relay, count: usize) {
    for _ in 0..count {
        assert_eq!(relay.send("x").await, 200);
    }
}

#[tokio::test]
async fn one_connection_serves_many_messages() {
    let (relay, connections) = relay_to(|mut stream| async move { while serve_one(&mut stream, OK).await {} }).await;
    assert_all_delivered(&relay, 300).await;
    assert_eq!(connections.load(SeqCst), 1);
}

#[tokio::test]
async fn a_connection_closed_while_idle_fails_no_message() {
    let (relay, connections) = relay_to(|mut stream| async move { _ = serve_one(&mut stream, OK).await }).await;
    assert_all_delivered(&relay, 20).await;
    assert_eq!(connections.load(SeqCst), 20);
}

#[tokio::test]
async fn a_connection_closed_as_a_request_sets_out_fails_no_message() {
    let (relay, _) = relay_to(|mut stream| async move {
        serve_one(&mut stream, OK).await;
        read_head(&mut stream).await;
    })
    .await;
    assert_all_delivered(&relay, 5).await;
}

#[tokio::test]
async fn a_new_connection_without_a_proper_answer_is_a_transient_failure() {
    for response in [&b""[..], b"220 mail.example ready\r\n"] {
        let (relay, connections) =
            relay_to(move |mut stream| async move { _ = serve_one(&mut stream, response).await }).await;
        assert_eq!((relay.send("x").await, connections.load(SeqCst)), (503, 1));
    }
    let nobody = format!("http://127.0.0.1:{}/", free_port());
    let relay = Blocks { pipe: &format!("{ONE_ATTEMPT}\n{PRINT_ERROR}"), ..Blocks::default() }.start(&nobody).await;
    assert!(relay.failure_of("x").await["message"].as_str().unwrap().contains("refused"));
}

#[tokio::test]
async fn a_success_stands_when_its_body_never_ends() {
    let (relay, _) = relay_to(|mut stream| async move {
        serve_one(&mut stream, &OK[..OK.len() - 1]).await;
        read_head(&mut stream).await;
    })
    .await;
    assert_all_delivered(&relay, 2).await;
}

#[tokio::test]
async fn a_destination_that_says_yes_early_gets_the_whole_body() {
    const SIZE: usize = 24 << 20;
    static IS_WHOLE: AtomicUsize = AtomicUsize::new(0);
    let (relay, _) = relay_to(|mut stream| async move {
        read_head(&mut stream).await;
        stream.write_all(OK).await.unwrap();
        stream.read_exact(&mut vec![0; SIZE]).await.unwrap();
        IS_WHOLE.fetch_add(1, SeqCst);
    })
    .await;
    assert_eq!(relay.send(vec![b'x'; SIZE]).await, 200);
    eventually("the whole body", async || IS_WHOLE.load(SeqCst) == 1).await;
}
