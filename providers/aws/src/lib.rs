//! SQS and Kinesis inputs and outputs for pipe.

mod batch;
mod connection;
mod expiry;
mod failure;
mod kinesis;
mod sqs;

pub use kinesis::aggregate::{UserRecord, split_aggregate};

pub fn register(registry: &mut pipe_api::Registry) {
    registry.input("sqs", sqs::input::Spec::configure);
    registry.output("sqs", sqs::output::Spec::configure);
    registry.input("kinesis", kinesis::input::Spec::configure);
    registry.output("kinesis", kinesis::output::Spec::configure);
}
