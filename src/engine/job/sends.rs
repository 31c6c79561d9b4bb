//! A job's requests, each from its rendering to its result.

use std::sync::Arc;
use std::time::Duration;

use pipe_api::{Error, Reply, Request, Room, Unhandled};
use smallvec::SmallVec;

use super::failure::{Failure, Stop};
use super::route::Target;
use super::screen::choose;
use super::shape::Draft;
use super::{Exit, Job, Need};
use crate::engine::output::{AttemptCount, DestinationName, Limit, Outcome, Policy, Wait, envelope, hash_of};
use crate::plan::{self, Retry, Stage, Step};
use crate::telemetry::tap::{Event, excerpt};

/// The default attempts of a message that can wait out an outage, and the default turns of one that cannot.
const ATTEMPTS: u32 = 8;
const TURNS: u32 = 3;
/// The default of `retry.for` where `on_fail` can take the message.
const LONGEST_WAIT: Duration = Duration::from_secs(6 * 3600);

#[derive(Default)]
pub struct Sends {
    entries: SmallVec<[Entry; 1]>,
    /// What requests and replies take beside the message.
    pub bytes: usize,
    /// The job has failed for good before, and now gets one turn at a time.
    pub is_held: bool,
    history: Option<Box<History>>,
}

struct Entry {
    /// Names the step, and for `on_fail` the failure, within the job.
    key: u64,
    state: State,
    /// `None` when the step does not apply, or could not be rendered.
    send: Option<Sending>,
}

/// Every job has one, so it is kept small.
struct Sending {
    /// The step's part in the request's id.
    id: u64,
    /// What its success is remembered by.
    mark: u64,
    request: Arc<Request>,
    destination: DestinationName,
    /// Indexes into the pipe's steps and targets.
    step: u32,
    target: u32,
    has_started: bool,
    /// A lookup is always made again, since its reply may be what was wrong.
    is_remembered: bool,
}

enum State {
    Rendered,
    /// The steps have reached it.
    Due,
    Out {
        has_failed: bool,
    },
    Withdrawn(Box<Wait>),
    Done(Option<Arc<Reply>>),
    Failed(Box<Failure>),
}

/// A request that is ready for its output.
pub struct Outgoing {
    /// What its outcome is given to [`Job::advance`] with.
    pub index: usize,
    /// An index into the plan's outputs.
    pub output: usize,
    pub request: Arc<Request>,
    pub destination: DestinationName,
    pub attempts: Option<Box<AttemptCount>>,
}

/// The attempts that a job's requests have used, which outlive the job.
#[derive(Clone, Default)]
pub struct History(Vec<(u64, AttemptCount)>);

/// A job whose requests were taken back from their outputs.
pub struct Waiting {
    /// The first such output, and what it said.
    pub output: usize,
    pub wait: Wait,
    pub history: History,
}

/// Consecutive jobs of one key can share a call if they have the same `way`.
#[derive(Clone, Copy)]
pub struct Batchable {
    pub way: u64,
    pub size: usize,
    pub limit: Room,
    /// How long the output waits for a batch to fill.
    pub linger: Duration,
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Sends {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Renders the step's request, unless that has been done. `cause` is the failure that an `on_fail` step reports.
    pub fn render(&mut self, job: &Job, step: &Step, input: &Draft, cause: Option<&Failure>) -> usize {
        let salt = cause.map_or(0, |cause| cause.step.rotate_left(1));
        if let Some(index) = self.entries.iter().position(|entry| entry.key == step.mark ^ salt) {
            return index;
        }
        let (state, send) = match Sending::render(job, step, input, cause, salt) {
            Ok(Some(send)) => (State::Rendered, Some(send)),
            Ok(None) => (State::Done(None), None),
            Err(failure) => (State::Failed(failure), None),
        };
        if let Some(Sending { request, .. }) = &send {
            let is_own_body = !job.scope.message().body.as_ptr_range().contains(&request.body.as_ptr());
            self.bytes += request.size() - if is_own_body { 0 } else { request.body.len() };
        }
        self.entries.push(Entry { key: step.mark ^ salt, state, send });
        self.entries.len() - 1
    }

    /// `None` when the step does not apply, or could not be rendered.
    pub fn request<'a>(&'a self, job: &'a Job, index: usize) -> Option<(&'a Request, &'a Target)> {
        let send = self.entries[index].send.as_ref()?;
        Some((&send.request, send.target(job)))
    }

    pub fn applies(&self, index: usize) -> bool {
        !matches!(self.entries[index], Entry { send: None, state: State::Done(_), .. })
    }

    /// `None` when the step has no request.
    pub fn policy(&self, job: &Job, index: usize) -> Option<Policy> {
        Some(self.entries[index].send.as_ref()?.policy(job, self.is_held))
    }

