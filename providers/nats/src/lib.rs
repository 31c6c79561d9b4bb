//! NATS for pipe: `nats_queue` on JetStream, and `nats` on plain subjects.

mod connection;
mod inbox;
mod jetstream;
mod plain;
mod subject;
mod wire;

use std::sync::Arc;

use pipe_api::Registry;

pub fn register(registry: &mut Registry) {
    let streams = Arc::new(jetstream::Streams::default());
    let for_inputs = streams.clone();
    registry.input("nats_queue", move |fields| jetstream::QueueInputSpec::configure(fields, &for_inputs));
    registry.output("nats_queue", move |fields| jetstream::QueueOutputSpec::configure(fields, &streams));
    registry.input("nats", plain::SubjectInputSpec::configure);
    registry.output("nats", plain::SubjectOutputSpec::configure);
}
