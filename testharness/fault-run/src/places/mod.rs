//! The two ends of a route, each with a client that is not the gateway's.

mod file;
mod http;
mod kafka;
mod kinesis;
mod nats;
mod pubsub;
mod sqs;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use bytes::Bytes;
use pipe_testharness::aws::{Service, StrictSqs};

use crate::flow::{End, Flow};
use crate::lab::Lab;
use crate::message::Message;
use crate::routes::{Crew, Feature, Kind, Route};
use crate::schedule::{Fault, Strike};
use crate::services::{Server, Services};
use crate::trace::Trace;

#[async_trait(?Send)]
pub trait Source {
    fn input(&self, seat: Seat<'_>) -> Block;

    /// Succeeds once the source has confirmed every message. No two of them have the same key.
    async fn send(&self, round: &[Message]) -> Result<()>;

    fn faults(&self) -> &'static [Fault] {
        &[]
    }

    async fn suffer(&self, _: Strike) -> Result<()> {
        Ok(())
    }
}

#[async_trait(?Send)]
pub trait Destination {
    fn output(&self, seat: Seat<'_>) -> Block;

    /// What has arrived since the last call, with each key in the order of arrival.
    async fn receive(&self) -> Result<Vec<Bytes>>;

    fn faults(&self) -> &'static [Fault] {
        &[]
    }

    async fn suffer(&self, _: Strike) -> Result<()> {
        Ok(())
    }
}

/// An input or an output of a configuration.
pub struct Block {
    pub provider: &'static str,
    pub fields: String,
}

impl Block {
    fn new(provider: &'static str, fields: &[(&str, &str)]) -> Self {
        Self { provider, fields: fields.iter().map(|(name, value)| format!("{name} = {value:?}\n")).collect() }
    }

    fn with(self, line: &str) -> Self {
        Self { fields: self.fields + line + "\n", ..self }
    }
}

/// Which replica a block is for.
#[derive(Clone, Copy)]
pub struct Seat<'a> {
    lab: &'a Lab,
    pub crew: Crew,
    index: usize,
}

impl<'a> Seat<'a> {
    pub fn all(lab: &'a Lab, crew: Crew) -> impl Iterator<Item = Self> {
        (0..if crew == Crew::Pair { 2 } else { 1 }).map(move |index| Self { lab, crew, index })
    }

    pub fn name(self) -> String {
        format!("{}-{}", self.crew.name(), self.index)
    }

    pub fn folder(self) -> PathBuf {
        self.lab.folder.join(self.name())
    }

    pub fn reach(self, server: &str) -> &'a str {
        self.lab.reach(server, if self.crew == Crew::Soak { 1 } else { self.index })
    }

    fn url(self, server: &str) -> String {
        format!("http://{}", self.reach(server))
    }
}

/// Makes the ends, and has the servers of the run's own that they share.
pub struct Places {
    web: Arc<http::Web>,
    services: Server,
    sqs: Option<Arc<StrictSqs>>,
}

impl Places {
    pub async fn open(lab: &mut Lab, routes: &[Route]) -> Result<Self> {
        let web = Arc::<http::Web>::default();
        lab.link("http", &web.clone().serve().await?).await?;
        let services = Server::default();
        let address = services.serve().await?;
        lab.link("services", &address).await?;
        if routes.iter().any(|route| route.has(Feature::Hosts)) {
            lab.link_tenants(&address).await?;
        }
        let mut sqs = None;
        if lab.has_server("sqs") {
            let strict = sqs.insert(StrictSqs::start(Service::sqs_at(lab.address("SQS"))).await);
            lab.link("sqs", &strict.address()).await?;
        }
        Ok(Self { web, services, sqs })
    }

    pub async fn flow(&self, route: Route, lab: &Lab) -> Result<Flow> {
        let (source, destination) = tokio::try_join!(self.source(route, lab), self.destination(route, lab))
            .with_context(|| format!("cannot set up {route}"))?;
        Ok(Flow { route, source, destination, history: Default::default() })
    }

    async fn source(&self, route: Route, lab: &Lab) -> Result<Box<dyn Source>> {
        let name = format!("{route}-in");
        Ok(match route.from {
            Kind::Http | Kind::Spool => Box::new(http::Caller::new(lab, route)),
            Kind::JetStream => Box::new(nats::Stream::create(lab, name).await?),
            Kind::Kafka => Box::new(kafka::Feed::create(lab, name).await?),
            Kind::Sqs | Kind::Fifo => Box::new(self.queue(name, route.from).await?),
            Kind::Kinesis => Box::new(kinesis::Stream::create(lab, name).await?),
            Kind::PubSub => Box::new(pubsub::Topic::create(lab, name).await?),
            Kind::File => Box::new(file::Log::create(lab.folder.join(name))?),
            Kind::Request | Kind::Stdout | Kind::Services => bail!("{:?} is no source", route.from),
        })
    }

    async fn destination(&self, route: Route, lab: &Lab) -> Result<End> {
        let name = format!("{route}-out");
        let folder = Seat { lab, crew: route.crew, index: 0 }.folder();
        Ok(End::Plain(match route.to {
            Kind::Services => {
                let trace = Trace::create(lab.folder.join(format!("{route}.log")))?;
                return Ok(End::Services(Services::open(&self.services, route, trace)));
            }
            Kind::Http => Box::new(self.web.endpoint(name)),
            Kind::JetStream => Box::new(nats::Stream::create(lab, name).await?),
            Kind::Request => Box::new(nats::Responder::start(lab, name).await?),
            Kind::Kafka => Box::new(kafka::Tail::create(lab, name).await?),
            Kind::Sqs | Kind::Fifo => Box::new(self.queue(name, route.to).await?),
            Kind::Kinesis => Box::new(kinesis::Stream::create(lab, name).await?),
            Kind::PubSub => Box::new(pubsub::Topic::create(lab, name).await?),
            Kind::File => Box::new(file::Tail::of_file(folder.join(name + ".jsonl"))),
            Kind::Stdout => Box::new(file::Tail::of_stdout(folder.join("stdout"))),
            Kind::Spool => bail!("a spool is no destination"),
        }))
    }

    async fn queue(&self, name: String, kind: Kind) -> Result<sqs::Queue> {
        sqs::Queue::create(self.sqs.clone().context("SQS is not running")?, name, kind == Kind::Fifo).await
    }
}
