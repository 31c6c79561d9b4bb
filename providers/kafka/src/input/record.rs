//! A Kafka record as a message.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use pipe_api::{Bytes, Lane, Message, Meta, OrderKey, Origin, Progress, Seen};
use rdkafka::message::{BorrowedMessage, Message as _};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::delivery::{Age, Identity, Position};
use super::partition::Partition;
use crate::native;

pub struct Record {
    partition: Arc<Partition>,
    position: Position,
    tombstone: bool,
    /// A hash of time, key and value, which tells the record from one that had its offset in an
    /// earlier topic of the same name, or in another cluster.
    fingerprint: u64,
    progress: Option<Arc<Progress>>,
}

impl Record {
    /// Copies `record` out of the client's buffer, and holds the partition's commit point below it.
    /// `None` when an earlier member has finished it.
    pub fn start(partition: &Arc<Partition>, record: &BorrowedMessage<'_>) -> Option<Message> {
        let (key, value) = (record.key(), record.payload());
        let (body, tombstone) = (value.unwrap_or_default(), value.is_none());
        let order = key.map_or(partition.order, OrderKey::of);
        let millis = record.timestamp().to_millis().and_then(|millis| u64::try_from(millis).ok());
        let time = millis.and_then(|millis| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis)));
        let fingerprint =
            xxh3_64_with_seed(&(xxh3_64(body) ^ order.0.rotate_left(1)).to_le_bytes(), millis.unwrap_or(0));
        let age = Age { leader_epoch: native::leader_epoch(record).unwrap_or(0), millis: millis.unwrap_or(0) };
        let identity = Identity { fingerprint: fingerprint as u32, age };
        let (position, seen) = partition.delivery.lock().start(record.offset().unsigned_abs(), identity);
        let Seen::Unfinished(progress) = seen else { return None };
        Some(Message {
            body: Bytes::copy_from_slice(body),
            tombstone,
            key: key.map(Bytes::copy_from_slice),
            headers: native::headers(record),
            timestamp: time.unwrap_or_else(SystemTime::now),
            order: Some(order),
            origin: Arc::new(Self { partition: partition.clone(), position, tombstone, fingerprint, progress }),
        })
    }

    pub fn finish(&self) {
        self.partition.delivery.lock().finish(self.position);
    }

    pub fn record(&self, progress: &Progress) {
        self.partition.delivery.lock().record(self.position, progress);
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

    fn progress(&self) -> Option<Progress> {
        self.progress.as_deref().cloned()
    }

    fn lane(&self) -> Option<Lane> {
        Some(self.partition.lane)
    }

    fn is_revoked(&self) -> bool {
        self.partition.is_revoked()
    }
}
