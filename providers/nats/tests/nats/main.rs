//! Drives the gateway against real NATS servers.

mod configuration;
mod conformance;
mod examples;
mod main_path;
mod plain;
mod queue;
mod recovery;
mod security;
mod streams;
mod support;
