//! The simulated input: a log with lanes, a spool, or a queue with leases.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use bytes::Bytes;
use pipe_api::{
    Context, Error, Input, InputSpec, InputTraits, Lane, Message, OrderKey, Origin, Progress, Receipt, Room,
    Settlement, Unhandled, Verdict, async_trait,
};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::TENANTS;
use super::world::with;

pub const LANES: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Log,
    Spool,
    Queue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flaw {
    None,
    /// Every action's destination answers 400.
    Refused,
    /// Every action's destination answers 500.
    Poison,
    /// Its `timestamp` cannot be read.
    Time,
    /// It lacks the field that pipes order by.
    Key,
}

/// A message, or an element of its list.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Item {
    pub number: usize,
    pub element: i32,
    pub key: u32,
    pub class: u32,
    pub flaw: Flaw,
    /// The number of the message that it is a copy of, or else its own.
    pub original: usize,
}

impl Item {
    pub const WHOLE: i32 = -1;

    pub fn tenant(&self) -> u32 {
        self.key % TENANTS
    }

    fn to_json(self) -> serde_json::Value {
        let at = if self.flaw == Flaw::Time { "soon" } else { "2100-01-01T00:00:00Z" };
        let mut json = serde_json::json!({ "item": self, "tenant": self.tenant(), "at": at });
        if self.flaw != Flaw::Key {
            json["key"] = self.key.into();
        }
        json
    }
}

#[derive(Clone)]
pub struct Record {
    pub whole: Item,
    pub elements: Vec<Item>,
}

impl Record {
    pub fn copy(&self, number: usize) -> Self {
        let renumber = |item: &Item| Item { number, ..*item };
        Self { whole: renumber(&self.whole), elements: self.elements.iter().map(renumber).collect() }
    }

    fn lane(&self) -> usize {
        (self.whole.key % LANES) as usize
    }
}

#[derive(Default)]
pub struct Position {
    pub is_acknowledged: bool,
    /// A queue has had it back with a delay, and so has lost its order.
    pub was_delayed: bool,
    pub deliveries: u32,
    progress: Option<Progress>,
    visible_at: Option<Instant>,
}

pub struct Source {
    pub kind: Kind,
    pub records: Vec<Record>,
    pub positions: Vec<Position>,
    pub window: usize,
    unread: BTreeSet<usize>,
    acknowledged: usize,
    /// For each lane, whether its present assignment has been revoked.
    assignments: Vec<Arc<AtomicBool>>,
    paused: Vec<Lane>,
    /// How many of the bodies that were read are still in memory.
    bodies: Arc<AtomicUsize>,
    news: Arc<Notify>,
}

impl Source {
    pub fn new(kind: Kind) -> Self {
        let (records, positions, unread, assignments, paused, bodies, news) = Default::default();
        Self { kind, records, positions, window: 0, unread, acknowledged: 0, assignments, paused, bodies, news }
    }

    pub fn publish(&mut self, record: Record) {
        self.unread.insert(self.records.len());
        self.records.push(record);
        self.positions.push(Position::default());
        self.news.notify_one();
    }

    pub fn is_done(&self) -> bool {
        self.acknowledged == self.records.len()
    }

    pub fn unacknowledged(&self) -> Vec<usize> {
        (0..self.records.len()).filter(|number| !self.positions[*number].is_acknowledged).collect()
    }

    pub fn read_count(&self) -> usize {
        self.positions.iter().filter(|position| position.deliveries > 0).count()
    }

    /// A log loses the lane, and is given it again.
    pub fn revoke(&mut self, lane: u32) {
        if let Some(assignment) = self.assignments.get_mut(lane as usize).filter(|_| self.kind == Kind::Log) {
            std::mem::take(assignment).store(true, Relaxed);
            let again =
                self.unacknowledged().into_iter().filter(|number| self.records[*number].lane() == lane as usize);
            self.unread.extend(again.collect::<Vec<_>>());
            self.news.notify_one();
        }
    }

    /// Whether the two are always read in the order that they were published.
    pub fn is_in_line_with(&self, one: &Record, other: &Record) -> bool {
        self.kind != Kind::Log || one.lane() == other.lane()
    }

    pub fn has_revoked(&self) -> bool {
        self.positions.iter().any(|position| position.deliveries > 1)
    }

    fn message(&self, number: usize, counter: Option<&Arc<AtomicUsize>>) -> Message {
        let (record, position) = (&self.records[number], &self.positions[number]);
        let mut json = record.whole.to_json();
        json["items"] = record.elements.iter().map(|element| element.to_json()).collect();
        counter.inspect(|counter| _ = counter.fetch_add(1, Relaxed));
        let body = Bytes::from_owner(Body(json.to_string(), counter.cloned()));
        let origin = Place {
            number,
            kind: self.kind,
            lane: record.lane(),
            is_revoked: self.assignments[record.lane()].clone(),
            deliveries: position.deliveries,
            progress: position.progress.clone(),
        };
        let order = (self.kind == Kind::Log).then_some(OrderKey(record.whole.key.into()));
        Message { order, ..Message::new(body, origin) }
    }

