//! Drives an input that the engine reads from: reading, settling and keeping leases run side by
//! side, so that none waits behind another.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pipe_api::{Answer, Error, Input, Monitor, Room, Settlement, Unhandled, Verdict};
use tokio::time::{Instant, sleep, timeout};

use super::keeper::Keeper;
use super::scheduler::{Delay, Scheduler, Settled};
use super::{Shared, admitter};
use crate::plan::Backoff;

/// How long handing back, and then closing, may take once the input has stopped.
const PARTING_TIMEOUT: Duration = Duration::from_secs(2);
/// How long closing may take after a clean drain, which leaves time for a long poll to end.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(7);
/// The delay of a message that goes back doubles with each delivery, so that a queue's redrive policy
/// is not used up in a moment. One that only makes room waits for at least the queue's own timeout.
const AFTER_FAILURE: Backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_secs(300) };
const AFTER_GIVING_WAY: Backoff = Backoff { first: Duration::from_secs(30), max: Duration::from_secs(900) };

struct Reader<'a> {
    input: &'a dyn Input,
    shared: &'a Shared,
    at_start: bool,
}

/// Returns once the input has ended or been drained, and has closed.
pub async fn run(input: &dyn Input, shared: &Arc<Shared>, at_start: bool) -> Result<(), Error> {
    let Shared { dispatcher, environment, connection, draining, .. } = &**shared;
    let (reader, mut settling, mut for_last) = (Reader { input, shared, at_start }, Vec::new(), Vec::new());
    let deadline = async {
        draining.cancelled().await;
        sleep(environment.shutdown_timeout).await;
    };
    let result = tokio::select! {
        biased;
        never = reader.keep_settling(&mut settling, &mut for_last) => never,
        error = Keeper::new(dispatcher, Some(input), environment, connection, draining).run() => Err(error),
        result = reader.read_and_drain() => result,
        never = admitter::run(dispatcher) => never,
        never = reader.keep_leases() => never,
        () = deadline => Ok(()),
    };
    settling.append(&mut for_last);
    reader.part(settling).await;
    result
}

