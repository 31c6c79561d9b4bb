//! HTTP input and output for pipe.

mod body;
mod headers;
mod input;
mod output;
pub mod signature;
mod tls;

use std::sync::Arc;

use pipe_api::Registry;

pub fn register(registry: &mut Registry) {
    let sockets = Arc::new(input::Sockets::default());
    registry.input("http", move |fields| input::HttpInput::configure(fields, sockets.clone()));
    registry.output("http", output::HttpOutput::configure);
}
