//! Works one order key's queue: its jobs go one at a time, or as a run where that is safe.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pipe_api::OrderKey;
use tokio::time::{Instant, sleep};

use super::run::{Jobs, deliver_run, run_length};
use super::split::Spread;
use super::{CHUNK, Job};
use crate::engine::order::Sequencer;
use crate::engine::output::{Cohort, Outlet};

/// How often a key that lingers looks for more jobs.
const LINGER_POLL: Duration = Duration::from_millis(5);

pub async fn work_key(sequencer: Arc<Mutex<Sequencer<Box<Job>>>>, key: OrderKey) {
    let mut jobs = Jobs::new();
    let mut lingering_since = None;
    while sequencer.lock().take(key, &mut jobs) {
        if jobs[0].awaits_split() {
            Box::pin(work_elements(&mut jobs)).await;
            continue;
        }
        let length = run_length(&mut jobs);
        if linger_of(&jobs, length)
            .is_some_and(|linger| lingering_since.get_or_insert_with(Instant::now).elapsed() < linger)
        {
            Box::pin(sleep(LINGER_POLL)).await;
            continue;
        }
        lingering_since = None;
        advance(&mut jobs, length).await;
    }
}

async fn advance(jobs: &mut Jobs, run_length: usize) {
    if run_length > 1 {
        Box::pin(deliver_run(jobs, run_length)).await;
    } else if let Some(job) = jobs.pop_front() {
        job.deliver().await;
    }
}

/// Splits the first jobs and works their elements, in groups as large as the input has room for.
async fn work_elements(jobs: &mut Jobs) {
    let room = jobs[0].intake().elements.clone();
    let whole = jobs.iter().take_while(|job| job.awaits_split()).count();
    let whole: Vec<_> = jobs.drain(..whole).collect();
    let mut elements = (Box::new(whole.into_iter().flat_map(Job::spread)) as Spread).peekable();
    while elements.peek().is_some() {
        // The first element takes the place of its message, so a key can always go on.
        let permits = room.try_acquire_many(room.available_permits().div_ceil(2).min(CHUNK) as u32).ok();
        let count = 1 + permits.as_ref().map_or(0, |permits| permits.num_permits());
        let mut group: Jobs = elements.by_ref().take(count).filter_map(Job::screened).collect();
        while !group.is_empty() {
            let length = run_length(&mut group);
            advance(&mut group, length).await;
        }
        tokio::task::coop::consume_budget().await;
    }
}

/// How long to wait for more jobs, when all these do not fill a batch that no other key can fill.
fn linger_of(jobs: &Jobs, length: usize) -> Option<Duration> {
    let head = jobs.front().filter(|head| length == jobs.len() && head.pipe.lingers)?;
    let (outlet, _) = head.sole_request()?;
    let is_open = length < outlet.max_count() && !head.intake().draining.is_cancelled();
    (is_open && head.has_only_live_key()).then_some(outlet.plan.traits.linger)
}

impl Job {
    fn has_only_live_key(&self) -> bool {
        self.order.is_some() && self.pipe.sequencer.lock().live_keys() == 1
    }

    /// A key has one request or run in flight, so a batch does not wait for more of the only live key.
    pub(super) fn first_cohort(&self, outlet: &Outlet) -> Option<Cohort> {
        (outlet.plan.traits.joins && self.has_only_live_key()).then(Cohort::alone)
    }
}
