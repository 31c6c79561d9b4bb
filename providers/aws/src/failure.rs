//! Tells whose fault it is when the SDK or a service reports a failure.

use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use pipe_api::config::{Part, Text};
use pipe_api::{Error, ErrorKind};

const MISSING: [&str; 3] = ["NonExistentQueue", "QueueDoesNotExist", "ResourceNotFound"];
const THROTTLED: [&str; 4] = ["Throttl", "Throughput", "LimitExceeded", "TooManyRequests"];
const BUSY: [&str; 4] = ["Limit", "InUse", "Internal", "Unavailable"];
const UNAUTHORIZED: [&str; 9] =
    ["AccessDenied", "Expired", "Token", "Signature", "Security", "UnrecognizedClient", "Skewed", "KMS", "Kms"];

/// A call that failed as a whole. `action` completes "cannot ...".
pub fn call<E>(action: &str, error: &SdkError<E>) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let Some(status) = error.raw_response().map(|response| response.status()) else {
        // A call is not dispatched when there is no connection, or no credentials to sign it with.
        let kind = if matches!(error, SdkError::DispatchFailure(_)) { ErrorKind::Outage } else { ErrorKind::Transient };
        return Error::new(kind, format!("cannot {action}")).because(error);
    };
    let kind = if status.is_client_error() { ErrorKind::of_status(status.as_u16()) } else { ErrorKind::Transient };
    match error.code() {
        Some(code) => coded(action, code, error.message(), kind),
        None => Error::new(kind.retried(), format!("cannot {action}: HTTP {}", status.as_u16())).because(error),
    }
}

/// One entry of a call, which the service answered with an error code.
pub fn refusal(action: &str, code: &str, message: Option<&str>, is_our_fault: bool) -> Error {
    coded(action, code, message, if is_our_fault { ErrorKind::Permanent } else { ErrorKind::Transient })
}

/// AWS blames the sender for throttling, credentials and missing resources too. Those can be mended
/// without changing the request, so the code counts for more than the `blame`.
fn coded(action: &str, code: &str, message: Option<&str>, blame: ErrorKind) -> Error {
    let kind = match code {
        _ if mentions(code, &THROTTLED) => ErrorKind::Throttled,
        _ if mentions(code, &MISSING) => ErrorKind::Missing,
        _ if mentions(code, &BUSY) || mentions(code, &UNAUTHORIZED) => blame.retried(),
        _ => blame,
    };
    Error::new(kind, format!("cannot {action}: {code}: {}", message.unwrap_or("no reason given")))
}

pub fn is_missing(error: &impl ProvideErrorMetadata) -> bool {
    error.code().is_some_and(|code| mentions(code, &MISSING))
}

pub fn is_denied(error: &impl ProvideErrorMetadata) -> bool {
    error.code().is_some_and(|code| code.contains("AccessDenied"))
}

pub fn is_throttled(error: &impl ProvideErrorMetadata) -> bool {
    error.code().is_some_and(|code| mentions(code, &THROTTLED))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_overrules_the_blame_on_the_sender() {
        let kind = |code| refusal("send", code, None, true).kind();
        for code in
            ["ProvisionedThroughputExceededException", "RequestThrottled", "KmsThrottled", "KMSThrottlingException"]
        {
            assert_eq!(kind(code), ErrorKind::Throttled, "{code}");
        }
        assert_eq!(["ResourceNotFoundException", "QueueDoesNotExist"].map(kind), [ErrorKind::Missing; 2]);
        assert_eq!(["KMSNotFoundException", "ExpiredToken"].map(kind), [ErrorKind::Transient; 2]);
        assert_eq!(["InvalidMessageContents", "BatchRequestTooLong"].map(kind), [ErrorKind::Permanent; 2]);
    }
}
