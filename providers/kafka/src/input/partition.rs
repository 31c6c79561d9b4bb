//! One assignment of a partition. Its records keep it alive, so late results never touch a newer one.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use pipe_api::{Lane, OrderKey};

use super::commits::Told;
use super::delivery::Delivery;

pub struct Partition {
    pub topic: String,
    pub number: i32,
    pub lane: Lane,
    /// The order key of records without a key.
    pub order: OrderKey,
    /// With `follow = false`, the first offset that is not read.
    pub end: Option<i64>,
    pub delivery: Mutex<Delivery>,
    pub told: Mutex<Told>,
    revoked: AtomicBool,
}

impl Partition {
    /// `metadata` is that of the group's last commit.
    pub fn new(topic: &str, number: i32, lane: Lane, end: Option<i64>, metadata: Option<Vec<u8>>) -> Self {
        // Consecutive keys spread evenly over the partitions of a Kafka output.
        let order = OrderKey(OrderKey::of(topic).0.wrapping_add(number as u64));
        let (delivery, told) = (Mutex::new(Delivery::new(metadata)), Mutex::default());
        Self { topic: topic.into(), number, lane, order, end, delivery, told, revoked: false.into() }
    }

    pub fn is(&self, topic: &str, number: i32) -> bool {
        self.number == number && self.topic == topic
    }

    pub fn revoke(&self) {
        self.revoked.store(true, Relaxed);
    }

    pub fn is_revoked(&self) -> bool {
        self.revoked.load(Relaxed)
    }
}