    /// The request's result. If it has none, it is sent.
    pub fn result(&mut self, job: &Job, index: usize) -> Result<Option<Arc<Reply>>, Stop> {
        let entry = &mut self.entries[index];
        if let (State::Rendered, Some(send)) = (&entry.state, &entry.send) {
            entry.state = send.recall(job).map_or(State::Due, State::Done);
        }
        match &entry.state {
            State::Done(reply) => Ok(reply.clone()),
            State::Failed(failure) => Err(Stop::Failed(failure.clone())),
            _ => Err(Stop::Outcome),
        }
    }

    /// Gives out the requests that are due. Returns whether any is out.
    pub fn hand_out(&mut self, job: &Job, mut take: impl FnMut(Outgoing)) -> bool {
        let mut is_out = false;
        for (index, Entry { key, state, send }) in self.entries.iter_mut().enumerate() {
            if let (State::Due, Some(send)) = (&state, send) {
                let target = send.target(job);
                let attempts = self
                    .history
                    .iter()
                    .flat_map(|history| &history.0)
                    .find(|(step, _)| step == key)
                    .map(|(_, used)| Box::new(*used));
                if let Some(publish) = target.publish.as_ref().filter(|_| !send.has_started && attempts.is_none()) {
                    publish.called.increment();
                }
                (send.has_started, *state) = (true, State::Out { has_failed: attempts.is_some() });
                let (request, destination) = (send.request.clone(), send.destination.clone());
                take(Outgoing { index, output: target.index, request, destination, attempts });
            }
            is_out |= matches!(state, State::Out { .. });
        }
        is_out
    }

    /// `Some` when the steps need not, or may not, go on.
    pub fn take_outcome(&mut self, job: &Job, index: usize, outcome: Outcome) -> Option<Need> {
        let Entry { state, send, .. } = &mut self.entries[index];
        let send = send.as_ref()?;
        let (pipe, target) = (job.pipe(), send.target(job));
        match outcome {
            Outcome::Delivered(reply) => {
                target.sent.increment();
                target.publish.iter().for_each(|publish| publish.success.increment());
                self.bytes += reply.as_ref().map_or(0, |reply| reply.body.len());
                *state = State::Done(reply.map(Arc::from));
            }
            Outcome::Retrying { error, turns } => {
                let failure = send.failure(job, &error, turns);
                job.note_error(&failure);
                tracing::warn!(pipe = %pipe.plan.name, "{}: {failure}; retrying", job.position());
                target.errors.increment();
                pipe.metrics.retries.increment();
                // On another thread, the retry may have ended already.
                if let State::Out { has_failed } = state {
                    *has_failed = true;
                }
                return Some(Need::Outcome);
            }
            // An output that can take nothing more ends the run, and that is no fault of the message.
            Outcome::Failed { error, .. } if error.is_fatal() => {
                job.route.retire();
                *state = State::Rendered;
            }
            // Jobs that would be held one after another do better with a fresh attempt.
            Outcome::Failed { is_behind: true, .. } if job.is_held_on_failure() && pipe.plan.on_fail.is_empty() => {
                *state = State::Rendered;
                return Some(Need::Exit(Exit::Unsent));
            }
            Outcome::Failed { error, turns, is_behind } => {
                target.errors.increment();
                target.publish.iter().for_each(|publish| publish.failed.increment());
                // How many calls an outage took is a matter of chance, and says nothing about the message.
                let (Limit::Turns(most) | Limit::Attempts(most)) = send.policy(job, false).limit;
                *state = State::Failed(Box::new(send.failure(job, &error, turns.min(most))));
                return is_behind.then_some(Need::Exit(Exit::Unsent));
            }
            Outcome::Unsent => {
                *state = State::Rendered;
                return Some(Need::Exit(Exit::Unsent));
            }
            Outcome::Withdrawn(wait) => *state = State::Withdrawn(wait),
        }
        None
    }

    pub fn waiting(&self, job: &Job) -> Option<Box<Waiting>> {
        let mut withdrawn = self.entries.iter().filter_map(|entry| match (&entry.state, &entry.send) {
            (State::Withdrawn(wait), Some(send)) => Some((entry.key, send.target(job).index, wait)),
            _ => None,
        });
        let history = History(withdrawn.clone().filter_map(|(key, _, wait)| Some((key, wait.attempts?))).collect());
        withdrawn.next().map(|(_, output, wait)| Box::new(Waiting { output, wait: Wait::clone(wait), history }))
    }

    pub fn resume(&mut self, history: &History, is_held: bool) {
        (self.history, self.is_held) = (Some(Box::new(history.clone())), is_held);
    }

    pub fn is_stalled(&self, job: &Job, is_troubled: impl Fn(usize, u64) -> bool) -> bool {
        self.entries.iter().any(|entry| match (&entry.state, &entry.send) {
            (State::Out { has_failed }, Some(send)) => {
                *has_failed || is_troubled(send.target(job).index, send.destination.hash())
            }
            _ => false,
        })
    }

