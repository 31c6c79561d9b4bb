//! Kafka input and output for pipe, on librdkafka.

mod cluster;
mod health;
mod input;
mod native;
mod output;
mod properties;
mod threads;
mod topic;

pub fn register(registry: &mut pipe_api::Registry) {
    registry.input("kafka", input::KafkaInput::declare);
    registry.output("kafka", output::KafkaOutput::declare);
}
