use std::any::Any;
use std::time::Duration;

use async_trait::async_trait;

use crate::config::Fields;
use crate::{Context, Error, Lane, Listener, Message, Progress, Receipt, Refusal, Response, Room};

/// Declares `start`, and gives whether it is `latest`.
pub fn declare_start(fields: &mut Fields<'_>, help: &'static str) -> bool {
    fields.choice("start", &[("oldest", false), ("earliest", false), ("latest", true)], help)
}

/// A configured input that has not touched the outside world yet.
#[async_trait]
pub trait InputSpec: Any + Send + Sync {
    fn traits(&self) -> InputTraits;

    /// Why this input and `other` cannot both be configured, as when they share a port and path.
    fn conflict(&self, _other: &dyn InputSpec) -> Option<String> {
        None
    }

    /// A transient error is retried; a permanent one fails the run.
    async fn open(&self, context: &Context) -> Result<Source, Error>;
}

#[derive(Clone, Copy, Debug)]
pub struct InputTraits {
    pub unhandled: Unhandled,
    /// The default of `max_in_flight`.
    pub max_in_flight: usize,
    /// Its messages have lanes, and it honours [`Input::pause`].
    pub has_lanes: bool,
    /// All the messages of a lane have one order key, whose number is the lane's.
    pub lanes_are_keys: bool,
    /// Its senders can be answered by `respond`.
    pub answers: bool,
    /// Its headers are HTTP's, which travel on only when an output asks for them.
    pub http: bool,
}

impl InputTraits {
    pub fn new(unhandled: Unhandled) -> Self {
        Self { unhandled, max_in_flight: 4096, has_lanes: false, lanes_are_keys: false, answers: false, http: false }
    }
}

/// What becomes of a message that failed and that no `on_fail` took.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unhandled {
    /// The waiting caller is told.
    Answer,
    /// It goes back to the broker after a delay; an ordered one only if the queue has a dead-letter policy.
    HandBack,
    /// It is held and retried, and its position is never committed.
    Hold,
    /// It is reported with its position, and the run exits with 1.
    Report,
    /// It is counted and logged, because the source cannot deliver it again.
    Drop,
}

pub enum Source {
    /// The engine asks for messages.
    Reader(Box<dyn Input>),
    /// Callers bring messages and wait for the answer.
    Listener(Box<dyn Listener>),
}

/// An open input. `settle`, `extend` and `pause` are called while a `read` is waiting.
#[async_trait]
pub trait Input: Send + Sync {
    /// Waits for one message, then takes what else is ready: at most `room.count`, stopping once
    /// `room.bytes` is reached. `None` means that the input has ended.
    ///
    /// Calls never overlap, and one is dropped only when the input is about to close. After a
    /// transient error the engine backs off and reads again; a permanent one fails the run.
    async fn read(&self, room: Room) -> Result<Option<Vec<Message>>, Error>;

    /// Runs in place of `read` while there is no room or the input is draining, for clients that
    /// must keep polling. It is dropped at any point.
    async fn idle(&self) {}

    /// Called at a stop. An input that cannot deliver a message again leaves its source and returns
    /// `true`; what it has already been sent is then read, until `read` gives `None`.
    async fn unsubscribe(&self) -> bool {
        false
    }

    /// Every message read is settled once; calls never overlap. After a transient error the engine
    /// passes the same settlements again.
    async fn settle(&self, settlements: &[Settlement]) -> Result<(), Error>;

    /// Stores with the position which pipes have yet to finish these unsettled messages.
    fn record(&self, _progress: &[(Receipt, Progress)]) {}

    /// Fetches unsettled messages again by their [`crate::Origin::bookmark`]s, in the order asked.
    async fn reread(&self, _bookmarks: &[Receipt]) -> Result<Vec<Message>, Error> {
        Err(Error::permanent("this input cannot read a message again"))
    }

    /// How long the broker waits for a settlement before it delivers the message again.
    fn lease(&self) -> Option<Duration> {
        None
    }

    /// Renews the lease of messages that are still in flight.
    async fn extend(&self, _receipts: &[Receipt]) -> Result<(), Error> {
        Ok(())
    }

    /// Reads nothing more from exactly these lanes, until a later call leaves them out.
    fn pause(&self, _lanes: &[Lane]) {}

    /// Called after the last settlement: stores positions and leaves the broker.
    async fn close(&self) -> Result<(), Error> {
        Ok(())
    }
}

pub struct Settlement {
    pub receipt: Receipt,
    pub verdict: Verdict,
}

#[derive(Clone, Debug)]
pub enum Verdict {
    /// Every pipe is done with the message. A requester gets the response.
    Ack(Option<Box<Response>>),
    /// Not delivered. A queue delivers it again after `delay`; a log never commits its position.
    HandBack { delay: Duration, refusal: Refusal },
}

impl Verdict {
    pub fn is_ack(&self) -> bool {
        matches!(self, Self::Ack(_))
    }
}
