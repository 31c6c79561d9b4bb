use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::{Error, Headers, Message, Reservation};

/// An input whose callers wait for their answer.
#[async_trait]
pub trait Listener: Send + Sync {
    /// Returns once callers are being accepted.
    ///
    /// On a reload the new listener is served before the one it replaces is closed, so that it can
    /// take over the socket and no caller is refused.
    async fn serve(&self, inbox: Arc<dyn Inbox>) -> Result<(), Error>;

    /// Accepts no more callers, and returns once those in flight have their answers.
    async fn close(&self);
}

/// The engine, as a listener sees it.
pub trait Inbox: Send + Sync {
    /// An empty share of the input's window, to grow as the body arrives.
    fn reserve(&self) -> Reservation;

    /// Runs the pipes on the caller's task. The delivery goes on if the future is dropped.
    fn deliver(&self, message: Message, reservation: Reservation) -> BoxFuture<'_, Answer>;
}

#[derive(Clone, Debug)]
pub enum Answer {
    /// Delivered or skipped, with what `respond` made.
    Done(Option<Box<Response>>),
    /// Taken by `on_fail`, or stored in the spool.
    Accepted,
    Refused(Refusal),
}

/// What a sender may know about a failure: all about its message, nothing about the destination.
#[derive(Clone, Debug)]
pub enum Refusal {
    /// The body is not what the pipe reads it as.
    Unreadable(String),
    /// The message does not fit a template or an expression.
    Unfit(String),
    /// The destination refused it.
    Rejected,
    /// It may work later: the destination is down, or the gateway is full or stopping.
    Unavailable { retry_after: Duration },
}

impl Refusal {
    pub const BUSY: Self = Self::Unavailable { retry_after: Duration::from_secs(1) };

    /// The HTTP status that says so.
    pub fn status(&self) -> u16 {
        match self {
            Self::Unreadable(_) => 400,
            Self::Unfit(_) => 422,
            Self::Rejected => 502,
            Self::Unavailable { .. } => 503,
        }
    }

    pub fn message(&self) -> &str {
        match self {
            Self::Unreadable(message) | Self::Unfit(message) => message,
            Self::Rejected => "the message was refused by its destination",
            Self::Unavailable { .. } => "the message cannot be delivered now; send it again later",
        }
    }
}

/// What a `respond` block made.
#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    /// Includes `Content-Type` when it is known.
    pub headers: Headers,
    pub body: Bytes,
}
