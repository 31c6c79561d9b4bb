//! Requests to JetStream's management subjects.

use async_nats::jetstream::context::RequestErrorKind;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::{self, ErrorCode};
use pipe_api::{Error, ErrorKind};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::connection::Connection;

/// The fields of a configuration that pipe has no opinion on, and that an update must send back.
pub type OtherFields = serde_json::Map<String, serde_json::Value>;

#[derive(Clone)]
pub struct Api {
    pub connection: Connection,
    context: jetstream::Context,
}

impl Api {
    pub fn new(connection: Connection) -> Self {
        Self { context: jetstream::new(connection.client.clone()), connection }
    }

    /// Sends `body` to `$JS.API.{subject}`. An error says "cannot {purpose}".
    pub async fn call<T: DeserializeOwned>(
        &self,
        purpose: &str,
        subject: String,
        body: &impl Serialize,
    ) -> Result<T, Error> {
        self.request(subject, body).await?.map_err(|error| refusal(purpose, &error))
    }

    /// Asks about a stream or a consumer, which may not exist.
    pub async fn look_up<T: DeserializeOwned>(&self, purpose: &str, subject: String) -> Result<Option<T>, Error> {
        match self.request(subject, &serde_json::json!({})).await? {
            Ok(found) => Ok(Some(found)),
            Err(error) if matches!(error.kind(), ErrorCode::STREAM_NOT_FOUND | ErrorCode::CONSUMER_NOT_FOUND) => {
                Ok(None)
            }
            Err(error) => Err(refusal(purpose, &error)),
        }
    }

    async fn request<T: DeserializeOwned>(
        &self,
        subject: String,
        body: &impl Serialize,
    ) -> Result<Result<T, jetstream::Error>, Error> {
        let is_enabled = || self.connection.client.server_info().jetstream;
        match self.connection.while_up(async { Ok(self.context.request(subject, body).await) }).await? {
            Ok(Response::Ok(answer)) => Ok(Ok(answer)),
            Ok(Response::Err { error }) => match error.kind() {
                ErrorCode::JETSTREAM_NOT_ENABLED if !is_enabled() => Err(not_enabled("server")),
                ErrorCode::JETSTREAM_NOT_ENABLED_FOR_ACCOUNT => Err(not_enabled("account")),
                _ => Ok(Err(error)),
            },
            Err(error) if error.kind() == RequestErrorKind::NoResponders && !is_enabled() => Err(not_enabled("server")),
            Err(error) => Err(Error::outage("JetStream did not answer").because(&error)),
        }
    }
}

fn not_enabled(place: &str) -> Error {
    Error::permanent(format!(
        "JetStream is not enabled on this NATS {place}; enable it (`nats-server --jetstream`), \
         or use the provider `nats`, which does not store messages"
    ))
}

pub fn refusal(purpose: &str, error: &jetstream::Error) -> Error {
    let kind = match error.kind() {
        // Another replica made the stream just now, and the next look finds it.
        ErrorCode::STREAM_NAME_EXIST => ErrorKind::Transient,
        ErrorCode::STREAM_TOO_MANY_REQUESTS => ErrorKind::Throttled,
        // A full stream has the same code as a message that its store can never hold.
        ErrorCode::STREAM_STORE_FAILED if error.to_string().contains("large") => ErrorKind::Transient,
        ErrorCode::STREAM_STORE_FAILED
        | ErrorCode::ACCOUNT_RESOURCES_EXCEEDED
        | ErrorCode::INSUFFICIENT_RESOURCES
        | ErrorCode::STORAGE_RESOURCES_EXCEEDED
        | ErrorCode::MEMORY_RESOURCES_EXCEEDED
        | ErrorCode::CLUSTER_NOT_AVAILABLE
        | ErrorCode::CLUSTER_NOT_LEADER
        | ErrorCode::STREAM_OFFLINE
        | ErrorCode::STREAM_OFFLINE_REASON => ErrorKind::Outage,
        _ if error.code() == 429 => ErrorKind::Throttled,
        _ if error.code() == 400 => ErrorKind::Permanent,
        _ => ErrorKind::Transient,
    };
    Error::new(kind, format!("cannot {purpose}: {error}"))
}
