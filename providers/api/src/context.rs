use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::{Error, Room};

/// What the engine tells a provider as it opens.
#[derive(Clone)]
pub struct Context {
    /// The block's name.
    pub name: String,
    /// An input's `max_in_flight` and `max_in_flight_bytes`.
    pub window: Room,
    /// A pipe on this input has an `order_by` template.
    pub ordered: bool,
    /// An output's `timeout`. A client's own deadline belongs just below it.
    pub timeout: Duration,
    pub host: Arc<dyn Host>,
    pub monitor: Arc<dyn Monitor>,
}

/// The process that providers run in.
pub trait Host: Send + Sync {
    /// The data directory, made and locked on first use.
    fn data_dir(&self) -> Result<PathBuf, Error>;

    /// Where a listener binds unless its block says otherwise.
    fn listen_address(&self) -> IpAddr;
}

/// Takes what only a provider can know, for metrics and `/ready`.
pub trait Monitor: Send + Sync {
    /// The connection is back. The engine itself notes the results of `open` and `read`.
    fn connected(&self);

    fn disconnected(&self, reason: &str);

    /// How many messages wait at the source.
    fn lag(&self, messages: u64);

    /// How far the source's newest message is ahead of the last one read.
    fn lag_time(&self, behind: Duration);

    /// Messages that an at-most-once source or destination let go.
    fn dropped(&self, messages: u64);

    /// A caller was turned away before its message reached a pipe, with this HTTP status.
    fn refused(&self, status: u16);
}
