use std::sync::Arc;
use std::time::Duration;

use async_nats::message::OutboundMessage;
use async_nats::{StatusCode, Subject};
use pipe_api::config::Fields;
use pipe_api::{
    Context, Error, ErrorKind, Headers, Output, OutputSpec, OutputTraits, Reply, Request, Written, async_trait,
};
use tokio::time::timeout;

use super::{ERROR, ERROR_CODE};
use crate::connection::{Connection, Server, client_failed};
use crate::inbox::{Inboxes, patience};
use crate::subject::Destination;
use crate::wire;

pub struct SubjectOutputSpec {
    destination: Destination,
    awaits_reply: bool,
    server: Server,
}

impl SubjectOutputSpec {
    pub fn configure(fields: &mut Fields<'_>) -> Self {
        Self {
            destination: Destination::declare(fields, "subject"),
            awaits_reply: fields.defaulted(
                "request",
                false,
                "Sends each message as a request and waits for the reply.",
            ),
            server: Server::declare(fields),
        }
    }
}

#[async_trait]
impl OutputSpec for SubjectOutputSpec {
    fn traits(&self) -> OutputTraits {
        if self.awaits_reply {
            OutputTraits { replies: true, ..wire::output_traits() }
        } else {
            OutputTraits { max_count: 1024, keeps_order: true, concurrency: 4, ..wire::output_traits() }
        }
    }

    async fn open(&self, context: &Context) -> Result<Box<dyn Output>, Error> {
        let publisher =
            Publisher { connection: self.server.connect(context).await?, destination: self.destination.clone() };
        Ok(if self.awaits_reply {
            Box::new(Requester { publisher, inboxes: Inboxes::default(), patience: patience(context) })
        } else {
            Box::new(publisher)
        })
    }
}

struct Publisher {
    connection: Connection,
    destination: Destination,
}

impl Publisher {
    async fn send(&self, request: &Request, reply: Option<Subject>) -> Result<(), Error> {
        let (subject, headers) = (self.destination.of(request)?, Some(wire::headers_of(request)));
        wire::send(&self.connection.client, OutboundMessage { subject, reply, headers, payload: request.body.clone() })
            .await
    }

    async fn publish(&self, batch: &[Arc<Request>]) -> Result<Vec<Written>, Error> {
        let mut results = Vec::with_capacity(batch.len());
        for request in batch {
            results.push(self.send(request, None).await.map(|()| None));
            if results.last().is_some_and(Result::is_err) {
                break;
            }
        }
        self.connection.client.flush().await.map_err(client_failed)?;
        Ok(results)
    }
}

#[async_trait]
impl Output for Publisher {
    async fn write(&self, batch: &[Arc<Request>]) -> Vec<Written> {
        self.connection.while_up(self.publish(batch)).await.unwrap_or_else(|error| vec![Err(error); batch.len()])
    }

    async fn close(&self) {
        self.connection.round_trip().await.ok();
    }
}

struct Requester {
    publisher: Publisher,
    inboxes: Inboxes,
    patience: Duration,
}

impl Requester {
    /// The client's own `request` keeps an entry for ever when no reply comes.
    async fn ask(&self, request: &Request) -> Written {
        let mut inbox = self.inboxes.take(&self.publisher.connection.client).await?;
        let number = inbox.next_number();
        self.publisher.send(request, inbox.issue()).await?;
        loop {
            let reply = inbox.next().await?;
            if inbox.number_of(&reply) == Some(number) {
                self.inboxes.put_back(inbox);
                return judge(reply).map(|reply| request.wants_reply.then_some(reply));
            }
        }
    }
}

#[async_trait]
impl Output for Requester {
    async fn write(&self, batch: &[Arc<Request>]) -> Vec<Written> {
        let mut results = Vec::with_capacity(batch.len());
        for request in batch {
            let asked = timeout(self.patience, self.publisher.connection.while_up(self.ask(request))).await;
            results.push(asked.unwrap_or_else(|_| Err(Error::transient("the NATS request got no reply in time"))));
        }
        results
    }
}

/// A service's error code is read as an HTTP status, which is the custom.
fn judge(reply: async_nats::Message) -> Result<Reply, Error> {
    if reply.status == Some(StatusCode::NO_RESPONDERS) {
        return Err(Error::outage("no service is subscribed to the request's subject"));
    }
    let headers: Headers = wire::pairs(&reply.headers).collect();
    if headers.get(ERROR).or(headers.get(ERROR_CODE)).is_none() {
        return Ok(Reply { status: None, headers, body: reply.payload });
    }
    let status = headers.get(ERROR_CODE).and_then(|code| str::from_utf8(code).ok()?.parse().ok()).unwrap_or(500);
    let kind = ErrorKind::of_status(status);
    Err(Error::new(kind, format!("the NATS service answered with error {status}")).with_reply(status, reply.payload))
}
