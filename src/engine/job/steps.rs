//! A pipe's stages in their order, from `dedupe` to `respond`, with `on_fail` beside them.
//!
//! They are run from the top each time a result comes in. What is done is not done again, and the
//! first step that has no result yet stops the run with [`Stop::Outcome`].

use std::ops::Range;
use std::time::Duration;

use pipe_api::{Refusal, Response};
use smallvec::SmallVec;

use super::claim::Claim;
use super::enrich::Lookup;
use super::failure::{Failure, Stop, at};
use super::screen::choose;
use super::sends::{Batchable, Sends};
use super::shape::{self, Draft};
use super::{Ending, Job, Key};
use crate::plan::{Backoff, Step, parse_status};
use crate::telemetry::tap::{Event, excerpt};

/// How often a job looks whether what it waits for has ended under another scheduler, or another replica.
pub const POLL: Backoff = Backoff { first: Duration::from_millis(1), max: Duration::from_millis(500) };
/// After so many polls it has waited for about a second.
pub const LONG_SLEEP: u32 = 10;

/// How far a job has got.
#[derive(Default)]
pub struct Pass {
    pub claim: Claim,
    pub sends: Sends,
    /// The actions' places among the sends, once they are rendered.
    actions: Option<Range<u32>>,
    pub rare: Option<Box<Rare>>,
}

/// What a job that only sends once, with success, has no need of.
#[derive(Default)]
pub struct Rare {
    /// A failure that was met before the job's turn.
    pub setback: Option<Stop>,
    pub lookup: Lookup,
    /// The message after so many of the `transform` and `enrich` blocks.
    draft: Option<(Draft, usize)>,
    /// Set while the dedupe key is being confirmed.
    delivered: Option<Ending>,
    /// The failures that have been logged, and those that `on_fail` has taken, by their step.
    noted: Vec<u64>,
    handled: Vec<u64>,
    polls: u32,
}

impl Pass {
    pub fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    /// Finds the dedupe key and `renders` what needs no reply, so that a key's jobs are ready when their turn comes.
    pub fn work_ahead(&mut self, job: &Job, renders: bool) {
        if self.is_rendered() {
            return;
        }
        let plan = &job.pipe().plan;
        match Claim::of(job) {
            Ok(claim) => self.claim = claim,
            Err(stop) => return self.rare().setback = Some(stop),
        }
        // Without a turn to wait for, a copy is better found out before anything is rendered for it.
        if renders && !plan.enriches() && (plan.dedupe.is_none() || job.key != Key::Unordered) {
            let _ = self.prepare(job);
        }
    }

    pub fn is_rendered(&self) -> bool {
        self.actions.is_some() || self.rare.as_ref().is_some_and(|rare| rare.setback.is_some())
    }

    pub fn has_slept_long(&self) -> bool {
        self.rare.as_ref().is_some_and(|rare| rare.polls >= LONG_SLEEP)
    }

    pub fn batchable(&self, job: &Job) -> Option<Batchable> {
        let is_plain = self.actions.is_some() && job.key != Key::Unordered && !job.pipe().plan.reads_reply();
        is_plain.then(|| self.sends.batchable(job))?
    }

    pub fn sleep(&mut self) -> Stop {
        let rare = self.rare();
        rare.polls += 1;
        Stop::Sleep(POLL.jittered(rare.polls))
    }

    pub fn run(&mut self, job: &Job) -> Result<Ending, Stop> {
        let result = match self.run_stages(job) {
            Err(Stop::Failed(failure)) if !failure.is_final => self.handle(job, *failure).map(|()| Ending::Handled),
            result => result,
        };
        if let Some(rare) = self.rare.as_mut().filter(|_| !matches!(result, Err(Stop::Sleep(_) | Stop::Store))) {
            rare.polls = 0;
        }
        result
    }

