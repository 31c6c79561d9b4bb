//! pipe's configuration: addresses and the work, with every other setting at its default.

use serde_json::Value;

use super::Job;
use crate::places::Address;
use crate::rows::Order;

pub fn config(job: &Job) -> String {
    let mut blocks = vec![format!("locals {{ run = \"{}\" }}", job.name), output(&job.to)];
    if let Address::Http { port } = job.to {
        let url = format!("http://127.0.0.1:{port}/accounts/{{{{ JSON.customer.id }}}}");
        blocks.push(format!("output \"http\" \"accounts\" {{ url = \"{url}\" }}"));
    }
    if let Some(url) = &job.redis {
        blocks.push(format!("store \"redis\" \"redis\" {{ url = \"{url}\" }}"));
    }
    for index in 0..job.row.pipes {
        blocks.extend([input(job, index), pipe(job, index)]);
    }
    blocks.join("\n") + "\n"
}

fn pipe(job: &Job, index: usize) -> String {
    let order = match job.row.order {
        Order::OfSource => "",
        Order::ByKey => r#"order_by = "{{ JSON.customer.id }}""#,
        Order::ById => r#"order_by = "{{ JSON.id }}""#,
        Order::Off => "order_by = false",
    };
    let (stages, action) = (job.row.work.stages, job.row.work.action);
    format!(
        r#"pipe "pipe-{index}" {{
          input = "in-{index}"
          {order}
          {stages}
          action {{
            output = "out"
            {action}
          }}
        }}"#
    )
}

fn input(job: &Job, index: usize) -> String {
    let (kind, fields) = match &job.from {
        Address::Http { port } => ("http", fields(&[("port", &port.to_string()), ("path", &format!("/in/{index}"))])),
        Address::Stdio(_) => ("stdin", String::new()),
        from @ Address::Kafka { .. } => with(shared(from), "group", &job.name),
        from @ Address::JetStream { .. } => with(shared(from), "durable", &job.name),
        from @ Address::PubSub { name, .. } => with(shared(from), "subscription", name),
        from => shared(from),
    };
    let spool = if job.row.spool { "spool {}\n" } else { "" };
    format!("input \"{kind}\" \"in-{index}\" {{\n{fields}{spool}}}")
}

fn output(to: &Address) -> String {
    let (kind, fields) = match to {
        Address::PubSub { name, .. } => with(shared(to), "topic", name),
        _ => shared(to),
    };
    format!("output \"{kind}\" \"out\" {{\n{fields}}}")
}

/// The type of an output, and the fields that it has in common with the input.
fn shared(address: &Address) -> (&'static str, String) {
    match address {
        Address::Http { port } => ("http", fields(&[("url", &format!("http://127.0.0.1:{port}/out"))])),
        Address::JetStream { server, stream } => ("nats_queue", fields(&[("server", server), ("queue", stream)])),
        Address::Kafka { brokers, topic } => ("kafka", fields(&[("brokers", brokers), ("topic", topic)])),
        Address::Sqs { endpoint, queue } => ("sqs", fields(&[("endpoint", endpoint), ("queue", queue)])),
        Address::Kinesis { endpoint, stream } => ("kinesis", fields(&[("endpoint", endpoint), ("stream", stream)])),
        Address::PubSub { endpoint, .. } => ("pubsub", fields(&[("endpoint", endpoint), ("project", "bench")])),
        Address::File(path) => ("file", fields(&[("path", &path.to_string_lossy())])),
        Address::Stdio(_) => ("stdout", String::new()),
    }
}

fn with((kind, others): (&'static str, String), name: &str, value: &str) -> (&'static str, String) {
    (kind, others + &fields(&[(name, value)]))
}

fn fields(fields: &[(&str, &str)]) -> String {
    fields.iter().map(|&(name, value)| format!("{name} = {}\n", Value::from(value))).collect()
}
