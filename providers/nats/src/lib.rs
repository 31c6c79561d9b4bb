//! NATS and JetStream inputs and outputs for pipe.

pub fn register(_registry: &mut pipe_api::Registry) {}
