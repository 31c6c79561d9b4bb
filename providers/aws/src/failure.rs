//! Turns what the SDK and the services report into transient and permanent errors.

use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use pipe_api::config::{Part, Text};
use pipe_api::{Error, ErrorKind};

const MISSING: [&str; 3] = ["NonExistentQueue", "QueueDoesNotExist", "ResourceNotFound"];
const BUSY: [&str; 6] = ["Throttl", "Throughput", "Limit", "InUse", "Internal", "Unavailable"];
const UNAUTHORIZED: [&str; 9] =
    ["AccessDenied", "Expired", "Token", "Signature", "Security", "UnrecognizedClient", "Skewed", "KMS", "Kms"];

/// A call that failed as a whole. `action` completes "cannot ...".
pub fn call<E>(action: &str, error: &SdkError<E>) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let Some(status) = error.raw_response().map(|response| response.status()) else {
        return Error::transient(format!("cannot {action}")).because(error);
    };
    let is_our_fault = status.is_client_error() && ErrorKind::of_status(status.as_u16()) == ErrorKind::Permanent;
    match error.code() {
        Some(code) => refusal(action, code, error.message(), is_our_fault),
        None => Error::transient(format!("cannot {action}: HTTP {}", status.as_u16())).because(error),
    }
}

/// A call, or one entry of it, that the service answered with an error code.
///
/// AWS blames the sender for throttling, credentials and missing resources too. Those can be mended
/// without changing the request, so they are transient.
pub fn refusal(action: &str, code: &str, message: Option<&str>, is_our_fault: bool) -> Error {
    let may_pass = [&MISSING[..], &BUSY, &UNAUTHORIZED].iter().any(|words| mentions(code, words));
    let kind = if is_our_fault && !may_pass { ErrorKind::Permanent } else { ErrorKind::Transient };
    Error::new(kind, format!("cannot {action}: {code}: {}", message.unwrap_or("no reason given")))
}

pub fn is_missing(error: &impl ProvideErrorMetadata) -> bool {
    error.code().is_some_and(|code| mentions(code, &MISSING))
}

pub fn is_denied(error: &impl ProvideErrorMetadata) -> bool {
    error.code().is_some_and(|code| code.contains("AccessDenied"))
}

pub fn is_throttled(error: &impl ProvideErrorMetadata) -> bool {
    error.code().is_some_and(|code| mentions(code, &["Throttl", "Throughput"]))
}

/// The error for a queue or stream that is not there. It quotes `name` unless `env` or `file` gave it.
pub fn missing(field: &str, name: &Text) -> Error {
    let is_source = name.parts.iter().all(|part| matches!(part, Part::Source(_)));
    let name = if is_source { format!("`{}`", name.expose()) } else { format!("that `{field}` names") };
    Error::permanent(format!(
        "the {field} {name} does not exist in this account and region; create it, or correct `{field}` or `region`"
    ))
}

fn mentions(code: &str, words: &[&str]) -> bool {
    words.iter().any(|word| code.contains(word))
}
