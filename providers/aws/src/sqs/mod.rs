//! Amazon SQS, standard and FIFO.

mod entry;
pub mod input;
mod leases;
pub mod output;
mod polls;
mod queue;
mod received;
mod returns;
mod sns;

use std::time::Duration;

/// The most entries in one call.
const MAX_BATCH: usize = 10;
/// The most bytes in one message, and in one batch.
const MAX_BYTES: usize = 1 << 20;
/// How long after a receive its messages can stay hidden.
const MAX_VISIBILITY: Duration = Duration::from_secs(12 * 3600);

/// SQS counts in whole seconds. Rounding up means that nothing happens earlier than was asked.
fn whole_seconds(duration: Duration) -> i32 {
    duration.as_millis().div_ceil(1000).try_into().unwrap_or(i32::MAX)
}
