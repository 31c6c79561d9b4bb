//! Evaluated blocks to a checked, compiled plan. Nothing here opens a socket.

#[cfg(test)]
mod describe;
mod destinations;
mod endpoints;
mod follow_up;
mod identity;
mod loader;
mod pipe;
mod retry;
mod step;
mod templates;
mod test;

use std::sync::Arc;

#[cfg(test)]
pub use describe::field_table;
pub use destinations::RateLimit;
pub use endpoints::{InputPlan, OutputPlan, StorePlan};
pub use loader::{Loaded, load};
pub use pipe::{DedupePlan, OnStoreError, Order, PipePlan};
pub use retry::{Attempts, Backoff, Retry};
pub use step::{Enrich, Guard, Shape, Stage, Step, Target, Variant, parse_status};
pub use test::{Body, Expect, ScriptedReply, Send, Subject, TestPlan};

/// A whole configuration, less the inputs, outputs and stores that no pipe uses.
#[derive(Clone, Default)]
pub struct Plan {
    pub inputs: Vec<InputPlan>,
    pub outputs: Vec<Arc<OutputPlan>>,
    pub stores: Vec<StorePlan>,
    pub pipes: Vec<Arc<PipePlan>>,
    pub tests: Vec<TestPlan>,
}
