//! The configurations that the scenarios run, and their waits.

use std::collections::BTreeSet;

use super::record::Numbered;
use super::{Capabilities, Provider, Record};
use crate::{Gateway, Sink, eventually};

pub const WINDOW: usize = 50;

pub fn input_block<P: Provider>(source: &P) -> String {
    format!("input \"{}\" \"source\" {{\n{}\nmax_in_flight = {WINDOW}\n}}\n", P::TYPE, source.input())
}

pub fn output_block<P: Provider>(destination: &P) -> String {
    format!("output \"{}\" \"destination\" {{\n{}\n}}\n", P::TYPE, destination.output())
}

fn pipe_block(fields: &str) -> String {
    format!("pipe \"copy\" {{\ninput = \"source\"\n{fields}\naction {{ output = \"destination\" }}\n}}\n")
}

/// A source with keys of its own must keep them in order without being told.
pub fn order_by_key(capabilities: Capabilities) -> &'static str {
    if capabilities.has_keys() { "" } else { r#"order_by = "{{ JSON.key }}""# }
}

/// A gateway that sends the source to a sink.
pub async fn into_sink(source: &impl Provider, sink: &Sink, pipe_fields: &str) -> Gateway {
    let output = format!("output \"http\" \"destination\" {{\nurl = \"{}\"\ntimeout = \"5m\"\n}}\n", sink.url("/"));
    Gateway::start(input_block(source) + &output + &pipe_block(pipe_fields)).await
}

/// Sends records through the provider's input and then its output, and gives what came out.
pub async fn relay<P: Provider>(records: &[Record], pipe_fields: &str) -> Vec<Record> {
    let (source, mut destination) = (P::create().await, P::create().await);
    let config = input_block(&source) + &output_block(&destination) + &pipe_block(pipe_fields);
    let mut gateway = Gateway::start(config).await;
    source.publish(records).await;
    let arrived = consume_all(&mut destination, records).await;
    assert_eq!(gateway.stop().await, Some(0), "the gateway did not stop cleanly");
    arrived
}

/// Consumes until each expected body has come. Any other body fails the test.
pub async fn consume_all(destination: &mut impl Provider, expected: &[Record]) -> Vec<Record> {
    let sent: BTreeSet<_> = expected.iter().map(|record| &record.body).collect();
    let mut missing = sent.clone();
    let mut arrived = Vec::new();
    eventually(&format!("{} messages at the destination", sent.len()), async || {
        for record in destination.consume().await {
            let start = record.body.slice(..record.body.len().min(200));
            assert!(sent.contains(&record.body), "a body was changed on the way; it now starts {start:?}");
            missing.remove(&record.body);
            arrived.push(record);
        }
        missing.is_empty()
    })
    .await;
    arrived
}

pub fn accepted_numbers(sink: &Sink) -> BTreeSet<usize> {
    sink.accepted().iter().map(|request| Numbered::parse(&request.body).n).collect()
}

/// Waits until the sink has accepted each of the messages `0..count`.
pub async fn all_accepted(sink: &Sink, count: usize) {
    let what = format!("all {count} messages at the sink");
    eventually(&what, async || accepted_numbers(sink).into_iter().eq(0..count)).await;
}
