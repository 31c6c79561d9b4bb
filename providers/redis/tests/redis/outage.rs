//! Redis goes away, under each setting of `on_store_error`.

use std::time::Duration;

use pipe_testharness::{Gateway, PrivateServer, Sink, eventually, free_port};

use crate::support::{alarm, assert_dedupes, command, gateway, post};

fn store(redis: &PrivateServer) -> String {
    format!("url = \"{}\"", redis.address("REDIS"))
}

async fn wait_until_store_is(up: bool, gateway: &Gateway) {
    eventually("/ready to show the store's state", async || gateway.admin("/ready").await.contains("Redis") != up)
        .await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn by_default_messages_are_delivered_and_counted() {
    let (redis, sink, port) = (PrivateServer::start("redis").await, Sink::start().await, free_port());
    redis.kill().await;
    let gateway = gateway(port, &sink, &store(&redis), "").start().await;

    for round in ["down at start", "down later"] {
        wait_until_store_is(false, &gateway).await;
        let before = sink.requests().len();
        for _ in 0..2 {
            assert_eq!(post(port, &alarm("unchecked")).await, Some(200));
        }
        assert_eq!(sink.requests().len(), before + 2);

        redis.restart().await;
        wait_until_store_is(true, &gateway).await;
        assert_dedupes(port, &sink, round).await;
        redis.kill().await;
    }
    gateway.statsd().wait_for("pipe.dedupe.store_errors", &[], 4).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn with_retry_messages_wait_for_redis() {
    let (redis, sink, port) = (PrivateServer::start("redis").await, Sink::start().await, free_port());
    let _gateway = gateway(port, &sink, &store(&redis), "on_store_error = \"retry\"").start().await;
    redis.kill().await;

    let alarm = alarm("patient");
    let mend = async {
        // Time for a gateway that does not wait to show it.
        tokio::time::sleep(Duration::from_secs(2)).await;
        assert!(sink.requests().is_empty());
        redis.restart().await;
    };
    let (first, second, ()) = tokio::join!(post(port, &alarm), post(port, &alarm), mend);
    assert_eq!((first, second, sink.requests().len()), (Some(200), Some(200), 1));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_silent_redis_counts_as_down() {
    let (redis, sink, port) = (PrivateServer::start("redis").await, Sink::start().await, free_port());
    let gateway = gateway(port, &sink, &(store(&redis) + "\ntimeout = \"1s\""), "").start().await;

    let () = command(redis.address("REDIS"), &["CLIENT", "PAUSE", "600000", "ALL"]).await;
    assert_eq!(post(port, &alarm("unchecked")).await, Some(200));
    assert_eq!(sink.requests().len(), 1);
    wait_until_store_is(false, &gateway).await;
}
