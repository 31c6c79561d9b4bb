use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use async_nats::jetstream::{self, stream};
use async_nats::{Client, ConnectOptions, HeaderMap};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use pipe_testharness::{PATIENCE, eventually};
use tokio::time::timeout;

use super::{Block, Destination, Seat, Source};
use crate::lab::Lab;
use crate::message::Message;

const FETCH_TIMEOUT: Duration = Duration::from_secs(5);

async fn connect(lab: &Lab) -> Result<Client> {
    let options = ConnectOptions::new().connection_timeout(PATIENCE);
    Ok(options.reconnect_delay_callback(|_| Duration::from_millis(250)).connect(lab.address("NATS")).await?)
}

fn server(seat: Seat<'_>) -> String {
    format!("nats://{}", seat.reach("nats"))
}

/// A stream that is named after its one subject.
pub struct Stream {
    name: String,
    context: jetstream::Context,
    stream: stream::Stream,
    reader: Cell<Option<PullConsumer>>,
    next_sequence: Cell<u64>,
}

impl Stream {
    pub async fn create(lab: &Lab, name: String) -> Result<Self> {
        let context = jetstream::new(connect(lab).await?);
        let config = stream::Config { name: name.clone(), subjects: vec![name.clone()], ..Default::default() };
        let stream = eventually("a stream", async || context.create_stream(config.clone()).await.ok()).await;
        Ok(Self { name, context, stream, reader: Cell::new(None), next_sequence: Cell::new(1) })
    }

    async fn new_reader(&self) -> Result<PullConsumer> {
        let config = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: self.next_sequence.get() },
            ack_policy: AckPolicy::None,
            memory_storage: true,
            ..Default::default()
        };
        Ok(self.stream.create_consumer(config).await?)
    }
}

#[async_trait(?Send)]
impl Source for Stream {
    fn input(&self, seat: Seat<'_>) -> Block {
        Block::new("nats_queue", &[("server", &server(seat)), ("queue", &self.name), ("ack_wait", "3s")])
    }

    async fn send(&self, round: &[Message]) -> Result<()> {
        let store = async |message: &Message| {
            let mut headers = HeaderMap::new();
            headers.insert("Nats-Msg-Id", message.number.to_string());
            self.context.publish_with_headers(self.name.clone(), headers, message.body.clone()).await?.await
        };
        try_join_all(round.iter().map(store)).await?;
        Ok(())
    }
}

#[async_trait(?Send)]
impl Destination for Stream {
    fn output(&self, seat: Seat<'_>) -> Block {
        Block::new("nats_queue", &[("server", &server(seat)), ("queue", &self.name)])
    }

    /// Takes only the very next message each time. A reader that gives none is replaced, as after a restart.
    async fn receive(&self) -> Result<Vec<Bytes>> {
        let reader = match self.reader.take() {
            Some(reader) => reader,
            None => self.new_reader().await?,
        };
        let (mut batch, mut bodies) = (reader.fetch().max_messages(5000).messages().await?, Vec::new());
        while let Ok(Some(Ok(message))) = timeout(FETCH_TIMEOUT, batch.next()).await
            && message.info().is_ok_and(|info| info.stream_sequence == self.next_sequence.get())
        {
            self.next_sequence.update(|sequence| sequence + 1);
            bodies.push(message.payload.clone());
        }
        self.reader.set((!bodies.is_empty()).then_some(reader));
        Ok(bodies)
    }
}

/// A service on core NATS.
pub struct Responder {
    subject: String,
    bodies: Arc<Mutex<Vec<Bytes>>>,
}

impl Responder {
    pub async fn start(lab: &Lab, subject: String) -> Result<Self> {
        let (client, responder) = (connect(lab).await?, Self { subject, bodies: Arc::default() });
        let (mut requests, bodies) = (client.subscribe(responder.subject.clone()).await?, responder.bodies.clone());
        tokio::spawn(async move {
            while let Some(request) = requests.next().await {
                bodies.lock().push(request.payload);
                if let Some(inbox) = request.reply {
                    _ = client.publish(inbox, "taken".into()).await;
                }
            }
        });
        Ok(responder)
    }
}

#[async_trait(?Send)]
impl Destination for Responder {
    fn output(&self, seat: Seat<'_>) -> Block {
        Block::new("nats", &[("server", &server(seat)), ("subject", &self.subject), ("request", "true")])
    }

    async fn receive(&self) -> Result<Vec<Bytes>> {
        Ok(std::mem::take(&mut self.bodies.lock()))
    }
}
