//! The state of one provider's connection, as logs, metrics and `/ready` show it.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pipe_api::Monitor;

use crate::telemetry::metrics::{Counter, Gauge};
use crate::telemetry::status::Connection;
use crate::telemetry::table::{self, Metric};
use crate::telemetry::{Telemetry, secrets};

pub struct Link {
    role: &'static str,
    pub name: String,
    provider: &'static str,
    telemetry: Arc<Telemetry>,
    /// Its entry in the status.
    slot: usize,
    is_up: AtomicBool,
    down: Gauge,
}

impl Link {
    pub fn new(role: &'static str, name: &str, provider: &'static str, telemetry: &Arc<Telemetry>) -> Arc<Self> {
        let connection = Connection { role, name: name.to_owned(), is_awaited: false, error: None };
        Arc::new(Self {
            role,
            name: name.to_owned(),
            provider,
            telemetry: telemetry.clone(),
            slot: telemetry.status.connections.lock().insert(connection),
            is_up: AtomicBool::new(false),
            down: telemetry.metrics.series(table::DOWN, [name, provider, role]),
        })
    }

    pub fn counter(&self, metric: Metric<Counter, 2>) -> Counter {
        self.telemetry.metrics.series(metric, [&self.name, self.provider])
    }

    /// Whether `/ready` waits for it.
    pub fn set_awaited(&self, is_awaited: bool) {
        self.telemetry.status.connections.lock()[self.slot].is_awaited = is_awaited;
    }

    fn replace_error(&self, error: Option<String>) -> Option<String> {
        self.down.set(error.is_some().into());
        std::mem::replace(&mut self.telemetry.status.connections.lock()[self.slot].error, error)
    }
}

impl Monitor for Link {
    fn connected(&self) {
        if !self.is_up.load(Relaxed) && !self.is_up.swap(true, Relaxed) {
            self.counter(table::CONNECTION_CREATED).increment();
            if self.replace_error(None).is_some() {
                tracing::warn!(link = %self, "connected again");
            }
        }
    }

    fn disconnected(&self, reason: &str) {
        self.is_up.store(false, Relaxed);
        self.counter(table::CONNECTION_FAILED).increment();
        let reason = secrets::mask_as_line(reason);
        if self.replace_error(Some(reason.clone())).as_ref() != Some(&reason) {
            tracing::warn!(link = %self, "down: {reason}");
        }
    }

    fn lag(&self, messages: u64) {
        self.telemetry.metrics.series(table::LAG, [&self.name]).set(messages);
    }

    fn lag_time(&self, behind: Duration) {
        self.telemetry.metrics.series(table::LAG_TIME, [&self.name]).set(behind.as_secs());
    }

    fn dropped(&self, messages: u64) {
        self.counter(table::DROPPED).add(messages);
    }

    fn refused(&self, status: u16) {
        self.telemetry.metrics.series(table::REFUSED, [&self.name, &status.to_string()]).increment();
    }
}

impl Display for Link {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} `{}`", self.role, self.name)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.telemetry.status.connections.lock().remove(self.slot).error.is_some() {
            self.down.set(0);
        }
    }
}
