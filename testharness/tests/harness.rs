//! The parts of the harness that could make another test pass for the wrong reason.

use std::net::UdpSocket;

use pipe_testharness::{Answer, PrivateServer, Sink, Statsd, TestCa, http_client, run, server, unique};
use serde_json::{Value, json};
use tokio::process::Command;

#[tokio::test]
async fn a_sink_counts_only_what_it_answered_with_success() {
    let sink = Sink::scripted(|request| async move {
        match request.text() {
            "hang" => Answer::hang(),
            "refuse" => Answer::status(503),
            _ => Answer::ok(),
        }
    })
    .await;
    let post = |body: &'static str| http_client().post(sink.url("/")).body(body).send();

    tokio::spawn(post("hang"));
    assert_eq!(post("refuse").await.unwrap().status(), 503);
    assert_eq!(post("take").await.unwrap().status(), 200);

    sink.wait_for(3).await;
    assert_eq!(sink.accepted().iter().map(|request| request.text()).collect::<Vec<_>>(), ["take"]);
}

#[tokio::test]
async fn statsd_sums_a_counter_by_its_whole_name_and_tags() {
    let statsd = Statsd::start();
    let packet = "sent:2|c|#pipe:a,output:x\nsent:3|c|#pipe:a\nsent:7|c|#pipe:ab\nsent.failed:11|c|#pipe:a";
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(packet.as_bytes(), statsd.address()).unwrap();

    assert_eq!(statsd.wait_for("sent", &[], 12).await, 12);
    assert_eq!(statsd.count("sent", &["pipe:a"]), 5);
}

#[tokio::test]
async fn a_certificate_is_trusted_by_its_own_authority_alone() {
    let (ca, other) = (TestCa::generate(), TestCa::generate());
    let cert = ca.server().cert_path;
    let verify = async |ca: &TestCa| {
        let mut openssl = Command::new("openssl");
        run(openssl.args(["verify", "-verify_ip", "127.0.0.1", "-CAfile"]).arg(&ca.cert_path).arg(&cert), "").await
    };

    verify(&ca).await.success();
    assert_ne!(verify(&other).await.code, Some(0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_private_server_dies_when_killed_and_keeps_its_data() {
    let redis = PrivateServer::start("redis").await;
    let call =
        async |args: &[&str]| run(Command::new("redis-cli").args(["-u", redis.address("REDIS")]).args(args), "").await;
    call(&["set", "greeting", "hello"]).await.success();

    redis.kill().await;
    assert_ne!(call(&["ping"]).await.code, Some(0));

    redis.restart().await;
    assert_eq!(call(&["get", "greeting"]).await.success(), "hello\n");
}

#[tokio::test]
#[ignore = "needs Pub/Sub"]
async fn the_pubsub_server_speaks_rest() {
    let (admin, name) = (server("PUBSUB_ADMIN"), unique("rest"));
    let (topic, subscription) = (format!("projects/p/topics/{name}"), format!("projects/p/subscriptions/{name}"));
    let call = async |method: &str, path: &str, body: Value| {
        let request = http_client().request(method.parse().unwrap(), format!("{admin}/v1/{path}"));
        let reply = request.body(body.to_string()).send().await.unwrap().error_for_status().unwrap();
        serde_json::from_slice::<Value>(&reply.bytes().await.unwrap()).unwrap()
    };

    call("PUT", &topic, json!({})).await;
    call("PUT", &subscription, json!({ "topic": topic, "ackDeadlineSeconds": 10 })).await;
    call("POST", &format!("{topic}:publish"), json!({ "messages": [{ "data": "aGk=" }] })).await;

    let pulled = call("POST", &format!("{subscription}:pull"), json!({})).await;
    assert_eq!(pulled["receivedMessages"][0]["message"]["data"], "aGk=");
}
