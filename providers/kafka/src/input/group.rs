//! Membership of the consumer group: which partitions are ours, which of them are paused, and what
//! may be committed. librdkafka calls in here from within a poll.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use pipe_api::Lane;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{ClientContext, TopicPartitionList};
use tokio::sync::Notify;

use super::commits::Committer;
use super::offsets;
use super::partition::Partition;
use crate::health::Health;
use crate::native;

pub type Member = BaseConsumer<Group>;

pub struct Group {
    pub health: Arc<Health>,
    /// Wakes the reader.
    pub news: Arc<Notify>,
    /// A poll that served an event returns nothing, just as one on an empty queue does.
    served: AtomicBool,
    /// The offsets that `start = "latest"` has yet to commit, or why that failed.
    beginning: Mutex<KafkaResult<Option<TopicPartitionList>>>,
    committer: Committer,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    owned: Vec<Owned>,
    lanes_made: u64,
    paused_lanes: HashSet<Lane>,
    /// Set with `follow = false`.
    bounds: Option<Bounds>,
}

struct Owned {
    partition: Arc<Partition>,
    is_exhausted: bool,
    /// What the client was last told. It remembers a pause from one assignment to the next.
    is_paused: Option<bool>,
}

struct Bounds {
    ends: TopicPartitionList,
    /// The partitions that no member has read to the end, each with that end.
    unread: HashMap<i32, i64>,
}

impl Owned {
    fn is_wanted(&self, paused_lanes: &HashSet<Lane>) -> bool {
        !self.is_exhausted && !paused_lanes.contains(&self.partition.lane)
    }
}

impl Group {
    pub fn new(health: Arc<Health>) -> Self {
        let (served, beginning) = (AtomicBool::new(false), Mutex::new(Ok(None)));
        Self {
            health,
            news: Arc::default(),
            served,
            beginning,
            committer: Committer::default(),
            state: Mutex::default(),
        }
    }

    pub fn take_served(&self) -> bool {
        self.served.swap(false, Relaxed)
    }

    /// Has these offsets committed on joining. Only a member may commit while the group has others.
    pub fn begin_at(&self, offsets: TopicPartitionList) {
        *self.beginning.lock() = Ok((offsets.count() > 0).then_some(offsets));
    }

    pub fn has_begun(&self) -> KafkaResult<bool> {
        self.beginning.lock().as_ref().map(Option::is_none).map_err(KafkaError::clone)
    }

    pub fn end_at(&self, ends: &TopicPartitionList, resume_points: &TopicPartitionList) {
        let unread = ends.elements().iter().filter_map(|end| Some((end.partition(), offsets::of(end)?))).collect();
        self.state.lock().bounds = Some(Bounds { ends: ends.clone(), unread });
        self.note_commits(resume_points);
    }

    pub fn ends(&self) -> Option<TopicPartitionList> {
        self.state.lock().bounds.as_ref().map(|bounds| bounds.ends.clone())
    }

    /// Ticks off the partitions that are committed up to their end, by whichever member.
    pub fn note_commits(&self, committed: &TopicPartitionList) {
        let Some(Bounds { unread, .. }) = &mut self.state.lock().bounds else { return };
        for entry in committed.elements() {
            if offsets::of(&entry) >= unread.get(&entry.partition()).copied() {
                unread.remove(&entry.partition());
            }
        }
        self.news.notify_one();
    }

    /// Notes that a partition has been read to its end. With `follow = false` there is one topic.
    pub fn exhaust(&self, number: i32) {
        let State { owned, bounds: Some(bounds), .. } = &mut *self.state.lock() else { return };
        if let Some(owned) = owned.iter_mut().find(|owned| owned.partition.number == number) {
            owned.is_exhausted = true;
            owned.partition.delivery.lock().end_at(owned.partition.end.unwrap_or(0).unsigned_abs());
            bounds.unread.remove(&number);
        }
    }

    pub fn has_ended(&self) -> bool {
        self.state.lock().bounds.as_ref().is_some_and(|bounds| bounds.unread.is_empty())
    }

    pub fn partition(&self, topic: &str, number: i32) -> Option<Arc<Partition>> {
        self.state.lock().owned.iter().map(|owned| &owned.partition).find(|found| found.is(topic, number)).cloned()
    }

    pub fn pause(&self, lanes: &[Lane]) {
        self.state.lock().paused_lanes = lanes.iter().copied().collect();
        self.news.notify_one();
    }

    /// Whether we have partitions, but want records from none of them.
    pub fn is_blocked(&self) -> bool {
        let State { owned, paused_lanes, .. } = &*self.state.lock();
        !owned.is_empty() && !owned.iter().any(|owned| owned.is_wanted(paused_lanes))
    }

