use std::collections::VecDeque;
use std::sync::Arc;
use std::time::SystemTime;

use async_nats::message::OutboundMessage;
use async_nats::{HeaderMap, Subject, Subscriber};
use futures_util::{FutureExt, StreamExt};
use pipe_api::config::Fields;
use pipe_api::{
    Bytes, Context, Error, Input, InputSpec, InputTraits, Message, Meta, Monitor, Origin, Room, Settlement, Source,
    Unhandled, Verdict, async_trait,
};
use serde_json::json;
use tokio::sync::Mutex;

use super::{ERROR, ERROR_CODE};
use crate::connection::{Connection, Server, client_failed, connection_lost};
use crate::{subject, wire};

/// The server cannot be asked to wait, so this many messages may queue for room in the window.
const MAX_BACKLOG: usize = 65_536;

pub struct SubjectInputSpec {
    subject: String,
    group: Option<String>,
    server: Server,
}

impl SubjectInputSpec {
    pub fn configure(fields: &mut Fields<'_>) -> Self {
        let subject = subject::declare_pattern(fields, "subject");
        let group: Option<String> = fields.optional("group", "A queue group, whose members share the messages.");
        if group.as_ref().is_some_and(|group| group.is_empty() || group.contains(char::is_whitespace)) {
            fields.invalid("group", "bad `group`: expected a name without spaces");
        }
        Self { subject, group, server: Server::declare(fields) }
    }
}

#[async_trait]
impl InputSpec for SubjectInputSpec {
    fn traits(&self) -> InputTraits {
        InputTraits { answers: true, ..InputTraits::new(Unhandled::Drop) }
    }

    async fn open(&self, context: &Context) -> Result<Source, Error> {
        let connection = self.server.connect(context).await?;
        let subscriber = match self.group.clone() {
            Some(group) => connection.client.queue_subscribe(self.subject.clone(), group).await,
            None => connection.client.subscribe(self.subject.clone()).await,
        };
        let backlog = Backlog {
            subscriber: subscriber.map_err(client_failed)?,
            is_unsubscribed: false,
            waiting: VecDeque::new(),
            bytes: 0,
            max_bytes: context.window.bytes,
            run: connection.client.new_inbox().trim_start_matches("_INBOX.").into(),
            received: 0,
            monitor: context.monitor.clone(),
        };
        // Being ready should mean being subscribed. A user who may not make requests reads all the same.
        connection.round_trip().await.ok();
        Ok(Source::Reader(Box::new(SubjectInput { connection, backlog: Mutex::new(backlog) })))
    }
}

struct SubjectInput {
    connection: Connection,
    backlog: Mutex<Backlog>,
}

#[async_trait]
impl Input for SubjectInput {
    async fn read(&self, room: Room) -> Result<Option<Vec<Message>>, Error> {
        let mut backlog = self.backlog.lock().await;
        while backlog.waiting.is_empty() {
            match backlog.receive().await {
                Err(_) if backlog.is_unsubscribed => return Ok(None),
                received => received?,
            }
        }
        backlog.receive_ready();
        Ok(Some(backlog.take(room)))
    }

    /// Keeps messages out of the client's own queue, which has no limit in bytes.
    async fn idle(&self) {
        let mut backlog = self.backlog.lock().await;
        while backlog.receive().await.is_ok() {}
    }

    /// Leaves the queue group, so that its other members get what comes from here on.
    async fn unsubscribe(&self) -> bool {
        let mut backlog = self.backlog.lock().await;
        backlog.is_unsubscribed = true;
        self.connection.while_up(async { backlog.subscriber.drain().await.map_err(client_failed) }).await.is_ok()
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<(), Error> {
        for Settlement { receipt, verdict } in settlements {
            if let Some(requester) = receipt.downcast_ref::<Arrival>().and_then(|arrival| arrival.reply.as_ref())
                && let Some(answer) = answer(requester, verdict)
                && let Err(error) = self.connection.while_up(wire::send(&self.connection.client, answer)).await
            {
                tracing::warn!(%error, "cannot answer a NATS request");
            }
        }
        Ok(())
    }

    async fn close(&self) -> Result<(), Error> {
        let mut backlog = self.backlog.lock().await;
        backlog.receive_ready();
        backlog.monitor.dropped(backlog.waiting.len() as u64);
        self.connection.round_trip().await.ok();
        Ok(())
    }
}

fn answer(requester: &Subject, verdict: &Verdict) -> Option<OutboundMessage> {
    let (status, reason, mut headers, payload) = match verdict {
        Verdict::Ack(response) => {
            let response = response.as_ref()?;
            (response.status, "the request failed", wire::encode_headers(&response.headers), response.body.clone())
        }
        Verdict::HandBack { refusal, .. } => {
            let body = json!({ "error": refusal.message() }).to_string();
            (refusal.status(), refusal.message(), HeaderMap::new(), Bytes::from(body))
        }
    };
    if status >= 400 {
        headers.insert(ERROR, reason);
        headers.insert(ERROR_CODE, status.to_string());
    }
    Some(OutboundMessage { subject: requester.clone(), reply: None, headers: Some(headers), payload })
}

/// Messages that wait for room. Those past its limits are dropped and counted.
struct Backlog {
    subscriber: Subscriber,
    is_unsubscribed: bool,
    waiting: VecDeque<Message>,
    bytes: usize,
    max_bytes: usize,
    /// Tells this subscription's ids from those of any other.
    run: Arc<str>,
    received: u64,
    monitor: Arc<dyn Monitor>,
}

impl Backlog {
    async fn receive(&mut self) -> Result<(), Error> {
        let received = self.subscriber.next().await.ok_or_else(connection_lost)?;
        if self.waiting.len() >= MAX_BACKLOG || self.bytes >= self.max_bytes {
            self.monitor.dropped(1);
            return Ok(());
        }
        self.received += 1;
        let arrival =
            Arrival { run: self.run.clone(), number: self.received, subject: received.subject, reply: received.reply };
        let message = wire::decode(&received.payload, &received.headers, SystemTime::now(), Arc::new(arrival));
        self.bytes += message.size();
        self.waiting.push_back(message);
        Ok(())
    }

    fn receive_ready(&mut self) {
        for _ in 0..MAX_BACKLOG {
            let Some(Ok(())) = tokio::task::unconstrained(self.receive()).now_or_never() else { break };
        }
    }

    fn take(&mut self, mut room: Room) -> Vec<Message> {
        let mut taken = Vec::with_capacity(self.waiting.len().min(room.count));
        while !room.is_empty()
            && let Some(message) = self.waiting.pop_front()
        {
            self.bytes -= message.size();
            room = room.after(message.size());
            taken.push(message);
        }
        taken
    }
}

struct Arrival {
    run: Arc<str>,
    number: u64,
    subject: Subject,
    reply: Option<Subject>,
}

impl Origin for Arrival {
    fn id(&self) -> String {
        format!("{}-{}", self.run, self.number)
    }

    fn meta(&self) -> Meta {
        Meta::from_iter([("subject".into(), self.subject.as_str().into())])
    }

    fn position(&self) -> String {
        format!("a message on {}", self.subject)
    }
}
