//! Where messages come from and go to, each with a client that fills, counts and samples it.

mod emulated;
mod file;
mod jetstream;
mod kafka;
mod service;

use std::path::PathBuf;

use anyhow::{Result, bail};
use async_trait::async_trait;
use bytes::Bytes;

use crate::lab::Lab;
use crate::messages::Messages;
pub use service::{Manner, Service};

/// About how many of a run's messages have their content checked.
const SAMPLES: u64 = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Http,
    JetStream,
    Kafka,
    Sqs,
    Kinesis,
    PubSub,
    File,
    Stdio,
}

impl Kind {
    /// For a broker, also its name in `testharness/servers`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::JetStream => "nats",
            Self::Kafka => "kafka",
            Self::Sqs => "sqs",
            Self::Kinesis => "kinesis",
            Self::PubSub => "pubsub",
            Self::File => "file",
            Self::Stdio => "stdout",
        }
    }

    pub fn is_emulated(self) -> bool {
        matches!(self, Self::Sqs | Self::Kinesis | Self::PubSub)
    }

    /// Whether reading a backlog uses it up.
    pub fn is_queue(self) -> bool {
        matches!(self, Self::Sqs | Self::PubSub)
    }
}

/// What a program must be told in order to use a place.
#[derive(Clone)]
pub enum Address {
    Http {
        port: u16,
    },
    /// The stream and its one subject have the same name.
    JetStream {
        server: String,
        stream: String,
    },
    Kafka {
        brokers: String,
        topic: String,
    },
    Sqs {
        endpoint: String,
        queue: String,
    },
    Kinesis {
        endpoint: String,
        stream: String,
    },
    /// The topic and its subscription have the same name.
    PubSub {
        endpoint: String,
        name: String,
    },
    File(PathBuf),
    /// The file behind standard input or output.
    Stdio(PathBuf),
}

/// Messages as keys and bodies.
pub type Backlog<'a> = Box<dyn Iterator<Item = (String, String)> + 'a>;

/// The first `count` messages; with `elements`, packed that many to a message.
pub fn backlog(messages: &Messages, count: u64, elements: Option<u64>) -> Backlog<'_> {
    let Some(elements) = elements else {
        return Box::new((0..count).map(|n| (messages.key(n).to_string(), messages.body(n))));
    };
    Box::new((0..count).step_by(elements as usize).map(move |first| {
        let orders: Vec<_> = (first..count.min(first + elements)).map(|n| messages.body(n)).collect();
        (first.to_string(), format!(r#"{{"orders":[{}]}}"#, orders.join(",")))
    }))
}

#[async_trait(?Send)]
pub trait Place {
    fn address(&self) -> Address;

    async fn fill(&self, _backlog: Backlog<'_>) -> Result<()> {
        bail!("this place holds no backlog")
    }

    /// Makes a durable consumer, for a program that cannot make its own.
    async fn add_reader(&self, _name: &str) -> Result<()> {
        Ok(())
    }

    /// How many messages have arrived. It is called often, so it must be cheap.
    async fn count(&mut self) -> Result<u64>;

    /// Some of the messages that have been counted.
    async fn samples(&mut self) -> Result<Vec<Bytes>>;

    /// Frees the space that it takes in a broker.
    async fn remove(&self) -> Result<()> {
        Ok(())
    }
}

/// Makes a new, empty place.
pub async fn open(lab: &mut Lab<'_>, kind: Kind) -> Result<Box<dyn Place>> {
    let name = pipe_testharness::unique("bench");
    let mut server = async |variable| lab.server(kind.name(), variable).await;
    Ok(match kind {
        Kind::Http => Box::new(Service::start(Manner::Prompt).await?),
        Kind::JetStream => Box::new(jetstream::Stream::create(server("NATS").await, name).await?),
        Kind::Kafka => Box::new(kafka::Topic::create(server("KAFKA").await, name).await?),
        Kind::Sqs => Box::new(emulated::Sqs::create(server("SQS").await, name).await?),
        Kind::Kinesis => Box::new(emulated::Kinesis::create(server("KINESIS").await, name).await?),
        Kind::PubSub => {
            Box::new(emulated::PubSub::create(server("PUBSUB").await, server("PUBSUB_ADMIN").await, name).await?)
        }
        Kind::File => Box::new(file::Lines::create(Address::File)?),
        Kind::Stdio => Box::new(file::Lines::create(Address::Stdio)?),
    })
}

/// Positions spread over `0..count`.
fn spread(count: u64) -> impl Iterator<Item = u64> {
    (0..count).step_by(stride(count))
}

/// Odd, so that it does not keep meeting the same few shapes.
fn stride(count: u64) -> usize {
    (count / SAMPLES) as usize | 1
}
