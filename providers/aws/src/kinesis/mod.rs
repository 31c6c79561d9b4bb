//! Amazon Kinesis Data Streams.
//!
//! The input's [`coordinator`] decides which shards this replica holds, and keeps their checkpoints
//! in a [`ledger`]. Each held [`shard`] has a task, [`fetch`], which offers pages of records to the
//! [`feed`]; the engine reads from that.

pub mod aggregate;
mod checkpoint;
mod coordinator;
mod delivery;
mod feed;
mod fetch;
mod fleet;
mod health;
pub mod input;
mod ledger;
mod lineage;
pub mod output;
mod shard;
mod stream;
