//! An open output and its one send loop. It knows requests and destinations, and nothing of pipes or inputs.
//!
//! Senders put deliveries in the `queue`. `destinations` says which may be called next, by its
//! `health`. A call goes through the `client`, and its `verdict` decides what is retried, halved or reported.

mod client;
mod delivery;
mod destinations;
mod health;
mod pace;
mod queue;
mod retry;
mod verdict;

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use pipe_api::{ErrorKind, Written};
use smallvec::SmallVec;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::DropGuard;

use self::client::Client;
pub use self::delivery::{
    Deliveries, Delivery, DestinationName, Outcome, Reports, Sender, TRACE_HEADERS, Wait, envelope, hash_of,
};
use self::queue::{Outbound, Queue};
pub use self::retry::{AttemptCount, Limit, Policy, retry_after};
use super::environment::Environment;
use crate::plan::OutputPlan;
use crate::telemetry::secrets;
use crate::telemetry::status::{Readiness, Reporter, Trouble};

/// How long a destination fails before a few more messages are read in case those pass.
const DOUBT_AFTER: Duration = Duration::from_secs(10);

/// It closes when the last plan that uses it is gone, and its last call has ended.
pub struct Output<S> {
    pub plan: Arc<OutputPlan>,
    client: Arc<Client>,
    state: Mutex<State<S>>,
    wake: Arc<Notify>,
    _open: DropGuard,
}

struct State<S> {
    queue: Queue<S>,
    /// When the output's own task wakes by itself.
    wakes_at: Option<Instant>,
}

/// One `write` that may start now.
pub struct Call<S> {
    output: Arc<Output<S>>,
    load: Outbound<S>,
}

/// Lets a task that has nothing else to do make the next call itself, which saves spawning one.
pub enum Next<S> {
    Busy,
    Free,
    Call(Call<S>),
}

/// How many more deliveries a destination has use for, and which of those that wait.
pub struct Demand {
    pub count: usize,
    pub prefers_newest: bool,
}

/// Whether a message that has not been read yet could get through an output.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prospect {
    None,
    /// Its one URL keeps failing, which may still be the fault of the messages tried.
    Slight,
    /// Its one destination is failing, but other URLs there may work.
    Fair,
    Good,
}

impl<S: Sender> Output<S> {
    /// Connects in the background. At the start, a permanent error fails the run.
    pub fn open(plan: Arc<OutputPlan>, environment: &Arc<Environment>, at_start: bool) -> Arc<Self> {
        let client = Arc::new(Client::new(plan.clone(), environment));
        let closing = environment.closing.child_token();
        environment.background.spawn(client.clone().keep_open(closing.clone(), at_start));
        let queue = Queue::new(plan.clone(), client.connection.clone(), Instant::now());
        let state = Mutex::new(State { queue, wakes_at: None });
        let output = Arc::new(Self { plan, client, state, wake: Arc::default(), _open: closing.clone().drop_guard() });
        environment.telemetry.status.follow(&output);
        tokio::spawn(closing.run_until_cancelled_owned(Self::keep_time(Arc::downgrade(&output), output.wake.clone())));
        output
    }

    /// Deliveries that cannot be queued at all come back in `reports`.
    pub fn submit(
        self: &Arc<Self>,
        deliveries: impl Iterator<Item = Delivery<S>>,
        reports: &mut Reports<S>,
        next: &mut Next<S>,
    ) {
        let (now, mut deliveries) = (Instant::now(), deliveries.peekable());
        let mut state = self.state.lock();
        while let Some(first) = deliveries.next() {
            let mut batch: Deliveries<S> = smallvec::smallvec![first];
            batch.extend(std::iter::from_fn(|| deliveries.next_if(|delivery| delivery.follows)));
            state.queue.submit(batch, now, reports);
        }
        self.go_on(state, now, reports, next);
    }

    /// Takes back a sender's deliveries, but for those in a call. With `keep`, only those that wait
    /// for a destination in trouble, less up to so many that keep such destinations busy.
    pub fn withdraw(&self, is_mine: impl Fn(&S) -> bool, keep: Option<usize>, reports: &mut Reports<S>) {
        self.state.lock().queue.withdraw(is_mine, keep, Instant::now(), reports);
    }

    /// Names the destinations that are down, throttling or silent. Returns whether there is none, and no retry either.
    pub fn troubled(&self, now: Instant, mut note: impl FnMut(u64)) -> bool {
        let mut is_calm = true;
        for destination in self.state.lock().queue.destinations() {
            let is_troubled = destination.need(now).is_some();
            is_calm &= !is_troubled && destination.asleep + destination.again.len() == 0;
            if is_troubled {
                note(destination.name.hash());
            }
        }
        is_calm
    }

    /// Whether a destination has been silent, but not for long enough to rule out that it is only slow.
    pub fn may_be_slow(&self, now: Instant) -> bool {
        self.state.lock().queue.destinations().any(|destination| destination.health.may_be_slow(now))
    }

    pub fn demand(&self, destination: u64, now: Instant) -> Demand {
        let state = self.state.lock();
        let Some(destination) = state.queue.destination(destination) else {
            return Demand { count: usize::MAX, prefers_newest: false };
        };
        // Probes rotate, so one that has failed already does not count.
        let ready = if destination.health.is_down() { destination.fresh.len() } else { destination.ready() };
        let need = destination.need(now).or_else(|| Some(destination.health.rate(now)? as usize + 1));
        let count = need.map_or(usize::MAX, |need| need.saturating_sub(ready));
        Demand { count, prefers_newest: destination.health.prefers_newest(now) }
    }

