//! Takes in the messages of callers who wait, on their own tasks.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use pipe_api::{Answer, Inbox, Message, Refusal, Reservation, Window};
use pipe_spool::Spool;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::ticket::Addressee;
use super::{Intake, Ticket};
use crate::engine::job::{self, Job};
use crate::plan::Order;
use crate::telemetry::table;

pub struct Reception {
    intake: Arc<Intake>,
    window: Arc<Window>,
    spool: Option<Arc<Spool>>,
}

impl Reception {
    pub fn new(intake: Arc<Intake>, spool: Option<Arc<Spool>>) -> Self {
        Self { window: Window::new(intake.plan.window), intake, spool }
    }

    pub fn is_idle(&self) -> bool {
        self.window.used().count == 0
    }

    pub fn update_gauges(&self) {
        let Some(spool) = &self.spool else { return self.intake.show_in_flight(self.window.used()) };
        let (metrics, name, size) = (&self.intake.environment.telemetry.metrics, [&*self.intake.name], spool.size());
        metrics.series(table::SPOOL_MESSAGES, name).set(size.count as u64);
        metrics.series(table::SPOOL_BYTES, name).set(size.bytes as u64);
    }

    async fn store(&self, spool: &Spool, message: Message, _reservation: Reservation) -> Answer {
        let Err(error) = spool.append(&message).await else { return Answer::Accepted };
        tracing::error!(input = %self.intake.name, "a caller was refused: {error}");
        Answer::Refused(Refusal::BUSY)
    }

    async fn run_pipes(&self, message: Message, reservation: Reservation) -> Answer {
        self.intake.received.increment();
        let (caller, answer) = oneshot::channel();
        let work = {
            let route = self.intake.route.load();
            let addressee = Addressee::Caller(caller, reservation);
            let ticket = Ticket::new(&self.intake, message, 0, route.generation, Instant::now(), addressee);
            let mut admissions = route.pipes.iter().filter_map(|pipe| {
                let job = Job::new(&ticket, pipe);
                let is_ordered = matches!(pipe.plan.order, Order::By(_)) || ticket.scope.message().order.is_some();
                if is_ordered || pipe.plan.split.is_some() {
                    // Whoever works a key's queue works for others too, and must not keep its own caller waiting.
                    tokio::spawn(job::admit(vec![job], None));
                    return None;
                }
                job.screened().map(|job| job.deliver().boxed())
            });
            match (admissions.next(), admissions.next()) {
                (Some(first), Some(second)) => {
                    Some(join_all([first, second].into_iter().chain(admissions)).map(drop).boxed())
                }
                (only, _) => only,
            }
        };
        let answered = async {
            Unstoppable(work).await;
            answer.await.ok()
        };
        self.intake.halted.run_until_cancelled(answered).await.flatten().unwrap_or(Answer::Refused(Refusal::BUSY))
    }
}

impl Inbox for Reception {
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
                self.intake.handed_back.increment();
            }
            answer
        })
    }
}

/// Work that moves to a task of its own if its caller hangs up.
struct Unstoppable(Option<BoxFuture<'static, ()>>);

impl Future for Unstoppable {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if let Some(work) = &mut self.0 {
            ready!(work.poll_unpin(context));
            self.0 = None;
        }
        Poll::Ready(())
    }
}

impl Drop for Unstoppable {
    fn drop(&mut self) {
        if let Some(work) = self.0.take().filter(|_| !std::thread::panicking()) {
            tokio::spawn(work);
        }
    }
}
