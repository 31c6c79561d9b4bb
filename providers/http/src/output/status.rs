//! What a destination's status means.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderMap, Response, StatusCode};
use pipe_api::config::Fields;
use pipe_api::{Error, ErrorKind};

/// A longer `Retry-After` is more likely a mistake than a plan.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// The statuses that the configuration takes out of their usual class.
#[derive(Clone, Default)]
pub struct Statuses {
    ok: Vec<u16>,
    retry: Vec<u16>,
}

impl Statuses {
    pub fn declare(fields: &mut Fields<'_>) -> Self {
        let mut declare = |name, help| {
            let statuses: Vec<u16> = fields.optional(name, help).unwrap_or_default();
            if statuses.iter().any(|status| !(200..600).contains(status)) {
                fields.invalid(name, "expected HTTP statuses, from 200 to 599");
            }
            statuses
        };
        let ok = declare("ok_status", "Statuses that mean delivered, beside 2xx.");
        let retry = declare("retry_status", "Statuses that are retried, beside 401, 403, 408, 425, 429 and 5xx.");
        if retry.iter().any(|status| ok.contains(status)) {
            fields.invalid("retry_status", "a status is in `ok_status` too; keep it in one of the lists");
        }
        Self { ok, retry }
    }

    /// `None` when the status means success.
    pub fn failure(&self, status: StatusCode) -> Option<ErrorKind> {
        match status.as_u16() {
            status if self.retry.contains(&status) => Some(ErrorKind::Transient),
            status if self.ok.contains(&status) => None,
            200..300 => None,
            status => Some(ErrorKind::of_status(status)),
        }
    }
}

pub fn error(kind: ErrorKind, response: Response<Bytes>) -> Error {
    let status = response.status();
    let reason = status.canonical_reason().map(|reason| format!(" {reason}")).unwrap_or_default();
    let advice = if status.is_redirection() { "; redirects are not followed, so give the final URL" } else { "" };
    Error::new(kind, format!("the destination answered {}{reason}{advice}", status.as_u16()))
        .with_retry_after(retry_after(response.headers()))
        .with_reply(status.as_u16(), response.into_body())
}

pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().map(Duration::from_secs).ok().or_else(until_date).map(|delay| delay.min(LONGEST_RETRY_AFTER))
}