    pub fn prospect(&self, now: Instant) -> Prospect {
        let state = self.state.lock();
        let only = state.queue.destinations().next().filter(|_| !self.plan.has_many_destinations());
        let Some(only) = only.filter(|only| !only.is_idle()) else { return Prospect::Good };
        let has_one_url = self.plan.fields.is_empty();
        match only.health.failure() {
            Some(_) if only.health.is_unreachable() => Prospect::None,
            Some(_) if !has_one_url => Prospect::Fair,
            Some((_, since)) if now - since >= DOUBT_AFTER => Prospect::Slight,
            Some(_) => Prospect::None,
            None if only.need(now).is_none() => Prospect::Good,
            None if has_one_url || only.ready() > 0 => Prospect::None,
            None => Prospect::Fair,
        }
    }

    /// Starts the calls that may start. Where a call takes many requests that is left to the output's
    /// own task, so that all who are about to send have their say first.
    fn go_on(
        self: &Arc<Self>,
        mut state: MutexGuard<'_, State<S>>,
        now: Instant,
        reports: &mut Reports<S>,
        next: &mut Next<S>,
    ) {
        let gathers = self.plan.traits.max_count > 1;
        let loads = if gathers { SmallVec::new() } else { state.take_calls(now, reports) };
        let alarm = if gathers && state.queue.has_any_ready() { Some(now) } else { state.queue.next_alarm() };
        if alarm.is_some_and(|alarm| state.wakes_at.is_none_or(|wakes_at| alarm < wakes_at)) {
            state.wakes_at = alarm;
            self.wake.notify_one();
        }
        drop(state);
        self.start(loads, next);
    }

    fn start(self: &Arc<Self>, loads: SmallVec<[Outbound<S>; 1]>, next: &mut Next<S>) {
        for load in loads {
            let call = Call { output: self.clone(), load };
            match next {
                Next::Free => *next = Next::Call(call),
                Next::Busy | Next::Call(_) => drop(tokio::spawn(call.run())),
            }
        }
    }

    async fn keep_time(output: Weak<Self>, wake: Arc<Notify>) {
        while let Some(wakes_at) = output.upgrade().map(|output| output.tick()) {
            match wakes_at {
                Some(at) => drop(timeout_at(at, wake.notified()).await),
                None => wake.notified().await,
            }
        }
    }

    fn tick(self: &Arc<Self>) -> Option<Instant> {
        let (now, mut reports) = (Instant::now(), Reports::new());
        let mut state = self.state.lock();
        state.queue.ring_alarms(now, &mut reports);
        let loads = state.take_calls(now, &mut reports);
        state.wakes_at = state.queue.next_alarm();
        let wakes_at = state.wakes_at;
        drop(state);
        self.start(loads, &mut Next::Busy);
        S::report(reports, &mut Next::Busy);
        wakes_at
    }
}

impl<S: Sender> State<S> {
    fn take_calls(&mut self, now: Instant, reports: &mut Reports<S>) -> SmallVec<[Outbound<S>; 1]> {
        std::iter::from_fn(|| self.queue.next_call(now, reports)).collect()
    }
}

impl<S: Sender> Call<S> {
    /// The send loop: makes this call, and then any that its end makes possible.
    #[expect(clippy::manual_async_fn, reason = "it spawns itself, so the compiler must be told that it is `Send`")]
    pub fn run(mut self) -> impl Future<Output = ()> + Send {
        async move {
            loop {
                let deliveries = self.load.batches.iter().flatten();
                let requests: SmallVec<[_; 1]> = deliveries.map(|delivery| delivery.request.clone()).collect();
                let results = self.output.client.write(&requests).await;
                drop(requests);
                match self.finish(results) {
                    Next::Call(call) => self = call,
                    Next::Busy | Next::Free => return,
                }
                tokio::task::coop::consume_budget().await;
            }
        }
    }

    fn finish(self, results: Vec<Written>) -> Next<S> {
        let (now, mut reports, mut next) = (Instant::now(), Reports::with_capacity(results.len()), Next::Free);
        let mut state = self.output.state.lock();
        state.queue.finish(self.load, results, now, &mut reports);
        self.output.go_on(state, now, &mut reports, &mut next);
        S::report(reports, &mut next);
        next
    }
}

impl<S: Sender> Reporter for Output<S> {
    fn report(&self, readiness: &mut Readiness) {
        let (now, state) = (Instant::now(), self.state.lock());
        for destination in state.queue.destinations() {
            let trouble = |error: &dyn ToString| Trouble {
                role: "output",
                name: self.plan.name.clone(),
                destination: destination.name.text().map(secrets::mask_as_line),
                error: secrets::mask_as_line(&error.to_string()),
            };
            if let Some(error) = destination.health.alarm() {
                // A connection that is down has said so itself.
                readiness.down.extend((!self.client.connection.is_down()).then(|| trouble(error)));
            } else if let Some((error, _)) = destination.health.throttling(now).filter(|_| !destination.is_idle()) {
                readiness.throttled.push(trouble(error));
            }
        }
    }
}

fn is_unsent(result: &Written) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsent)
}
