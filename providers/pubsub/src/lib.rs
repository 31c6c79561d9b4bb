//! Google Pub/Sub for pipe.

mod delays;
mod input;
mod output;
mod service;
mod stream;

pub fn register(registry: &mut pipe_api::Registry) {
    registry.input("pubsub", input::SubscriptionSpec::configure);
    registry.output("pubsub", output::TopicSpec::configure);
}

/// The attribute that marks a Kafka tombstone, since Pub/Sub has no null body.
const TOMBSTONE: &str = "pipe-tombstone";
