//! The rows of the table.

use crate::places::Kind::{self, File, Http, JetStream, Kafka, Kinesis, PubSub, Sqs, Stdio};
use crate::work::{self, Work};

const KB: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Scenario {
    /// As fast as it goes.
    Flow,
    /// The destination takes 50 ms, and each key's order is checked.
    SlowService,
    /// The destination never answers.
    Stalled,
    /// The backlog is in the spool when the gateway starts.
    Drain,
    /// No messages.
    Idle,
}

#[derive(Clone, Copy)]
pub enum Order {
    OfSource,
    /// By one of 1,000 keys.
    ByKey,
    /// Each message is a key of its own.
    ById,
    Off,
}

#[derive(Clone, Copy)]
pub struct Row {
    pub from: Kind,
    pub to: Kind,
    pub size: usize,
    pub work: &'static Work,
    pub scenario: Scenario,
    pub order: Order,
    pub cores: usize,
    /// Each has its own path on one HTTP port, and a share of the load.
    pub pipes: usize,
    pub connections: u64,
    pub spool: bool,
    /// Orders in one message, for `split`.
    pub elements: Option<u64>,
    /// A backlog that does not depend on the duration. Such a row is run once.
    pub backlog: Option<u64>,
    pub has_peers: bool,
}

const fn route(from: Kind, to: Kind) -> Row {
    Row {
        from,
        to,
        size: KB,
        work: &work::TEMPLATE,
        scenario: Scenario::Flow,
        order: Order::OfSource,
        cores: 1,
        pipes: 1,
        connections: 64,
        spool: false,
        elements: None,
        backlog: None,
        has_peers: false,
    }
}

const fn compared(from: Kind, to: Kind) -> Row {
    Row { has_peers: true, ..route(from, to) }
}

const HTTP: Row = route(Http, Http);
const LINES: Row = route(Stdio, Stdio);

pub fn all() -> Vec<Row> {
    [routes(), stages(), scaling(), limits()].concat()
}

fn routes() -> Vec<Row> {
    vec![
        Row { size: 200, ..compared(Http, Http) },
        compared(Http, Http),
        Row { size: 16 * KB, ..compared(Http, Http) },
        Row { size: 256 * KB, ..compared(Http, Http) },
        Row { work: &work::FILTER, ..compared(Stdio, Stdio) },
        route(File, File),
        route(Http, File),
        route(File, Kafka),
        Row { backlog: Some(50_000), ..route(File, JetStream) },
        Row { order: Order::Off, ..route(File, JetStream) },
        compared(Http, JetStream),
        compared(JetStream, JetStream),
        route(JetStream, Http),
        compared(Http, Kafka),
        compared(Kafka, Kafka),
        compared(Kafka, Http),
        Row { order: Order::Off, ..route(Kafka, Kafka) },
        Row { order: Order::Off, ..route(Kafka, Http) },
        Row { scenario: Scenario::SlowService, ..route(Kafka, Http) },
        Row { scenario: Scenario::Stalled, backlog: Some(1 << 20), ..route(Kafka, Http) },
        route(Http, Sqs),
        route(Sqs, Http),
        route(Http, Kinesis),
        route(Kinesis, Http),
        route(Http, PubSub),
        route(PubSub, Http),
    ]
}

fn stages() -> Vec<Row> {
    use work::*;
    let stages = [
        &PASS,
        &GO_TEMPLATE,
        &FILTER,
        &MATCH,
        &SET,
        &CASE,
        &TRANSFORM,
        &DEDUPE,
        &REDIS_DEDUPE,
        &ENRICH,
        &CACHED_ENRICH,
    ];
    [KB, 256 * KB].into_iter().flat_map(|size| stages.map(|work| Row { size, work, ..HTTP })).collect()
}

fn scaling() -> Vec<Row> {
    let heavy = Row { size: 16 * KB, work: &work::LOOP, ..LINES };
    let split = Row { size: 200, work: &work::SPLIT, ..LINES };
    vec![
        Row { order: Order::ByKey, ..HTTP },
        Row { order: Order::ByKey, ..LINES },
        Row { order: Order::ById, ..LINES },
        Row { pipes: 50, ..HTTP },
        Row { pipes: 500, ..HTTP },
        Row { cores: 2, ..HTTP },
        Row { order: Order::Off, ..heavy },
        Row { order: Order::Off, cores: 2, ..heavy },
        Row { order: Order::ByKey, ..heavy },
        Row { order: Order::ByKey, cores: 2, ..heavy },
        Row { elements: Some(10_000), backlog: Some(200_000), ..split },
        Row { elements: Some(100_000), backlog: Some(200_000), ..split },
    ]
}

fn limits() -> Vec<Row> {
    vec![
        Row { connections: 1, ..route(Http, JetStream) },
        Row { connections: 1, ..route(Http, Kafka) },
        Row { spool: true, connections: 1, ..HTTP },
        Row { spool: true, ..HTTP },
        Row { spool: true, scenario: Scenario::Drain, backlog: Some(1_000_000), ..HTTP },
        Row { scenario: Scenario::Idle, ..HTTP },
    ]
}

impl Row {
    /// Such as `kafka-http/1KB/template/unordered`.
    pub fn name(&self) -> String {
        let from = if self.from == Stdio { "stdin" } else { self.from.name() };
        let size = if self.size < KB { format!("{}B", self.size) } else { format!("{}KB", self.size / KB) };
        let count = |count: usize, what| (count > 1).then(|| format!("{count}-{what}"));
        let details = [
            self.elements.map(|elements| format!("{elements}-elements")),
            self.spool.then(|| "spool".into()),
            (self.connections == 1).then(|| "1-connection".into()),
            match self.order {
                Order::OfSource => None,
                Order::ByKey => Some("ordered".into()),
                Order::ById => Some("ordered-by-id".into()),
                Order::Off => Some("unordered".into()),
            },
            count(self.pipes, "pipes"),
            count(self.cores, "cores"),
            match self.scenario {
                Scenario::Flow => None,
                Scenario::SlowService => Some("50ms-service".into()),
                Scenario::Stalled => Some("stalled".into()),
                Scenario::Drain => Some("drain".into()),
                Scenario::Idle => Some("idle".into()),
            },
        ];
        let name = format!("{from}-{}/{size}/{}", self.to.name(), self.work.name);
        details.into_iter().flatten().fold(name, |name, detail| name + "/" + &detail)
    }

    /// How many messages wait in the source when the program starts.
    pub fn backlog_for(&self, seconds: u64) -> u64 {
        const BYTES_A_SECOND: u64 = 64 << 20;
        let a_second = match self.from {
            _ if self.scenario == Scenario::SlowService => 15_000,
            Sqs | PubSub => 250,
            Kinesis => 2_500,
            _ => BYTES_A_SECOND / self.size as u64,
        };
        self.backlog.unwrap_or(a_second * seconds)
    }
}
