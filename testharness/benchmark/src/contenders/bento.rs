//! Bento's configuration. It acknowledges after delivery by itself; these settings widen its windows and batch for it.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::Job;
use crate::places::Address;
use crate::work::FILTER;

const SUMMARY: &str =
    r#"{"text": "order " + this.id.string() + " for " + this.customer.name, "total": this.total, "items": this.items}"#;

pub fn config(job: &Job) -> Result<Value> {
    let mapping = if job.row.work.is(&FILTER) {
        format!("root = if this.total > 10 {{ {SUMMARY} }} else {{ deleted() }}")
    } else {
        format!("root = {SUMMARY}")
    };
    Ok(json!({
        "http": { "address": format!("127.0.0.1:{}", job.admin_port) },
        "logger": { "level": "WARN" },
        "input": input(job)?,
        "pipeline": { "processors": [{ "mapping": mapping }] },
        "output": output(job)?,
    }))
}

fn input(job: &Job) -> Result<Value> {
    Ok(match &job.from {
        Address::Http { port } => json!({ "http_server": {
            "address": format!("127.0.0.1:{port}"),
            "path": "/in/0",
            "timeout": "30s",
        }}),
        // A push consumer of its own: on a pull consumer it fetches one message at a time.
        Address::JetStream { server, stream } => json!({ "nats_jetstream": {
            "urls": [server],
            "subject": stream,
            "durable": job.name,
            "deliver": "all",
            "max_ack_pending": 4096,
        }}),
        Address::Kafka { brokers, topic } => {
            let mut kafka = json!({
                "seed_brokers": [brokers],
                "topics": [topic],
                "consumer_group": job.name,
                "checkpoint_limit": 10_000,
            });
            // Its HTTP output sends a batch's messages one after another, so only Kafka gains from batches.
            if matches!(job.to, Address::Kafka { .. }) {
                kafka["batching"] = json!({ "count": 500, "period": "10ms" });
            }
            json!({ "kafka_franz": kafka })
        }
        Address::Stdio(_) => json!({ "stdin": {} }),
        _ => bail!("Bento has no settings here for this source"),
    })
}

fn output(job: &Job) -> Result<Value> {
    Ok(match &job.to {
        Address::Http { port } => json!({ "http_client": {
            "url": format!("http://127.0.0.1:{port}/out"),
            "headers": { "Content-Type": "application/json" },
            "max_in_flight": 64,
        }}),
        Address::JetStream { server, stream } => {
            json!({ "nats_jetstream": { "urls": [server], "subject": stream, "max_in_flight": 1024 } })
        }
        Address::Kafka { brokers, topic } => json!({ "kafka_franz": {
            "seed_brokers": [brokers],
            "topic": topic,
            "key": r#"${! @kafka_key | "" }"#,
            "compression": "none",
            "max_in_flight": 64,
        }}),
        Address::Stdio(_) => json!({ "stdout": {} }),
        _ => bail!("Bento has no settings here for this destination"),
    })
}
