//! A run: consecutive jobs of one key whose only effect is a request to the same order-keeping
//! output. They make their first attempt together.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use futures_util::future::join_all;
use pipe_api::Error;

use super::Job;
use super::claim::{Claim, Claiming};
use super::request::Outgoing;
use crate::engine::output::{Outlet, destination_of};

pub type Jobs = VecDeque<Box<Job>>;

impl Job {
    /// The job's one request, if it can be part of a run.
    pub(super) fn sole_request(&self) -> Option<(&Arc<Outlet>, &Outgoing)> {
        let Some(Ok(draft)) = &self.ahead.draft else { return None };
        let [Ok(outgoing)] = &draft.actions[..] else { return None };
        let outlet = &self.pipe.targets[outgoing.target].outlet;
        let is_simple = outlet.plan.traits.keeps_order && !self.pipe.plan.reads_reply();
        (is_simple && self.check_wanted().is_ok() && self.progress.lock().is_untried()).then_some((outlet, outgoing))
    }
}

/// How many of the first jobs fit in one write to one output.
pub fn run_length(jobs: &mut Jobs) -> usize {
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
pub async fn deliver_run(jobs: &mut Jobs, length: usize) {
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

/// Sends the requests of the jobs at `senders`. Returns the first that did not succeed.
async fn send_all(run: &[Box<Job>], senders: &[usize]) -> Option<usize> {
    let requests: Vec<_> = senders.iter().map_while(|&index| run[index].sole_request()).collect();
    let (&first, Some(&(outlet, outgoing))) = (senders.first()?, requests.first()) else {
        return senders.first().copied();
    };
    let (head, joins) = (&run[first], outlet.plan.traits.joins);
    let (mut attempts, mut cohort) = (0, head.first_cohort(outlet));
    let results = loop {
        let batch = requests.iter().map(|(_, outgoing)| outgoing.request.clone()).collect();
        let results = outlet.write_run(batch, head.ticket(), &mut cohort).await;
        attempts += 1;
        match results.first() {
            // What went as one request is tried again as the same request.
            Some(Err(error)) if joins && head.will_retry(outgoing, error, attempts) => {
                if head.back_off(outgoing, error.clone(), attempts).await.is_err() {
                    return Some(first);
                }
            }
            _ => break results,
        }
    };
    // Jobs that would be held one after another do better with a fresh attempt.
    let shares_verdict = joins && !(head.is_held_on_failure() && head.pipe.plan.on_fail.is_empty());
    let (mut results, mut failed) = (results.into_iter(), None::<(usize, Option<Error>)>);
    for (position, &index) in senders.iter().enumerate() {
        match results.next().transpose() {
            Ok(Some(reply)) => {
                run[index].count_start(requests[position].1);
                run[index].note_success(requests[position].1, reply);
            }
            result => {
                let error = result.err();
                let (first, verdict) = failed.get_or_insert_with(|| (index, error.clone()));
                if *first == index || (shares_verdict && error == *verdict) {
                    run[index].progress.lock().known_error = error.map(|error| (error, attempts));
                }
            }
        }
    }
    failed.map(|(index, _)| index)
}
