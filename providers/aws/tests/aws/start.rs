//! What a user sees when the configuration, the credentials or the service are not right.

use pipe_testharness::aws::Service;
use pipe_testharness::conformance::Provider;
use pipe_testharness::{Gateway, Setup, eventually, free_port, server};

use crate::kinesis::Stream;
use crate::proxy::{Fault, Proxy};
use crate::rig::{Switch, from_stdin, into_stdout, keyed};
use crate::sqs::Standard;

async fn logs_at_exit(setup: Setup, status: i32) -> String {
    let mut gateway = setup.spawn();
    let _open = gateway.take_stdin();
    assert_eq!(gateway.wait().await, Some(status));
    gateway.logs()
}

/// An endpoint where nothing listens.
fn nowhere() -> String {
    format!("endpoint = \"http://127.0.0.1:{}\"", free_port())
}

#[tokio::test]
async fn bad_fields_are_errors_at_load() {
    let input = |kind, fields: &str| into_stdout(kind, &format!("{fields}\n{}", nowhere()), "{{ Raw }}");
    let output = |kind, fields: &str| from_stdin(kind, &format!("{fields}\n{}", nowhere()), "");
    let cases = [
        (input("sqs", "queue = \"two words\""), "must be a name or a URL"),
        (input("sqs", "queue = \"{{ Key }}\""), "without placeholders"),
        (input("sqs", "queue = \"q\"\nvisibility_timeout = \"13h\""), "from 1s to 12h"),
        (output("sqs", "queue = \"http://{{ Key }}/1/q\""), "may not choose the host"),
        (output("sqs", "queue = \"http://127.0.0.1{{ Key }}/1/q\""), "may not choose the host"),
        (output("sqs", "queue = \"{{ Key }}://127.0.0.1/1/q\""), "may not choose the host"),
        (output("sqs", "queue = \"q.fifo\"\ndelay = \"1s\""), "takes no `delay`"),
        (output("sqs", "queue = \"q\"\ndelay = \"16m\""), "at most 15m"),
        (input("kinesis", "stream = \"a/b\""), "must be an ARN"),
        (input("kinesis", "stream = \"s\"\nlease_time = \"5s\""), "without `lease_table`"),
        (from_stdin("kinesis", "stream = \"s\"\nendpoint = \"localhost:4566\"", ""), "must be a URL"),
    ];
    for (config, expected) in cases {
        let logs = logs_at_exit(Gateway::with(&config), 2).await;
        assert!(logs.contains(expected), "{config}\n{logs}");
    }
}

#[tokio::test]
async fn missing_credentials_say_what_to_set() {
    let config = into_stdout("sqs", &format!("queue = \"jobs\"\n{}", nowhere()), "{{ Raw }}");
    let setup = Gateway::with(config).env("AWS_ACCESS_KEY_ID", "").env("AWS_SECRET_ACCESS_KEY", "");
    let logs = logs_at_exit(setup, 1).await;
    assert!(logs.contains("found no AWS credentials; set AWS_ACCESS_KEY_ID"), "{logs}");
}

#[tokio::test]
#[ignore = "needs SQS and Kinesis"]
async fn a_missing_queue_or_stream_fails_the_run_and_is_named_unless_it_is_secret() {
    for (kind, field, endpoint) in [("sqs", "queue", server("SQS")), ("kinesis", "stream", server("KINESIS"))] {
        let fields = |name| format!("{field} = {name}\nendpoint = \"{endpoint}\"");
        let logs = logs_at_exit(Gateway::with(into_stdout(kind, &fields("\"absent\""), "{{ Raw }}")), 1).await;
        assert!(logs.contains(&format!("the {field} `absent` does not exist")), "{logs}");

        let output = Gateway::with(from_stdin(kind, &fields("env(\"NAME\")"), "")).env("NAME", "hush-hush");
        let logs = logs_at_exit(output, 1).await;
        assert!(logs.contains("does not exist") && !logs.contains("hush-hush"), "{logs}");
    }
}

async fn outlives_an_outage<P: Provider>(source: &P, service: Service) {
    let (up, is_up) = Switch::pair();
    let direct = service.url.clone();
    let proxy = Proxy::start(service, move |_| if is_up.is_on() { Fault::None } else { Fault::Refuse(503, "Down") });
    let proxy = proxy.await;
    let mut gateway =
        Gateway::with(into_stdout(P::TYPE, &source.input().replace(&direct, &proxy.url()), "{{ Raw }}")).spawn();
    gateway.wait_for_log("cannot look up").await;
    assert!(!gateway.is_ready().await);
    up.set(true);
    gateway.wait_until_ready().await;

    up.set(false);
    eventually("the outage to show", async || gateway.admin("/ready").await.contains("Down")).await;
    up.set(true);
    eventually("the outage to clear", async || !gateway.admin("/ready").await.contains("Down")).await;
    source.publish(&[keyed("key", "hello")]).await;
    assert_eq!(gateway.wait_for_lines(1).await, ["hello"]);
}

#[tokio::test]
#[ignore = "needs SQS and Kinesis"]
async fn an_outage_at_the_start_or_later_is_waited_out() {
    let (queue, stream) = (Standard::create().await, Stream::create().await);
    tokio::join!(outlives_an_outage(&queue, Service::sqs()), outlives_an_outage(&stream, Service::kinesis()));
}
