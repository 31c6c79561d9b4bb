use anyhow::Result;
use async_nats::jetstream::{self, consumer, stream};
use async_trait::async_trait;
use bytes::Bytes;

use super::{Address, Backlog, Place, spread};

const PUBLISHES_IN_FLIGHT: usize = 1000;

pub struct Stream {
    server: String,
    name: String,
    context: jetstream::Context,
    stream: stream::Stream,
}

impl Stream {
    pub async fn create(server: String, name: String) -> Result<Self> {
        let context = jetstream::new(async_nats::connect(&server).await?);
        let stream = context.create_stream(stream::Config { name: name.clone(), ..Default::default() }).await?;
        Ok(Self { server, name, context, stream })
    }
}

#[async_trait(?Send)]
impl Place for Stream {
    fn address(&self) -> Address {
        Address::JetStream { server: self.server.clone(), stream: self.name.clone() }
    }

    async fn fill(&self, backlog: Backlog<'_>) -> Result<()> {
        let mut backlog = backlog.peekable();
        while backlog.peek().is_some() {
            let mut receipts = Vec::new();
            for (_, body) in backlog.by_ref().take(PUBLISHES_IN_FLIGHT) {
                receipts.push(self.context.publish(self.name.clone(), body.into()).await?);
            }
            for receipt in receipts {
                receipt.await?;
            }
        }
        Ok(())
    }

    async fn add_reader(&self, name: &str) -> Result<()> {
        let durable_name = Some(name.into());
        let config = consumer::pull::Config { durable_name, max_ack_pending: 20_000, ..Default::default() };
        self.stream.create_consumer(config).await?;
        Ok(())
    }

    async fn count(&mut self) -> Result<u64> {
        Ok(self.stream.info().await?.state.messages)
    }

    async fn samples(&mut self) -> Result<Vec<Bytes>> {
        let mut samples = Vec::new();
        for position in spread(self.count().await?) {
            samples.push(self.stream.get_raw_message(position + 1).await?.payload);
        }
        Ok(samples)
    }

    async fn remove(&self) -> Result<()> {
        self.context.delete_stream(&self.name).await?;
        Ok(())
    }
}
