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
            status if self.retry.contains(&status) => Some(ErrorKind::of_status(status).retried()),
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
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.or_else(until_date).map(|delay| delay.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_takes_any_number_that_is_a_duration() {
        let millis = |text: &str| {
            retry_after(&HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())])).map(|delay| delay.as_millis())
        };
        assert_eq!(["2", "2.0", "0.25", "99999"].map(millis), [2000, 2000, 250, 3_600_000].map(Some));
        assert_eq!(["-1", "NaN", "inf", "1e99", "soon"].map(millis), [None; 5]);
    }

    #[test]
    fn a_listed_status_is_retried_and_429_stays_throttling() {
        let statuses = Statuses { ok: Vec::new(), retry: vec![404, 429] };
        assert_eq!(statuses.failure(StatusCode::NOT_FOUND), Some(ErrorKind::Transient));
        assert_eq!(statuses.failure(StatusCode::TOO_MANY_REQUESTS), Some(ErrorKind::Throttled));
    }
}
