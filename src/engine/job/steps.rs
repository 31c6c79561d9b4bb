//! A pipe's stages in their order, from `dedupe` to `respond`, with `on_fail` beside them.

use std::sync::Arc;

use futures_util::future::join_all;
use pipe_api::{Refusal, Reply, Response};
use smallvec::SmallVec;

use super::claim::Claim;
use super::failure::{Failure, Stop, at};
use super::request::Outgoing;
use super::screen::choose;
use super::shape::{self, Flow};
use super::{Ending, Job};
use crate::plan::{Step, parse_status};
use crate::telemetry::tap::{Event, excerpt};

/// The message after `transform` and `enrich`, and the request of each action that applies.
pub struct Draft {
    pub flow: Flow,
    pub actions: SmallVec<[Result<Outgoing, Stop>; 1]>,
}

impl Job {
    /// One pass through the pipe, which leaves out the steps that an earlier pass completed.
    pub(super) async fn attempt(&mut self) -> Result<Ending, Stop> {
        match self.run_stages().await {
            Err(Stop::Failed(failure)) if !failure.is_final => {
                Box::pin(self.handle(*failure)).await.map(|()| Ending::Handled)
            }
            result => result,
        }
    }

    async fn run_stages(&mut self) -> Result<Ending, Stop> {
        // What a run has sent is acknowledged even if its input is stopping.
        if self.progress.get_mut().done.is_empty() {
            self.check_wanted()?;
        }
        if self.awaits_split() {
            return self.split_one_by_one().await;
        }
        if let Some(skipped) = self.screen()? {
            return Ok(skipped);
        }
        let claim = match self.ahead.claim.take() {
            None if self.pipe.claims.is_some() => Some(Box::pin(self.claim()).await?),
            claim => claim,
        };
        if let Some(Claim::Copy) = claim {
            return Ok(Ending::Duplicate);
        }
        let draft = match self.ahead.draft.take() {
            Some(draft) => draft?,
            None => self.draft().await?,
        };
        let ending = self.act(&draft).await?;
        if let (Some(Claim::First { claimed, value, .. }), Ending::Delivered(_)) = (claim, &ending) {
            Box::pin(self.confirm(claimed, &value)).await;
        }
        Ok(ending)
    }

    fn received(&self) -> Flow {
        Flow { scope: self.scope.clone(), from_http: self.intake().plan.traits.http, own_headers: Vec::new() }
    }

    /// Waits only if the pipe has an `enrich`.
    pub(super) async fn draft(&self) -> Result<Draft, Stop> {
        let mut flow = self.received();
        for (step, cache) in self.pipe.plan.preparations.iter().zip(&self.pipe.caches) {
            let next = match &step.enrich {
                Some(enrich) => Box::pin(self.enrich(step, enrich, cache.as_ref(), &flow)).await?,
                None => self.transform(step, &flow)?,
            };
            flow = next.unwrap_or(flow);
        }
        let actions =
            self.pipe.plan.actions.iter().filter_map(|action| self.outgoing(action, &flow, None).transpose()).collect();
        Ok(Draft { flow, actions })
    }

    fn transform(&self, step: &Step, input: &Flow) -> Result<Option<Flow>, Stop> {
        let Some(variant) = choose(step, &input.scope)? else { return Ok(None) };
        let output = input.transformed(shape::apply(&variant.shape, &input.scope).map_err(at("transform"))?);
        self.tap("transform", || Event {
            before: excerpt(input.scope.body()),
            after: excerpt(output.scope.body()),
            ..Event::default()
        });
        Ok(Some(output))
    }

    async fn act(&self, draft: &Draft) -> Result<Ending, Stop> {
        let (first, reply) = match &draft.actions[..] {
            [] => {
                return Ok(self
                    .respond(&draft.flow)?
                    .map_or(Ending::Skipped, |response| Ending::Delivered(Some(response))));
            }
            [only] => (only, self.send(only.as_ref().map_err(Stop::clone)?).await?),
            [first, ..] => match Box::pin(self.send_side_by_side(&draft.actions)).await? {
                Some(reply) => (first, reply),
                None => return Ok(Ending::Handled),
            },
        };
        match first {
            Ok(first) if self.pipe.plan.reads_reply() => Box::pin(self.follow_up(&draft.flow, first, reply)).await,
            _ => Ok(Ending::Delivered(None)),
        }
    }

