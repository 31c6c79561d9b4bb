//! Drives an input that the engine reads from: reading, settling and keeping leases run side by
//! side, so that none waits behind another.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use pipe_api::{Answer, Error, Input, Message, Monitor, Refusal, Settlement, Unhandled, Verdict};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, timeout};

use super::ledger::{Entry, Ledger};
use super::ticket::{Addressee, Outcome};
use super::{Intake, TICK, Ticket};
use crate::engine::job::{self, Baton, Job};
use crate::engine::link::Link;
use crate::plan::Retry;

/// How long handing back, and then closing, may take once the input has stopped.
const PARTING_TIMEOUT: Duration = Duration::from_secs(2);
/// How long closing may take after a clean drain, which leaves time for a long poll to end.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(7);
const REDELIVERY: Retry =
    Retry { attempts: None, backoff: Duration::from_secs(1), max_backoff: Duration::from_secs(300) };

struct Pump<'a> {
    input: &'a dyn Input,
    intake: &'a Arc<Intake>,
    link: &'a Link,
    ledger: Mutex<Ledger>,
    freed: Notify,
    finished: mpsc::UnboundedSender<(usize, Outcome)>,
    at_start: bool,
}

/// Returns once the input has ended or been drained, and has closed.
pub async fn run(input: &dyn Input, intake: &Arc<Intake>, link: &Link, at_start: bool) -> Result<(), Error> {
    let (finished, mut outcomes) = mpsc::unbounded_channel();
    let ledger = Mutex::new(Ledger::new(intake.plan.window, intake.plan.traits.has_lanes));
    let pump = Pump { input, intake, link, ledger, freed: Notify::new(), finished, at_start };
    let mut settling = Vec::new();
    let deadline = async {
        intake.draining.cancelled().await;
        let _ = timeout(intake.environment.shutdown_timeout, intake.halted.cancelled()).await;
    };
    let result = tokio::select! {
        result = pump.read_and_drain() => result,
        never = pump.keep_settling(&mut outcomes, &mut settling) => never,
        never = pump.keep_leases() => never,
        never = pump.watch_lanes() => never,
        () = deadline => Ok(()),
    };
    intake.halt();
    settling.extend(std::iter::from_fn(|| outcomes.try_recv().ok()));
    pump.part(settling).await;
    result
}

