//! A job is one message, or one element of a split message, on its way through one pipe of one plan.
//!
//! A job never waits. [`Job::advance`] runs its `steps` as far as the results so far allow, and says
//! what it needs next. So it can be dropped at any point, and made again from its message's `ticket`.

mod admission;
mod claim;
mod ending;
mod enrich;
mod failure;
mod progress;
mod request;
mod route;
mod screen;
mod sends;
mod shape;
mod shared_order;
mod steps;
mod ticket;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use pipe_api::OrderKey;
use pipe_template::Scope;
use tokio::time::Instant;

pub use self::admission::{Admission, Admitted, Arrival, StalledKeys};
use self::ending::Ending;
pub use self::ending::{Exit, Hold};
use self::failure::{Failure, Stop};
pub use self::progress::Unfinished;
use self::route::Pipe;
pub use self::route::{Pipes, Route};
pub use self::sends::{Batchable, History, Outgoing, Waiting};
pub use self::shared_order::SharedPlace;
use self::steps::Pass;
pub use self::steps::{LONG_SLEEP, POLL};
pub use self::ticket::{Notes, Ticket};
use super::output::{Outcome, Policy};
use crate::plan::Order;
use crate::telemetry::tap::Event;

/// Which of a message's jobs it is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    /// An index into the route's pipes.
    pub pipe: u32,
    element: u32,
}

impl Part {
    const WHOLE: u32 = u32::MAX;

    pub fn element(self) -> Option<u32> {
        Some(self.element).filter(|element| *element != Self::WHOLE)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Unordered,
    Known(OrderKey),
    /// The pipe keeps order, but the key cannot be computed.
    Unknown,
}

pub struct Job {
    pub route: Arc<Route>,
    pub ticket: Arc<Ticket>,
    pub part: Part,
    pub key: Key,
    /// Where its scheduler keeps it.
    pub slot: AtomicU32,
    /// The message that the pipe received, after `split`.
    scope: Scope,
    /// No job has been made for its part before, so the ticket has nothing to tell it.
    is_first: bool,
    pass: Mutex<Pass>,
}

pub struct Footprint {
    /// The memory that its requests and replies take beside the message.
    pub bytes: usize,
    /// Its actions are rendered, so it has all but stopped growing.
    pub is_rendered: bool,
    /// Its one request, if that can go in one call with those of the jobs behind it.
    pub batchable: Option<Batchable>,
}

/// What a job needs next.
pub enum Need {
    /// The outcome of a request.
    Outcome,
    /// [`Job::call_store`], and then another `advance`.
    Store,
    /// Another `advance` after this long: a copy, or the same lookup, is under way elsewhere.
    Sleep(Duration),
    /// Nothing; it leaves the scheduler's running jobs.
    Exit(Exit),
}

impl Job {
    fn pipe(&self) -> &Pipe {
        &self.route.pipes[self.part.pipe as usize]
    }

    pub fn pipe_name(&self) -> &str {
        &self.pipe().plan.name
    }

    pub fn has_shared_store(&self) -> bool {
        self.pipe().claims.as_ref().is_some_and(|claims| claims.is_shared())
    }

    /// Whether its [`Self::footprint`] can change once it runs.
    pub fn may_grow(&self) -> bool {
        let plan = &self.pipe().plan;
        plan.enriches() || plan.dedupe.is_some() || plan.reads_reply()
    }

    /// The source's own order key, where the pipe orders by another.
    pub fn source_key(&self) -> Option<OrderKey> {
        matches!(self.pipe().plan.order, Order::By(_)).then(|| self.scope.message().order)?
    }

    /// Takes its place among the jobs of the pipe's other inputs, if those can have its key.
    pub fn join_shared_order(&self) -> Option<SharedPlace> {
        let Key::Known(key) = self.key else { return None };
        Some(self.pipe().shared_order.as_ref()?.join(key))
    }

    /// No call starts for it once this is `false`.
    pub fn is_wanted(&self) -> bool {
        !(self.route.is_retired() || (self.route.input.can_wait && self.scope.message().origin.is_revoked()))
    }