    fn run_stages(&mut self, job: &Job) -> Result<Ending, Stop> {
        if let Some(rare) = &mut self.rare
            && let Some(result) = rare.delivered.take().map(Ok).or_else(|| rare.setback.clone().map(Err))
        {
            return result;
        }
        if self.is_copy(job)? {
            return Ok(Ending::Duplicate);
        }
        let actions = self.prepare(job)?;
        let ending = self.act(job, actions)?;
        if matches!(ending, Ending::Delivered(_)) && self.claim.begin_confirming() {
            self.rare().delivered = Some(ending);
            return Err(Stop::Store);
        }
        Ok(ending)
    }

    /// Runs `transform` and `enrich`, and renders the actions.
    fn prepare(&mut self, job: &Job) -> Result<Range<usize>, Stop> {
        if let Some(actions) = &self.actions {
            return Ok(actions.start as usize..actions.end as usize);
        }
        let pipe = job.pipe();
        let (mut draft, done) =
            self.rare.as_mut().and_then(|rare| rare.draft.take()).unwrap_or_else(|| (received(job), 0));
        for (index, (step, cache)) in pipe.plan.preparations.iter().zip(&pipe.caches).enumerate().skip(done) {
            let next = match &step.enrich {
                Some(enrich) => self.enrich(job, step, enrich, cache.as_ref(), &draft),
                None => transform(job, step, &draft),
            };
            match next {
                Ok(Some(next)) if next.scope.body().as_ptr() != draft.scope.body().as_ptr() => {
                    self.sends.bytes += next.scope.body().len();
                    draft = next;
                }
                Ok(next) => draft = next.unwrap_or(draft),
                Err(stop) => {
                    self.rare().draft = Some((draft, index));
                    return Err(stop);
                }
            }
        }
        let first = self.sends.len();
        for action in &pipe.plan.actions {
            self.sends.render(job, action, &draft, None);
        }
        if pipe.plan.reads_reply() {
            self.rare().draft = Some((draft, pipe.plan.preparations.len()));
        }
        self.actions = Some(first as u32..self.sends.len() as u32);
        Ok(first..self.sends.len())
    }

    /// Sends the actions side by side, and goes on when all have a result.
    fn act(&mut self, job: &Job, actions: Range<usize>) -> Result<Ending, Stop> {
        let (mut failures, mut is_complete) = (SmallVec::<[Box<Failure>; 1]>::new(), true);
        for index in actions.clone() {
            match self.sends.result(job, index) {
                Ok(_) => {}
                Err(Stop::Failed(failure)) => failures.push(failure),
                Err(_) => is_complete = false,
            }
        }
        if !is_complete {
            return Err(Stop::Outcome);
        }
        if !failures.is_empty() {
            return self.handle_all(job, failures.into_iter());
        }
        let first = actions.into_iter().find(|index| self.sends.applies(*index));
        match (first, self.rare.as_ref().and_then(|rare| Some(rare.draft.as_ref()?.0.clone()))) {
            (Some(first), Some(draft)) => self.follow_up(job, &draft, first),
            (Some(_), None) => Ok(Ending::Delivered(None)),
            (None, Some(draft)) => {
                Ok(respond(job, &draft)?.map_or(Ending::Skipped, |answer| Ending::Delivered(Some(answer))))
            }
            (None, None) => Ok(Ending::Skipped),
        }
    }

    /// `on_success` and `respond`.
    fn follow_up(&mut self, job: &Job, input: &Draft, action: usize) -> Result<Ending, Stop> {
        let reply = self.sends.result(job, action)?;
        let blame = |stop| match stop {
            Stop::Failed(failure) if reply.is_some() => failure.about_reply().into(),
            stop => stop,
        };
        let draft = match (&reply, self.sends.request(job, action)) {
            (Some(reply), Some((_, target))) => input.replied(reply, target.output.traits.http),
            (None, Some((sent, _))) => {
                input.with_body(sent.body.clone(), sent.is_json, sent.tombstone, sent.key.clone())
            }
            (_, None) => input.clone(),
        };
        let mut has_failed = false;
        for step in &job.pipe().plan.on_success {
            match self.run_step(job, step, &draft, None).map_err(blame) {
                Err(Stop::Failed(failure)) => {
                    self.handle(job, *failure)?;
                    has_failed = true;
                }
                other => drop(other?),
            }
        }
        Ok(if has_failed { Ending::Handled } else { Ending::Delivered(respond(job, &draft).map_err(blame)?) })
    }

