use std::fmt::{self, Display};
use std::time::Duration;

use bytes::Bytes;

/// Whose fault a failure is. All but `Permanent` may pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// It may be the message's fault or the destination's: a timeout, a 5xx, refused credentials.
    Transient,
    /// It is certainly not about the message: no connection, no leader, a full disk.
    Outage,
    /// The destination takes messages, but not this fast.
    Throttled,
    /// The host, topic or stream does not exist. That is the message's fault if the message chose it.
    Missing,
    /// The request was not tried, because another in its batch failed.
    Unsent,
    /// The same request would fail again.
    Permanent,
}

impl ErrorKind {
    /// Of a failure with this HTTP status. Credentials can be mended, so 401 and 403 may pass.
    pub fn of_status(status: u16) -> Self {
        match status {
            429 => Self::Throttled,
            401 | 403 | 408 | 425 | 500..600 => Self::Transient,
            _ => Self::Permanent,
        }
    }

    /// This kind, for a failure that is known to be worth another try.
    pub fn retried(self) -> Self {
        if self == Self::Permanent { Self::Transient } else { self }
    }
}

/// Why a provider could not do something. Its text names the cause, the place and the remedy.
#[derive(Clone, Debug, PartialEq)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq)]
struct Details {
    kind: ErrorKind,
    message: String,
    retry_after: Option<Duration>,
    reply: Option<(u16, Bytes)>,
    is_fatal: bool,
    is_shared: bool,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        let message = message.to_string();
        Self(Box::new(Details { kind, message, retry_after: None, reply: None, is_fatal: false, is_shared: false }))
    }

    pub fn transient(message: impl Display) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    pub fn outage(message: impl Display) -> Self {
        Self::new(ErrorKind::Outage, message)
    }

    pub fn throttled(message: impl Display) -> Self {
        Self::new(ErrorKind::Throttled, message)
    }

    pub fn unsent() -> Self {
        Self::new(ErrorKind::Unsent, "it was not sent, because another message in its batch failed")
    }

    pub fn permanent(message: impl Display) -> Self {
        Self::new(ErrorKind::Permanent, message)
    }

    /// A permanent error of an output that can never take a message again. The run stops and fails.
    pub fn fatal(message: impl Display) -> Self {
        let mut error = Self::permanent(message);
        error.0.is_fatal = true;
        error
    }

    /// Appends `cause` and its own causes, where client libraries keep the useful part.
    pub fn because(mut self, cause: &dyn std::error::Error) -> Self {
        for cause in std::iter::successors(Some(cause), |cause| cause.source()) {
            let text = cause.to_string();
            if !self.0.message.contains(&text) {
                self.0.message = format!("{}: {text}", self.0.message);
            }
        }
        self
    }

    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub fn with_retry_after(mut self, delay: Option<Duration>) -> Self {
        self.0.retry_after = delay;
        self
    }

    /// Keeps what the destination answered, for `Error.status` and `Error.body`.
    pub fn with_reply(mut self, status: u16, body: Bytes) -> Self {
        self.0.reply = Some((status, body));
        self
    }

    /// Marks the verdict on a whole call, which any one of its requests may have caused. The engine
    /// halves a batch that is refused in this way until the guilty request is alone.
    pub fn shared(mut self) -> Self {
        self.0.is_shared = true;
        self
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether trying again may work.
    pub fn is_transient(&self) -> bool {
        self.0.kind != ErrorKind::Permanent
    }

    pub fn is_shared(&self) -> bool {
        self.0.is_shared
    }

    pub fn is_fatal(&self) -> bool {
        self.0.is_fatal
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    pub fn reply(&self) -> Option<&(u16, Bytes)> {
        self.0.reply.as_ref()
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}
