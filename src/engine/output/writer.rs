use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use pipe_api::{Context, Error, Monitor, Output, Request, Written};
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::pace::Pace;
use crate::engine::environment::Environment;
use crate::engine::input::Ticket;
use crate::engine::link::Link;
use crate::plan::{OutputPlan, Retry};
use crate::telemetry::metrics::Counter;
use crate::telemetry::table;

/// Writes that come this soon after a failure to open share its error.
const OPEN_ERROR_LIFETIME: Duration = Duration::from_millis(80);

/// Makes single attempts on a provider's output, within its limits.
pub struct Writer {
    pub plan: Arc<OutputPlan>,
    pub permits: Arc<Semaphore>,
    pub pace: Option<Pace>,
    pub max_count: usize,
    environment: Arc<Environment>,
    link: Arc<Link>,
    output: OnceCell<Box<dyn Output>>,
    open_error: Mutex<Option<(Instant, Error)>>,
    is_retired: AtomicBool,
    calls: Counter,
}

impl Writer {
    pub fn new(plan: Arc<OutputPlan>, environment: &Arc<Environment>) -> Self {
        let link = Link::new("output", &plan.name, plan.provider, &environment.telemetry);
        let pace = plan.rate_limit.map(Pace::new);
        let paced_count = pace.as_ref().filter(|_| !plan.traits.joins).map_or(usize::MAX, Pace::max_count);
        Self {
            permits: Arc::new(Semaphore::new(plan.concurrency)),
            max_count: plan.traits.max_count.min(paced_count),
            pace,
            environment: environment.clone(),
            calls: link.counter(table::PUBLISH_CALL),
            link,
            output: OnceCell::new(),
            open_error: Mutex::new(None),
            is_retired: AtomicBool::new(false),
            plan,
        }
    }

    pub async fn keep_open(self: Arc<Self>, closing: CancellationToken, at_start: bool) {
        let open = async {
            for failures in 1.. {
                match self.open().await {
                    Ok(_) => break,
                    Err(error) if at_start && !error.is_transient() => {
                        return self.environment.abort(&self.link, &error);
                    }
                    Err(_) => sleep(Retry::RECONNECT.jittered_wait(failures)).await,
                }
            }
        };
        closing.run_until_cancelled(open).await;
        closing.cancelled().await;
        if let Some(output) = self.output.get() {
            output.close().await;
        }
    }

    pub fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    /// Checked after the wait for a turn, which can be long.
    pub fn may_write(&self, ticket: &Ticket) -> Result<(), Error> {
        match self.is_retired.load(Relaxed) || ticket.is_called_off() {
            true => Err(Error::transient("the attempt was called off by a reload or a stop")),
            false => Ok(()),
        }
    }

    pub async fn write_alone(&self, request: &Arc<Request>, ticket: &Ticket) -> Option<Written> {
        let _permit = self.permits.acquire().await;
        if let (Some(pace), Ok(())) = (&self.pace, self.may_write(ticket)) {
            Box::pin(pace.wait(1)).await;
        }
        match self.may_write(ticket) {
            Ok(()) => self.write(std::slice::from_ref(request)).await.pop(),
            Err(error) => Some(Err(error)),
        }
    }

    pub async fn write(&self, batch: &[Arc<Request>]) -> Vec<Written> {
        self.calls.add(batch.len() as u64);
        let attempt = async {
            let output = match self.output.get() {
                Some(output) => &**output,
                // An output that does not open says nothing about this message.
                None => Box::pin(self.open()).await.map_err(Error::transient)?,
            };
            Ok(output.write(batch).await)
        };
        let results = match self.plan.timeout {
            Some(limit) => timeout(limit, attempt).await.unwrap_or_else(|_| Err(timed_out(limit))),
            None => attempt.await,
        };
        let results = results.unwrap_or_else(|error| vec![Err(error); batch.len()]);
        self.note_connection(&results);
        results
    }

    fn note_connection(&self, results: &[Written]) {
        if let Some(fatal) = results.iter().filter_map(|result| result.as_ref().err()).find(|error| error.is_fatal()) {
            self.environment.abort(&self.link, fatal);
        } else if results.iter().any(|result| result.as_ref().err().is_none_or(|error| error.reply().is_some())) {
            self.link.connected();
        } else if let Some(Err(error)) = results.first().filter(|first| first.as_ref().is_err_and(Error::is_transient))
        {
            self.link.disconnected(&error.to_string());
        }
    }

    async fn open(&self) -> Result<&dyn Output, Error> {
        let open = || async {
            if let Some((_, error)) =
                self.open_error.lock().as_ref().filter(|(at, _)| at.elapsed() < OPEN_ERROR_LIFETIME)
            {
                return Err(error.clone());
            }
            let base = self.environment.context(&self.link);
            let context = Context { timeout: self.plan.timeout.unwrap_or(base.timeout), ..base };
            let opened = self.plan.spec.open(&context).await;
            match &opened {
                Ok(_) => self.link.connected(),
                Err(error) => {
                    self.link.disconnected(&error.to_string());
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

pub fn no_result() -> Error {
    Error::transient("the output gave no result for this message")
}
