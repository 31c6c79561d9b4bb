//! SQS against moto, Kinesis against kinesis-local and leases against dynalite, through the built binary.

mod boto3;
mod examples;
mod kinesis;
mod proxy;
mod rig;
mod sqs;
mod start;
