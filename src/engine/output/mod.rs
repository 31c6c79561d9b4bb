//! An open output: its connection, its limits, and the batching of requests for it.

mod batcher;
mod pace;
mod writer;

use std::sync::Arc;

use pipe_api::{Request, Written};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::DropGuard;

pub use self::batcher::Cohort;
use self::batcher::{Entry, Requests, Results};
use self::writer::Writer;
use super::environment::Environment;
use super::input::Ticket;
use crate::plan::OutputPlan;
use crate::telemetry::metrics::{Counter, Timer};
use crate::telemetry::table;

/// The W3C trace headers, which travel everywhere and tell no two requests apart.
pub const TRACE_HEADERS: [&str; 2] = ["traceparent", "tracestate"];

/// The output closes when the last pipe that uses it is gone.
pub struct Outlet {
    pub plan: Arc<OutputPlan>,
    pub template_time: Timer,
    pub template_success: Counter,
    pub template_failed: Counter,
    pub headers_dropped: Counter,
    writer: Arc<Writer>,
    /// To the batcher, unless the output takes one request at a time.
    queue: Option<mpsc::UnboundedSender<Entry>>,
    _open: DropGuard,
}

impl Outlet {
    /// Connects in the background. At the start, a permanent error fails the run.
    pub fn open(plan: Arc<OutputPlan>, environment: &Arc<Environment>, at_start: bool) -> Arc<Self> {
        let writer = Arc::new(Writer::new(plan.clone(), environment));
        let closing = environment.closing.child_token();
        environment.background.spawn(writer.clone().keep_open(closing.clone(), at_start));
        let queue = (plan.traits.max_count > 1).then(|| {
            let (queue, entries) = mpsc::unbounded_channel();
            tokio::spawn(batcher::run(writer.clone(), entries));
            queue
        });
        let (metrics, name) = (&environment.telemetry.metrics, [plan.name.as_str()]);
        Arc::new(Self {
            template_time: metrics.series(table::TEMPLATE_CALLED, name),
            template_success: metrics.series(table::TEMPLATE_SUCCESS, name),
            template_failed: metrics.series(table::TEMPLATE_FAILED, name),
            headers_dropped: metrics.series(table::HEADERS_DROPPED, name),
            plan,
            writer,
            queue,
            _open: closing.drop_guard(),
        })
    }

    /// A reload has replaced the output: what still waits for it fails, and so finds the new one.
    pub fn retire(&self) {
        self.writer.retire();
    }

    /// The most requests that [`Self::write_run`] takes.
    pub fn max_count(&self) -> usize {
        self.writer.max_count
    }

    /// One attempt at one request. `cohort` is kept from one attempt to the next.
    pub async fn write(&self, request: &Arc<Request>, ticket: &Arc<Ticket>, cohort: &mut Option<Cohort>) -> Written {
        let written = match self.queue {
            Some(_) => self.write_run(smallvec::smallvec![request.clone()], ticket, cohort).await.pop(),
            None => self.writer.write_alone(request, ticket).await,
        };
        written.unwrap_or_else(|| Err(writer::no_result()))
    }

    /// One attempt at requests that stay together in a batch. `ticket` is the first one's.
    pub async fn write_run(&self, requests: Requests, ticket: &Arc<Ticket>, cohort: &mut Option<Cohort>) -> Results {
        let (reply, results) = oneshot::channel();
        if let Some(queue) = &self.queue {
            let _ = queue.send(Entry { requests, ticket: ticket.clone(), cohort: *cohort, reply });
        }
        let written;
        (written, *cohort) = results.await.unwrap_or_default();
        written
    }
}

/// Bytes that are equal for two requests just when they go to the same place in the same way.
pub fn destination_of(request: &Request) -> Vec<u8> {
    let headers =
        request.headers.iter().filter(|(name, _)| !TRACE_HEADERS.iter().any(|trace| name.eq_ignore_ascii_case(trace)));
    let headers = headers.flat_map(|(name, value)| [name.as_bytes(), value]);
    let mut destination = Vec::new();
    for part in request.fields.iter().map(String::as_bytes).chain(headers) {
        destination.extend_from_slice(&part.len().to_ne_bytes());
        destination.extend_from_slice(part);
    }
    destination.extend_from_slice(&usize::MAX.to_ne_bytes());
    destination
}
