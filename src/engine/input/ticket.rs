//! One message's way back to its source. It is acknowledged only if every share of it was finished well.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use pipe_api::{Answer, Message, Refusal, Reservation};
use pipe_template::Scope;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::Intake;

pub struct Ticket {
    pub intake: Arc<Intake>,
    pub scope: Scope,
    pub serial: u64,
    /// The generation of the plan under which it was read.
    pub generation: u64,
    pub received: Instant,
    /// It has been given to the pipes that a reload added.
    pub is_adopted: AtomicBool,
    outcome: Mutex<Outcome>,
    addressee: Option<Addressee>,
}

pub struct Outcome {
    pub answer: Answer,
    /// The `backoff` of the step that failed, or its `Retry-After`; `None` when the message was only called off.
    pub backoff: Option<Duration>,
}

pub enum Addressee {
    /// With the message's slot in the ledger.
    Pump(mpsc::UnboundedSender<(usize, Outcome)>, usize),
    Caller(oneshot::Sender<Answer>, Reservation),
}

impl Ticket {
    pub fn new(
        intake: &Arc<Intake>,
        message: Message,
        serial: u64,
        generation: u64,
        received: Instant,
        addressee: Addressee,
    ) -> Arc<Self> {
        Arc::new(Self {
            scope: Scope::new(message, intake.name.clone()),
            intake: intake.clone(),
            serial,
            generation,
            received,
            is_adopted: AtomicBool::new(false),
            outcome: Mutex::new(Outcome { answer: Answer::Done(None), backoff: None }),
            addressee: Some(addressee),
        })
    }

    pub fn is_called_off(&self) -> bool {
        self.intake.is_halted() || self.scope.message().origin.is_revoked()
    }

    fn record(&self, answer: Answer, backoff: Option<Duration>) {
        if severity(&answer) > 0 {
            let mut outcome = self.outcome.lock();
            outcome.backoff = outcome.backoff.max(backoff);
            if severity(&answer) > severity(&outcome.answer) {
                outcome.answer = answer;
            }
        }
    }
}

/// Of several pipes' answers the sender gets the gravest; one that invites a retry outranks all.
fn severity(answer: &Answer) -> u8 {
    match answer {
        Answer::Done(None) => 0,
        Answer::Done(Some(_)) => 1,
        Answer::Accepted => 2,
        Answer::Refused(Refusal::Unavailable { .. }) => 4,
        Answer::Refused(_) => 3,
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut outcome =
            std::mem::replace(self.outcome.get_mut(), Outcome { answer: Answer::Accepted, backoff: None });
        if std::thread::panicking() {
            outcome.answer = Answer::Refused(Refusal::BUSY);
        }
        match self.addressee.take() {
            Some(Addressee::Pump(pump, slot)) => drop(pump.send((slot, outcome))),
            Some(Addressee::Caller(caller, reservation)) => {
                drop(reservation);
                let _ = caller.send(outcome.answer);
            }
            None => {}
        }
    }
}

/// One job's part in a ticket. Dropped unfinished, it leaves the message unacknowledged.
pub struct Share {
    pub ticket: Arc<Ticket>,
    is_finished: bool,
}

impl Share {
    pub fn of(ticket: &Arc<Ticket>) -> Self {
        Self { ticket: ticket.clone(), is_finished: false }
    }

    pub fn finish(&mut self, answer: Answer, backoff: Option<Duration>) {
        self.ticket.record(answer, backoff);
        self.is_finished = true;
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if !self.is_finished {
            self.ticket.record(Answer::Refused(Refusal::BUSY), None);
        }
    }
}