    /// Returns whether the step applied.
    fn run_step(&mut self, job: &Job, step: &Step, input: &Draft, cause: Option<&Failure>) -> Result<bool, Stop> {
        let index = self.sends.render(job, step, input, cause);
        self.sends.result(job, index).map(|_| self.sends.applies(index))
    }

    fn handle_all(&mut self, job: &Job, failures: impl Iterator<Item = Box<Failure>>) -> Result<Ending, Stop> {
        let mut unhandled: Option<Box<Failure>> = None;
        for failure in failures {
            match self.handle(job, *failure) {
                // A sender that is told to try again gives every action another chance.
                Err(Stop::Failed(failure)) => {
                    unhandled = unhandled.filter(|earlier| earlier.is_transient()).or(Some(failure))
                }
                other => other?,
            }
        }
        unhandled.map_or(Ok(Ending::Handled), |failure| Err(Stop::Failed(failure)))
    }

    /// Runs `on_fail`. The failure is handled when a block applied and all that applied succeeded.
    fn handle(&mut self, job: &Job, failure: Failure) -> Result<(), Stop> {
        if self.rare().handled.contains(&failure.step) {
            return Ok(());
        }
        self.note_once(job, &failure);
        let plan = &job.pipe().plan;
        let (mut has_applied, mut has_failed) = (false, false);
        for step in &plan.on_fail {
            let draft = Draft { scope: job.scope.with_error(failure.to_json(&plan.name)), ..received(job) };
            match self.run_step(job, step, &draft, Some(&failure)) {
                Err(Stop::Failed(second)) => {
                    if self.note_once(job, &second) {
                        tracing::error!(pipe = %plan.name, "{}: {second}", job.position());
                    }
                    has_failed = true;
                }
                other => has_applied |= other?,
            }
        }
        if has_failed || !has_applied {
            return Err(Failure { is_final: true, ..failure }.into());
        }
        self.rare().handled.push(failure.step);
        tracing::warn!(pipe = %plan.name, "{}: {failure}; `on_fail` took it", job.position());
        Ok(())
    }

    fn note_once(&mut self, job: &Job, failure: &Failure) -> bool {
        let is_new = !self.rare().noted.contains(&failure.step);
        if is_new {
            self.rare().noted.push(failure.step);
            job.note_error(failure);
        }
        is_new
    }
}

fn received(job: &Job) -> Draft {
    Draft { scope: job.scope.clone(), from_http: job.route.input.traits.http, own_headers: Vec::new() }
}

fn transform(job: &Job, step: &Step, input: &Draft) -> Result<Option<Draft>, Stop> {
    let Some(variant) = choose(step, &input.scope)? else { return Ok(None) };
    let output = input.transformed(shape::apply(&variant.shape, &input.scope).map_err(at("transform"))?);
    job.tap("transform", || Event {
        before: excerpt(input.scope.body()),
        after: excerpt(output.scope.body()),
        ..Event::default()
    });
    Ok(Some(output))
}

fn respond(job: &Job, input: &Draft) -> Result<Option<Box<Response>>, Stop> {
    let chosen = job.pipe().plan.respond.iter().find_map(|step| choose(step, &input.scope).transpose());
    let Some(variant) = chosen.transpose()? else { return Ok(None) };
    let mut shaped = shape::apply(&variant.shape, &input.scope).map_err(at("respond"))?;
    shaped.add_http_type();
    let status = match &variant.status {
        Some(status) => parse_status(&status.render_text(&input.scope).map_err(at("respond"))?),
        None => Some(200),
    };
    let status =
        status.ok_or_else(|| Failure::new("respond", "`status` must give a number from 200 to 599", Refusal::Unfit))?;
    job.tap("respond", || Event {
        before: excerpt(input.scope.body()),
        after: excerpt(&shaped.content.body),
        ..Event::default()
    });
    Ok(Some(Box::new(Response { status, headers: shaped.content.headers, body: shaped.content.body })))
}
