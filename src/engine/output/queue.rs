//! The requests that wait for one output, as a state machine with no I/O.
//!
//! Its unit is the batch: a lone request, the consecutive requests of one key, or the members of one
//! HTTP batch. A batch is ready, asleep until its backoff or lingering is over, or out in a call.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use pipe_api::{Error, Room, Written};
use slab::Slab;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::delivery::{Deliveries, Outcome, Reports, Sender, envelope, hash_of, sift};
use super::destinations::{Destination, Destinations, Line, Turn};
use super::health::PROBE_INTERVAL;
use super::pace::Pace;
use super::verdict::{self, Judge, Start};
use crate::engine::connection::Connection;
use crate::plan::OutputPlan;

const TIDY_INTERVAL: Duration = Duration::from_secs(5);

struct Batch<S> {
    deliveries: Deliveries<S>,
    destination: usize,
    bytes: usize,
    /// When it wakes, or since when it has been ready.
    time: Instant,
    is_asleep: bool,
    /// It is half of a refused batch, and shares its call with no other.
    goes_alone: bool,
    /// Its entry in `filling`, while it has one.
    envelope: Option<u64>,
}

/// The batches that go out in one `write`.
pub struct Outbound<S> {
    pub batches: SmallVec<[Deliveries<S>; 1]>,
    destinations: SmallVec<[usize; 1]>,
    line: Line,
    start: Start,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Alarm {
    Batch(usize),
    Turn(usize),
    Review(usize),
    Pace,
    Tidy,
}

pub struct Queue<S> {
    plan: Arc<OutputPlan>,
    connection: Arc<Connection>,
    all: Destinations,
    batches: Slab<Batch<S>>,
    /// The HTTP batches that can take more members, by their envelope.
    filling: HashMap<u64, usize>,
    alarms: BTreeSet<(Instant, Alarm)>,
    is_tidy_due: bool,
    /// Of the output's own `rate_limit`.
    pace: Pace,
    successes: u64,
    down: usize,
}

impl<S: Sender> Queue<S> {
    pub fn new(plan: Arc<OutputPlan>, connection: Arc<Connection>, now: Instant) -> Self {
        Self {
            all: Destinations::new(&plan),
            plan,
            connection,
            batches: Slab::new(),
            filling: HashMap::default(),
            alarms: BTreeSet::new(),
            is_tidy_due: false,
            pace: Pace { next: now },
            successes: 0,
            down: 0,
        }
    }

    pub fn destinations(&self) -> impl Iterator<Item = &Destination> {
        self.all.iter().map(|(_, destination)| destination)
    }

    pub fn destination(&self, hash: u64) -> Option<&Destination> {
        Some(&self.all[self.all.find(hash)?])
    }

    pub fn has_any_ready(&self) -> bool {
        self.all.has_any_in_line()
    }

