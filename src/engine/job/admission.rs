//! From messages to jobs: each pipe, and each element of its `split`. It needs no turn and does no
//! I/O, so it runs on any core. Jobs are made only as they are asked for.

use std::collections::VecDeque;
use std::iter::Zip;
use std::ops::RangeFrom;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use pipe_api::{OrderKey, Progress, Room};
use pipe_template::{Content, Elements, Scope};
use tokio::time::Instant;

use super::failure::{Failure, Stop, at};
use super::progress::is_unfinished;
use super::screen::holds;
use super::shape::{CONTENT_TYPE, JSON};
use super::{Job, Key, Part, Route, Ticket};
use crate::telemetry::tap::{Event, excerpt};

/// So many messages and elements may be skipped before the caller gets a chance to yield.
const MOST_SKIPPED: usize = 4096;
const SIGNPOST_DISTANCE: usize = 64;

/// A message that is due to go through the pipes.
pub struct Arrival {
    /// The scheduler's name for it.
    pub message: u32,
    pub ticket: Arc<Ticket>,
    /// An earlier plan has seen it, and counted it.
    pub is_replayed: bool,
    /// It was read after the last reload.
    pub is_new: bool,
}

/// Order keys, each with its pipe, whose next job will only be parked. Nothing is rendered ahead for those.
pub type StalledKeys = foldhash::HashSet<(u32, OrderKey)>;

pub enum Admitted {
    Job(u32, Arc<Job>),
    /// All the message's jobs have been made.
    End(u32),
}

pub struct Admission {
    pub route: Arc<Route>,
    arrivals: VecDeque<Arrival>,
    stalled: Arc<StalledKeys>,
    /// The first arrival's next pipe, and what is left of that pipe's elements.
    pipe: u32,
    elements: Option<Zip<Elements, RangeFrom<u32>>>,
    /// What an earlier run had finished of the first arrival.
    progress: Option<Progress>,
}

impl Admission {
    pub fn new(route: Arc<Route>, arrivals: VecDeque<Arrival>, stalled: Arc<StalledKeys>) -> Self {
        Self { route, arrivals, stalled, pipe: 0, elements: None, progress: None }
    }

    pub fn is_done(&self) -> bool {
        self.arrivals.is_empty()
    }

    /// The next jobs, in order, until they fill `room`.
    pub fn next_batch(&mut self, mut room: Room) -> Vec<Admitted> {
        let (mut batch, mut skipped) = (Vec::with_capacity(self.arrivals.len() * 2), 0);
        while let Some(arrival) = self.arrivals.front() {
            if self.pipe as usize == self.route.pipes.len() {
                batch.push(Admitted::End(arrival.message));
                self.arrivals.pop_front();
                self.pipe = 0;
            } else if room.is_empty() || skipped == MOST_SKIPPED {
                break;
            } else if let (message, Some(mut job)) = (arrival.message, self.next_job()) {
                room = room.after(job.pass.get_mut().sends.bytes);
                batch.push(Admitted::Job(message, Arc::new(job)));
            } else {
                skipped += 1;
            }
        }
        batch
    }

    fn next_job(&mut self) -> Option<Job> {
        let (route, pipe) = (&self.route, self.pipe);
        let arrival @ Arrival { ticket, .. } = self.arrivals.front()?;
        if let Some(elements) = &mut self.elements {
            let Some((body, element)) = elements.next() else {
                (self.elements, self.pipe) = (None, pipe + 1);
                return None;
            };
            if self.progress.as_ref().is_some_and(|stored| !is_unfinished(stored, route, pipe, Some(element))) {
                // What this run records must say so too.
                ticket.notes().set_done(route.pipes[pipe as usize].plan.fingerprint, element);
                return None;
            }
            let job = Job::new(route, ticket, Part { pipe, element }, element_scope(ticket, body));
            return Job { is_first: arrival.is_new, ..job }.admit(None, arrival.is_replayed, Some(&self.stalled));
        }
        if pipe == 0 {
            self.progress = ticket.scope.message().origin.progress().filter(|stored| stored.pipes == route.fingerprint);
        }
        self.pipe += 1;
        let plan = &route.pipes[pipe as usize].plan;
        if self.progress.as_ref().is_some_and(|stored| !is_unfinished(stored, route, pipe, None)) {
            // The stored record is void once any pipe changes, but this note only when its own does.
            if plan.split.is_some() || !matches!(holds(&plan.guard, &ticket.scope), Ok(false)) {
                ticket.notes().set_done(plan.fingerprint, Part::WHOLE);
            }
            return None;
        }
        if plan.split.is_some() && ticket.recall(plan.fingerprint, Part::WHOLE).is_some() {
            return None;
        }
        let failure = match split(route, ticket, pipe) {
            Some(Ok(elements)) => {
                (self.elements, self.pipe) = (Some(elements.zip(0..)), pipe);
                return None;
            }
            unsplit => unsplit.and_then(Result::err),
        };
        Job::whole(route, ticket, pipe).admit(failure, arrival.is_replayed, Some(&self.stalled))
    }
}

