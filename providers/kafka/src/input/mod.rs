//! The input: a member of a consumer group that commits only what has been delivered.

mod commits;
mod delivery;
mod group;
mod offsets;
mod partition;
mod reader;
mod record;
mod start;

use pipe_api::config::Fields;
use pipe_api::{Context, Error, InputSpec, InputTraits, Source, Unhandled, async_trait};
use rdkafka::ClientConfig;

use crate::health::Health;
use crate::properties::{self, Restriction};
use crate::{cluster, threads, topic};

const DEFAULTS: &[(&str, &str)] = &[
    // librdkafka commits what we store: on a timer, before it gives up a partition, and on closing.
    ("enable.auto.offset.store", "false"),
    ("enable.auto.commit", "true"),
    ("auto.commit.interval.ms", "500"),
    ("auto.offset.reset", "earliest"),
    ("group.protocol", "classic"),
    ("topic.metadata.refresh.interval.ms", "10000"),
    // The prefetch lies outside the window, so it is kept small and refilled promptly.
    ("fetch.max.bytes", "1048576"),
    ("queued.max.messages.kbytes", "6144"),
    ("queued.min.messages", "32768"),
    ("fetch.queue.backoff.ms", "10"),
];

/// With the newer group protocol these are the broker's to decide.
const CLASSIC_DEFAULTS: &[(&str, &str)] = &[
    ("partition.assignment.strategy", "cooperative-sticky"),
    // The least that brokers allow by default. A killed process keeps its partitions this long.
    ("session.timeout.ms", "6000"),
    ("heartbeat.interval.ms", "1000"),
];

const RESTRICTIONS: &[Restriction] = &[
    Restriction { name: "group.id", allowed: &[], advice: "use `group`" },
    Restriction { name: "enable.partition.eof", allowed: &[], advice: "use `follow = false`" },
    Restriction {
        name: "enable.auto.offset.store",
        allowed: &["false"],
        advice: "records would be committed before they are delivered, and lost in a crash",
    },
    Restriction {
        name: "enable.auto.commit",
        allowed: &["true"],
        advice: "only delivered records are ever committed; without this, none would be",
    },
    Restriction { name: "check.crcs", allowed: &["false"], advice: "a batch that fails the check would be skipped" },
    Restriction { name: "offset.store.method", allowed: &["broker"], advice: "offsets are kept in the group" },
    Restriction {
        name: "auto.offset.reset",
        allowed: &["earliest", "smallest", "beginning"],
        advice: "records would be skipped; `start = \"latest\"` begins at the end without that risk",
    },
];

#[derive(Clone)]
pub struct KafkaInput {
    config: ClientConfig,
    topics: Vec<String>,
    starts_at_latest: bool,
    follows: bool,
}

impl KafkaInput {
    pub fn declare(fields: &mut Fields<'_>) -> Self {
        let mut topics: Vec<String> = fields.required("topic", "The topics to read.");
        topics.sort();
        topics.dedup();
        if topics.is_empty() || !topics.iter().all(|name| topic::is_valid_name(name)) {
            fields.invalid("topic", topic::NAME_RULE);
        }
        let group: String = fields.required("group", "The consumer group, whose members share the partitions.");
        if group.is_empty() {
            fields.invalid("group", "`group` is empty; name the consumer group that keeps this input's position");
        }
        let starts_at_latest = pipe_api::declare_start(fields, "Where a group begins a topic that it has never read.");
        let follows: bool = fields.defaulted("follow", true, "When false, the input ends at the end seen at start.");
        if !follows && topics.len() > 1 {
            fields.invalid("follow", "`follow = false` takes one topic; give each topic an input of its own");
        }

        let mut config = cluster::declare(fields);
        properties::declare(fields, &mut config, RESTRICTIONS);
        config.set("group.id", group).set("enable.partition.eof", (!follows).to_string());
        Self { config, topics, starts_at_latest, follows }
    }

    fn defaults(&self) -> Vec<(&'static str, &'static str)> {
        let is_classic = self.config.get("group.protocol").is_none_or(|name| name.eq_ignore_ascii_case("classic"));
        [DEFAULTS, if is_classic { CLASSIC_DEFAULTS } else { &[] }].concat()
    }
}

#[async_trait]
impl InputSpec for KafkaInput {
    fn traits(&self) -> InputTraits {
        InputTraits { max_in_flight: 16384, has_lanes: true, ..InputTraits::new(Unhandled::Hold) }
    }

    async fn open(&self, context: &Context) -> Result<Source, Error> {
        let (input, health) = (self.clone(), Health::new(context));
        let reader = threads::blocking(move || reader::Reader::new(start::join(&input, health)?)).await?;
        Ok(Source::Reader(Box::new(reader)))
    }
}
