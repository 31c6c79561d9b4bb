//! Vector's configuration, with end-to-end acknowledgements and no setting left to hold it back.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::Job;
use crate::places::Address;
use crate::work::FILTER;

pub fn config(job: &Job) -> Result<Value> {
    let mut sink = sink(job)?;
    sink["inputs"] = json!(["reshape"]);
    sink["encoding"] = json!({ "codec": "json" });
    sink["buffer"] = json!({ "type": "memory", "max_events": 10_000 });

    // Dropping on error spares a copy of each event, which Vector otherwise keeps in order to pass it on unchanged.
    let reshape = json!({ "type": "remap", "inputs": ["in"], "drop_on_error": true, "source": program(&job.from) });
    let mut transforms = json!({ "reshape": reshape });
    if job.row.work.is(&FILTER) {
        transforms["large"] = json!({ "type": "filter", "inputs": ["in"], "condition": "(.total > 10) ?? false" });
        transforms["reshape"]["inputs"] = json!(["large"]);
    }
    Ok(json!({
        "data_dir": job.folder,
        "acknowledgements": { "enabled": true },
        "sources": { "in": source(job)? },
        "transforms": transforms,
        "sinks": { "out": sink },
    }))
}

/// JSON is parsed by the source for HTTP and standard input, and by the program for brokers.
fn program(from: &Address) -> String {
    let (start, order) = match from {
        Address::Kafka { .. } => ("%key = .message_key; order = parse_json!(.message);", "order"),
        Address::JetStream { .. } => ("order = parse_json!(.message);", "order"),
        _ => ("", ""),
    };
    let text = format!(r#""order " + to_string!({order}.id) + " for " + string!({order}.customer.name)"#);
    format!(r#"{start} . = {{"text": {text}, "total": {order}.total, "items": {order}.items}}"#)
}

/// An empty `*_key` turns off a field of metadata that the program would throw away.
fn source(job: &Job) -> Result<Value> {
    Ok(match &job.from {
        Address::Http { port } => json!({
            "type": "http_server",
            "address": format!("127.0.0.1:{port}"),
            "path": "/in/0",
            "path_key": "",
            "framing": { "method": "bytes" },
            "decoding": { "codec": "json" },
        }),
        Address::JetStream { server, stream } => json!({
            "type": "nats",
            "url": server,
            "connection_name": "in",
            "subject": stream,
            "subject_key_field": "",
            "jetstream": { "stream": stream, "consumer": job.name, "batch_config": { "batch": 1000 } },
        }),
        Address::Kafka { brokers, topic } => json!({
            "type": "kafka",
            "bootstrap_servers": brokers,
            "topics": [topic],
            "group_id": job.name,
            "auto_offset_reset": "earliest",
            "topic_key": "", "partition_key": "", "offset_key": "", "headers_key": "",
            // By default it pauses for a second whenever its queue has been full.
            "librdkafka_options": { "fetch.queue.backoff.ms": "10" },
        }),
        Address::Stdio(_) => json!({ "type": "stdin", "host_key": "", "decoding": { "codec": "json" } }),
        _ => bail!("Vector has no settings here for this source"),
    })
}

/// Concurrency is fixed, since by default it starts at one.
fn sink(job: &Job) -> Result<Value> {
    Ok(match &job.to {
        // One bare object in each request, sent without waiting for a batch.
        Address::Http { port } => json!({
            "type": "http",
            "uri": format!("http://127.0.0.1:{port}/out"),
            "framing": { "method": "bytes" },
            "batch": { "max_events": 1, "timeout_secs": 0.001 },
            "request": { "concurrency": 256, "headers": { "Content-Type": "application/json" } },
        }),
        Address::JetStream { server, stream } => json!({
            "type": "nats",
            "url": server,
            "subject": stream,
            "jetstream": { "enabled": true },
            "request": { "concurrency": 1024 },
        }),
        Address::Kafka { brokers, topic } => json!({
            "type": "kafka",
            "bootstrap_servers": brokers,
            "topic": topic,
            "key_field": "%key",
            "librdkafka_options": {
                "enable.idempotence": "true",
                "socket.nagle.disable": "true",
                "queue.buffering.max.ms": if matches!(job.from, Address::Http { .. }) { "1" } else { "5" },
            },
        }),
        Address::Stdio(_) => json!({ "type": "console" }),
        _ => bail!("Vector has no settings here for this destination"),
    })
}
