//! Cuts a batch into waves of records that may be in flight together.
//!
//! Each partition takes its part of a wave in order, and Kafka has no order between the partitions
//! of a topic. So the records of one order key share a wave as long as they go to one topic, and
//! the first that goes elsewhere waits until those have landed.

use std::collections::VecDeque;

use foldhash::HashMap;
use pipe_api::{OrderKey, Room};

/// From each record's order key and topic: the indexes of the records in each wave, in the order of the batch.
pub fn plan<'a>(records: impl ExactSizeIterator<Item = (Option<OrderKey>, &'a str)>) -> VecDeque<Vec<usize>> {
    let mut waves = VecDeque::from([Vec::with_capacity(records.len())]);
    let mut latest: HashMap<OrderKey, (&'a str, usize)> = HashMap::default();
    for (index, (order, topic)) in records.enumerate() {
        let wave = order.map_or(0, |order| {
            let (last_topic, wave) = latest.entry(order).or_insert((topic, 0));
            *wave += usize::from(std::mem::replace(last_topic, topic) != topic);
            *wave
        });
        if wave == waves.len() {
            waves.push_back(Vec::new());
        }
        waves[wave].push(index);
    }
    waves
}

/// Cuts a wave into pieces that each fit one `batch`, or are one record.
pub fn cut(mut wave: &[usize], batch: Room, size_of: impl Fn(usize) -> usize) -> impl Iterator<Item = &[usize]> {
    const BATCH_FRAMING: usize = 512;
    const RECORD_FRAMING: usize = 40;
    std::iter::from_fn(move || {
        let mut total = BATCH_FRAMING;
        let fits = |&&index: &&usize| {
            total += size_of(index) + RECORD_FRAMING;
            total <= batch.bytes
        };
        let count = wave.iter().take(batch.count).take_while(fits).count();
        wave.split_off(..count.max(1))
    })
}