    pub fn successes(&self) -> impl Iterator<Item = (u64, Option<&Arc<Reply>>)> {
        self.entries.iter().filter_map(|entry| match &entry.state {
            State::Done(reply) => Some((entry.send.as_ref().filter(|send| send.is_remembered)?.mark, reply.as_ref())),
            _ => None,
        })
    }

    /// Of the only request, while it is untried and its output keeps order within a call.
    pub fn batchable(&self, job: &Job) -> Option<Batchable> {
        let mut applying = (0..self.len()).filter(|index| self.applies(*index)).map(|index| &self.entries[index]);
        let (Some(Entry { state: State::Rendered, send: Some(send), .. }), None) = (applying.next(), applying.next())
        else {
            return None;
        };
        let Target { index, output, .. } = send.target(job);
        let traits = Some(&output.traits).filter(|traits| traits.keeps_order && !self.is_held)?;
        let envelope = if traits.joins { hash_of(envelope(&send.request)) ^ send.destination.hash() } else { 0 };
        Some(Batchable {
            way: envelope.wrapping_add(*index as u64),
            size: send.request.size(),
            limit: Room { count: output.batch_size(), bytes: traits.max_bytes },
            linger: traits.linger,
        })
    }
}

impl Sending {
    fn render(
        job: &Job,
        step: &Step,
        input: &Draft,
        cause: Option<&Failure>,
        salt: u64,
    ) -> Result<Option<Self>, Box<Failure>> {
        let chosen = choose(step, &input.scope)?;
        let Some((variant, index)) = chosen.and_then(|variant| Some((variant, variant.target?))) else {
            return Ok(None);
        };
        let (target, id) = (&job.pipe().targets[index], variant.id ^ salt);
        let output = || Some(target.output.name.clone());
        let (request, destination) = job.request(step.stage, id, variant, target, input, cause).map_err(|failure| {
            target.template_failed.increment();
            Failure { step: id, output: output(), backoff: Some(step.retry.backoff), ..*failure }
        })?;
        job.tap(step.stage.name(), || Event {
            output: output(),
            before: excerpt(input.scope.body()),
            after: excerpt(&request.body),
            ..Event::default()
        });
        let (mark, request, is_remembered) = (variant.mark ^ salt, Arc::new(request), step.stage != Stage::Enrich);
        let (step, target) = (step.index, index as u32);
        Ok(Some(Self { id, mark, request, destination, step, target, has_started: false, is_remembered }))
    }

    fn step<'a>(&self, job: &'a Job) -> &'a Step {
        job.pipe().plan.steps().nth(self.step as usize).expect("the index is the step's own")
    }

    fn target<'a>(&self, job: &'a Job) -> &'a Target {
        &job.pipe().targets[self.target as usize]
    }

    /// Its earlier success, unless that kept no reply and a step now reads one.
    fn recall(&self, job: &Job) -> Option<Option<Arc<Reply>>> {
        let needs_reply = self.request.wants_reply && self.target(job).output.traits.replies;
        job.recall(self.mark).filter(|reply| reply.is_some() || !needs_reply)
    }

    fn policy(&self, job: &Job, is_held: bool) -> Policy {
        let (input, step) = (&job.route.input, self.step(job));
        let Retry { attempts, longest_wait, backoff } = step.retry;
        let is_optional = step.enrich.as_ref().is_some_and(|enrich| enrich.optional);
        let limit = match attempts {
            _ if is_held => Limit::Turns(1),
            Some(plan::Attempts::FOREVER) => Limit::Attempts(u32::MAX),
            Some(plan::Attempts(turns)) => Limit::Turns(turns),
            None if !input.can_wait => Limit::Turns(TURNS),
            None if is_optional => Limit::Turns(ATTEMPTS),
            None => Limit::Attempts(ATTEMPTS),
        };
        let has_on_fail = step.stage != Stage::OnFail && !job.pipe().plan.on_fail.is_empty();
        Policy {
            limit,
            backoff,
            longest_wait: longest_wait.or((attempts.is_none() && has_on_fail).then_some(LONGEST_WAIT)),
            waits_out_throttling: attempts.is_none() && input.unhandled == Unhandled::Report && !is_optional,
            counts_lone_500: input.spool.is_none(),
            has_caller: input.unhandled == Unhandled::Answer && !input.can_wait,
            is_held,
        }
    }

    fn failure(&self, job: &Job, error: &Error, attempts: u32) -> Failure {
        let (step, target) = (self.step(job), self.target(job));
        Failure {
            step: self.id,
            output: Some(target.output.name.clone()),
            attempts,
            backoff: Some(step.retry.backoff),
            destination: self.destination.hash().wrapping_add(target.index as u64 + 1),
            ..Failure::of_output(step.stage.name(), error)
        }
    }
}