    pub fn next_alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|(at, _)| *at)
    }

    /// Takes a delivery and those that follow it.
    pub fn submit(&mut self, mut deliveries: Deliveries<S>, now: Instant, reports: &mut Reports<S>) {
        let index = self.all.find_or_add(&deliveries[0].destination, now);
        if !std::mem::replace(&mut self.is_tidy_due, true) {
            self.alarms.insert((now + TIDY_INTERVAL, Alarm::Tidy));
        }
        let health = &self.all[index].health;
        if health.is_down() && health.next_call() > now {
            self.judge(index, now).review(&mut deliveries, now, reports);
        }
        if self.plan.traits.joins && !deliveries.is_empty() {
            self.join(deliveries, now);
        } else {
            self.add(deliveries, None, now);
        }
    }

    /// Adds the deliveries to the HTTP batch that is filling, or begins one.
    fn join(&mut self, deliveries: Deliveries<S>, now: Instant) {
        let traits = self.plan.traits;
        let first = &deliveries[0];
        let (envelope, is_last) = (hash_of(envelope(&first.request)) ^ first.destination.hash(), first.is_last);
        let bytes = size_of(&deliveries);
        let fits = |batch: &Batch<S>| {
            batch.deliveries.len() + deliveries.len() <= traits.max_count && batch.bytes + bytes <= traits.max_bytes
        };
        let id = match self.filling.get(&envelope).copied() {
            Some(id) if fits(&self.batches[id]) => {
                self.batches[id].deliveries.extend(deliveries);
                self.batches[id].bytes += bytes;
                id
            }
            full => {
                if let Some(full) = full {
                    self.close(full);
                    self.wake(full, now);
                }
                let Some(id) = self.add(deliveries, Some(now + traits.linger), now) else { return };
                self.batches[id].envelope = Some(envelope);
                self.filling.insert(envelope, id);
                id
            }
        };
        if is_last || self.batches[id].deliveries.len() >= traits.max_count {
            self.wake(id, now);
        }
    }

    fn add(&mut self, deliveries: Deliveries<S>, due: Option<Instant>, now: Instant) -> Option<usize> {
        let destination = self.all.find_or_add(&deliveries.first()?.destination, now);
        let (bytes, time) = (size_of(&deliveries), due.unwrap_or(now));
        let batch =
            Batch { deliveries, destination, bytes, time, is_asleep: time > now, goes_alone: false, envelope: None };
        let id = self.batches.insert(batch);
        if time > now {
            self.all[destination].asleep += 1;
            self.alarms.insert((time, Alarm::Batch(id)));
        } else {
            self.all[destination].fresh.push_back(id);
            self.list(destination, now);
        }
        Some(id)
    }

    fn wake(&mut self, id: usize, now: Instant) {
        let batch = &mut self.batches[id];
        if std::mem::take(&mut batch.is_asleep) {
            self.alarms.remove(&(std::mem::replace(&mut batch.time, now), Alarm::Batch(id)));
            let (index, was_tried) = (batch.destination, batch.deliveries[0].attempts.is_some());
            let destination = &mut self.all[index];
            destination.asleep -= 1;
            if was_tried { &mut destination.again } else { &mut destination.fresh }.push_back(id);
            self.list(index, now);
        }
    }

    fn close(&mut self, id: usize) {
        if let Some(envelope) = self.batches[id].envelope.take() {
            self.filling.remove(&envelope);
        }
    }

    fn list(&mut self, index: usize, now: Instant) {
        self.all.list(index);
        let destination = &mut self.all[index];
        let is_troubled = destination.health.is_down() || destination.health.throttling(now).is_some();
        if is_troubled && destination.ready() > 0 && !std::mem::replace(&mut destination.is_under_review, true) {
            self.alarms.insert((now + PROBE_INTERVAL, Alarm::Review(index)));
        }
    }

    fn judge(&mut self, index: usize, now: Instant) -> Judge<'_> {
        Judge { plan: &self.plan, health: &mut self.all[index].health, now }
    }

    /// The next call that may start.
    pub fn next_call(&mut self, now: Instant, reports: &mut Reports<S>) -> Option<Outbound<S>> {
        if self.pace.next > now {
            self.alarms.extend(self.has_any_ready().then_some((self.pace.next, Alarm::Pace)));
            return None;
        }
        let mut load: Option<Outbound<S>> = None;
        let mut room = Room { count: self.plan.batch_size(), bytes: self.plan.traits.max_bytes };
        while !room.is_empty()
            && let Some(turn) = self.all.next(load.as_ref().map(|load| load.line), now)
        {
            let (index, line) = match turn {
                Turn::Now(index, line) => (index, line),
                Turn::Later(index, at) => {
                    self.alarms.insert((at, Alarm::Turn(index)));
                    continue;
                }
            };
            let (mut taken, most) = (0, self.all[index].health.batch_size(now));
            while taken < most
                && let Some(deliveries) = self.take(index, load.is_none(), &mut room, now, reports)
            {
                taken += if self.plan.traits.joins { 1 } else { deliveries.len() };
                let start = Start { at: now, successes: self.successes };
                let new = || Outbound { batches: SmallVec::new(), destinations: SmallVec::new(), line, start };
                load.get_or_insert_with(new).batches.push(deliveries);
                if room.is_empty() || self.all[index].health.is_down() {
                    break;
                }
            }
            if let Some(load) = load.as_mut().filter(|_| taken > 0) {
                self.all[index].health.start_call(taken, now);
                load.destinations.push(index);
                if let Some(limit) = self.plan.rate_limit {
                    self.pace.spend(taken, limit.0, now);
                }
            }
            self.list(index, now);
        }
        load.inspect(|load| self.all.start_call(load.line, load.destinations[0], now))
    }

    /// The destination's next batch that may be sent, if it fits `room`; else `room` is used up.
    fn take(
        &mut self,
        index: usize,
        is_first: bool,
        room: &mut Room,
        now: Instant,
        reports: &mut Reports<S>,
    ) -> Option<Deliveries<S>> {
        loop {
            let id = self.all[index].pop(now)?;
            let batch = &self.batches[id];
            let size = Room { count: batch.deliveries.len(), bytes: batch.bytes };
            if !is_first && (batch.goes_alone || size.count > room.count || size.bytes > room.bytes) {
                self.all[index].fresh.push_front(id);
                *room = Room::default();
                return None;
            }
            self.close(id);
            let Batch { mut deliveries, goes_alone, .. } = self.batches.remove(id);
            self.drop_unsendable(&mut deliveries, index, now, reports);
            let Some(first) = deliveries.first() else { continue };
            if let Some(error) = self.all[index].health.binding(|| verdict::url_of(first), now) {
                self.fail(deliveries, &error, None, now, reports);
                continue;
            }
            *room = if goes_alone || !self.plan.mixes() { Room::default() } else { room.less(size) };
            return Some(deliveries);
        }
    }

    /// A key's requests may go to several destinations in one call, but not to one in trouble.
    fn drop_unsendable(&self, deliveries: &mut Deliveries<S>, index: usize, now: Instant, reports: &mut Reports<S>) {
        let own = self.all[index].name.hash();
        let is_in_trouble = |hash| {
            let health = self.destination(hash).map(|other| &other.health);
            health.is_some_and(|health| health.is_down() || health.rate(now).is_some())
        };
        let judge = |delivery: &mut super::Delivery<S>| match delivery.destination.hash() {
            _ if !delivery.sender.is_wanted() => Some(delivery.withdrawn(None)),
            hash if hash != own && delivery.follows && is_in_trouble(hash) => Some(Outcome::Unsent),
            _ => None,
        };
        if deliveries.iter_mut().any(|delivery| judge(delivery).is_some()) {
            sift(deliveries, reports, judge);
        }
    }

    /// Takes a call's results, one for each request.
    pub fn finish(&mut self, load: Outbound<S>, results: Vec<Written>, now: Instant, reports: &mut Reports<S>) {
        self.all.end_call(load.line);
        let joins = self.plan.traits.joins;
        // Each destination, with how many messages it took.
        let mut touched: SmallVec<[(usize, usize); 1]> = load.destinations.iter().map(|&index| (index, 0)).collect();
        let mut current = 0;
        let left = verdict::sort(load.batches.into_iter(), results, joins, reports, |delivery| {
            if self.all[touched[current].0].name.hash() != delivery.destination.hash() {
                current = touched.len();
                touched.push((self.all.find_or_add(&delivery.destination, now), 0));
            }
            touched[current].1 += 1;
        });
        for (deliveries, error) in left.failed {
            touched.push((self.all.find_or_add(&deliveries[0].destination, now), 0));
            self.fail(deliveries, &error, Some(load.start), now, reports);
        }
        for deliveries in left.unsent {
            self.add_again(deliveries, None, now, reports);
        }
        if !left.refused.is_empty() {
            self.all[load.destinations[0]].health.note_answer(load.start.at, now);
            self.halve(left.refused, now, reports);
        }
        load.destinations.iter().for_each(|&index| self.all[index].health.in_flight -= 1);
        // Successes come last: a destination that took part of a call is not down.
        for &(index, taken) in touched.iter().filter(|(_, taken)| *taken > 0) {
            self.successes += 1;
            self.all[index].health.note_success(if joins { 1 } else { taken }, self.successes, load.start.at, now);
        }
        for (index, _) in touched {
            self.show(index);
            self.list(index, now);
        }
    }

    fn fail(
        &mut self,
        mut deliveries: Deliveries<S>,
        error: &Error,
        call: Option<Start>,
        now: Instant,
        reports: &mut Reports<S>,
    ) {
        let index = self.all.find_or_add(&deliveries[0].destination, now);
        if self.judge(index, now).fail(&mut deliveries, error, call, reports) {
            return self.halve(deliveries, now, reports);
        }
        let due = deliveries.first().and_then(|first| Some(first.attempts.as_ref()?.due));
        self.add_again(deliveries, due, now, reports);
    }

    /// A reload cannot take back what is in a call, and may have let go of this output since.
    fn add_again(
        &mut self,
        mut deliveries: Deliveries<S>,
        due: Option<Instant>,
        now: Instant,
        reports: &mut Reports<S>,
    ) -> Option<usize> {
        sift(&mut deliveries, reports, |delivery| (!delivery.sender.is_wanted()).then(|| delivery.withdrawn(None)));
        self.add(deliveries, due, now)
    }

    fn halve(&mut self, deliveries: Deliveries<S>, now: Instant, reports: &mut Reports<S>) {
        for half in verdict::halve(deliveries, reports) {
            if let Some(id) = self.add_again(half, None, now, reports) {
                self.batches[id].goes_alone = true;
            }
        }
    }

    fn show(&mut self, index: usize) {
        let destination = &mut self.all[index];
        let alarm = destination.health.alarm();
        if alarm.is_some() != destination.is_shown_down {
            destination.is_shown_down = alarm.is_some();
            self.down = if alarm.is_some() { self.down + 1 } else { self.down - 1 };
            self.connection.note_destination(destination.name.text(), alarm);
            self.connection.set_destinations_down(self.down);
        }
    }

    pub fn ring_alarms(&mut self, now: Instant, reports: &mut Reports<S>) {
        while let Some(&(at, alarm)) = self.alarms.first().filter(|(at, _)| *at <= now) {
            self.alarms.remove(&(at, alarm));
            match alarm {
                Alarm::Batch(id) => self.wake(id, now),
                Alarm::Turn(index) if self.all.contains(index) => self.list(index, now),
                Alarm::Review(index) => self.review(index, now, reports),
                Alarm::Tidy => {
                    self.down -= self.all.tidy(now);
                    self.connection.set_destinations_down(self.down);
                    self.is_tidy_due = self.plan.has_many_destinations() && self.all.iter().len() > 0;
                    self.alarms.extend(self.is_tidy_due.then_some((now + TIDY_INTERVAL, Alarm::Tidy)));
                }
                Alarm::Turn(_) | Alarm::Pace => {}
            }
        }
    }

    fn review(&mut self, index: usize, now: Instant, reports: &mut Reports<S>) {
        let destination = &mut self.all[index];
        destination.is_under_review = false;
        let ready: Vec<usize> = destination.fresh.iter().chain(&destination.again).copied().collect();
        self.amend(ready, now, |judge, batch| judge.review(&mut batch.deliveries, batch.time, reports));
        self.list(index, now);
    }

    /// Takes back the deliveries that `is_mine` and that are not in a call. With `keep`, only those that
    /// wait for a destination in trouble, less up to so many that keep such destinations busy.
    pub fn withdraw(
        &mut self,
        is_mine: impl Fn(&S) -> bool,
        keep: Option<usize>,
        now: Instant,
        reports: &mut Reports<S>,
    ) {
        let is_mine = |delivery: &super::Delivery<S>| is_mine(&delivery.sender);
        let has_mine = |id: &usize| self.batches[*id].deliveries.iter().any(is_mine);
        let asleep =
            self.alarms.iter().filter_map(|(_, alarm)| if let Alarm::Batch(id) = alarm { Some(*id) } else { None });
        let mut ids: Vec<usize> = asleep.filter(|id| keep.is_none() || self.batches[*id].envelope.is_none()).collect();
        let troubled = self.destinations().filter(|destination| destination.need(now).is_some()).count();
        for destination in self.destinations() {
            let Some(kept) = keep.map_or(Some(0), |keep| Some(destination.need(now)?.min(keep / troubled))) else {
                continue;
            };
            let (fresh, again) = (destination.fresh.iter().copied(), destination.again.iter().copied());
            match destination.health.is_down() {
                true => ids.extend(fresh.rev().chain(again).filter(has_mine).skip(kept)),
                false => ids.extend(again.chain(fresh).filter(has_mine).skip(kept)),
            }
        }
        // Their sender hands them in again in this order.
        ids.sort_by_key(|id| self.batches[*id].time);
        self.amend(ids, now, |judge, batch| {
            sift(&mut batch.deliveries, reports, |delivery| is_mine(delivery).then(|| judge.withdraw(delivery)));
        });
    }

    /// Lets `change` take deliveries out of these batches, and removes those that it empties.
    fn amend(&mut self, ids: Vec<usize>, now: Instant, mut change: impl FnMut(&mut Judge<'_>, &mut Batch<S>)) {
        let mut shortened = BTreeSet::new();
        for id in ids {
            let batch = &mut self.batches[id];
            let destination = &mut self.all[batch.destination];
            change(&mut Judge { plan: &self.plan, health: &mut destination.health, now }, batch);
            if batch.deliveries.is_empty() {
                if batch.is_asleep {
                    destination.asleep -= 1;
                    self.alarms.remove(&(batch.time, Alarm::Batch(id)));
                } else {
                    shortened.insert(batch.destination);
                }
                self.close(id);
                self.batches.remove(id);
            }
        }
        for index in shortened {
            let Destination { fresh, again, .. } = &mut self.all[index];
            [fresh, again].into_iter().for_each(|ids| ids.retain(|id| self.batches.contains(*id)));
        }
    }
}

fn size_of<S>(deliveries: &Deliveries<S>) -> usize {
    deliveries.iter().map(|delivery| delivery.request.size()).sum()
}
