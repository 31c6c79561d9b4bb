//! A provider's output: opening it, and one call on it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use pipe_api::{Context, Error, ErrorKind, Monitor, Output, Request, Written};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::engine::connection::Connection;
use crate::engine::environment::Environment;
use crate::plan::{Backoff, OutputPlan};
use crate::telemetry::metrics::Counter;
use crate::telemetry::table;

/// Writes that come this soon after a failure to open share its error.
const OPEN_ERROR_LIFETIME: Duration = Duration::from_millis(80);

pub struct Client {
    pub plan: Arc<OutputPlan>,
    pub connection: Arc<Connection>,
    environment: Arc<Environment>,
    output: OnceCell<Box<dyn Output>>,
    open_error: Mutex<Option<(Instant, Error)>>,
    calls: Counter,
}

impl Client {
    pub fn new(plan: Arc<OutputPlan>, environment: &Arc<Environment>) -> Self {
        let connection = Connection::new("output", &plan.name, plan.provider, &environment.telemetry);
        Self {
            environment: environment.clone(),
            calls: connection.counter(table::PUBLISH_CALL),
            connection,
            output: OnceCell::new(),
            open_error: Mutex::new(None),
            plan,
        }
    }

    pub async fn keep_open(self: Arc<Self>, closing: CancellationToken, at_start: bool) {
        let open = async {
            for failures in 1.. {
                match self.open().await {
                    Ok(_) => break,
                    Err(error) if at_start && !error.is_transient() => {
                        return self.environment.abort(&self.connection, &error);
                    }
                    Err(_) => sleep(Backoff::RECONNECT.jittered(failures)).await,
                }
            }
        };
        closing.run_until_cancelled(open).await;
        closing.cancelled().await;
        if let Some(output) = self.output.get() {
            output.close().await;
        }
    }

    /// One result for each request.
    pub async fn write(&self, batch: &[Arc<Request>]) -> Vec<Written> {
        self.calls.add(batch.len() as u64);
        let attempt = async {
            let output = match self.output.get() {
                Some(output) => &**output,
                None => Box::pin(self.open()).await.map_err(|error| {
                    if error.is_transient() && error.kind() != ErrorKind::Transient {
                        error
                    } else {
                        Error::outage(error)
                    }
                })?,
            };
            let panicked = |_| Error::transient("the output met an internal error; please report it with the log");
            AssertUnwindSafe(output.write(batch)).catch_unwind().await.map_err(panicked)
        };
        let results = match self.plan.timeout {
            Some(limit) => timeout(limit, attempt).await.unwrap_or_else(|_| Err(timed_out(limit))),
            None => attempt.await,
        };
        let mut results = results.unwrap_or_else(|error| vec![Err(error); batch.len()]);
        results.resize_with(batch.len(), || Err(Error::unsent()));
        self.review(&mut results);
        results
    }

    fn review(&self, results: &mut [Written]) {
        let mut errors = results.iter().filter_map(|result| result.as_ref().err());
        if let Some(fatal) = errors.find(|error| error.is_fatal()) {
            self.environment.abort(&self.connection, fatal);
        } else if results.iter().any(|result| result.as_ref().err().is_none_or(|error| error.reply().is_some())) {
            self.connection.connected();
        } else if results.iter().all(super::is_unsent) {
            // Sending them again at once would never end.
            results.fill(Err(Error::transient("the output gave no result for this message")));
        }
    }

    async fn open(&self) -> Result<&dyn Output, Error> {
        let open = || async {
            if let Some((_, error)) =
                self.open_error.lock().as_ref().filter(|(at, _)| at.elapsed() < OPEN_ERROR_LIFETIME)
            {
                return Err(error.clone());
            }
            let base = self.environment.context(&self.connection);
            let context = Context { timeout: self.plan.timeout.unwrap_or(base.timeout), ..base };
            let opened = self.plan.spec.open(&context).await;
            match &opened {
                Ok(_) => self.connection.connected(),
                Err(error) => {
                    self.connection.disconnected(&error.to_string());
                    *self.open_error.lock() = Some((Instant::now(), error.clone()));
                }
            }
            opened
        };
        self.output.get_or_try_init(open).await.map(|output| &**output)
    }
}

fn timed_out(limit: Duration) -> Error {
    Error::transient(format!("timed out after {limit:?}; raise the output's `timeout` if it is only slow"))
}
