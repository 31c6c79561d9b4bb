//! A real Prometheus scrapes a gateway on which everything is going wrong.

use std::fs;

use futures_util::{StreamExt, stream};
use pipe_testharness::{
    Answer, Gateway, Process, Sink, eventually, free_port, http_client, isolated, program, repository, run, server,
    unique,
};
use reqwest::Url;
use serde_json::Value;

use crate::shop::admin_address;

/// More than the alerts' thresholds.
const BACKLOG: usize = 1100;

const CONFIG: &str = r#"
input "timer" "clock" { every = "100ms" }
input "file" "lines" { path = "lines.txt" }
input "file" "cramped" {
  path              = "lines.txt"
  max_in_flight     = 64
  max_waiting_bytes = "10KB"
}
input "http" "webhook" {
  port          = env("PORT")
  max_in_flight = 32
  spool {}
}
input "nats_queue" "queued" {
  server        = env("NATS")
  queue         = env("QUEUE")
  max_in_flight = 1
}
output "nats_queue" "queue" {
  server = env("NATS")
  queue  = env("QUEUE")
}
output "http" "down" { url = env("DOWN") }
output "http" "slow" { url = env("SLOW") }
output "http" "tenants" {
  url = env("DOWN")
  isolate { by = "{{ Meta.line % 2 }}" }
}
output "discard" "nowhere" {}

pipe "fill" {
  input = "lines"
  action { output = "queue" }
}
pipe "lagging" {
  input = "queued"
  action { output = "slow" }
}
pipe "spooling" {
  input = "webhook"
  action { output = "down" }
}
pipe "waiting" {
  input    = "cramped"
  order_by = false
  action { output = "tenants" }
}
pipe "holding" {
  input = "lines"
  when  = "Meta.line == 1"
  retry { attempts = 1 }
  action { output = "down" }
}
pipe "failing" {
  input = "clock"
  action { output = "down" }
}
pipe "a \"quoted\" name" {
  input = "clock"
  action { output = "down" }
  on_fail { output = "nowhere" }
}"#;

fn deployed(name: &str) -> String {
    fs::read_to_string(repository().join("deploy").join(name)).unwrap()
}

fn queries() -> Vec<String> {
    let (rules, dashboard) = (deployed("prometheus/alerts.yml"), deployed("grafana/dashboard.json"));
    let alerts: Vec<_> = rules.lines().filter_map(|line| line.trim().strip_prefix("expr: ")).collect();
    assert_eq!(alerts.len(), rules.matches("- alert:").count());
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let all = targets.map(|target| target["expr"].as_str().unwrap()).chain(alerts);
    all.map(|query| query.replace("$__rate_interval", "1m").replace("$pipe", ".*")).collect()
}

async fn has_data(port: u16, query: &str) -> bool {
    let url = Url::parse_with_params(&format!("http://127.0.0.1:{port}/api/v1/query"), [("query", query)]).unwrap();
    let Ok(response) = http_client().get(url).send().await else { return false };
    let answer: Value = serde_json::from_str(&response.text().await.unwrap()).unwrap_or_default();
    assert_ne!(answer["errorType"], "bad_data", "{query}: {answer}");
    answer["data"]["result"].as_array().is_some_and(|series| series.iter().any(|one| one["value"][1] != "NaN"))
}

#[tokio::test]
#[ignore = "needs NATS and Prometheus"]
async fn every_panel_has_data_and_every_alert_holds() {
    let slow = Sink::scripted(async |_| Answer::ok().after(std::time::Duration::from_secs(2))).await;
    let (webhook, nobody, port) = (free_port(), free_port(), free_port());
    let gateway = Gateway::with(CONFIG)
        .file("lines.txt", "{}\n".repeat(2 * BACKLOG))
        .env("PORT", webhook.to_string())
        .env("NATS", server("NATS"))
        .env("QUEUE", unique("lagging"))
        .env("DOWN", format!("http://127.0.0.1:{nobody}/"))
        .env("SLOW", slow.url("/"))
        .start()
        .await;
    let client = http_client();
    let post = |_| client.post(format!("http://127.0.0.1:{webhook}/")).body("{}").send();
    stream::iter(0..BACKLOG).map(post).buffer_unordered(16).for_each(async |sent| drop(sent.unwrap())).await;

    let targets = format!("['{}', '127.0.0.1:{nobody}']", admin_address(&gateway));
    let job = format!("{{job_name: pipe, scrape_interval: 2s, static_configs: [{{targets: {targets}}}]}}");
    gateway.write("prometheus.yml", format!("scrape_configs: [{job}]"));
    let mut prometheus = isolated(program("prometheus"));
    prometheus.current_dir(gateway.path("")).arg(format!("--web.listen-address=127.0.0.1:{port}"));
    prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=samples"]);
    let _prometheus = Process::spawn(prometheus);
    eventually("the first scrape", async || has_data(port, "pipe_reloads_total").await).await;
    gateway.reload("not a configuration");

    for query in queries() {
        eventually(&query, async || has_data(port, &query).await).await;
    }
    run(isolated(program("promtool")).args(["check", "metrics"]), gateway.admin("/metrics").await).await.success();
}

#[tokio::test]
#[ignore = "needs Prometheus"]
async fn promtool_accepts_the_configuration_and_its_rules() {
    let config = repository().join("deploy/prometheus/prometheus.yml");
    let report = run(isolated(program("promtool")).args(["check", "config"]).arg(config), "").await.success();
    assert!(report.contains("rules found"), "{report}");
}