    /// What can be read now, and else when to look again.
    fn take(&mut self, room: Room) -> Result<Vec<Message>, Option<Instant>> {
        let is_open = |number: &usize| {
            let is_visible = self.positions[*number].visible_at.is_none_or(|at| at <= Instant::now());
            is_visible && !self.paused.contains(&Lane(self.records[*number].lane() as u64))
        };
        let numbers: Vec<usize> =
            self.unread.iter().copied().filter(is_open).take(fastrand::usize(1..=room.count)).collect();
        if numbers.is_empty() {
            return Err(self.unread.iter().filter_map(|number| self.positions[*number].visible_at).min());
        }
        for number in &numbers {
            self.unread.remove(number);
            self.positions[*number].deliveries += 1;
        }
        Ok(numbers.into_iter().map(|number| self.message(number, Some(&self.bodies))).collect())
    }
}

struct Body(String, Option<Arc<AtomicUsize>>);

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.1.iter().for_each(|counter| _ = counter.fetch_sub(1, Relaxed));
    }
}

#[derive(Clone)]
struct Place {
    number: usize,
    kind: Kind,
    lane: usize,
    is_revoked: Arc<AtomicBool>,
    deliveries: u32,
    progress: Option<Progress>,
}

impl Origin for Place {
    fn id(&self) -> String {
        self.number.to_string()
    }

    fn deliveries(&self) -> u32 {
        if self.kind == Kind::Queue { self.deliveries } else { 1 }
    }

    fn progress(&self) -> Option<Progress> {
        self.progress.clone()
    }

    fn bookmark(&self) -> Option<Receipt> {
        (self.kind == Kind::Spool).then(|| Arc::new(self.clone()) as _)
    }

    fn lane(&self) -> Option<Lane> {
        (self.kind == Kind::Log).then_some(Lane(self.lane as u64))
    }

    fn is_revoked(&self) -> bool {
        self.is_revoked.load(Relaxed)
    }
}

fn place(receipt: &Receipt) -> &Place {
    receipt.downcast_ref().unwrap()
}

#[async_trait]
impl InputSpec for Kind {
    fn traits(&self) -> InputTraits {
        let unhandled = if *self == Self::Queue { Unhandled::HandBack } else { Unhandled::Hold };
        InputTraits { has_lanes: *self == Self::Log, ..InputTraits::new(unhandled) }
    }

    async fn open(&self, context: &Context) -> Result<pipe_api::Source, Error> {
        with(|world| {
            let source = &mut world.source;
            source.unread = source.unacknowledged().into_iter().collect();
            source.assignments = (0..LANES).map(|_| Arc::default()).collect();
            (source.window, source.paused, source.bodies) = (context.window.count, Vec::new(), Arc::default());
        });
        Ok(pipe_api::Source::Reader(Box::new(*self)))
    }
}

#[async_trait]
impl Input for Kind {
    async fn read(&self, room: Room) -> Result<Option<Vec<Message>>, Error> {
        loop {
            let (taken, news) = with(|world| {
                let (taken, source) = (world.source.take(room), &world.source);
                // One that came back for a moment, as from disk, may still be the body that was read.
                let (bodies, most) = (source.bodies.load(Relaxed), source.window * 2);
                world.ledger.check(bodies <= most, || format!("{bodies} bodies are in memory, and {most} may be"));
                (taken, source.news.clone())
            });
            match taken {
                Ok(messages) => return Ok(Some(messages)),
                Err(Some(at)) => drop(timeout_at(at, news.notified()).await),
                Err(None) => news.notified().await,
            }
        }
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<(), Error> {
        for Settlement { receipt, verdict } in settlements {
            let number = place(receipt).number;
            with(|world| {
                let position = &mut world.source.positions[number];
                if let Verdict::HandBack { delay, .. } = verdict {
                    world.ledger.note(format_args!("hand back {number} for {delay:?}"));
                }
                match verdict {
                    _ if receipt.is_revoked() => {}
                    Verdict::Ack(_) => {
                        world.source.acknowledged +=
                            usize::from(!std::mem::replace(&mut position.is_acknowledged, true));
                        world.ledger.acknowledge(&world.source.records[number]);
                    }
                    Verdict::HandBack { delay, .. } if *self == Self::Queue => {
                        position.visible_at = Some(Instant::now() + *delay);
                        position.was_delayed |= !delay.is_zero();
                        world.source.unread.insert(number);
                        world.source.news.notify_one();
                    }
                    Verdict::HandBack { .. } => {}
                }
            });
        }
        Ok(())
    }

    fn record(&self, progress: &[(Receipt, Progress)]) {
        for (receipt, progress) in progress.iter().filter(|(receipt, _)| !receipt.is_revoked()) {
            with(|world| world.source.positions[place(receipt).number].progress = Some(progress.clone()));
        }
    }

    async fn reread(&self, bookmarks: &[Receipt]) -> Result<Vec<Message>, Error> {
        // Long enough for other things to happen meanwhile.
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..3))).await;
        Ok(with(|world| bookmarks.iter().map(|bookmark| world.source.message(place(bookmark).number, None)).collect()))
    }

    fn lease(&self) -> Option<Duration> {
        (*self == Self::Queue).then_some(Duration::from_secs(2))
    }

    fn pause(&self, lanes: &[Lane]) {
        with(|world| {
            world.source.paused = lanes.to_vec();
            world.source.news.notify_one();
        });
    }
}
