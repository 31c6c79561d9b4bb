//! Drives the `pipe` binary against a real broker.

mod commits;
mod configuration;
mod conformance;
mod examples;
mod finished;
mod groups;
mod pipes;
mod reading;
mod security;
mod topic;
mod writing;