impl Reader<'_> {
    async fn read_and_drain(&self) -> Result<(), Error> {
        let result = match self.shared.draining.run_until_cancelled(self.keep_reading()).await {
            Some(result) => result,
            None if self.input.unsubscribe().await => self.keep_reading().await,
            None => Ok(()),
        };
        // What was read before an error is still delivered, as at a stop.
        if result.is_err() {
            self.shared.draining.cancel();
        }
        self.idle_until(|scheduler| scheduler.is_empty() && scheduler.in_memory().count == 0).await;
        result
    }

    async fn keep_reading(&self) -> Result<(), Error> {
        let Shared { dispatcher, connection, received, .. } = self.shared;
        let mut failures = 0;
        loop {
            self.idle_until(Scheduler::may_read).await;
            let room = dispatcher.scheduler().room();
            if room.is_empty() {
                continue;
            }
            match self.input.read(room).await {
                Ok(Some(messages)) => {
                    if std::mem::take(&mut failures) > 0 {
                        connection.connected();
                    }
                    received.add(messages.len() as u64);
                    let now = Instant::now();
                    let tickets: Vec<_> = messages.into_iter().map(|message| dispatcher.ticket(message, now)).collect();
                    let mut scheduler = dispatcher.scheduler();
                    tickets.into_iter().for_each(|ticket| scheduler.add(ticket, None));
                    drop(scheduler);
                    dispatcher.to_admit.notify_one();
                }
                Ok(None) => return Ok(()),
                // Some mistakes in a configuration show only at the first read, and a reload must not end the run.
                Err(error) if error.is_transient() || !(self.at_start || dispatcher.has_read_any()) => {
                    connection.disconnected(&error.to_string());
                    failures += 1;
                    sleep(Backoff::RECONNECT.jittered(failures)).await;
                }
                Err(error) => return Err(error),
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn idle_until(&self, holds: impl Fn(&mut Scheduler) -> bool) {
        let idle = async {
            self.input.idle().await;
            std::future::pending().await
        };
        let wait = async {
            while !holds(&mut self.shared.dispatcher.scheduler()) {
                self.shared.dispatcher.to_read.notified().await;
            }
        };
        tokio::select! {
            biased;
            () = wait => {}
            () = idle => {}
        }
    }

    async fn keep_settling<Never>(&self, settling: &mut Vec<Settlement>, for_last: &mut Vec<Settlement>) -> Never {
        let dispatcher = &self.shared.dispatcher;
        loop {
            dispatcher.to_settle.notified().await;
            let (room, mut failures) = (self.gather(settling), 0);
            // A log lets go of a shard at its first hand-back, and would then miss the last acknowledgements.
            if self.shared.plan.unhandled == Unhandled::Hold && self.shared.draining.is_cancelled() {
                for_last.extend(settling.extract_if(.., |settlement| !settlement.verdict.is_ack()));
            }
            while !settling.is_empty()
                && let Err(error) = self.input.settle(settling).await
            {
                tracing::warn!(input = %dispatcher.name, "cannot settle {} messages, which may come again: {error}", settling.len());
                if !error.is_transient() {
                    break;
                }
                failures += 1;
                sleep(Backoff::RECONNECT.jittered(failures)).await;
            }
            settling.clear();
            dispatcher.scheduler().free(room);
            dispatcher.to_read.notify_one();
        }
    }

    /// Adds what the scheduler has settled, and returns the room that it takes.
    fn gather(&self, settlements: &mut Vec<Settlement>) -> Room {
        let mut scheduler = self.shared.dispatcher.scheduler();
        let (records, settled) = (scheduler.take_last_records(), Vec::from_iter(scheduler.take_settled()));
        drop(scheduler);
        if !records.is_empty() {
            self.input.record(&records);
        }
        let room = settled.iter().fold(Room::default(), |sum, settled| sum.plus(settled.room));
        settlements.extend(settled.into_iter().map(|settled| self.settlement(settled)));
        room
    }

    fn settlement(&self, Settled { receipt, outcome, .. }: Settled) -> Settlement {
        let (answer, delay) = outcome.map_or((None, Delay::None), |outcome| (outcome.answer, outcome.delay));
        let verdict = match answer {
            None | Some(Answer::Accepted) => Verdict::Ack(None),
            Some(Answer::Done(response)) => Verdict::Ack(response),
            Some(Answer::Refused(refusal)) => {
                self.shared.handed_back.increment();
                self.shared.environment.has_failed.fetch_or(self.shared.plan.unhandled == Unhandled::Report, Relaxed);
                let grown = |first: Duration, most: Duration| {
                    Backoff { first, max: first.max(most) }.wait(receipt.deliveries())
                };
                let delay = match delay {
                    Delay::None => Duration::ZERO,
                    Delay::Failed(backoff) => grown(backoff.max(AFTER_FAILURE.first), AFTER_FAILURE.max),
                    Delay::GaveWay => grown(self.input.lease().unwrap_or(AFTER_GIVING_WAY.first), AFTER_GIVING_WAY.max),
                };
                Verdict::HandBack { delay, refusal }
            }
        };
        Settlement { receipt, verdict }
    }

    async fn keep_leases<Never>(&self) -> Never {
        loop {
            let Some(lease) = self.input.lease() else { return std::future::pending().await };
            sleep(lease / 4).await;
            let now = Instant::now();
            let due = self.shared.dispatcher.scheduler().leases(now.checked_sub(lease / 6).unwrap_or(now));
            if !due.is_empty()
                && let Err(error) = self.input.extend(&due).await
            {
                tracing::warn!(input = %self.shared.plan.name, "cannot extend the lease of {} messages, which may come twice: {error}", due.len());
            }
        }
    }

    /// Settles what is finished, hands back the rest, and closes the input.
    async fn part(&self, mut settlements: Vec<Settlement>) {
        let (input, unfinished) = (&self.shared.plan.name, self.shared.dispatcher.close());
        let mut closing = self.shared.environment.shutdown_timeout.clamp(PARTING_TIMEOUT, CLOSING_TIMEOUT);
        if unfinished > 0 {
            closing = PARTING_TIMEOUT;
            tracing::warn!(%input, "{unfinished} messages were not finished in time, and are not acknowledged");
        }
        self.gather(&mut settlements);
        settlements.sort_by_key(|settlement| !settlement.verdict.is_ack());
        let settle = async { if settlements.is_empty() { Ok(()) } else { self.input.settle(&settlements).await } };
        for result in [timeout(PARTING_TIMEOUT, settle).await, timeout(closing, self.input.close()).await] {
            if let Err(error) = result.unwrap_or_else(|_| Err(Error::transient("the source does not answer"))) {
                tracing::warn!(%input, "cannot close in good order, so some messages may come again: {error}");
            }
        }
    }
}
