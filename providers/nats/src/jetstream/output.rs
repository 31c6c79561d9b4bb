use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::message::OutboundMessage;
use async_nats::{StatusCode, Subject, jetstream};
use pipe_api::config::Fields;
use pipe_api::{Context, Error, ErrorKind, Output, OutputSpec, OutputTraits, Request, Written, async_trait};
use serde::Deserialize;
use tokio::time::timeout;

use super::api::{Api, refusal};
use super::streams::{Need, Streams};
use crate::connection::Server;
use crate::inbox::{Inboxes, patience};
use crate::subject::Destination;
use crate::wire;

pub struct QueueOutputSpec {
    destination: Destination,
    server: Server,
    need: Arc<Need>,
}

impl QueueOutputSpec {
    pub fn configure(fields: &mut Fields<'_>, streams: &Arc<Streams>) -> Self {
        let destination = Destination::declare(fields, "queue");
        let server = Server::declare(fields);
        Self { need: streams.declare(fields, &server, destination.pattern()), destination, server }
    }
}

#[async_trait]
impl OutputSpec for QueueOutputSpec {
    /// It does not keep order within a write: a full stream can refuse one message and take the next.
    fn traits(&self) -> OutputTraits {
        OutputTraits { max_count: 1024, concurrency: 8, uses_id: true, ..wire::output_traits() }
    }

    async fn open(&self, context: &Context) -> Result<Box<dyn Output>, Error> {
        let output = QueueOutput {
            api: Api::new(self.server.connect(context).await?),
            destination: self.destination.clone(),
            need: self.need.clone(),
            stream_in_doubt: AtomicBool::new(false),
            is_covered: AtomicBool::new(false),
            inboxes: Inboxes::default(),
            patience: patience(context),
        };
        output.find_stream().await?;
        Ok(Box::new(output))
    }
}

struct QueueOutput {
    api: Api,
    destination: Destination,
    need: Arc<Need>,
    /// No stream answered a message, so the next write looks for it again.
    stream_in_doubt: AtomicBool,
    /// At the last look, a stream held every subject that a message can choose.
    is_covered: AtomicBool,
    inboxes: Inboxes,
    patience: Duration,
}

#[async_trait]
impl Output for QueueOutput {
    async fn write(&self, batch: &[Arc<Request>]) -> Vec<Written> {
        let mut results = vec![None; batch.len()];
        let published = timeout(self.patience, self.api.connection.while_up(self.publish(batch, &mut results))).await;
        let unconfirmed = || match &published {
            Ok(Err(error)) => Err(error.clone()),
            _ => self.doubt_stream(ErrorKind::Transient, "JetStream did not confirm the message in time"),
        };
        results.into_iter().map(|result| result.unwrap_or_else(unconfirmed).map(|()| None)).collect()
    }
}

impl QueueOutput {
    async fn find_stream(&self) -> Result<(), Error> {
        let streams = self.need.meet(&self.api).await?;
        self.is_covered.store(streams.iter().any(|stream| self.need.is_covered_by(stream)), Relaxed);
        match streams.as_slice() {
            [stream] => self.need.check(&self.api, stream).await,
            _ => Ok(()),
        }
    }

    /// Sends the whole batch, then collects the confirmations from one inbox.
    async fn publish(&self, batch: &[Arc<Request>], results: &mut [Option<Result<(), Error>>]) -> Result<(), Error> {
        if self.stream_in_doubt.swap(false, Relaxed) {
            self.find_stream().await.or_else(|error| self.doubt_stream(error.kind().retried(), error))?;
        }
        let mut inbox = self.inboxes.take(&self.api.connection.client).await?;
        let first = inbox.next_number();
        let mut awaited = 0;
        for (request, result) in batch.iter().zip(&mut *results) {
            match self.send(request, inbox.issue()).await {
                Ok(()) => awaited += 1,
                Err(error) => *result = Some(Err(error)),
            }
        }
        while awaited > 0 {
            let reply = inbox.next().await?;
            let index = inbox.number_of(&reply).and_then(|number| number.checked_sub(first));
            if let Some(result @ None) = index.and_then(|index| results.get_mut(index as usize)) {
                *result = self.judge(&reply);
                awaited -= usize::from(result.is_some());
            }
        }
        self.inboxes.put_back(inbox);
        Ok(())
    }

    async fn send(&self, request: &Request, reply: Option<Subject>) -> Result<(), Error> {
        let subject = self.destination.of(request)?;
        let mut headers = wire::headers_of(request);
        if request.headers.get("Nats-Msg-Id").is_none() {
            headers.insert(NATS_MESSAGE_ID, str::from_utf8(&request.id.to_hex()).unwrap_or_default());
        }
        let message = OutboundMessage { subject, reply, headers: Some(headers), payload: request.body.clone() };
        wire::send(&self.api.connection.client, message).await
    }

    /// `None` for a reply that is not JetStream's: anybody who subscribes to the subject can answer.
    fn judge(&self, reply: &async_nats::Message) -> Option<Result<(), Error>> {
        #[derive(Deserialize)]
        struct Confirmation<'a> {
            error: Option<jetstream::Error>,
            #[serde(borrow)]
            stream: Option<&'a serde_json::value::RawValue>,
            seq: Option<u64>,
        }
        if reply.status == Some(StatusCode::NO_RESPONDERS) {
            // A stream that has no leader looks the same as none.
            let kind = if self.is_covered.load(Relaxed) { ErrorKind::Outage } else { ErrorKind::Missing };
            return Some(
                self.doubt_stream(kind, "no JetStream stream holds the message's subject; make one that does"),
            );
        }
        match serde_json::from_slice(&reply.payload).ok()? {
            Confirmation { error: Some(error), .. } => Some(Err(refusal("store the message in JetStream", &error))),
            Confirmation { stream: Some(_), seq: Some(_), .. } => Some(Ok(())),
            _ => None,
        }
    }

    fn doubt_stream(&self, kind: ErrorKind, reason: impl std::fmt::Display) -> Result<(), Error> {
        self.stream_in_doubt.store(true, Relaxed);
        Err(Error::new(kind, reason))
    }
}
