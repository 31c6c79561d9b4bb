//! Files, standard streams, timer and discard for pipe.

pub fn register(_registry: &mut pipe_api::Registry) {}
