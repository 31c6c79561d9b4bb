//! HTTP input and output for pipe.

pub fn register(_registry: &mut pipe_api::Registry) {}
