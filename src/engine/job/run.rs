//! Works one order key's queue. Jobs go one at a time, except that consecutive ones whose only
//! effect is a request to the same order-keeping output make their first attempt together: a run.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use pipe_api::OrderKey;

use super::Job;
use super::claim::{Claim, Claiming};
use super::request::Outgoing;
use crate::engine::order::Sequencer;
use crate::engine::output::{Outlet, destination_of};

type Jobs = VecDeque<Box<Job>>;

pub async fn work_key(sequencer: Arc<Mutex<Sequencer<Box<Job>>>>, key: OrderKey) {
    let mut jobs = Jobs::new();
    while sequencer.lock().take(key, &mut jobs) {
        let length = run_length(&mut jobs);
        if length > 1 {
            Box::pin(deliver_run(&mut jobs, length)).await;
        } else if let Some(job) = jobs.pop_front() {
            job.deliver().await;
        }
    }
}

impl Job {
    /// The job's one request, if it can be part of a run.
    fn sole_request(&self) -> Option<(&Arc<Outlet>, &Outgoing)> {
        let Some(Ok(draft)) = &self.ahead.draft else { return None };
        let [Ok(outgoing)] = &draft.actions[..] else { return None };
        let outlet = &self.pipe.targets[outgoing.target].outlet;
        let is_simple = outlet.plan.traits.keeps_order && !self.pipe.plan.reads_reply();
        (is_simple && self.check_wanted().is_ok() && self.progress.lock().done.is_empty()).then_some((outlet, outgoing))
    }
}

/// How many of the first jobs fit in one write to one output.
fn run_length(jobs: &mut Jobs) -> usize {
    if jobs.len() == 1 {
        return 1;
    }
    let mut first: Option<(Arc<Outlet>, _)> = None;
    let (mut length, mut bytes) = (0, 0);
    for job in jobs {
        job.follow_reload();
        job.work_ahead();
        let Some((outlet, outgoing)) = job.sole_request() else { break };
        // The batcher asks only the first job whether it is still wanted and where it goes.
        let destination = outlet.plan.traits.joins.then(|| destination_of(&outgoing.request));
        let way = (std::ptr::from_ref(job.intake()).addr(), job.scope.message().origin.lane(), destination);
        let (first_outlet, first_way) = first.get_or_insert_with(|| (outlet.clone(), way.clone()));
        bytes += outgoing.request.size();
        let fits = length < outlet.max_count() && bytes <= outlet.plan.traits.max_bytes;
        if !fits || !Arc::ptr_eq(first_outlet, outlet) || *first_way != way {
            break;
        }
        length += 1;
    }
    length
}

/// Takes at least one job from the front of `jobs` to its end.
async fn deliver_run(jobs: &mut Jobs, length: usize) {
    let run = &mut jobs.make_contiguous()[..length];
    let has_dedupe = run.iter().any(|job| job.pipe.claims.is_some());
    let (claimed, senders) = if has_dedupe { claim_all(run).await } else { (length, (0..length).collect()) };
    let succeeded = send_all(run, &senders).await.unwrap_or(claimed);
    // The jobs behind a failure may wait for long, and must not keep copies elsewhere waiting.
    run.iter_mut().skip(succeeded + 1).for_each(|job| job.ahead.claim = None);
    if has_dedupe {
        join_all(jobs.drain(..succeeded).map(Job::deliver)).await;
    } else {
        for _ in 0..succeeded {
            if let Some(job) = jobs.pop_front() {
                job.deliver().await;
            }
        }
    }
    if succeeded < length
        && let Some(job) = jobs.pop_front()
    {
        job.deliver().await;
    }
}

/// Claims the jobs' keys at once. Returns how many jobs need not wait for a claim, and which of
/// those are first sightings.
async fn claim_all(run: &mut [Box<Job>]) -> (usize, Vec<usize>) {
    let claimings = join_all(run.iter().map(|job| job.try_claim())).await;
    let (mut senders, mut keys) = (Vec::new(), HashSet::new());
    for (index, claiming) in claimings.into_iter().enumerate() {
        match claiming {
            Ok(Claiming::Decided(claim)) => {
                if let Claim::First { key, .. } = &claim {
                    keys.insert(key.clone());
                    senders.push(index);
                }
                run[index].ahead.claim = Some(claim);
            }
            // A copy of an earlier job in this run finds its key seen when it is finished.
            Ok(Claiming::Busy { key, .. }) if keys.contains(&key) => {}
            _ => return (index, senders),
        }
    }
    (run.len(), senders)
}

/// Makes the first attempt of the jobs at `senders`. Returns the first that did not succeed.
async fn send_all(run: &[Box<Job>], senders: &[usize]) -> Option<usize> {
    let requests: Vec<_> = senders.iter().map_while(|&index| run[index].sole_request()).collect();
    let mut results = match requests.first() {
        Some((outlet, _)) => {
            outlet
                .write_run(
                    requests.iter().map(|(_, outgoing)| outgoing.request.clone()).collect(),
                    run[senders[0]].ticket(),
                )
                .await
        }
        None => Default::default(),
    }
    .into_iter();
    let mut failed = None;
    for (position, &index) in senders.iter().enumerate() {
        match results.next() {
            Some(Ok(reply)) => {
                let outgoing = requests[position].1;
                run[index].count_start(outgoing);
                run[index].note_success(outgoing, reply);
            }
            result if failed.is_none() => {
                run[index].progress.lock().first_error = result.and_then(Result::err);
                failed = Some(index);
            }
            _ => {}
        }
    }
    failed
}