    /// Takes the outcome of one of its requests, if there is one, and goes on. New requests go to `send`.
    pub fn advance(&self, outcome: Option<(usize, Outcome)>, now: Instant, mut send: impl FnMut(Outgoing)) -> Need {
        let mut pass = self.pass.lock();
        if let Some((index, outcome)) = outcome
            && let Some(need) = pass.sends.take_outcome(self, index, outcome)
        {
            if let Need::Exit(_) = need {
                pass.claim.release();
            }
            return need;
        }
        loop {
            let result = match self.route.is_retired() {
                true => Err(Stop::Outcome),
                false => {
                    catch_unwind(AssertUnwindSafe(|| pass.run(self))).unwrap_or_else(|_| Err(Failure::panic().into()))
                }
            };
            let is_sending = pass.sends.hand_out(self, &mut send);
            let exit = match result {
                _ if is_sending => return Need::Outcome,
                Ok(ending) => self.conclude(ending, pass.sends.is_held, now),
                Err(Stop::Failed(failure)) => self.conclude(Ending::Failed(failure), pass.sends.is_held, now),
                Err(Stop::Store) if !self.has_shared_store() => {
                    pass.claim = std::mem::take(&mut pass.claim).call_store(self).now_or_never().unwrap_or_default();
                    continue;
                }
                Err(Stop::Store) => return Need::Store,
                Err(_) if !self.is_wanted() => Exit::CalledOff,
                Err(Stop::Sleep(duration)) => return Need::Sleep(duration),
                Err(Stop::Outcome) => pass.sends.waiting(self).map_or(Exit::CalledOff, Exit::Waiting),
            };
            // Before the source hears of the outcome, so that a sender's next copy does not meet the claim.
            pass.claim.release();
            return Need::Exit(exit);
        }
    }

    /// Claims or confirms its dedupe key in a store that replicas share.
    pub async fn call_store(&self) {
        let claim = std::mem::take(&mut self.pass.lock().claim);
        let claim = claim.call_store(self).await;
        self.pass.lock().claim = claim;
    }

    /// The dedupe key that it has claimed, or is kept from claiming.
    pub fn dedupe_key(&self) -> Option<bytes::Bytes> {
        self.pass.lock().claim.key()
    }

    /// Lets go of its claim while it stands in line again.
    pub fn step_back(&self) {
        self.pass.lock().claim.release();
    }

    pub fn footprint(&self) -> Footprint {
        let pass = self.pass.lock();
        Footprint { bytes: pass.sends.bytes, is_rendered: pass.is_rendered(), batchable: pass.batchable(self) }
    }

    /// Of a request that it has handed out.
    pub fn policy(&self, index: usize) -> Policy {
        self.pass.lock().sends.policy(self, index).expect("it has made that request")
    }

    /// Whether it has been failing or sleeping, or waits for one of these outputs' destinations.
    pub fn is_stalled(&self, is_troubled: impl Fn(usize, u64) -> bool) -> bool {
        let pass = self.pass.lock();
        pass.has_slept_long() || pass.sends.is_stalled(self, is_troubled)
    }

    /// Takes over from the job that it is made in place of.
    pub fn resume(&self, history: &History, is_held: bool) {
        self.pass.lock().sends.resume(history, is_held);
    }

    /// Leaves in the ticket what has succeeded, so that no job made later repeats it.
    /// Returns how many bytes of replies that adds; `None` when there is nothing to note.
    pub fn leave_notes(&self, is_finished: bool) -> Option<usize> {
        let pass = self.pass.lock();
        if !is_finished && pass.sends.successes().next().is_none() {
            return None;
        }
        let (mut notes, element, mut bytes) = (self.ticket.notes(), self.part.element, 0);
        for (mark, reply) in pass.sends.successes() {
            notes.set_done(mark, element);
            bytes += reply.map_or(0, |reply| notes.keep_reply(mark, element, reply));
        }
        if is_finished {
            notes.set_done(self.pipe().plan.fingerprint, element);
        }
        Some(bytes)
    }

    /// `Some` if an earlier job for its part has done this, with its reply if it had one.
    fn recall(&self, mark: u64) -> Option<Option<Arc<pipe_api::Reply>>> {
        if self.is_first { None } else { self.ticket.recall(mark, self.part.element) }
    }

    fn position(&self) -> String {
        let position = self.scope.message().origin.position();
        match self.part.element() {
            Some(element) => format!("{position}, element {element}"),
            None => position,
        }
    }

    fn tap(&self, step: &'static str, event: impl FnOnce() -> Event) {
        self.pipe().tap.emit(|| {
            let element = self.part.element().map(|element| element as usize);
            Event { id: self.scope.message().origin.id(), element, step, ..event() }
        });
    }
}
