//! The open input. It polls on the engine's own task, without blocking, and sleeps until there is news.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pipe_api::{Error, Input, Lane, Message, Progress, Receipt, Room, Settlement, async_trait};
use rdkafka::Message as _;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;

use super::group::{Group, Member};
use super::offsets;
use super::partition::Partition;
use super::record::Record;
use crate::cluster::REQUEST_TIMEOUT;
use crate::threads::Tended;

/// How often commit points are handed to the client.
const STORE_INTERVAL: Duration = Duration::from_millis(500);

/// How long backpressure lasts before partitions are paused, which discards their prefetch.
const PAUSE_AFTER: Duration = Duration::from_secs(2);

/// How many finished records one poll passes over before other tasks get a turn.
const MAX_PASSED_OVER: usize = 4096;

const PROBE_INTERVAL: Duration = Duration::from_secs(2);

pub struct Reader {
    member: Tended<Member>,
    group: Arc<Group>,
    polling: Mutex<Polling>,
}

struct Polling {
    batch: Vec<Message>,
    /// The partition of the last record, which is most likely that of the next.
    current: Option<Arc<Partition>>,
    blocked_since: Option<Instant>,
    stored_at: Instant,
    /// Why nothing more may be read.
    failure: Option<Error>,
}

impl Reader {
    pub fn new(member: Member) -> Result<Self, Error> {
        let polling =
            Polling { batch: Vec::new(), current: None, blocked_since: None, stored_at: Instant::now(), failure: None };
        let group = member.context().clone();
        let member = Tended::new(member, PROBE_INTERVAL, |member| {
            let health = &member.context().health;
            match probe(member) {
                Ok(()) => health.up(),
                Err(error) => health.down(&health.explain("Kafka does not answer", error)),
            }
        })?;
        Ok(Self { member, group, polling: Mutex::new(polling) })
    }

    /// Serves the client's events, and adds to the batch what is ready and fits into `room`.
    fn poll(&self, polling: &mut Polling, mut room: Room) -> Result<(), Error> {
        if let Some(failure) = &polling.failure {
            return Err(failure.clone());
        }
        let (member, now) = (self.member.client()?, Instant::now());
        if now - polling.stored_at >= STORE_INTERVAL {
            polling.stored_at = now;
            self.group.skip_markers(&member);
            self.group.store_offsets(&member);
        }

        let is_blocked = room.is_empty() || self.group.is_blocked();
        polling.blocked_since = is_blocked.then(|| polling.blocked_since.unwrap_or(now));
        if polling.blocked_since.is_some_and(|since| now - since < PAUSE_AFTER) {
            return Ok(());
        }

        // A member that stops polling is evicted, so a blocked one pauses everything and polls on.
        let pause_all = room.is_empty();
        let apply_pauses = || {
            let applied = self.group.apply_pauses(&member, pause_all);
            applied.map_err(|error| Error::transient("cannot pause or resume a partition").because(&error))
        };
        apply_pauses()?;
        let mut passed_over = 0;
        while passed_over < MAX_PASSED_OVER {
            match member.poll(Duration::ZERO) {
                Some(Ok(record)) => {
                    match self.admit(&mut polling.current, &record) {
                        Some(message) => {
                            room = room.after(message.size());
                            polling.batch.push(message);
                        }
                        None => {
                            passed_over += 1;
                            apply_pauses()?;
                        }
                    }
                    if room.is_empty() {
                        return Ok(());
                    }
                }
                Some(Err(KafkaError::PartitionEOF(number))) => self.group.exhaust(number),
                Some(Err(error)) if is_fatal(&error) => {
                    let failure = Error::permanent("the Kafka consumer cannot go on").because(&error);
                    return Err(polling.failure.insert(failure).clone());
                }
                // It has been logged, and the client recovers by itself.
                Some(Err(_)) => {}
                None if self.group.take_served() => apply_pauses()?,
                None => return Ok(()),
            }
        }
        self.group.news.notify_one();
        Ok(())
    }

    /// The message for a record, unless that is finished, past the end, or of a partition that is no longer ours.
    fn admit(&self, current: &mut Option<Arc<Partition>>, record: &BorrowedMessage<'_>) -> Option<Message> {
        let (topic, number) = (record.topic(), record.partition());
        if !current.as_ref().is_some_and(|partition| partition.is(topic, number) && !partition.is_revoked()) {
            *current = self.group.partition(topic, number);
        }
        let partition = current.as_ref()?;
        let end = partition.end.unwrap_or(i64::MAX);
        let message = (record.offset() < end).then(|| Record::start(partition, record)).flatten();
        if record.offset() >= end - 1 {
            self.group.exhaust(number);
        }
        message
    }

    async fn await_news(&self) {
        let _ = tokio::time::timeout(STORE_INTERVAL, self.group.news.notified()).await;
    }
}

#[async_trait]
impl Input for Reader {
    async fn read(&self, room: Room) -> Result<Option<Vec<Message>>, Error> {
        loop {
            {
                let mut polling = self.polling.lock();
                self.poll(&mut polling, room)?;
                if !polling.batch.is_empty() {
                    return Ok(Some(std::mem::take(&mut polling.batch)));
                }
            }
            if self.group.has_ended() {
                return Ok(None);
            }
            self.await_news().await;
            // The news may have been there already.
            tokio::task::yield_now().await;
        }
    }

    async fn idle(&self) {
        loop {
            // The next read meets any lasting error again.
            let _ = self.poll(&mut self.polling.lock(), Room::default());
            self.await_news().await;
        }
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<(), Error> {
        let acknowledged = settlements.iter().filter(|settlement| settlement.verdict.is_ack());
        acknowledged.filter_map(|settlement| settlement.receipt.downcast_ref()).for_each(Record::finish);
        Ok(())
    }

    fn record(&self, progress: &[(Receipt, Progress)]) {
        for (receipt, progress) in progress {
            if let Some(record) = receipt.downcast_ref::<Record>() {
                record.record(progress);
            }
        }
    }

    fn pause(&self, lanes: &[Lane]) {
        self.group.pause(lanes);
    }

    async fn close(&self) -> Result<(), Error> {
        let member = self.member.client()?;
        // Leaving the group commits too, but may have to wait for a probe.
        self.group.store_last_offsets(&member, |_| true);
        drop(member);
        self.member.close().await;
        Ok(())
    }
}

/// librdkafka passes over a batch that it cannot decode, and going on would commit past it.
fn is_fatal(error: &KafkaError) -> bool {
    matches!(
        error,
        KafkaError::MessageConsumptionFatal(_)
            | KafkaError::MessageConsumption(Code::Fatal | Code::BadCompression | Code::NotImplemented)
    )
}

/// Asks the cluster how far behind we are, which the client does not know while it is paused. Blocks.
fn probe(member: &Member) -> KafkaResult<()> {
    let (group, assignment) = (member.context(), member.assignment()?);
    if assignment.count() == 0
        && let Some(subscribed) = member.subscription()?.elements().first()
    {
        member.fetch_metadata(Some(subscribed.topic()), REQUEST_TIMEOUT)?;
    }
    group.health.monitor.lag(offsets::lag(member, &assignment)?);
    if let Some(ends) = group.ends() {
        group.note_commits(&offsets::resume_points(member, &ends)?);
    }
    Ok(())
}
