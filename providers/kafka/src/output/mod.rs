//! The output: an idempotent producer that keeps each order key in order.

mod failure;
mod producer;
mod topics;
mod waves;
mod writer;

use pipe_api::config::{Fields, Place, Templated};
use pipe_api::{Context, Error, Output, OutputSpec, OutputTraits, async_trait};
use rdkafka::ClientConfig;

use crate::properties::{self, Restriction};
use crate::{cluster, topic};

const RESTRICTIONS: &[Restriction] = &[
    Restriction {
        name: "acks",
        allowed: &["all", "-1"],
        advice: "a record would count as delivered while the loss of one broker could still erase it",
    },
    Restriction { name: "enable.idempotence", allowed: &["true"], advice: "a retry would repeat or reorder records" },
    Restriction { name: "max.in.flight", allowed: &["1", "2", "3", "4", "5"], advice: "idempotence allows no more" },
    Restriction { name: "queuing.strategy", allowed: &["fifo"], advice: "records would be reordered" },
    Restriction { name: "delivery.report.only.error", allowed: &["false"], advice: "each record must be confirmed" },
    Restriction { name: "message.timeout.ms", allowed: &[], advice: "use `timeout`" },
    Restriction { name: "transactional.id", allowed: &[], advice: "this output does not write transactions" },
    Restriction {
        name: "partitioner",
        allowed: &["murmur2_random", "murmur2", "consistent_random", "consistent", "fnv1a_random", "fnv1a"],
        advice: "the records of one key must go to one partition to stay in order",
    },
];

pub struct KafkaOutput {
    config: ClientConfig,
    topic: Templated,
}

impl KafkaOutput {
    pub fn declare(fields: &mut Fields<'_>) -> Self {
        let topic = fields.required("topic", "The topic to write to.");
        let topic = fields.templated("topic", topic, Place::Topic);
        if topic.skeleton("x").is_some_and(|name| !topic::is_valid_name(&name)) {
            fields.invalid("topic", topic::NAME_RULE);
        }
        let codecs = ["none", "gzip", "snappy", "lz4", "zstd"].map(|name| (name, name));
        let compression = fields.choice("compression", &codecs, "How batches of records are compressed.");

        let mut config = cluster::declare(fields);
        if fields.has("compression") {
            config.set("compression.type", compression);
        }
        properties::declare(fields, &mut config, RESTRICTIONS);
        Self { config, topic }
    }
}

#[async_trait]
impl OutputSpec for KafkaOutput {
    fn traits(&self) -> OutputTraits {
        OutputTraits {
            max_count: 4096,
            // About one batch, with its framing.
            max_bytes: writer::BATCH_SIZE * 9 / 10,
            keeps_order: true,
            // Each write under way has a producer of its own, and messages gather meanwhile.
            concurrency: 1,
            keyed: true,
            max_headers: usize::MAX,
            ..OutputTraits::default()
        }
    }

    async fn open(&self, context: &Context) -> Result<Box<dyn Output>, Error> {
        Ok(Box::new(writer::Writer::open(self.config.clone(), self.topic.clone(), context).await?))
    }
}
