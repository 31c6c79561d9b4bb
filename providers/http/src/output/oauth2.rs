//! OAuth2 access tokens by the client credentials grant.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use pipe_api::Error;
use pipe_api::config::{Fields, Secret};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::exchange::Call;
use super::pool::Pools;
use super::status::{self, Statuses};
use super::target::{self, Target};
use crate::headers::{JSON, authorization, basic_credentials};

/// A token is replaced when a quarter of its life is left, or this much if that is less.
const EARLY: Duration = Duration::from_secs(60);

/// The life of a token whose server names none, or a longer one.
const LONGEST_LIFE: Duration = Duration::from_secs(24 * 3600);
/// How long requests wait for a new token while the old one still works.
const LONGEST_EARLY_FETCH: Duration = Duration::from_secs(2);

/// The errors of RFC 6749. Nothing else of a refusal is shown, since it may echo the secret.
const ERROR_CODES: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

/// The request that gets a token.
#[derive(Clone)]
pub struct Grant {
    token_url: String,
    authorization: Option<HeaderValue>,
    form: Bytes,
}

impl Grant {
    pub fn declare(fields: &mut Fields<'_>) -> Option<Self> {
        fields.block("auth_oauth2", "Gets bearer tokens with OAuth2 client credentials.", Self::decode)
    }

    fn decode(fields: &mut Fields<'_>) -> Self {
        let token_url: String = fields.required("token_url", "Where tokens are issued.");
        let id: String = fields.required("client_id", "The client's id.");
        let secret: Secret = fields.required("client_secret", "The client's secret.");
        let scopes: Vec<String> = fields.optional("scopes", "The scopes to ask for.").unwrap_or_default();
        let params: Vec<(String, String)> =
            fields.optional("params", "More form fields, such as `audience`.").unwrap_or_default();
        let places = [("basic", false), ("body", true)];
        let is_in_body = fields.choice("client_auth", &places, "Whether the id and secret go in a header or the form.");
        fields.mask_url(&token_url);
        if let Err(error) = target::parse(&token_url) {
            fields.invalid("token_url", error);
        }

        let mut form = form_urlencoded::Serializer::new(String::new());
        if !params.iter().any(|(name, _)| name == "grant_type") {
            form.append_pair("grant_type", "client_credentials");
        }
        form.extend_pairs((!scopes.is_empty()).then(|| ("scope", scopes.join(" ")))).extend_pairs(params);
        if is_in_body {
            form.append_pair("client_id", &id).append_pair("client_secret", secret.expose());
        }
        // The RFC has both form-encoded before they become basic credentials.
        let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let credentials = basic_credentials(encode(&id).as_bytes(), encode(secret.expose()).as_bytes());
        fields.mask(&credentials);
        let authorization = authorization("Basic", &credentials).filter(|_| !is_in_body);
        Self { token_url, authorization, form: form.finish().into() }
    }

    pub fn uses_tls(&self) -> bool {
        !target::parse(&self.token_url).is_ok_and(|url| url.scheme() == "http")
    }
}

struct Token {
    header: HeaderValue,
    refresh_at: Instant,
    expires_at: Instant,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    last_failure: Option<(Instant, Error)>,
}

/// Keeps one token fresh for all of an output's requests.
pub struct Tokens {
    grant: Grant,
    target: Target,
    /// Held while a token is fetched, so that one fetch serves all who wait.
    state: Mutex<State>,
}

impl Tokens {
    pub fn new(grant: Grant, pools: &Pools) -> Result<Self, Error> {
        Ok(Self { target: Target::new(&grant.token_url, pools)?, grant, state: Mutex::default() })
    }

    /// A value for `Authorization`. `refused` is one that the destination has just turned down.
    pub async fn header(&self, refused: Option<&HeaderValue>) -> Result<HeaderValue, Error> {
        let asked_at = Instant::now();
        let mut state = self.state.lock().await;
        state.token.take_if(|token| Some(&token.header) == refused || token.expires_at <= asked_at);
        if let Some(token) = state.token.as_ref().filter(|token| asked_at < token.refresh_at) {
            return Ok(token.header.clone());
        }
        if let Some((_, error)) = state.last_failure.as_ref().filter(|(failed_at, _)| *failed_at > asked_at) {
            return Err(error.clone());
        }
        let early_patience = |token: &Token| ((token.expires_at - asked_at) / 2).min(LONGEST_EARLY_FETCH);
        let patience = state.token.as_ref().map_or(LONGEST_LIFE, early_patience);
        let fetched = tokio::time::timeout(patience, Box::pin(self.fetch())).await;
        match (fetched.unwrap_or_else(|elapsed| Err(no_token(elapsed))), &mut state.token) {
            (Ok(fresh), token) => Ok(token.insert(fresh).header.clone()),
            // The old token still works, so use it and try again halfway to its end.
            (Err(_), Some(token)) => {
                token.refresh_at = Instant::now() + (token.expires_at - Instant::now()) / 2;
                Ok(token.header.clone())
            }
            (Err(error), None) => Err(state.last_failure.insert((Instant::now(), error)).1.clone()),
        }
    }

    async fn fetch(&self) -> Result<Token, Error> {
        let form = HeaderValue::from_static("application/x-www-form-urlencoded");
        let call = Call {
            target: &self.target,
            method: &Method::POST,
            headers: &|| HeaderMap::from_iter([(CONTENT_TYPE, form.clone()), (ACCEPT, HeaderValue::from_static(JSON))]),
            authorization: self.grant.authorization.as_ref(),
            body: &self.grant.form,
            statuses: &Statuses::default(),
            wants_reply: true,
        };
        let asked_at = Instant::now();
        let response = call.send().await.map_err(no_token)?;
        let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        if !response.status().is_success() {
            let code = ERROR_CODES.iter().find(|code| answer["error"] == **code);
            let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
            let reason = format!("it answered {}{code}; check `auth_oauth2`", response.status().as_u16());
            return Err(no_token(reason).with_retry_after(status::retry_after(response.headers())));
        }
        let token = answer["access_token"].as_str().filter(|token| !token.is_empty());
        let header = token.and_then(|token| authorization("Bearer", token));
        let header = header.ok_or_else(|| no_token("its answer is not JSON with an `access_token`"))?;
        let seconds = answer["expires_in"].as_u64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        let life = seconds.filter(|&seconds| seconds > 0).map_or(LONGEST_LIFE, Duration::from_secs).min(LONGEST_LIFE);
        Ok(Token { header, refresh_at: asked_at + life - EARLY.min(life / 4), expires_at: asked_at + life })
    }
}

/// Always an outage: nothing is wrong with the message.
fn no_token(reason: impl std::fmt::Display) -> Error {
    Error::outage(format!("cannot get a token from `token_url`: {reason}"))
}
