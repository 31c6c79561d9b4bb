use std::any::Any;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;

use crate::{Headers, Progress};

/// An input's own facts about a message, which templates read as `Meta`.
pub type Meta = serde_json::Map<String, serde_json::Value>;

/// What an input gets back when one of its messages is settled.
pub type Receipt = Arc<dyn Origin>;

/// A message as an input read it.
#[derive(Clone)]
pub struct Message {
    pub body: Bytes,
    /// A Kafka record with a null value, which differs from an empty one.
    pub tombstone: bool,
    pub key: Option<Bytes>,
    pub headers: Headers,
    /// The broker's time, else the time of arrival.
    pub timestamp: SystemTime,
    /// The source's own order key; `None` where it promises no order.
    pub order: Option<OrderKey>,
    pub origin: Receipt,
}

impl Message {
    /// An unordered message without key or headers, which arrived now.
    pub fn new(body: impl Into<Bytes>, origin: impl Origin) -> Self {
        Self {
            body: body.into(),
            tombstone: false,
            key: None,
            headers: Headers::new(),
            timestamp: SystemTime::now(),
            order: None,
            origin: Arc::new(origin),
        }
    }

    /// The bytes that count against `max_in_flight_bytes`.
    pub fn size(&self) -> usize {
        self.body.len() + self.headers.size() + self.key.as_ref().map_or(0, Bytes::len)
    }
}

/// A queue's limit on deliveries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Redrive {
    /// A message that goes back after this many deliveries may not come again.
    pub max_deliveries: u32,
    /// The queue then moves it to a dead-letter queue.
    pub dead_letters: bool,
}

/// Where a message came from. Nothing here is computed unless somebody asks.
///
/// It stays in memory while its message waits on disk, so it is small and holds no part of the body.
pub trait Origin: Any + Send + Sync {
    /// The same on every redelivery where the source allows, and never shared by two messages.
    fn id(&self) -> String;

    /// The engine adds `input`.
    fn meta(&self) -> Meta {
        Meta::new()
    }

    /// How a log line points at the message: `line 7`, `orders[3] offset 41`.
    fn position(&self) -> String {
        format!("message {}", self.id())
    }

    /// How often the broker has delivered it, this time included.
    fn deliveries(&self) -> u32 {
        1
    }

    /// What its queue is known to do with a message that keeps coming back.
    fn redrive(&self) -> Option<Redrive> {
        None
    }

    /// What an earlier reader stored about it with [`crate::Input::record`].
    fn progress(&self) -> Option<Progress> {
        None
    }

    /// A small receipt in place of this one, if [`crate::Input::reread`] can fetch the message by it.
    fn bookmark(&self) -> Option<Receipt> {
        None
    }

    fn lane(&self) -> Option<Lane> {
        None
    }

    /// Whether its partition, shard or lease was lost, so that no further attempt may start.
    fn is_revoked(&self) -> bool {
        false
    }

    /// Why it could not be read whole, such as a line past the size limit. Every pipe fails it.
    fn defect(&self) -> Option<&str> {
        None
    }
}

impl dyn Origin {
    pub fn downcast_ref<T: Origin>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }
}

/// An origin that is only an id.
impl Origin for String {
    fn id(&self) -> String {
        self.clone()
    }
}

/// A partition, shard or file: the part of an input that can pause on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Lane(pub u64);

/// The hash of an order key. Should two keys collide, they only wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OrderKey(pub u64);

impl OrderKey {
    pub fn of(key: impl AsRef<[u8]>) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(key.as_ref()))
    }
}
