//! Takes in the messages of callers who wait, on their own tasks.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pipe_api::{Answer, Inbox, Message, Refusal, Reservation, Window};
use pipe_spool::Spool;
use smallvec::SmallVec;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Shared;
use super::scheduler::Caller;
use crate::engine::job::Job;
use crate::engine::output::Next;
use crate::telemetry::table;

pub struct Callers {
    shared: Arc<Shared>,
    window: Arc<Window>,
    spool: Option<Arc<Spool>>,
}

impl Callers {
    pub fn new(shared: Arc<Shared>, spool: Option<Arc<Spool>>) -> Self {
        Self { window: Window::new(shared.plan.window), shared, spool }
    }

    pub fn is_idle(&self) -> bool {
        self.window.used().count == 0
    }

    pub fn update_gauges(&self) {
        if let Some(size) = self.spool.as_ref().map(|spool| spool.size()) {
            let (metrics, name) = (&self.shared.environment.telemetry.metrics, [self.shared.plan.name.as_str()]);
            metrics.series(table::SPOOL_MESSAGES, name).set(size.count as u64);
            metrics.series(table::SPOOL_BYTES, name).set(size.bytes as u64);
        }
    }

    async fn store(&self, spool: &Spool, message: Message, _reservation: Reservation) -> Answer {
        let Err(error) = spool.append(&message).await else { return Answer::Accepted };
        tracing::error!(input = %self.shared.plan.name, "a caller was refused: {error}");
        Answer::Refused(Refusal::BUSY)
    }

    fn run_pipes(&self, message: Message, reservation: Reservation) -> Answering {
        self.shared.received.increment();
        let dispatcher = &self.shared.dispatcher;
        let (wiring, ticket) = (dispatcher.wiring.load(), dispatcher.ticket(message, Instant::now()));
        let ((answer, answered), mut next) = (oneshot::channel(), Next::Free);
        let caller = Caller { answer, reservation };
        // Waiting for room, as the elements of a `split` may have to, is left to the admitter.
        let is_direct = !wiring.route.splits && dispatcher.scheduler().can_admit_at_once();
        let jobs = is_direct.then(|| SmallVec::<[_; 1]>::from_iter(Job::all_of(&wiring.route, &ticket)));
        if !dispatcher.change(&mut next, |scheduler| scheduler.add_caller(ticket, caller, &wiring.route, jobs)) {
            dispatcher.to_admit.notify_one();
        }
        Answering { answered, calls: if let Next::Call(call) = next { Some(call.run().boxed()) } else { None } }
    }
}

impl Inbox for Callers {
    fn reserve(&self) -> Reservation {
        self.window.reserve()
    }

    fn deliver(&self, message: Message, mut reservation: Reservation) -> BoxFuture<'_, Answer> {
        Box::pin(async move {
            let answer = match (reservation.complete(), &self.spool) {
                (false, _) => Answer::Refused(Refusal::BUSY),
                (true, Some(spool)) => Box::pin(self.store(spool, message, reservation)).await,
                (true, None) => self.run_pipes(message, reservation).await,
            };
            if let Answer::Refused(_) = answer {
                self.shared.handed_back.increment();
            }
            answer
        })
    }
}

/// Makes calls while it waits for the answer. They move to a task of their own once the caller has
/// that, or hangs up.
struct Answering {
    answered: oneshot::Receiver<Answer>,
    calls: Option<BoxFuture<'static, ()>>,
}

impl Future for Answering {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Answer> {
        self.calls.take_if(|calls| calls.poll_unpin(context).is_ready());
        self.answered.poll_unpin(context).map(|answer| answer.unwrap_or(Answer::Refused(Refusal::BUSY)))
    }
}

impl Drop for Answering {
    fn drop(&mut self) {
        if let Some(calls) = self.calls.take().filter(|_| !std::thread::panicking()) {
            tokio::spawn(calls);
        }
    }
}