/// `None` when the pipe does not split this message.
fn split(route: &Route, ticket: &Ticket, pipe: u32) -> Option<Result<Elements, Stop>> {
    let split = route.pipes[pipe as usize].plan.split.as_ref()?;
    let elements = || split.elements(&ticket.scope).map_err(at("split"));
    let is_readable = ticket.scope.message().origin.defect().is_none();
    is_readable.then(|| catch_unwind(AssertUnwindSafe(elements)).unwrap_or_else(|_| Err(Failure::panic().into())))
}

fn element_scope(ticket: &Ticket, body: Bytes) -> Scope {
    let mut headers = ticket.scope.headers().clone();
    if headers.get(CONTENT_TYPE).is_some() {
        headers.set(CONTENT_TYPE, JSON);
    }
    let key = ticket.scope.key().cloned();
    ticket.scope.with_content(Content { body, tombstone: false, is_json: true, key, headers })
}

fn find_element(route: &Route, ticket: &Ticket, part: Part, element: usize) -> Option<Bytes> {
    let fingerprint = route.pipes[part.pipe as usize].plan.fingerprint;
    let mut signposts = ticket.signposts();
    if signposts.as_ref().is_none_or(|(pipe, _)| *pipe != fingerprint) {
        let advance = |elements: &Elements| {
            let mut further = elements.clone();
            further.nth(SIGNPOST_DISTANCE - 1).map(|_| further)
        };
        *signposts =
            Some((fingerprint, std::iter::successors(split(route, ticket, part.pipe)?.ok(), advance).collect()));
    }
    signposts.as_ref()?.1.get(element / SIGNPOST_DISTANCE)?.clone().nth(element % SIGNPOST_DISTANCE)
}

impl Job {
    fn new(route: &Arc<Route>, ticket: &Arc<Ticket>, part: Part, scope: Scope) -> Self {
        let (route, ticket) = (route.clone(), ticket.clone());
        Self {
            route,
            ticket,
            part,
            key: Key::Unordered,
            slot: 0.into(),
            scope,
            is_first: false,
            pass: Default::default(),
        }
    }

    fn whole(route: &Arc<Route>, ticket: &Arc<Ticket>, pipe: u32) -> Self {
        Self::new(route, ticket, Part { pipe, element: Part::WHOLE }, ticket.scope.clone())
    }

    /// The jobs of a new message on a route that has no `split`.
    pub fn all_of<'a>(route: &'a Arc<Route>, ticket: &'a Arc<Ticket>) -> impl Iterator<Item = Arc<Self>> + 'a {
        (0..route.pipes.len() as u32)
            .filter_map(|pipe| Self::whole(route, ticket, pipe).admit(None, false, None).map(Arc::new))
    }

    /// Makes again a job that was dropped while it waited.
    pub fn revive(route: &Arc<Route>, ticket: &Arc<Ticket>, part: Part) -> Arc<Self> {
        let (scope, failure) = match part.element().map(|element| find_element(route, ticket, part, element as usize)) {
            Some(Some(body)) => (element_scope(ticket, body), None),
            Some(None) => {
                let changed = Failure::new("split", "the list is not the same each time", pipe_api::Refusal::Unfit);
                (ticket.scope.clone(), Some(changed.into()))
            }
            None => (ticket.scope.clone(), split(route, ticket, part.pipe).and_then(Result::err)),
        };
        let mut job = Self::new(route, ticket, part, scope);
        job.screen(failure, false);
        job.work_ahead(true);
        Arc::new(job)
    }

    /// `None` when the pipe has nothing to do for it.
    fn admit(mut self, failure: Option<Stop>, is_replayed: bool, stalled: Option<&StalledKeys>) -> Option<Self> {
        if self.recall(self.pipe().plan.fingerprint).is_some() {
            return None;
        }
        self.tap("received", || Event { after: excerpt(self.scope.body()), ..Event::default() });
        let Some(skipped) = self.screen(failure, true) else {
            let is_stalled =
                |key| stalled.is_some_and(|stalled| !stalled.is_empty() && stalled.contains(&(self.part.pipe, key)));
            self.work_ahead(!matches!(self.key, Key::Known(key) if is_stalled(key)));
            return Some(self);
        };
        if !is_replayed {
            self.conclude(skipped, false, Instant::now());
        }
        None
    }
}
