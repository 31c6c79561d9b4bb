//! One request and its response.

use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, HOST, PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use pipe_api::{Error, MAX_LINE_OR_REPLY};

use super::pool::{Connection, Http1};
use super::status::Statuses;
use super::target::Target;
use crate::body::{Collected, discard, next_chunk, within};

/// How much of a failure's body is kept.
const EXCERPT: usize = 16 << 10;

/// How long a body may take once the status has settled the outcome.
const PATIENCE: Duration = Duration::from_secs(1);

const PIPE: HeaderValue = HeaderValue::from_static(concat!("pipe/", env!("CARGO_PKG_VERSION")));

pub struct Call<'a> {
    pub target: &'a Target,
    pub method: &'a Method,
    /// Runs for each try, which is cheaper than copying the headers in case there is a second.
    pub headers: &'a (dyn Fn() -> HeaderMap + Sync),
    pub authorization: Option<&'a HeaderValue>,
    pub body: &'a Bytes,
    pub statuses: &'a Statuses,
    /// The body of a successful response is kept.
    pub wants_reply: bool,
}

enum Failure {
    /// No response began, as when the server had closed the connection.
    Unanswered(hyper::Error),
    Other(Error),
}

impl From<hyper::Error> for Failure {
    fn from(error: hyper::Error) -> Self {
        if error.is_parse() {
            return Self::Other(Error::transient("the destination's answer is not HTTP").because(&error));
        }
        Self::Unanswered(error)
    }
}

impl Call<'_> {
    /// The response's body is whole when it is wanted, an excerpt after a failure, and else empty.
    pub async fn send(&self) -> Result<Response<Bytes>, Error> {
        let pool = &self.target.pool;
        let mut reused = pool.reuse().await;
        loop {
            let is_reused = reused.is_some();
            let connection = match reused.take() {
                Some(connection) => connection,
                None => Box::pin(pool.connect()).await?,
            };
            let outcome = match connection {
                Connection::Http1(connection) => self.over_http1(connection).await,
                Connection::Http2(shared) => match (*shared).clone().send_request(self.request(true)).await {
                    Ok(response) => Box::pin(self.read(response)).await.map(|(response, _)| response),
                    Err(error) => {
                        pool.give_up(&shared);
                        Err(error.into())
                    }
                },
            };
            match outcome {
                Ok(response) => return Ok(response),
                // A server may close a kept connection just as a request sets out. A new one settles it.
                Err(Failure::Unanswered(_)) if is_reused => {}
                Err(Failure::Unanswered(error)) => {
                    return Err(Error::transient("the destination did not answer").because(&error));
                }
                Err(Failure::Other(error)) => return Err(error),
            }
        }
    }

    async fn over_http1(&self, mut connection: Http1) -> Result<Response<Bytes>, Failure> {
        let Http1 { sender, driver, .. } = &mut connection;
        let exchange = async {
            let response = sender.send_request(self.request(false)).await?;
            let (response, has_ended) = self.read(response).await?;
            // A server may say yes before it has read the whole request, and must still get the rest.
            let is_reusable = has_ended
                && match response.status().is_success() {
                    true => sender.ready().await.is_ok(),
                    false => within(PATIENCE, sender.ready()).await.is_some_and(|ready| ready.is_ok()),
                };
            Ok::<_, Failure>((response, is_reusable))
        };
        let (response, is_reusable) = driver.drive(exchange).await?;
        if is_reusable {
            self.target.pool.give_back(connection);
        }
        Ok(response)
    }

    fn request(&self, is_http2: bool) -> Request<Full<Bytes>> {
        let Target { pool, uri, path, authorization } = self.target;
        let mut headers = (self.headers)();
        headers.entry(USER_AGENT).or_insert(PIPE);
        if !is_http2 {
            headers.entry(HOST).or_insert_with(|| pool.host.clone());
        }
        if let Some(authorization) = self.authorization.or(authorization.as_ref()) {
            headers.insert(AUTHORIZATION, authorization.clone());
        }
        if self.body.is_empty() && matches!(*self.method, Method::POST | Method::PUT | Method::PATCH) {
            headers.insert(CONTENT_LENGTH, 0.into());
        }
        let proxy = pool.forwarding_proxy();
        if let Some(credentials) = proxy.and_then(|proxy| proxy.basic_auth()) {
            headers.insert(PROXY_AUTHORIZATION, credentials.clone());
        }
        let mut request = Request::new(Full::new(self.body.clone()));
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = if is_http2 || proxy.is_some() { uri } else { path }.clone();
        *request.headers_mut() = headers;
        request
    }

    /// Also tells whether the body was read to its end.
    async fn read(&self, response: Response<Incoming>) -> Result<(Response<Bytes>, bool), Failure> {
        let (head, mut body) = response.into_parts();
        let mut kept = Collected::default();
        let (has_ended, limit) = if self.statuses.failure(head.status).is_some() {
            (matches!(within(PATIENCE, collect(&mut body, &mut kept, EXCERPT)).await, Some(Ok(true))), EXCERPT)
        } else if self.wants_reply {
            match collect(&mut body, &mut kept, MAX_LINE_OR_REPLY).await {
                Ok(true) => (true, MAX_LINE_OR_REPLY),
                Ok(false) => return Err(Failure::Other(Error::permanent("the reply is larger than 32MiB"))),
                Err(error) => return Err(Failure::Other(Error::transient("the reply was cut short").because(&error))),
            }
        } else {
            (within(PATIENCE, discard(&mut body)).await == Some(true), 0)
        };
        let mut kept = kept.into_bytes();
        kept.truncate(limit);
        Ok((Response::from_parts(head, kept), has_ended))
    }
}

/// Reads until the body ends (`true`) or `kept` passes `limit`.
async fn collect(body: &mut Incoming, kept: &mut Collected, limit: usize) -> hyper::Result<bool> {
    while kept.len() <= limit {
        match next_chunk(body).await? {
            Some(chunk) => kept.push(chunk),
            None => return Ok(true),
        }
    }
    Ok(false)
}
