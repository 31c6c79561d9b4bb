//! `nats`: core NATS, which delivers at most once and has request/reply.

mod input;
mod output;

pub use input::SubjectInputSpec;
pub use output::SubjectOutputSpec;

/// The headers in which a NATS service reports a failure.
const ERROR: &str = "Nats-Service-Error";
const ERROR_CODE: &str = "Nats-Service-Error-Code";
