//! A Kafka record as a message.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use pipe_api::{Bytes, Lane, Message, Meta, OrderKey, Origin};
use rdkafka::message::{BorrowedMessage, Message as _};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::partition::{Partition, Position};
use crate::native;

pub struct Record {
    partition: Arc<Partition>,
    position: Position,
    tombstone: bool,
    /// A hash of time, key and value, which tells the record from one that had its offset in an
    /// earlier topic of the same name, or in another cluster.
    fingerprint: u64,
}

impl Record {
    /// Copies `record` out of the client's buffer, and holds the partition's commit point below it.
    pub fn start(partition: &Arc<Partition>, record: &BorrowedMessage<'_>) -> Message {
        let (key, value) = (record.key(), record.payload());
        let (body, tombstone) = (Bytes::copy_from_slice(value.unwrap_or_default()), value.is_none());
        let order = key.map_or(partition.order, OrderKey::of);
        let millis = record.timestamp().to_millis().and_then(|millis| u64::try_from(millis).ok());
        let time = millis.and_then(|millis| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis)));
        let fingerprint =
            xxh3_64_with_seed(&(xxh3_64(&body) ^ order.0.rotate_left(1)).to_le_bytes(), millis.unwrap_or(0));
        let position = partition.start(record.offset());
        Message {
            body,
            tombstone,
            key: key.map(Bytes::copy_from_slice),
            headers: native::headers(record),
            timestamp: time.unwrap_or_else(SystemTime::now),
            order: Some(order),
            origin: Arc::new(Self { partition: partition.clone(), position, tombstone, fingerprint }),
        }
    }

    pub fn finish(&self) {
        self.partition.finish(self.position);
    }
}

impl Origin for Record {
    fn id(&self) -> String {
        let Partition { topic, number, .. } = &*self.partition;
        format!("{topic}:{number}:{}:{:016x}", self.position.offset, self.fingerprint)
    }

    fn meta(&self) -> Meta {
        Meta::from_iter([
            ("topic".into(), self.partition.topic.as_str().into()),
            ("partition".into(), self.partition.number.into()),
            ("offset".into(), self.position.offset.into()),
            ("tombstone".into(), self.tombstone.into()),
        ])
    }

    fn position(&self) -> String {
        format!("{}[{}] offset {}", self.partition.topic, self.partition.number, self.position.offset)
    }

    fn lane(&self) -> Option<Lane> {
        Some(self.partition.lane)
    }

    fn is_revoked(&self) -> bool {
        self.partition.is_revoked()
    }
}