impl Pump<'_> {
    async fn read_and_drain(&self) -> Result<(), Error> {
        let mut batons = HashMap::new();
        let has_ended = self.intake.draining.run_until_cancelled(self.keep_reading(&mut batons)).await.transpose()?;
        if has_ended.is_none() && self.input.unsubscribe().await {
            self.keep_reading(&mut batons).await?;
        }
        self.idle_until(|ledger| ledger.used().count == 0).await;
        Ok(())
    }

    async fn keep_reading(&self, batons: &mut HashMap<String, Baton>) -> Result<(), Error> {
        let mut failures = 0;
        loop {
            self.idle_until(|ledger| !ledger.room().is_empty()).await;
            let room = self.ledger.lock().room();
            match self.input.read(room).await {
                Ok(Some(messages)) => {
                    if std::mem::take(&mut failures) > 0 {
                        self.link.connected();
                    }
                    self.dispatch(messages, batons);
                    tokio::task::coop::consume_budget().await;
                }
                Ok(None) => return Ok(()),
                Err(error) if error.is_transient() || self.is_on_trial() => {
                    self.link.disconnected(&error.to_string());
                    failures += 1;
                    sleep(Retry::RECONNECT.jittered_wait(failures)).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Some mistakes in a configuration show only at the first read, and a reload must not end the run.
    fn is_on_trial(&self) -> bool {
        !self.at_start && self.intake.next_serial.load(Relaxed) == 0
    }

    async fn idle_until(&self, holds: impl Fn(&Ledger) -> bool) {
        let idle = async {
            self.input.idle().await;
            std::future::pending().await
        };
        let wait = async {
            while !holds(&self.ledger.lock()) {
                self.freed.notified().await;
            }
        };
        tokio::select! {
            biased;
            () = wait => {}
            () = idle => {}
        }
    }

    /// Gives each pipe the messages in chunks, a task each, so that one pipe can use every core.
    fn dispatch(&self, messages: Vec<Message>, batons: &mut HashMap<String, Baton>) {
        let (route, now) = (self.intake.route.load(), Instant::now());
        let first_serial = self.intake.next_serial.fetch_add(messages.len() as u64, Relaxed);
        self.intake.received.add(messages.len() as u64);
        let mut ledger = self.ledger.lock();
        let issue = |(serial, message): (u64, Message)| {
            let slot =
                ledger.add(Entry { receipt: message.origin.clone(), size: message.size(), serial, leased_at: now });
            Ticket::new(
                self.intake,
                message,
                serial,
                route.generation,
                now,
                Addressee::Pump(self.finished.clone(), slot),
            )
        };
        let tickets: Vec<_> = (first_serial..).zip(messages).map(issue).collect();
        self.intake.show_in_flight(ledger.used());
        let workers = tokio::runtime::Handle::current().metrics().num_workers();
        for chunk in tickets.chunks(tickets.len().div_ceil(workers).clamp(1, job::CHUNK)) {
            for pipe in &route.pipes {
                let baton = batons.entry(pipe.plan.name.clone()).or_default().pass_on();
                tokio::spawn(job::admit(chunk.iter().map(|ticket| Job::new(ticket, pipe)).collect(), Some(baton)));
            }
        }
    }

    async fn keep_settling<Never>(
        &self,
        outcomes: &mut mpsc::UnboundedReceiver<(usize, Outcome)>,
        settling: &mut Vec<(usize, Outcome)>,
    ) -> Never {
        loop {
            outcomes.recv_many(settling, usize::MAX).await;
            let settlements = self.settlements(settling);
            let mut failures = 0;
            while let Err(error) = self.input.settle(&settlements).await {
                tracing::warn!(input = %self.intake.name, "cannot settle {} messages, which may come again: {error}", settlements.len());
                if !error.is_transient() {
                    break;
                }
                failures += 1;
                sleep(Retry::RECONNECT.jittered_wait(failures)).await;
            }
            let mut ledger = self.ledger.lock();
            settling.drain(..).for_each(|(slot, _)| ledger.remove(slot));
            self.intake.show_in_flight(ledger.used());
            self.freed.notify_one();
        }
    }

    fn settlements(&self, outcomes: &[(usize, Outcome)]) -> Vec<Settlement> {
        let ledger = self.ledger.lock();
        let settle = |(slot, outcome): &(usize, Outcome)| {
            let receipt = ledger.receipt(*slot);
            let verdict = match &outcome.answer {
                Answer::Done(response) => Verdict::Ack(response.clone()),
                Answer::Accepted => Verdict::Ack(None),
                Answer::Refused(refusal) => {
                    self.intake.handed_back.increment();
                    self.intake.environment.has_failed.fetch_or(self.intake.unhandled == Unhandled::Report, Relaxed);
                    let delay = outcome
                        .backoff
                        .map_or(Duration::ZERO, |backoff| redelivery_delay(backoff, receipt.deliveries()));
                    Verdict::HandBack { delay, refusal: refusal.clone() }
                }
            };
            Settlement { receipt, verdict }
        };
        outcomes.iter().map(settle).collect()
    }

    async fn keep_leases<Never>(&self) -> Never {
        loop {
            let Some(lease) = self.input.lease() else { return std::future::pending().await };
            sleep(lease / 6).await;
            let now = Instant::now();
            let due = self.ledger.lock().renew_leases(now.checked_sub(lease / 4).unwrap_or(now), now);
            if !due.is_empty()
                && let Err(error) = self.input.extend(&due).await
            {
                tracing::warn!(input = %self.intake.name, "cannot extend the lease of {} messages, which may come twice: {error}", due.len());
            }
            let oldest = self.ledger.lock().oldest_serial();
            self.intake.mend_keys(oldest.unwrap_or_else(|| self.intake.next_serial.load(Relaxed)));
        }
    }

    async fn watch_lanes<Never>(&self) -> Never {
        if !self.intake.plan.traits.has_lanes {
            return std::future::pending().await;
        }
        let mut paused = Vec::new();
        loop {
            sleep(TICK).await;
            let held = self.intake.environment.telemetry.status.held_lanes(&self.intake.name);
            let lanes = self.ledger.lock().lanes_to_pause(&held);
            if lanes != paused {
                self.input.pause(&lanes);
                paused = lanes;
            }
            self.freed.notify_one();
        }
    }

    /// Settles what is finished, hands back the rest, and closes the input.
    async fn part(&self, mut outcomes: Vec<(usize, Outcome)>) {
        let finished: std::collections::HashSet<usize> = outcomes.iter().map(|(slot, _)| *slot).collect();
        let unfinished: Vec<usize> = self.ledger.lock().slots().filter(|slot| !finished.contains(slot)).collect();
        let input = &self.intake.name;
        let mut closing = self.intake.environment.shutdown_timeout.clamp(PARTING_TIMEOUT, CLOSING_TIMEOUT);
        if !unfinished.is_empty() {
            closing = PARTING_TIMEOUT;
            tracing::warn!(%input, "{} messages were not finished in time, and are not acknowledged", unfinished.len());
        }
        outcomes.extend(
            unfinished
                .into_iter()
                .map(|slot| (slot, Outcome { answer: Answer::Refused(Refusal::BUSY), backoff: None })),
        );
        let settlements = self.settlements(&outcomes);
        let settle = async { if settlements.is_empty() { Ok(()) } else { self.input.settle(&settlements).await } };
        for result in [timeout(PARTING_TIMEOUT, settle).await, timeout(closing, self.input.close()).await] {
            if let Err(error) = result.unwrap_or_else(|_| Err(Error::transient("the source does not answer"))) {
                tracing::warn!(%input, "cannot close in good order, so some messages may come again: {error}");
            }
        }
        self.intake.show_in_flight(pipe_api::Room::default());
    }
}

/// Doubles with each delivery, so that a queue's redrive policy is not used up in a moment.
fn redelivery_delay(backoff: Duration, deliveries: u32) -> Duration {
    Retry { backoff: backoff.max(REDELIVERY.backoff), max_backoff: backoff.max(REDELIVERY.max_backoff), ..REDELIVERY }
        .wait(deliveries)
}
