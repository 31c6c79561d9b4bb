use std::fmt::{self, Display};
use std::time::Duration;

use pipe_api::{Error, Refusal};
use pipe_template::RenderError;
use serde_json::json;

use crate::engine::output::retry_after;
use crate::plan::Backoff;
use crate::telemetry::secrets;

/// Why a job cannot go on from where it is.
#[derive(Clone)]
pub enum Stop {
    Failed(Box<Failure>),
    /// A request has no result yet.
    Outcome,
    /// The dedupe store must be called.
    Store,
    Sleep(Duration),
}

/// A step that has failed for good. No text in it holds a secret.
#[derive(Clone)]
pub struct Failure {
    pub stage: &'static str,
    /// The id of the step, which tells two failures of one message apart.
    pub step: u64,
    pub output: Option<String>,
    pub message: String,
    pub refusal: Refusal,
    pub attempts: u32,
    /// The destination's status and body.
    pub reply: Option<(u16, String)>,
    /// How long the destination asked to be left alone.
    pub retry_after: Duration,
    /// `None` for the pipe's own.
    pub backoff: Option<Backoff>,
    /// A hash of the output and destination, or 0. Held messages that share it are likely to pass together.
    pub destination: u64,
    /// `on_fail` has had its chance, or gets none.
    pub is_final: bool,
}

impl Failure {
    pub fn new(stage: &'static str, message: &str, refusal: impl FnOnce(String) -> Refusal) -> Self {
        let message = message.to_owned();
        let step = xxhash_rust::xxh3::xxh3_64(stage.as_bytes());
        let refusal = refusal(message.clone());
        Self {
            stage,
            step,
            output: None,
            message,
            refusal,
            attempts: 1,
            reply: None,
            retry_after: Duration::ZERO,
            backoff: None,
            destination: 0,
            is_final: false,
        }
    }

    pub fn of_template(stage: &'static str, error: &RenderError) -> Self {
        Self::new(stage, &error.message, if error.unreadable { Refusal::Unreadable } else { Refusal::Unfit })
    }

    pub fn of_output(stage: &'static str, error: &Error) -> Self {
        let retry_after = retry_after(error);
        let refusal = match error.is_transient() {
            true => Refusal::Unavailable { retry_after: retry_after.max(Duration::from_secs(1)) },
            false => Refusal::Rejected,
        };
        let reply =
            error.reply().map(|(status, body)| (*status, secrets::mask(&String::from_utf8_lossy(body)).into_owned()));
        Self { reply, retry_after, ..Self::new(stage, &secrets::mask_as_line(&error.to_string()), |_| refusal) }
    }

    pub fn panic() -> Self {
        Self {
            is_final: true,
            ..Self::new("pipe", "an internal error; please report it with the log", |_| Refusal::BUSY)
        }
    }

    /// For a step that read an output's reply: the sender's own body is not at fault.
    pub fn about_reply(self) -> Self {
        match self.refusal {
            Refusal::Unreadable(_) => {
                Self { message: self.message.replacen("the body", "the reply", 1), refusal: Refusal::Rejected, ..self }
            }
            _ => self,
        }
    }

    pub fn is_transient(&self) -> bool {
        matches!(self.refusal, Refusal::Unavailable { .. })
    }

    /// What templates read as `Error`.
    pub fn to_json(&self, pipe: &str) -> serde_json::Value {
        let (status, body) = self.reply.clone().unzip();
        json!({
            "message": self.message,
            "stage": self.stage,
            "pipe": pipe,
            "output": self.output,
            "attempts": self.attempts,
            "status": status,
            "body": body,
        })
    }
}

impl Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.output {
            Some(output) => write!(formatter, "{} to `{output}`: {}", self.stage, self.message),
            None => write!(formatter, "{}: {}", self.stage, self.message),
        }
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(Box::new(failure))
    }
}

impl From<Box<Failure>> for Stop {
    fn from(failure: Box<Failure>) -> Self {
        Self::Failed(failure)
    }
}

/// Makes a template's error the failure of `stage`.
pub fn at(stage: &'static str) -> impl Fn(RenderError) -> Stop {
    move |error| Failure::of_template(stage, &error).into()
}
