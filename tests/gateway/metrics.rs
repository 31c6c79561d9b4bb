use pipe_testharness::{Answer, Gateway, Sink, eventually};

use crate::support::{output, pipe};

#[tokio::test]
async fn statsd_gets_exact_counts_under_the_go_pipes_names() {
    let sink =
        Sink::scripted(|request| async move { Answer::status(if request.text() == "bad" { 400 } else { 200 }) }).await;
    let stages = r#"
        expiration = "1h"
        timestamp  = "{{ JSON.at | default(9999999999) }}"
        action {
          output   = "api"
          template = "{{ JSON.kind }}"
        }
        on_success { output = "out" }
        on_fail { output = "out" }"#;
    let mut gateway =
        Gateway::start("input \"stdin\" \"in\" {}\n".to_owned() + &output("api", &sink) + &pipe(stages)).await;
    let lines = "{\"kind\":\"good\"}\n".repeat(300) + &"{\"kind\":\"bad\"}\n".repeat(3) + "{}\n{}\n{\"at\":1}\n";
    gateway.write_stdin(lines).await;
    assert_eq!(gateway.wait().await, Some(0));

    let counts: [(&str, &[&str], u64); 12] = [
        ("input.received", &["input:in"], 306),
        ("handler.message.expired", &["pipe:p"], 1),
        ("handler.message.action.publish", &["pipe:p"], 303),
        ("handler.message.action.publish.success", &["pipe:p"], 300),
        ("handler.message.action.publish.failed", &["pipe:p"], 3),
        ("handler.message.success.publish.called", &["pipe:p", "output:out"], 300),
        ("handler.message.success.publish.success", &["pipe:p", "output:out"], 300),
        ("handler.message.fail.publish.success", &["pipe:p", "output:out"], 5),
        ("handler.message.template.failed", &["output:api"], 2),
        ("provider.publish.call", &["provider:api", "type:http"], 303),
        ("provider.connection.created", &["provider:api", "type:http"], 1),
        ("provider.subscription.created", &["provider:in", "type:stdin"], 1),
    ];
    for (name, tags, count) in counts {
        assert_eq!(gateway.statsd().wait_for(&format!("pipe.{name}"), tags, count).await, count, "{name}");
    }
    for (timer, count) in [("pipe.handler.message.called:", 306.0), ("pipe.template.process.called:", 305.0)] {
        let weight = |line: &String| {
            line.split('|')
                .find_map(|part| part.strip_prefix('@'))
                .map_or(1.0, |rate| 1.0 / rate.parse::<f64>().unwrap())
        };
        let total = || {
            gateway
                .statsd()
                .lines()
                .iter()
                .filter(|line| line.starts_with(timer) && line.contains("|ms"))
                .map(weight)
                .sum::<f64>()
        };
        eventually("timer samples that stand for every message", async || total().round() == count).await;
    }
}
