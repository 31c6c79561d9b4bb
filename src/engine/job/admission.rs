//! From a chunk of messages to jobs under way: split, screen, and queue by key in the order read.

#![expect(clippy::vec_box, reason = "jobs are large, and move from queue to queue")]

use std::panic::{AssertUnwindSafe, catch_unwind};

use futures_util::future::Either;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use pipe_api::OrderKey;
use tokio::sync::oneshot;

use super::{Ending, Job, turn};
use crate::engine::pipe::Pipe;
use crate::plan::Order;
use crate::telemetry::tap::{Event, excerpt};

/// The most jobs that share a task.
pub const CHUNK: usize = 256;

/// Chunks are screened and rendered side by side, but join the key queues one after another.
#[derive(Default)]
pub struct Baton {
    previous: Option<oneshot::Receiver<()>>,
    /// Dropping it lets the next chunk go.
    _next: Option<oneshot::Sender<()>>,
}

impl Baton {
    /// The baton of the next chunk.
    pub fn pass_on(&mut self) -> Self {
        let (next, previous) = oneshot::channel();
        Self { previous: self.previous.replace(previous), _next: Some(next) }
    }

    async fn wait(baton: &mut Option<Self>) {
        if let Some(previous) = baton.as_mut().and_then(|baton| baton.previous.take()) {
            let _ = previous.await;
        }
    }
}

/// Sets jobs of one pipe on their way.
pub async fn admit(jobs: Vec<Box<Job>>, mut baton: Option<Baton>) {
    let Some(first) = jobs.first() else { return };
    let (pipe, ticket) = (first.pipe.clone(), first.ticket());
    if pipe.plan.split.is_none() {
        let jobs = jobs.into_iter().filter_map(Job::screened).collect();
        Baton::wait(&mut baton).await;
        let work = enqueue(&pipe, jobs);
        drop(baton);
        // The next chunk has just been woken on this thread, and no other may take it until a task follows it.
        tokio::spawn(work);
        return;
    }
    let (permits, most) = (ticket.intake.elements.clone(), ticket.intake.plan.window.count.min(CHUNK));
    // A message that has its source's order key waits whole, so that one which is stuck holds no permits.
    let mut elements =
        jobs.into_iter().flat_map(|job| if job.source_order().is_some() { job.whole() } else { job.spread() });
    Baton::wait(&mut baton).await;
    loop {
        let mut group: Vec<_> = elements.by_ref().take(most).collect();
        if group.is_empty() {
            return;
        }
        let elements: Vec<_> = group.iter_mut().filter_map(|job| job.element.as_mut()).collect();
        if !elements.is_empty()
            && let Ok(mut permits) = permits.clone().acquire_many_owned(elements.len() as u32).await
        {
            elements.into_iter().for_each(|element| element._permit = permits.split(1));
        }
        tokio::spawn(enqueue(&pipe, group.into_iter().filter_map(Job::screened).collect()));
    }
}

/// Queues the ordered jobs now. The future works the others, and the keys that nobody was working.
fn enqueue(pipe: &Pipe, jobs: Vec<Box<Job>>) -> impl Future<Output = ()> + use<> {
    let mut sequencer = None;
    let work = jobs.into_iter().filter_map(|job| match job.order {
        None => Some(Either::Left(job.deliver())),
        Some(key) => {
            let is_worker = sequencer.get_or_insert_with(|| pipe.sequencer.lock()).push(key, job);
            is_worker.then(|| Either::Right(turn::work_key(pipe.sequencer.clone(), key)))
        }
    });
    work.collect::<FuturesUnordered<_>>().collect()
}

impl Job {
    /// Does what needs no turn and no I/O. `None` when that was all there was to do.
    pub fn screened(mut self: Box<Self>) -> Option<Box<Self>> {
        self.tap("received", || Event { after: excerpt(self.scope.body()), ..Event::default() });
        self.order = self.order.or(self.source_order());
        match self.work_ahead() {
            Some(ending) => {
                self.finish(ending);
                None
            }
            None => Some(self),
        }
    }

    fn source_order(&self) -> Option<OrderKey> {
        self.scope.message().order.filter(|_| matches!(self.pipe.plan.order, Order::Source))
    }

    /// A failure or panic here is met again in the job's turn, where it is dealt with.
    pub(super) fn work_ahead(&mut self) -> Option<Ending> {
        let work = || {
            if self.awaits_split() {
                return None;
            }
            let skipped = self.screen().ok()?;
            if skipped.is_none() && self.order.is_some() && self.ahead.draft.is_none() && !self.pipe.plan.enriches() {
                self.ahead.draft = self.draft().now_or_never();
            }
            skipped
        };
        catch_unwind(AssertUnwindSafe(work)).ok().flatten()
    }
}
