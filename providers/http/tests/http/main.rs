//! The HTTP input and output, through the `pipe` binary.

mod batch;
mod configuration;
mod conformance;
mod connections;
mod examples;
mod input;
mod limits;
mod oauth2;
mod output;
mod proxy;
mod reload;
mod secrets;
mod signatures;
mod support;
mod tls;
