//! A job is one message, or one element of a split message, on its way through one pipe.
//!
//! `admission` screens jobs and queues them by key, `turn` works each key's queue,
//! `steps` is the pipe itself, and `ending` decides what the source is told.

mod admission;
mod claim;
mod ending;
mod enrich;
mod failure;
mod request;
mod retry;
mod run;
mod screen;
mod shape;
mod split;
mod steps;
mod turn;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use pipe_api::{Error, OrderKey, Reply};
use pipe_template::Scope;
use smallvec::SmallVec;
use tokio::sync::OwnedSemaphorePermit;

pub use self::admission::{Baton, CHUNK, admit};
use self::claim::Claim;
use self::ending::{Ending, HeldEntry};
use self::failure::{Failure, Stop};
use self::steps::Draft;
use super::input::{Intake, Share, Ticket};
use super::pipe::Pipe;
use crate::telemetry::tap::Event;

pub struct Job {
    pipe: Arc<Pipe>,
    /// The message that the pipe received, after `split`.
    scope: Scope,
    element: Option<Element>,
    order: Option<OrderKey>,
    /// Its age has been checked, which happens once.
    is_timely: bool,
    /// Work done ahead under `pipe`, which a reload makes void.
    ahead: Ahead,
    progress: Mutex<Progress>,
    /// Last, so that claims are released before the source hears of the outcome.
    share: Share,
}

struct Element {
    index: usize,
    _permit: Option<OwnedSemaphorePermit>,
}

#[derive(Default)]
struct Ahead {
    is_screened: bool,
    draft: Option<Result<Draft, Stop>>,
    claim: Option<Claim>,
}

#[derive(Default)]
struct Progress {
    /// The steps that have succeeded, by [`request::Outgoing::mark`], with their replies. They are not repeated.
    done: SmallVec<[(u64, Option<Arc<Reply>>); 1]>,
    /// How the attempts that were made as part of a run ended, and how many they were.
    known_error: Option<(Error, u32)>,
    held: Option<HeldEntry>,
    /// It has used up its attempts, and now gets one at a time.
    is_exhausted: bool,
}

impl Progress {
    fn is_untried(&self) -> bool {
        self.done.is_empty() && self.known_error.is_none()
    }
}

impl Job {
    pub fn new(ticket: &Arc<Ticket>, pipe: &Arc<Pipe>) -> Box<Self> {
        Self::of(ticket, pipe, ticket.scope.clone(), None)
    }

    fn of(ticket: &Arc<Ticket>, pipe: &Arc<Pipe>, scope: Scope, element: Option<Element>) -> Box<Self> {
        Box::new(Self {
            pipe: pipe.clone(),
            scope,
            element,
            order: None,
            is_timely: false,
            ahead: Ahead::default(),
            progress: Mutex::default(),
            share: Share::of(ticket),
        })
    }

    /// Takes the job to its end. An ordered one must have its turn.
    pub async fn deliver(mut self: Box<Self>) {
        let ending = loop {
            self.follow_reload();
            let attempt = AssertUnwindSafe(self.attempt()).catch_unwind().await;
            let stop = match attempt.unwrap_or_else(|_| Err(Failure::panic().into())) {
                Ok(ending) => break ending,
                Err(Stop::Failed(failure)) if self.is_held_on_failure() => match Box::pin(self.hold(&failure)).await {
                    Ok(()) => continue,
                    Err(stop) => stop,
                },
                Err(stop) => stop,
            };
            match stop {
                Stop::Failed(failure) => break Ending::Failed(failure),
                Stop::CalledOff => break Ending::CalledOff,
                Stop::Removed => break self.orphan(),
                Stop::Reloaded => {}
            }
        };
        self.finish(ending);
    }

    fn follow_reload(&mut self) {
        while let Some(Some(successor)) = self.pipe.successor.get() {
            self.pipe = successor.clone();
            self.ahead = Ahead::default();
            let progress = self.progress.get_mut();
            (progress.known_error, progress.is_exhausted) = (None, false);
        }
    }

    fn ticket(&self) -> &Arc<Ticket> {
        &self.share.ticket
    }

    fn intake(&self) -> &Intake {
        &self.share.ticket.intake
    }

    fn position(&self) -> String {
        let position = self.scope.message().origin.position();
        match &self.element {
            Some(element) => format!("{position}, element {}", element.index),
            None => position,
        }
    }

    /// No attempt starts once this fails.
    fn check_wanted(&self) -> Result<(), Stop> {
        let is_broken = self.order.is_some_and(|key| self.intake().is_broken(key, self.ticket().serial));
        if is_broken || self.ticket().is_called_off() { Err(Stop::CalledOff) } else { Ok(()) }
    }

    fn tap(&self, step: &'static str, event: impl FnOnce() -> Event) {
        self.pipe.tap.emit(|| {
            let element = self.element.as_ref().map(|element| element.index);
            Event { id: self.scope.message().origin.id(), element, step, ..event() }
        });
    }
}
