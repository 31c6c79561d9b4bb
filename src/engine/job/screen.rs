//! The stages that decide whether a pipe wants a message, and in whose turn.

use std::panic::{AssertUnwindSafe, catch_unwind};

use jiff::Timestamp;
use pipe_api::{OrderKey, Refusal};
use pipe_template::{RenderError, Scope, parse_time};

use super::failure::{Failure, Stop, at};
use super::{Ending, Job, Key};
use crate::plan::{Guard, Order, Step, Variant};

impl Job {
    /// Finds the job's key; `Some` when the message is skipped instead. A failure, such as the one
    /// given, is kept for the job's turn, where `on_fail` can take it.
    pub(super) fn screen(&mut self, failure: Option<Stop>, may_skip: bool) -> Option<Ending> {
        let screened = catch_unwind(AssertUnwindSafe(|| self.check(failure, may_skip)));
        screened.unwrap_or_else(|_| Err(Failure::panic().into())).unwrap_or_else(|stop| {
            self.pass.get_mut().rare().setback = Some(stop);
            None
        })
    }

    /// A panic here is met again in the job's turn.
    pub(super) fn work_ahead(&self, renders: bool) {
        let _ = catch_unwind(AssertUnwindSafe(|| self.pass.lock().work_ahead(self, renders)));
    }

    fn check(&mut self, failure: Option<Stop>, may_skip: bool) -> Result<Option<Ending>, Stop> {
        let (plan, message) = (&self.route.pipes[self.part.pipe as usize].plan, self.scope.message());
        self.key = match plan.order {
            Order::Source => message.order.map_or(Key::Unordered, Key::Known),
            Order::By(_) => Key::Unknown,
            Order::None => Key::Unordered,
        };
        let defect = message.origin.defect().map(|defect| Failure::new("input", defect, Refusal::Unreadable).into());
        if let Some(failure) = failure.or(defect) {
            return Err(failure);
        }
        let is_wanted = holds(&plan.guard, &self.scope).map_err(at("when"));
        if may_skip && matches!(is_wanted, Ok(false)) {
            return Ok(Some(Ending::Skipped));
        }
        // The key comes before any other failure counts, so that no later message can pass this one.
        let mut keyed = Ok(());
        if let Order::By(template) = &plan.order {
            let key = template.render_key(&self.scope).map_err(at("order_by"));
            keyed = key.map(|key| self.key = Key::Known(OrderKey::of(key.unwrap_or_default())));
        }
        is_wanted?;
        // A message that its queue delivers again has been checked before.
        if self.has_expired()? && may_skip && message.origin.deliveries() == 1 {
            return Ok(Some(Ending::Expired));
        }
        keyed.map(|()| None)
    }

    fn has_expired(&self) -> Result<bool, Stop> {
        let plan = &self.pipe().plan;
        let age = match &plan.timestamp {
            None if plan.expiration.is_none() => return Ok(false),
            None => self.scope.message().timestamp.elapsed().unwrap_or_default(),
            Some(template) => {
                let text = template.render_key(&self.scope).map_err(at("timestamp"))?.unwrap_or_default();
                let expected = "`timestamp` must give an RFC 3339 time, or Unix seconds, ms, µs or ns";
                let time = parse_time(String::from_utf8_lossy(&text).trim());
                let time = time.ok_or_else(|| Failure::new("timestamp", expected, Refusal::Unfit))?;
                Timestamp::now().duration_since(time).try_into().unwrap_or_default()
            }
        };
        // The time that it has waited in the gateway does not count.
        Ok(plan.expiration.is_some_and(|limit| age.saturating_sub(self.ticket.received.elapsed()) > limit))
    }
}

pub fn holds(guard: &Guard, scope: &Scope) -> Result<bool, RenderError> {
    if let Some(when) = &guard.when
        && !when.holds(scope)?
    {
        return Ok(false);
    }
    for (pointer, regex) in &guard.patterns {
        if !scope.pointer_text(pointer)?.is_some_and(|text| regex.is_match(&text)) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The case of `step` that applies, else its own fields; `None` when the step is passed over.
pub fn choose<'a>(step: &'a Step, scope: &Scope) -> Result<Option<&'a Variant>, Box<Failure>> {
    let holds = |guard| {
        holds(guard, scope).map_err(|error| {
            let id = step
                .default
                .iter()
                .chain(step.cases.iter().map(|(_, case)| case))
                .next()
                .map_or(0, |variant| variant.id);
            Box::new(Failure { step: id, ..Failure::of_template(step.stage.name(), &error) })
        })
    };
    if !holds(&step.guard)? {
        return Ok(None);
    }
    for (guard, case) in &step.cases {
        if holds(guard)? {
            return Ok(Some(case));
        }
    }
    Ok(step.default.as_ref())
}
