//! An open output.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use pipe_api::{Error, Output, Reply, Request, Written};

use super::credentials::Credentials;
use super::exchange::Call;
use super::oauth2::Tokens;
use super::pool::Pools;
use super::target::Target;
use super::{HttpOutput, parse_method, status};
use crate::headers;

static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
static NO_BODY: Bytes = Bytes::new();

pub struct Sender {
    settings: HttpOutput,
    pools: Arc<Pools>,
    /// The URL and the method, when they have no placeholders.
    target: Option<Target>,
    method: Option<Method>,
    tokens: Option<Tokens>,
}

#[async_trait]
impl Output for Sender {
    async fn write(&self, requests: &[Arc<Request>]) -> Vec<Written> {
        if let Some(batch) = self.settings.batch {
            return Box::pin(batch.write(requests, self)).await;
        }
        let mut written = Vec::with_capacity(requests.len());
        for request in requests {
            written.push(self.send(request).await);
        }
        written
    }
}

impl Sender {
    pub fn new(settings: HttpOutput) -> Result<Self, Error> {
        let pools = Pools::new(settings.tls.clone());
        let target = settings.url.constant().map(|url| Target::new(url, &pools)).transpose()?;
        let method = settings.method.as_ref().and_then(|method| method.constant()).map(parse_method).transpose()?;
        let tokens = match &settings.credentials {
            Some(Credentials::OAuth2(grant)) => Some(Tokens::new(grant.clone(), &pools)?),
            _ => None,
        };
        Ok(Self { settings, pools, target, method, tokens })
    }

    pub async fn send(&self, request: &Request) -> Written {
        let rendered;
        let target = match &self.target {
            Some(target) => target,
            None => {
                rendered = Target::new(request.field(&self.settings.url), &self.pools)?;
                &rendered
            }
        };
        let method = self.method(request)?;
        let has_body = !(request.is_lookup && matches!(method, Method::GET | Method::HEAD));
        let body = Some(&request.body).filter(|_| has_body);
        let call = Call {
            target,
            method: &method,
            headers: &|| self.headers(request, body),
            authorization: match &self.settings.credentials {
                Some(Credentials::Fixed(authorization)) => Some(authorization),
                _ => None,
            },
            body: body.unwrap_or(&NO_BODY),
            statuses: &self.settings.statuses,
            wants_reply: request.wants_reply,
        };
        let response = match &self.tokens {
            Some(tokens) => Box::pin(self.send_with_token(call, tokens)).await?,
            None => call.send().await?,
        };
        if let Some(kind) = self.settings.statuses.failure(response.status()) {
            return Err(status::error(kind, response));
        }
        Ok(request.wants_reply.then(|| Reply {
            status: Some(response.status().as_u16()),
            headers: response.headers().iter().filter(|(name, _)| !headers::is_hop_by_hop(name.as_str())).collect(),
            body: response.into_body(),
        }))
    }

    fn method(&self, request: &Request) -> Result<Method, Error> {
        match (&self.method, &self.settings.method) {
            (Some(method), _) => Ok(method.clone()),
            (None, Some(template)) => parse_method(request.field(template)),
            (None, None) => Ok(if request.is_lookup { Method::GET } else { Method::POST }),
        }
    }

    fn headers(&self, request: &Request, body: Option<&Bytes>) -> HeaderMap {
        let mut map = HeaderMap::with_capacity(6);
        headers::append(&mut map, &request.headers);
        if body.is_none() {
            map.remove(CONTENT_TYPE);
        }
        let derived = || HeaderValue::from_bytes(&request.id.to_hex()).expect("hex is header text");
        let id = map.entry(&IDEMPOTENCY_KEY).or_insert_with(derived);
        if let Some(signer) = &self.settings.signer {
            let id = id.clone();
            signer.sign(&mut map, id, body.map_or(&[], |body| body));
        }
        map
    }

    /// A token can be revoked at any time, so a 401 gets one more try with a new one.
    async fn send_with_token(&self, call: Call<'_>, tokens: &Tokens) -> Result<Response<Bytes>, Error> {
        let mut token = tokens.header(None).await?;
        let mut response = Call { authorization: Some(&token), ..call }.send().await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            token = tokens.header(Some(&token)).await?;
            response = Call { authorization: Some(&token), ..call }.send().await?;
        }
        if self.settings.statuses.failure(response.status()).is_none() {
            return Ok(response);
        }
        // The engine masks configured secrets, but it has never seen this one.
        let token = String::from_utf8_lossy(token.as_bytes());
        Ok(response
            .map(|body| String::from_utf8_lossy(&body).replace(token.trim_start_matches("Bearer "), "***").into()))
    }
}