    /// The first action's reply if all succeeded; `None` if `on_fail` took every failure.
    async fn send_side_by_side(&self, actions: &[Result<Outgoing, Stop>]) -> Result<Option<Option<Arc<Reply>>>, Stop> {
        let sends = actions.iter().map(|action| async move { self.send(action.as_ref().map_err(Stop::clone)?).await });
        let results = join_all(sends).await;
        if results.iter().all(Result::is_ok) {
            return results.into_iter().next().transpose();
        }
        let mut failures = Vec::new();
        for stop in results.into_iter().filter_map(Result::err) {
            let Stop::Failed(failure) = stop else { return Err(stop) };
            failures.push(*failure);
        }
        let mut unhandled: Option<Box<Failure>> = None;
        for failure in failures {
            match self.handle(failure).await {
                // A sender that is told to try again gives every action another chance.
                Err(Stop::Failed(failure)) => {
                    unhandled = unhandled.filter(|earlier| earlier.is_transient()).or(Some(failure))
                }
                other => other?,
            }
        }
        unhandled.map_or(Ok(None), |failure| Err(Stop::Failed(failure)))
    }

    /// `on_success` and `respond`.
    async fn follow_up(&self, input: &Flow, action: &Outgoing, reply: Option<Arc<Reply>>) -> Result<Ending, Stop> {
        let request = &action.request;
        let has_reply = reply.is_some();
        let blame = |stop| match stop {
            Stop::Failed(failure) if has_reply => failure.about_reply().into(),
            stop => stop,
        };
        let flow = match reply {
            Some(reply) => input.replied(&reply, self.pipe.targets[action.target].outlet.plan.traits.http),
            None => input.with_body(request.body.clone(), request.is_json, request.tombstone, request.key.clone()),
        };
        let mut has_failed = false;
        for step in &self.pipe.plan.on_success {
            match self.run_step(step, &flow, None).await.map_err(blame) {
                Err(Stop::Failed(failure)) => {
                    self.handle(*failure).await?;
                    has_failed = true;
                }
                other => drop(other?),
            }
        }
        Ok(if has_failed { Ending::Handled } else { Ending::Delivered(self.respond(&flow).map_err(blame)?) })
    }

    /// Returns whether the step applied.
    async fn run_step(&self, step: &Step, input: &Flow, cause: Option<&Failure>) -> Result<bool, Stop> {
        let Some(outgoing) = self.outgoing(step, input, cause)? else { return Ok(false) };
        self.send(&outgoing).await.map(|_| true)
    }

    fn respond(&self, input: &Flow) -> Result<Option<Box<Response>>, Stop> {
        let chosen = self.pipe.plan.respond.iter().find_map(|step| choose(step, &input.scope).transpose());
        let Some(variant) = chosen.transpose()? else { return Ok(None) };
        let mut shaped = shape::apply(&variant.shape, &input.scope).map_err(at("respond"))?;
        shaped.add_http_type();
        let status = match &variant.status {
            Some(status) => parse_status(&status.render_text(&input.scope).map_err(at("respond"))?),
            None => Some(200),
        };
        let status = status
            .ok_or_else(|| Failure::new("respond", "`status` must give a number from 200 to 599", Refusal::Unfit))?;
        self.tap("respond", || Event {
            before: excerpt(input.scope.body()),
            after: excerpt(&shaped.content.body),
            ..Event::default()
        });
        Ok(Some(Box::new(Response { status, headers: shaped.content.headers, body: shaped.content.body })))
    }

    /// Runs `on_fail`. The failure is handled when a block applied and all that applied succeeded.
    async fn handle(&self, failure: Failure) -> Result<(), Stop> {
        self.note_error(&failure);
        let plan = &self.pipe.plan;
        let (mut has_applied, mut has_failed) = (false, false);
        for step in &plan.on_fail {
            let flow = Flow { scope: self.scope.with_error(failure.to_json(&plan.name)), ..self.received() };
            match self.run_step(step, &flow, Some(&failure)).await {
                Err(Stop::Failed(second)) => {
                    self.note_error(&second);
                    tracing::error!(pipe = %plan.name, "{}: {second}", self.position());
                    has_failed = true;
                }
                other => has_applied |= other?,
            }
        }
        if has_failed || !has_applied {
            return Err(Failure { is_final: true, ..failure }.into());
        }
        tracing::warn!(pipe = %plan.name, "{}: {failure}; `on_fail` took it", self.position());
        Ok(())
    }
}
