use futures_util::future::join_all;
use pipe_testharness::{Answer, Gateway, Sink};
use serde_json::json;

use crate::support::*;

/// Sends only when it has three messages.
fn of_three(format: &str) -> String {
    format!("batch {{\nsize = 3\nwait = \"10m\"\nformat = \"{format}\"\n}}")
}

async fn send_all(relay: &Relay, bodies: &[&'static str]) -> Vec<u16> {
    join_all(bodies.iter().map(|body| relay.send(*body))).await
}

fn numbers(request: &pipe_testharness::Request) -> Vec<u64> {
    serde_json::from_slice(&request.body).unwrap()
}

fn sorted_numbers(request: &pipe_testharness::Request) -> Vec<u64> {
    let mut numbers = numbers(request);
    numbers.sort_unstable();
    numbers
}

#[tokio::test]
async fn messages_are_joined_by_destination() {
    let sink = Sink::start().await;
    let relay = output(&of_three("json_array")).start(&sink.url("/{{ JSON % 2 }}")).await;
    assert_eq!(send_all(&relay, &["1", "2", " 3\n", "4", "5", "6"]).await, [200; 6]);

    let mut sent: Vec<_> = sink.requests().iter().map(|sent| (sent.path.clone(), sorted_numbers(sent))).collect();
    sent.sort();
    assert_eq!(sent, [("/0".into(), vec![2, 4, 6]), ("/1".into(), vec![1, 3, 5])]);
    assert_eq!(sink.requests()[0].header("content-type"), Some("application/json"));
    assert_ne!(sink.requests()[0].header("idempotency-key"), sink.requests()[1].header("idempotency-key"));
}

#[tokio::test]
async fn each_message_takes_one_line() {
    let (relay, sink) = output(&of_three("lines")).with_sink().await;
    assert_eq!(send_all(&relay, &["{\n  \"a\": 1.50\n}\n", "plain\r\n", "two\nlines"]).await, [200; 3]);

    let sent = &sink.requests()[0];
    let mut lines: Vec<_> = sent.text().split_inclusive('\n').collect();
    lines.sort_unstable();
    assert_eq!(lines, ["\"two\\nlines\"\n", "plain\n", "{\"a\":1.50}\n"]);
    assert_eq!(sent.header("content-type"), Some("application/x-ndjson"));
}

#[tokio::test]
async fn a_message_that_is_not_json_fails_alone() {
    let (relay, sink) = output(&of_three("json_array")).with_sink().await;
    assert_eq!(send_all(&relay, &["1", "2, 3", "4"]).await, [200, 502, 200]);
    assert_eq!(sorted_numbers(&sink.requests()[0]), [1, 4]);
}

#[tokio::test]
async fn the_reply_is_the_verdict_of_all() {
    let sink =
        Sink::scripted(|request| async move { Answer::status(if request.index == 0 { 503 } else { 400 }) }).await;
    let relay = output(&of_three("json_array")).start(&sink.url("/")).await;
    assert_eq!(send_all(&relay, &["1", "2", "3"]).await, [502; 3]);

    let [first, retry, ..] = &sink.requests()[..] else { panic!("the batch should be sent again") };
    assert_eq!(sorted_numbers(retry), [1, 2, 3]);
    assert_eq!(first.body, retry.body);
    assert_eq!(first.header("idempotency-key"), retry.header("idempotency-key"));
}

#[tokio::test]
async fn a_batch_that_does_not_fill_goes_after_its_wait() {
    let (relay, sink) =
        output("batch { wait = \"50ms\" }\nheaders = { Content-Type = \"application/x-own\" }").with_sink().await;
    assert_eq!(relay.send(r#"{"a": 1}"#).await, 200);
    assert_eq!(sink.requests()[0].json(), json!([{"a": 1}]));
    assert_eq!(sink.requests()[0].header("content-type"), Some("application/x-own"));
}

#[tokio::test]
async fn an_ordered_input_fills_batches_in_order() {
    let sink = Sink::start().await;
    let mut gateway = Gateway::start(format!(
        "input \"stdin\" \"lines\" {{}}\noutput \"http\" \"api\" {{\nurl = \"{}\"\n{}\n}}\n\
         pipe \"copy\" {{\ninput = \"lines\"\naction {{ output = \"api\" }}\n}}",
        sink.url("/"),
        of_three("json_array"),
    ))
    .await;
    gateway.write_stdin("1\n2\n3\n4\n5\n6\n").await;
    assert_eq!(gateway.wait().await, Some(0));
    assert_eq!(sink.requests().iter().map(|sent| sent.text()).collect::<Vec<_>>(), ["[1,2,3]", "[4,5,6]"]);
}

/// Sends `0..50` under five order keys as one batch. Gives the numbers that failed, once the rest have arrived in order.
async fn failures_among_fifty(sink: &Sink) -> Vec<u64> {
    let mut gateway = Gateway::start(format!(
        r#"
        input "stdin" "lines" {{}}
        output "stdout" "failures" {{}}
        output "http" "api" {{
          url = "{}"
          batch {{
            size = 50
            wait = "1s"
          }}
        }}
        pipe "copy" {{
          input    = "lines"
          order_by = "{{{{ JSON % 5 }}}}"
          action {{ output = "api" }}
          on_fail {{
            output   = "failures"
            template = "{{{{ Raw }}}}"
          }}
        }}"#,
        sink.url("/")
    ))
    .await;
    gateway.write_stdin(String::from_iter((0..50).map(|number| format!("{number}\n")))).await;
    assert_eq!(gateway.wait().await, Some(0));

    let failed = Vec::from_iter(gateway.stdout().lines().map(|line| line.parse().unwrap()));
    let arrived = Vec::from_iter(sink.accepted().iter().flat_map(numbers));
    for key in 0..5 {
        let expected = Vec::from_iter((key..50).step_by(5).filter(|number| !failed.contains(number)));
        assert_eq!(Vec::from_iter(arrived.iter().copied().filter(|number| number % 5 == key)), expected);
    }
    failed
}

#[tokio::test]
async fn only_the_message_that_spoils_a_batch_fails() {
    let sink =
        Sink::scripted(
            |request| async move { Answer::status(if numbers(&request).contains(&17) { 400 } else { 200 }) },
        );
    assert_eq!(failures_among_fifty(&sink.await).await, [17]);
}

#[tokio::test]
async fn a_batch_that_is_too_large_arrives_in_parts() {
    let sink = Sink::scripted(|request| async move { Answer::status(if request.body.len() > 30 { 413 } else { 200 }) });
    let sink = sink.await;
    assert_eq!(failures_among_fifty(&sink).await, [0; 0]);
    assert!(sink.requests().len() > sink.accepted().len(), "no batch was too large");
}