    /// Has the client fetch exactly the partitions that are wanted, or none.
    pub fn apply_pauses(&self, member: &Member, pause_all: bool) -> KafkaResult<()> {
        let State { owned, paused_lanes, .. } = &mut *self.state.lock();
        for owned in owned {
            let pause = pause_all || !owned.is_wanted(paused_lanes);
            if owned.is_paused != Some(pause) {
                let mut list = TopicPartitionList::new();
                list.add_partition(&owned.partition.topic, owned.partition.number);
                if pause { member.pause(&list) } else { member.resume(&list) }?;
                owned.is_paused = Some(pause);
            }
        }
        Ok(())
    }

    /// Moves commit points over the transaction markers that polls have passed in silence.
    pub fn skip_markers(&self, member: &Member) {
        let Ok(positions) = member.position() else { return };
        for Owned { partition, .. } in &self.state.lock().owned {
            if let Some(next) = offsets::lookup(&positions, &partition.topic, partition.number) {
                partition.delivery.lock().skip_to(next.min(partition.end.unwrap_or(next)).unsigned_abs());
            }
        }
    }

    pub fn store_offsets(&self, member: &Member) {
        self.committer.store(member, self.state.lock().owned.iter().map(|owned| &*owned.partition));
    }

    pub fn store_last_offsets(&self, member: &Member, is_leaving: impl Fn(&Partition) -> bool) {
        let owned = &self.state.lock().owned;
        let partitions = owned.iter().map(|owned| &*owned.partition);
        self.committer.store_last(member, partitions.filter(|partition| is_leaving(partition)));
    }

    fn commit_beginning(&self, member: &Member) {
        let mut beginning = self.beginning.lock();
        if let Ok(Some(ends)) = &*beginning {
            // Another member may have got there first.
            *beginning = offsets::of_unread_topics(member, ends).and_then(|unread| match unread.count() {
                0 => Ok(None),
                _ => member.commit(&unread, CommitMode::Sync).map(|()| None),
            });
        }
    }

    fn gain(&self, member: &Member, gained: &TopicPartitionList) {
        let committed = offsets::committed(member, gained).unwrap_or_else(|error| {
            let kafka = &self.health.name;
            tracing::warn!(kafka, "cannot read the group's commits, so finished records may come again: {error}");
            TopicPartitionList::new()
        });
        let State { owned, lanes_made, bounds, .. } = &mut *self.state.lock();
        for entry in gained.elements() {
            let (topic, number) = (entry.topic(), entry.partition());
            let end = bounds.as_ref().map(|bounds| offsets::lookup(&bounds.ends, topic, number).unwrap_or(0));
            *lanes_made += 1;
            let metadata = native::metadata(&committed, topic, number);
            let partition = Arc::new(Partition::new(topic, number, Lane(*lanes_made), end, metadata));
            owned.push(Owned { partition, is_exhausted: false, is_paused: None });
        }
    }

    fn lose(&self, is_lost: impl Fn(&Partition) -> bool) {
        let State { owned, bounds, .. } = &mut *self.state.lock();
        for Owned { partition, .. } in owned.extract_if(.., |owned| is_lost(&owned.partition)) {
            partition.revoke();
            // What was in flight is now another member's to deliver.
            if let (Some(bounds), Some(end @ 1..)) = (&mut *bounds, partition.end) {
                bounds.unread.insert(partition.number, end);
            }
        }
    }
}

impl ClientContext for Group {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        self.served.store(true, Relaxed);
        self.health.log(level, facility, line);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.served.store(true, Relaxed);
        self.health.note(&error, reason);
    }

    fn stats_raw(&self, _: &[u8]) {
        self.served.store(true, Relaxed);
    }
}

impl ConsumerContext for Group {
    fn pre_rebalance(&self, member: &Member, rebalance: &Rebalance<'_>) {
        self.served.store(true, Relaxed);
        match rebalance {
            Rebalance::Assign(gained) => {
                self.commit_beginning(member);
                self.gain(member, gained);
            }
            Rebalance::Revoke(lost) => {
                let is_lost = |partition: &Partition| lost.find_partition(&partition.topic, partition.number).is_some();
                self.store_offsets(member);
                self.store_last_offsets(member, is_lost);
                self.lose(is_lost);
            }
            Rebalance::Error(_) => self.lose(|_| true),
        }
        let partitions = self.state.lock().owned.len();
        tracing::info!(kafka = self.health.name, partitions, "the consumer group rebalanced");
    }

    fn commit_callback(&self, result: KafkaResult<()>, offsets: &TopicPartitionList) {
        self.served.store(true, Relaxed);
        for entry in offsets.elements() {
            if let Some(partition) = self.partition(entry.topic(), entry.partition()) {
                self.committer.note(&self.health.name, &partition, &result, &entry);
            }
        }
    }
}
