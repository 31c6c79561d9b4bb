use pipe_testharness::{Answer, Gateway, Sink, eventually, http_client, within};

use crate::support::{Caller, assert_contains, output, pipe};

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

/// An input, a pipe, a dedupe prefix and an output, all called `name`.
fn all_called(name: &str, caller: &Caller, sink: &Sink) -> String {
    let (port, output) = (caller.port, output(name, sink));
    format!(
        r#"{output}
        input "http" "{name}" {{ port = {port} }}
        pipe "{name}" {{
          input = "{name}"
          dedupe {{ key = "{{{{ Raw }}}}" }}
          action {{ output = "{name}" }}
        }}"#
    )
}

async fn reload(gateway: &Gateway, config: String) {
    let applied = async || gateway.metric("pipe_reloads_total", &[("result", "applied")]).await;
    let before = applied().await;
    gateway.reload(config);
    eventually("the reload", async || applied().await > before).await;
}

#[tokio::test]
async fn series_go_with_their_names_and_start_afresh_when_those_come_back() {
    let (caller, sink) = (Caller::new(), Sink::start().await);
    let gateway = Gateway::start(all_called("before", &caller, &sink)).await;
    for body in ["a", "b", "c"] {
        assert_eq!(caller.post(body).await.0, 200);
    }

    reload(&gateway, all_called("after", &caller, &sink)).await;
    let page = gateway.admin("/metrics").await;
    assert!(!page.contains("\"before\""), "{page}");
    for tag in ["input", "pipe", "output", "provider"] {
        assert_contains(&page, &format!("{tag}=\"after\""));
    }
    assert_eq!(gateway.statsd().wait_for("pipe.input.received", &["input:before"], 3).await, 3);

    reload(&gateway, all_called("before", &caller, &sink)).await;
    assert_eq!(caller.post("d").await.0, 200);
    assert_eq!(gateway.metric("pipe_input_received_total", &[("input", "before")]).await, 1.0);
    assert_eq!(gateway.statsd().wait_for("pipe.input.received", &["input:before"], 4).await, 4);
}

#[tokio::test]
async fn a_removed_input_that_still_drains_ends_at_zero_in_statsd() {
    let (caller, sink) = (Caller::new(), Sink::scripted(|_| async { Answer::hang() }).await);
    let gateway = Gateway::start(all_called("before", &caller, &sink)).await;
    tokio::spawn(caller.request("a").send());
    let level = || gateway.statsd().values("pipe.input.in_flight", &["input:before"]).pop();
    eventually("the message to be in flight", async || level() == Some(1.0)).await;

    reload(&gateway, all_called("after", &Caller::new(), &sink)).await;
    eventually("the gauge to end", async || level() == Some(0.0)).await;
    let page = gateway.admin("/metrics").await;
    assert!(!page.contains("\"before\""), "{page}");
}

#[tokio::test]
async fn the_tap_of_a_pipe_that_has_gone_ends() {
    let (caller, sink) = (Caller::new(), Sink::start().await);
    let gateway = Gateway::start(all_called("before", &caller, &sink)).await;
    let tap = http_client().get(gateway.admin_url("/tap/before")).send().await.unwrap();
    assert_eq!(tap.status(), 200);
    reload(&gateway, all_called("after", &caller, &sink)).await;
    assert_eq!(within("the tap to end", tap.text()).await.unwrap().trim(), "");
}
