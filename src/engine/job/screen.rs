//! The stages that decide whether a pipe wants a message, and in whose turn.

use jiff::Timestamp;
use pipe_api::{OrderKey, Refusal};
use pipe_template::{RenderError, Scope, parse_time};

use super::failure::{Failure, Stop, at};
use super::{Ending, Job};
use crate::plan::{Guard, Order, Step, Variant};

impl Job {
    /// `Some` when the message is skipped. It is not run again once it has passed.
    pub(super) fn screen(&mut self) -> Result<Option<Ending>, Stop> {
        if self.ahead.is_screened {
            return Ok(None);
        }
        let plan = &self.pipe.plan;
        if let Some(defect) = self.scope.message().origin.defect() {
            return Err(Failure::new("input", defect, Refusal::Unreadable).into());
        }
        if !holds(&plan.guard, &self.scope).map_err(at("when"))? {
            return Ok(Some(Ending::Skipped));
        }
        if !self.is_timely && self.has_expired()? {
            return Ok(Some(Ending::Expired));
        }
        self.is_timely = true;
        if let (Order::By(template), None) = (&plan.order, self.order) {
            self.order =
                Some(OrderKey::of(template.render_key(&self.scope).map_err(at("order_by"))?.unwrap_or_default()));
        }
        self.ahead.is_screened = true;
        Ok(None)
    }

    fn has_expired(&self) -> Result<bool, Stop> {
        let plan = &self.pipe.plan;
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
        Ok(plan.expiration.is_some_and(|limit| age.saturating_sub(self.ticket().received.elapsed()) > limit))
    }
}

fn holds(guard: &Guard, scope: &Scope) -> Result<bool, RenderError> {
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
pub fn choose<'a>(step: &'a Step, scope: &Scope) -> Result<Option<&'a Variant>, Stop> {
    let holds = |guard| {
        holds(guard, scope).map_err(|error| {
            let id = step
                .default
                .iter()
                .chain(step.cases.iter().map(|(_, case)| case))
                .next()
                .map_or(0, |variant| variant.id);
            Stop::from(Failure { step: id, ..Failure::of_template(step.stage.name(), &error) })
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
