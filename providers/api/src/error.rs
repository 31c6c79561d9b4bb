use std::fmt::{self, Display};
use std::time::Duration;

use bytes::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Trying again may work: a lost connection, a timeout, throttling, a full disk.
    Transient,
    /// The same request would fail again.
    Permanent,
}

impl ErrorKind {
    /// Of a failure with this HTTP status. Credentials can be mended, so 401 and 403 may pass.
    pub fn of_status(status: u16) -> Self {
        match status {
            401 | 403 | 408 | 425 | 429 | 500..600 => Self::Transient,
            _ => Self::Permanent,
        }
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
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self(Box::new(Details { kind, message: message.to_string(), retry_after: None, reply: None, is_fatal: false }))
    }

    pub fn transient(message: impl Display) -> Self {
        Self::new(ErrorKind::Transient, message)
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

    pub fn with_retry_after(mut self, delay: Option<Duration>) -> Self {
        self.0.retry_after = delay;
        self
    }

    /// Keeps what the destination answered, for `Error.status` and `Error.body`.
    pub fn with_reply(mut self, status: u16, body: Bytes) -> Self {
        self.0.reply = Some((status, body));
        self
    }

    pub fn is_transient(&self) -> bool {
        self.0.kind == ErrorKind::Transient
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
