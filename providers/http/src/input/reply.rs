//! What callers are answered.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{CONNECTION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Version};
use http_body_util::Full;
use hyper::body::Incoming;
use pipe_api::{Answer, Refusal};

use crate::body::{discard, within};
use crate::headers;

pub type Reply = http::Response<Full<Bytes>>;

/// How long the rest of a refused upload is read and thrown away.
const LINGER: Duration = Duration::from_secs(5);

pub fn text(body: impl Into<Bytes>) -> Reply {
    let mut reply = Reply::new(Full::new(body.into()));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    reply
}

/// `spare` is the request's map: hyper parses the next request into the one that it gets back.
pub fn answer(answer: Answer, mut spare: HeaderMap) -> Reply {
    spare.clear();
    let (status, body) = match answer {
        Answer::Done(None) => (StatusCode::OK, Bytes::new()),
        Answer::Accepted => (StatusCode::ACCEPTED, Bytes::new()),
        Answer::Done(Some(response)) => {
            headers::append(&mut spare, &response.headers);
            (status_code(response.status), response.body)
        }
        Answer::Refused(refusal) => return Rejection::from(refusal).into_reply(),
    };
    let mut reply = Reply::new(Full::new(body));
    (*reply.status_mut(), *reply.headers_mut()) = (status, spare);
    reply
}

fn status_code(status: u16) -> StatusCode {
    StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

/// Why a request is turned away, in words for its sender.
pub struct Rejection {
    pub status: StatusCode,
    message: Cow<'static, str>,
    header: Option<Box<(HeaderName, HeaderValue)>>,
}

impl Rejection {
    pub fn new(status: StatusCode, message: impl Into<Cow<'static, str>>) -> Self {
        Self { status, message: message.into(), header: None }
    }

    pub fn unauthorized(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, message)
    }

    pub fn busy() -> Self {
        Refusal::BUSY.into()
    }

    pub fn with_header(self, name: HeaderName, value: HeaderValue) -> Self {
        Self { header: Some(Box::new((name, value))), ..self }
    }

    fn into_reply(self) -> Reply {
        let mut reply = Reply::new(serde_json::json!({ "error": self.message }).to_string().into());
        *reply.status_mut() = self.status;
        reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(headers::JSON));
        reply.headers_mut().extend(self.header.map(|header| *header));
        reply
    }

    /// Answers a request whose body may still be on its way.
    pub fn interrupt(self, version: Version, mut body: Incoming) -> Reply {
        let mut reply = self.into_reply();
        if version < Version::HTTP_2 && discard(&mut body).now_or_never() != Some(true) {
            // Closing a socket with unread data resets it, and the sender would never see the answer.
            reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            tokio::spawn(async move { within(LINGER, discard(&mut body)).await });
        }
        reply
    }
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        let rejection = Self::new(status_code(refusal.status()), refusal.message().to_owned());
        match refusal {
            Refusal::Unavailable { retry_after } => {
                rejection.with_header(RETRY_AFTER, (retry_after.as_secs_f64().ceil() as u64).max(1).into())
            }
            _ => rejection,
        }
    }
}
