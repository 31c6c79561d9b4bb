//! The state of one provider's connection, as logs, metrics and `/ready` show it.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use pipe_api::{Error, Monitor};

use crate::telemetry::metrics::{Counter, Gauge};
use crate::telemetry::status::{Readiness, Reporter, Trouble};
use crate::telemetry::table::{self, Metric};
use crate::telemetry::{Telemetry, secrets};

pub struct Connection {
    role: &'static str,
    pub name: String,
    provider: &'static str,
    telemetry: Arc<Telemetry>,
    /// Spares the lock on every success.
    is_up: AtomicBool,
    state: Mutex<State>,
    down: Gauge,
}

#[derive(Default)]
struct State {
    /// An input that `/ready` waits for.
    is_awaited: bool,
    error: Option<String>,
    destinations_down: usize,
}

impl Connection {
    pub fn new(role: &'static str, name: &str, provider: &'static str, telemetry: &Arc<Telemetry>) -> Arc<Self> {
        let connection = Arc::new(Self {
            role,
            name: name.to_owned(),
            provider,
            telemetry: telemetry.clone(),
            is_up: AtomicBool::new(false),
            state: Mutex::default(),
            down: telemetry.metrics.series(table::DOWN, [name, provider, role]),
        });
        telemetry.status.follow(&connection);
        connection
    }

    pub fn counter(&self, metric: Metric<Counter, 2>) -> Counter {
        self.telemetry.metrics.series(metric, [&self.name, self.provider])
    }

    pub fn is_down(&self) -> bool {
        self.state.lock().error.is_some()
    }

    /// Whether `/ready` waits for it.
    pub fn set_awaited(&self, is_awaited: bool) {
        self.state.lock().is_awaited = is_awaited;
    }

    /// One of an output's destinations has gone down with `error`, or is back.
    pub fn note_destination(&self, name: Option<&str>, error: Option<&Error>) {
        let place = name.map(|name| format!(" at {}", secrets::mask_as_line(name))).unwrap_or_default();
        match error {
            Some(error) => {
                self.counter(table::CONNECTION_FAILED).increment();
                tracing::warn!(link = %self, "down{place}: {}", secrets::mask_as_line(&error.to_string()));
            }
            None => tracing::warn!(link = %self, "connected again{place}"),
        }
    }

    pub fn set_destinations_down(&self, count: usize) {
        let before = self.change(|state| std::mem::replace(&mut state.destinations_down, count));
        if before != count {
            let gauge = self.telemetry.metrics.series(table::DESTINATIONS_DOWN, [&self.name]);
            gauge.raise(count as u64);
            gauge.lower(before as u64);
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let is_down = |state: &State| state.error.is_some() || state.destinations_down > 0;
        let mut state = self.state.lock();
        let (was_down, changed) = (is_down(&state), change(&mut state));
        if was_down != is_down(&state) {
            self.down.set((!was_down).into());
        }
        changed
    }
}

impl Monitor for Connection {
    fn connected(&self) {
        if !self.is_up.load(Relaxed) && !self.is_up.swap(true, Relaxed) {
            self.counter(table::CONNECTION_CREATED).increment();
            if self.change(|state| state.error.take()).is_some() {
                tracing::warn!(link = %self, "connected again");
            }
        }
    }

    fn disconnected(&self, reason: &str) {
        self.is_up.store(false, Relaxed);
        self.counter(table::CONNECTION_FAILED).increment();
        let reason = secrets::mask_as_line(reason);
        if self.change(|state| state.error.replace(reason.clone())).as_ref() != Some(&reason) {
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

impl Reporter for Connection {
    fn report(&self, readiness: &mut Readiness) {
        let state = self.state.lock();
        readiness.opening.extend(state.is_awaited.then(|| self.name.clone()));
        let trouble = |error| Trouble { role: self.role, name: self.name.clone(), destination: None, error };
        readiness.down.extend(state.error.clone().map(trouble));
    }
}

impl Display for Connection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} `{}`", self.role, self.name)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.set_destinations_down(0);
        self.change(|state| state.error = None);
    }
}
