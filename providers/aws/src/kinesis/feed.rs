//! Pages of fetched records on their way to the engine.
//!
//! A page needs one of a few slots from before it is fetched until the engine has all of it, so
//! memory does not grow with the number of shards.

use std::collections::VecDeque;
use std::iter::Peekable;
use std::sync::Arc;
use std::time::SystemTime;

use aws_sdk_kinesis::types::Record;
use parking_lot::Mutex;
use pipe_api::{Bytes, Error, Headers, Lane, Message, OrderKey, Room};
use tokio::sync::{Notify, Semaphore, SemaphorePermit, oneshot, watch};

use super::aggregate::{UserRecord, split_aggregate};
use super::checkpoint::Position;
use super::shard::Shard;

/// A page is at most 10 MiB.
const SLOTS: usize = 8;
/// Paused shards may keep this many slots. Their other pages are dropped, and fetched again later.
const PAUSED_SLOTS: usize = SLOTS / 2;

pub struct Feed {
    slots: Semaphore,
    pages: Mutex<VecDeque<Page>>,
    paused: watch::Sender<Vec<Lane>>,
    failure: Mutex<Option<Error>>,
    changed: Notify,
}

struct Page {
    shard: Arc<Shard>,
    /// Lazy, so that only one aggregate at a time is unpacked.
    messages: Peekable<Box<dyn Iterator<Item = Fetched> + Send>>,
    taken: oneshot::Sender<()>,
}

/// A message that its shard has yet to admit.
struct Fetched {
    position: Position,
    key: Option<Bytes>,
    body: Bytes,
    timestamp: SystemTime,
}

impl Fetched {
    fn admit(self, shard: &Arc<Shard>) -> Option<Message> {
        let Self { position, key, body, timestamp } = self;
        let (origin, order) = (Arc::new(shard.admit(position)?), key.as_ref().map(OrderKey::of));
        Some(Message { body, tombstone: false, key, headers: Headers::new(), timestamp, order, origin })
    }
}

impl Feed {
    pub fn new() -> Self {
        Self {
            slots: Semaphore::new(SLOTS),
            pages: Mutex::default(),
            paused: watch::Sender::default(),
            failure: Mutex::default(),
            changed: Notify::new(),
        }
    }

    /// Waits until `lane` may fetch a page.
    pub async fn slot(&self, lane: Lane) -> Option<SemaphorePermit<'_>> {
        self.paused.subscribe().wait_for(|paused| !paused.contains(&lane)).await.ok()?;
        self.slots.acquire().await.ok()
    }

    /// Waits until the engine has all the records; `false` when some were dropped instead.
    pub async fn offer(&self, shard: &Arc<Shard>, records: Vec<Record>) -> bool {
        if records.is_empty() {
            return true;
        }
        let (taken, was_taken) = oneshot::channel();
        let messages: Box<dyn Iterator<Item = Fetched> + Send> = Box::new(records.into_iter().flat_map(messages_in));
        self.pages.lock().push_back(Page { shard: shard.clone(), messages: messages.peekable(), taken });
        self.changed.notify_one();
        was_taken.await.is_ok()
    }

    /// Frees the page of a shard that is no longer read.
    pub fn withdraw(&self, lane: Lane) {
        self.pages.lock().retain(|page| page.shard.lane != lane);
    }

    pub fn pause(&self, lanes: &[Lane]) {
        self.paused.send_replace(lanes.to_vec());
        self.changed.notify_one();
    }

    /// Ends the run.
    pub fn fail(&self, error: Error) {
        *self.failure.lock() = Some(error);
        self.changed.notify_one();
    }

    pub async fn read(&self, room: Room) -> Result<Vec<Message>, Error> {
        loop {
            if let Some(error) = self.failure.lock().clone() {
                return Err(error);
            }
            let messages = self.take(room);
            if !messages.is_empty() {
                return Ok(messages);
            }
            self.changed.notified().await;
        }
    }

    /// Takes from each page in turn. One that is left unfinished goes to the back.
    fn take(&self, mut room: Room) -> Vec<Message> {
        let (mut pages, paused) = (self.pages.lock(), self.paused.borrow());
        let (mut messages, mut paused_pages) = (Vec::new(), 0);
        for _ in 0..pages.len() {
            let Some(mut page) = pages.pop_front_if(|_| !room.is_empty()) else { break };
            if page.shard.is_stopped() {
                continue;
            }
            if paused.contains(&page.shard.lane) {
                paused_pages += 1;
                pages.extend((paused_pages <= PAUSED_SLOTS).then_some(page));
                continue;
            }
            while let Some(fetched) = page.messages.next_if(|_| !room.is_empty()) {
                if let Some(message) = fetched.admit(&page.shard) {
                    room = room.after(message.size());
                    messages.push(message);
                }
            }
            match page.messages.peek() {
                Some(_) => pages.push_back(page),
                None => _ = page.taken.send(()),
            }
        }
        messages
    }
}

/// The record itself, or the messages that it aggregates.
fn messages_in(record: Record) -> impl Iterator<Item = Fetched> {
    let arrival = record.approximate_arrival_timestamp.and_then(|time| time.try_into().ok());
    let timestamp = arrival.unwrap_or_else(SystemTime::now);
    let sequence = Arc::<str>::from(record.sequence_number);
    let data = record.data.into_bytes();

    let members = split_aggregate(&data);
    let whole = members.is_none().then(|| (None, record.partition_key.map(Bytes::from), data));
    let members = members.into_iter().flatten().zip(0..);
    let members = members.map(|(UserRecord { key, data }, index)| (Some(index), Some(key), data));
    members.chain(whole).map(move |(sub_sequence, key, body)| {
        let position = Position { sequence: sequence.clone(), sub_sequence };
        Fetched { position, key, body, timestamp }
    })
}
