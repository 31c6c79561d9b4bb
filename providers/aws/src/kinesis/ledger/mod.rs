//! Where checkpoints are kept, and who holds each shard.

mod file;
mod table;

use std::collections::BTreeMap;

pub use file::FileLedger;
use pipe_api::{Error, async_trait};
pub use table::TableLedger;

use super::checkpoint::Checkpoint;

/// The format of the file and of the table's items. Version 1, which is read too, had no `at` checkpoints.
const VERSION: u32 = 2;
/// The entry that says where a shard without an entry of its own starts.
pub const START: &str = "start";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    /// Goes up by one with each write, starting at 1.
    pub counter: u64,
    pub owner: Option<String>,
    pub checkpoint: Checkpoint,
}

#[derive(Default)]
pub struct Entries {
    /// By shard id, and [`START`].
    pub leases: BTreeMap<String, Lease>,
    /// Each replica's count of its heartbeats.
    pub heartbeats: BTreeMap<String, u64>,
}

#[async_trait]
pub trait Ledger: Send + Sync {
    async fn load(&self) -> Result<Entries, Error>;

    /// Stores each lease whose counter follows the stored one, and says for each whether it did.
    /// That fences off a replica that has lost a shard without knowing.
    async fn store(&self, leases: &[(String, Lease)]) -> Vec<Result<bool, Error>>;

    /// How many bytes of runs a checkpoint may carry: one of the many while a shard is held, or its last.
    fn room_for_runs(&self, is_last: bool) -> usize;

    async fn forget_shard(&self, shard: &str) -> Result<(), Error>;

    async fn beat(&self, _replica: &str, _count: u64) -> Result<(), Error> {
        Ok(())
    }

    async fn forget_replica(&self, _replica: &str) -> Result<(), Error> {
        Ok(())
    }
}
