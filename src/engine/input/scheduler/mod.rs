//! Owns one input's unsettled messages, as a state machine with no I/O and no clock of its own.
//!
//! [`State`] says where each job stands; `docs/architecture.md` has the diagram. Whatever its state, a
//! job that does not run may be parked: dropped from memory but for its place, to be made again
//! from its message. A message whose jobs are all parked may in turn go to disk.
//!
//! This file moves jobs between states, and `room` decides what is parked and what comes back.

mod keys;
mod loaded;
mod messages;
mod room;
mod waits;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;
use pipe_api::{Answer, OrderKey, Progress, Receipt, Refusal, Room, Unhandled};
use slab::Slab;
use smallvec::SmallVec;
use tokio::time::Instant;

use self::keys::{Keys, QueueKey};
use self::loaded::Loaded;
use self::messages::Messages;
pub use self::messages::{Caller, Copy, Delay, RecordId, Settled, Transfer};
pub use self::room::Survey;
use self::waits::{Destination, Waits};
use crate::engine::job::{Admission, Admitted, Arrival, Exit, History, Hold, Job, Key, POLL, Part, Route, Ticket};
use crate::telemetry::status::Held;

type MessageId = u32;
type JobId = u32;

/// How often a key that waits for its batch to fill looks for more jobs.
const LINGER_POLL: Duration = Duration::from_millis(5);
const SHORTEST_BATCH_LIMIT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// Behind an earlier job of its key, or one whose key is unknown, or its own call from before a reload.
    Queued,
    /// It is its turn, and it waits only for memory.
    Ready,
    /// With an output, which may be retrying it, or with the dedupe store.
    Running,
    /// For a time to come, or for a destination that is down or throttling.
    Waiting,
    /// It has failed for good, and no `on_fail` took it. It is tried again now and then.
    Held,
}

struct Slot {
    message: MessageId,
    part: Part,
    state: State,
    /// The barriers and earlier calls that it waits for, beside its key's queue.
    blockers: u8,
    /// Its place among the jobs in memory; `None` while it is parked.
    loaded: Option<u32>,
    setback: Option<Box<Setback>>,
}

#[derive(Default)]
struct Setback {
    history: History,
    /// Where it lines up once its backoff is over, and when it fails for good.
    line: Option<(Destination, Option<Instant>)>,
    hold: Option<Box<Hold>>,
}

/// A job that is to run now.
pub struct Started {
    pub job: Arc<Job>,
    /// It is the next of the key of the job before it, and goes in the same call.
    pub follows: bool,
    /// No other key is there to fill its batch.
    pub is_alone: bool,
}

/// A job of a retired plan that is still in a call: its message's serial number, its pipe's name and its element.
type Straggler = (u64, OrderKey, Option<u32>);

pub struct Scheduler {
    route: Arc<Route>,
    rerouted_at: Instant,
    messages: Messages,
    /// The messages whose jobs have yet to be made, in the order read.
    arrivals: VecDeque<MessageId>,
    /// Those, and the ones whose jobs are being made.
    unadmitted: usize,
    next_serial: u64,
    jobs: Slab<Slot>,
    loaded: Loaded,
    keys: Keys,
    /// How many keys each pipe has jobs for.
    live_keys: Vec<usize>,
    waits: Waits,
    held: BTreeSet<JobId>,
    /// The jobs that are ready: parked ones, and those that will grow when they run.
    to_revive: VecDeque<JobId>,
    to_reserve: VecDeque<JobId>,
    /// The jobs whose turn may have come.
    candidates: VecDeque<JobId>,
    /// Each with its message, and the job that has taken its place.
    stragglers: HashMap<Straggler, (MessageId, Option<JobId>)>,
    /// The most jobs of a key in one call. It falls while calls fail part of the way through.
    batch_limit: usize,
    was_batch_cut: bool,
    is_draining: bool,
    is_closed: bool,
    room: room::Account,
    records: Vec<(Receipt, Progress)>,
    /// Unfinished messages that a reload has left no pipe for.
    unwanted: usize,
    /// Whoever keeps time for the scheduler should look at it before it meant to.
    needs_keeper: bool,
}

impl Scheduler {
    pub fn new(route: Arc<Route>, now: Instant) -> Self {
        Self {
            rerouted_at: now,
            messages: Messages::default(),
            arrivals: VecDeque::new(),
            unadmitted: 0,
            next_serial: 0,
            jobs: Slab::new(),
            loaded: Loaded::new(route.input.window, route.input.unhandled == Unhandled::Answer),
            keys: Keys::default(),
            live_keys: vec![0; route.pipes.len()],
            waits: Waits::default(),
            held: BTreeSet::new(),
            to_revive: VecDeque::new(),
            to_reserve: VecDeque::new(),
            candidates: VecDeque::new(),
            stragglers: HashMap::default(),
            batch_limit: usize::MAX,
            was_batch_cut: false,
            is_draining: false,
            is_closed: false,
            room: room::Account::default(),
            records: Vec::new(),
            unwanted: 0,
            needs_keeper: false,
            route,
        }
    }

    fn slot(&self, id: JobId) -> &Slot {
        &self.jobs[id as usize]
    }

    fn slot_mut(&mut self, id: JobId) -> &mut Slot {
        &mut self.jobs[id as usize]
    }

    pub fn is_empty(&self) -> bool {
        self.messages.len() == 0
    }

    pub fn is_current(&self, route: &Arc<Route>) -> bool {
        Arc::ptr_eq(&self.route, route) && !self.is_closed
    }

    /// Takes a message that has been read. Its jobs are made from [`Self::take_arrivals`].
    pub fn add(&mut self, ticket: Arc<Ticket>, caller: Option<Caller>) {
        let id = self.enter(ticket, caller);
        self.arrivals.push_back(id);
        if self.is_closed {
            self.close(self.rerouted_at);
        }
    }

    /// Takes a caller's message, with the jobs that `route` has made of it, if it has. `false` when
    /// they are of no use, and the message was only added.
    pub fn add_caller(
        &mut self,
        ticket: Arc<Ticket>,
        caller: Caller,
        route: &Arc<Route>,
        jobs: Option<SmallVec<[Arc<Job>; 1]>>,
    ) -> bool {
        let Some(jobs) = jobs.filter(|_| self.unadmitted == 0 && self.is_current(route)) else {
            self.add(ticket, Some(caller));
            return false;
        };
        let id = self.enter(ticket, Some(caller));
        self.admit(jobs.into_iter().map(|job| Admitted::Job(id, job)).chain([Admitted::End(id)]));
        true
    }

    fn enter(&mut self, ticket: Arc<Ticket>, caller: Option<Caller>) -> MessageId {
        self.unadmitted += 1;
        self.next_serial = self.next_serial.max(ticket.serial + 1);
        self.messages.add(ticket, caller)
    }

    pub fn arrival_count(&self) -> usize {
        self.arrivals.len()
    }

    /// The next messages to make jobs for, as far as they are in memory.
    pub fn take_arrivals(&mut self, most: usize) -> Option<Admission> {
        let mut arrivals = VecDeque::with_capacity(most.min(self.arrivals.len()));
        while arrivals.len() < most
            && let Some(&message) = self.arrivals.front()
            && let Some(ticket) = self.messages.get(message).ticket.clone()
        {
            self.arrivals.pop_front();
            self.pin_for_admission(message);
            let is_replayed = self.messages.get(message).was_admitted;
            if is_replayed {
                ticket.notes().unfinished.clear();
            }
            arrivals.push_back(Arrival { message, ticket, is_replayed });
        }
        self.needs_keeper |= self.arrivals.front().is_some_and(|next| self.messages.get(*next).has_copy);
        (!arrivals.is_empty()).then(|| Admission::new(self.route.clone(), arrivals, self.room.stalled_keys.clone()))
    }

    fn pin_for_admission(&mut self, message: MessageId) {
        if !std::mem::replace(&mut self.messages.get_mut(message).is_pinned_for_admission, true) {
            self.messages.pin(message);
        }
    }

    /// Takes jobs of the current route, in the order of their arrivals.
    pub fn admit(&mut self, batch: impl IntoIterator<Item = Admitted>) {
        for admitted in batch {
            match admitted {
                Admitted::Job(message, job) => self.admit_job(message, job),
                Admitted::End(message) => self.end_admission(message),
            }
        }
    }

    fn admit_job(&mut self, message: MessageId, job: Arc<Job>) {
        let (part, serial) = (job.part, job.ticket.serial);
        let slot = Slot { message, part, state: State::Queued, blockers: 0, loaded: None, setback: None };
        let id = insert(&mut self.jobs, slot);
        let key = if let Key::Known(key) = job.key { Some(QueueKey::new(part.pipe, key)) } else { None };
        if self.keys.push(id, key) {
            self.live_keys[part.pipe as usize] += usize::from(key.is_some());
            self.candidates.push_back(id);
        }
        if let Some(place) = job.join_shared_order() {
            self.keys.share(id, place);
        }
        let mut is_barred_for_good = false;
        if let Some(source) = job.source_key().map(|source| QueueKey::of_source(part.pipe, source)) {
            self.slot_mut(id).blockers += u8::from(self.keys.meet_barrier(id, source, job.key == Key::Unknown));
            is_barred_for_good = self.keys.is_broken(source, serial);
        }
        if !self.stragglers.is_empty()
            && let Some((_, successor)) = self.stragglers.get_mut(&straggler(&job))
        {
            *successor = Some(id);
            self.slot_mut(id).blockers += 1;
        }
        let entry = self.messages.get_mut(message);
        entry.shares += 1;
        entry.has_ordered_job |= job.key != Key::Unordered;
        is_barred_for_good |= entry.must_go_back && job.key != Key::Unordered;
        if self.records_progress() {
            job.ticket.notes().begin(part);
            self.messages.note(message, 0);
        }
        self.room.admitted += 1;
        self.room.is_splitting = part.element().is_some();
        // Behind a parked job it could only be parked too.
        let is_behind_parked = self.keys.ahead_of(id).is_some_and(|ahead| self.slot(ahead).loaded.is_none());
        if !(is_behind_parked && self.waiting_bytes() < self.route.input.max_waiting_bytes) {
            self.load(id, job, false);
        }
        if is_barred_for_good {
            self.call_off(id, Delay::None);
        }
    }

    fn end_admission(&mut self, message: MessageId) {
        self.unadmitted -= 1;
        let entry = self.messages.get_mut(message);
        self.unwanted += usize::from(entry.was_admitted && entry.shares == 1 && !entry.is_refused());
        (entry.is_admitted, entry.was_admitted) = (true, true);
        let was_pinned = std::mem::take(&mut entry.is_pinned_for_admission);
        if entry.shares > 1 && self.records_progress() {
            self.messages.note_progress(message);
        }
        self.give_up_share(message, was_pinned);
    }

    fn records_progress(&self) -> bool {
        (self.route.pipes.len() > 1 || self.route.splits) && self.route.input.unhandled == Unhandled::Hold
    }

    fn give_up_share(&mut self, message: MessageId, was_pinned: bool) {
        let entry = self.messages.get_mut(message);
        entry.shares -= 1;
        if entry.shares == 0 {
            self.settle(message);
        } else if was_pinned {
            self.messages.unpin(message);
        }
    }

    fn settle(&mut self, message: MessageId) {
        if self.messages.get(message).is_refused() {
            self.records.extend(self.messages.take_progress(message, &self.route));
        }
        self.messages.settle(message);
    }

    fn load(&mut self, id: JobId, job: Arc<Job>, is_revived: bool) {
        job.slot.store(id, Relaxed);
        let slot = &mut self.jobs[id as usize];
        if let Some(setback) = &slot.setback {
            job.resume(&setback.history, setback.hold.is_some());
        }
        slot.loaded = Some(self.loaded.add(id, job, is_revived));
        self.messages.pin(slot.message);
    }

    /// Drops the job from memory. Its message keeps what it has done.
    fn park(&mut self, id: JobId) {
        let slot = &mut self.jobs[id as usize];
        if let (message, Some(index)) = (slot.message, slot.loaded.take()) {
            let job = self.loaded.remove(index);
            self.keep_notes(message, &job, false);
            self.messages.unpin(message);
        }
    }

    fn keep_notes(&mut self, message: MessageId, job: &Job, is_finished: bool) {
        if let Some(bytes) = job.leave_notes(is_finished) {
            self.messages.note(message, bytes);
        }
    }

    /// Starts the jobs whose turn has come.
    pub fn take_started(&mut self, now: Instant) -> SmallVec<[Started; 1]> {
        if std::mem::take(&mut self.was_batch_cut) {
            self.batch_limit = (self.batch_limit.min(self.route.input.window.count) / 2).max(SHORTEST_BATCH_LIMIT);
        }
        let mut started = SmallVec::new();
        while let Some(id) = self.candidates.pop_front() {
            let is_due = |slot: &&Slot| slot.state == State::Queued && slot.blockers == 0;
            let Some(slot) = self.jobs.get(id as usize).filter(is_due).filter(|_| self.keys.ahead_of(id).is_none())
            else {
                continue;
            };
            let is_broken = |key| self.keys.is_broken(key, self.messages.get(slot.message).serial);
            match slot.loaded {
                _ if self.keys.key_of(id).is_some_and(is_broken) => self.call_off(id, Delay::None),
                _ if !self.keys.is_clear(id, 0) => {
                    let polls = self.keys.count_poll(id);
                    self.set_timer(id, now + POLL.jittered(polls));
                }
                None => self.make_ready(id),
                Some(index) if self.loaded.needs_reserving(index) => {
                    self.slot_mut(id).state = State::Ready;
                    self.to_reserve.push_back(id);
                }
                Some(index) => self.start(id, index, now, &mut started),
            }
        }
        while let Some(&id) = self.to_reserve.front()
            && let Some(index) = self.slot(id).loaded.filter(|index| self.loaded.reserve(*index))
        {
            self.to_reserve.pop_front();
            self.start(id, index, now, &mut started);
        }
        started
    }

    /// For a parked job.
    fn make_ready(&mut self, id: JobId) {
        if self.is_draining {
            return self.call_off(id, Delay::None);
        }
        self.slot_mut(id).state = State::Ready;
        self.to_revive.push_back(id);
        self.needs_keeper = true;
    }

    /// Starts a job, and those behind it that can go in the same call.
    fn start(&mut self, id: JobId, index: u32, now: Instant, started: &mut SmallVec<[Started; 1]>) {
        let first = self.loaded.get(index);
        let is_alone = self.keys.key_of(id).is_some() && self.live_keys[first.job.part.pipe as usize] == 1;
        let mut batch: SmallVec<[(JobId, u32); 1]> = smallvec::smallvec![(id, index)];
        if let Some(way) = first.batchable {
            let mut room = Room { count: way.limit.count.min(self.batch_limit), ..way.limit }.after(way.size);
            let mut next = self.keys.behind(id);
            while let Some((id, slot)) = next.map(|id| (id, self.slot(id))).filter(|_| room.count > 0)
                && self.keys.is_clear(id, batch.len())
                && let Some(index) = slot.loaded.filter(|_| slot.state == State::Queued && slot.blockers == 0)
                && let Some(own) =
                    self.loaded.get(index).batchable.filter(|own| own.way == way.way && own.size <= room.bytes)
            {
                batch.push((id, index));
                (room, next) = (room.after(own.size), self.keys.behind(id));
            }
            // Jobs that come after these have left could not join them.
            let may_fill = is_alone && next.is_none() && !room.is_empty() && !self.is_draining;
            if may_fill && !way.linger.is_zero() && now < first.job.ticket.received + way.linger {
                return self.set_timer(id, now + LINGER_POLL);
            }
            if batch.len() == self.batch_limit {
                self.batch_limit = self.batch_limit.saturating_add(self.batch_limit / 2);
            }
        }
        started.reserve(batch.len());
        for (position, (id, index)) in batch.into_iter().enumerate() {
            self.slot_mut(id).state = State::Running;
            started.push(Started { job: self.loaded.get(index).job.clone(), follows: position > 0, is_alone });
        }
    }

    fn set_timer(&mut self, id: JobId, at: Instant) {
        self.slot_mut(id).state = State::Waiting;
        self.needs_keeper |= self.waits.set_timer(id, at);
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.waits.next_timer()
    }

    pub fn ring_timers(&mut self, now: Instant) {
        while let Some(id) = self.waits.pop_timer(now) {
            match self.slot_mut(id).setback.as_mut().and_then(|setback| setback.line.take()) {
                Some((destination, deadline)) => self.waits.line_up(id, destination, deadline, true),
                None => self.requeue(id),
            }
        }
    }

    fn requeue(&mut self, id: JobId) {
        self.slot_mut(id).state = State::Queued;
        self.candidates.push_back(id);
    }

    /// The id of a running job; `None` for one that a reload or a stop has left behind.
    fn id_of(&self, job: &Arc<Job>) -> Option<JobId> {
        let id = job.slot.load(Relaxed);
        Some(id).filter(|_| {
            let index = self.jobs.get(id as usize).and_then(|slot| slot.loaded);
            index.is_some_and(|index| Arc::ptr_eq(&self.loaded.get(index).job, job))
        })
    }

    /// A running job has taken more memory.
    pub fn weigh(&mut self, job: &Arc<Job>) {
        if let Some(index) = self.id_of(job).and_then(|id| self.slot(id).loaded) {
            self.loaded.update(index);
        }
    }

    pub fn sleep(&mut self, job: &Arc<Job>, until: Instant) {
        match self.id_of(job) {
            Some(id) => self.set_timer(id, until),
            None => self.end_straggler(job),
        }
    }

    pub fn exit(&mut self, job: &Arc<Job>, exit: Exit, now: Instant) {
        let Some(id) = self.id_of(job) else { return self.end_straggler(job) };
        match exit {
            Exit::Finished(answer) => {
                // The cause that held this one may be gone for the others too.
                if let Some(destination) = self.hold_of(id).map(|hold| hold.destination) {
                    (0..2).for_each(|_| self.retry_held(destination));
                }
                self.messages.get_mut(self.slot(id).message).answer(answer, Delay::None);
                self.remove(id, true);
            }
            Exit::Refused { refusal, backoff } => {
                self.messages.get_mut(self.slot(id).message).answer(Answer::Refused(*refusal), Delay::Failed(backoff));
                self.go_back(id);
            }
            Exit::Unsent => {
                self.weigh(job);
                self.was_batch_cut = true;
                self.requeue(id);
            }
            Exit::CalledOff => self.call_off(id, Delay::None),
            Exit::Held(_) | Exit::Waiting(_) if self.is_draining => self.call_off(id, Delay::None),
            Exit::Held(hold) => {
                if self.held.insert(id) {
                    self.route.pipes[job.part.pipe as usize].metrics.held.raise(1);
                }
                self.slot_mut(id).setback = Some(Box::new(Setback { hold: Some(hold), ..Setback::default() }));
                self.hold(id, now);
            }
            Exit::Waiting(_) if self.hold_of(id).is_some() => self.hold(id, now),
            Exit::Waiting(waiting) => {
                self.park(id);
                let (destination, deadline) = ((waiting.output, waiting.wait.destination), waiting.wait.deadline);
                let due = waiting.wait.attempts.map(|attempts| attempts.due).filter(|due| *due > now);
                let setback =
                    Setback { history: waiting.history, line: due.map(|_| (destination, deadline)), hold: None };
                let slot = self.slot_mut(id);
                (slot.state, slot.setback) = (State::Waiting, (!setback.history.is_empty()).then(|| Box::new(setback)));
                match due {
                    Some(due) => self.set_timer(id, due),
                    None => self.waits.line_up(id, destination, deadline, waiting.wait.has_been_called),
                }
            }
        }
    }

    fn hold_of(&self, id: JobId) -> Option<&Hold> {
        self.slot(id).setback.as_ref()?.hold.as_deref()
    }

    fn hold(&mut self, id: JobId, now: Instant) {
        self.park(id);
        self.slot_mut(id).state = State::Held;
        if let Some(&Hold { destination, retry_in, .. }) = self.hold_of(id) {
            self.waits.hold(id, destination, now + retry_in);
        }
    }

    /// The next destination that has a held job due for another try.
    pub fn held_due(&self, now: Instant) -> Option<u64> {
        self.waits.held_due(now)
    }

    pub fn retry_held(&mut self, destination: u64) {
        if let Some(id) = self.waits.pop_held(destination) {
            self.requeue(id);
        }
    }

    /// Ends a job that was not finished, so that its message is not acknowledged.
    fn call_off(&mut self, id: JobId, delay: Delay) {
        self.messages.get_mut(self.slot(id).message).answer(Answer::Refused(Refusal::BUSY), delay);
        self.go_back(id);
    }

    /// A job that its source will deliver again takes its key's later ones with it. A log whose
    /// partition was lost needs none of this: each of its messages is revoked.
    fn go_back(&mut self, id: JobId) {
        let limit = match self.route.input.unhandled {
            Unhandled::Hold | Unhandled::HandBack if self.is_draining => Some(u64::MAX),
            Unhandled::HandBack => Some(self.next_serial),
            _ => None,
        };
        let (key, entry) = (self.keys.key_of(id), self.messages.get_mut(self.jobs[id as usize].message));
        entry.must_go_back |= key.is_some() && limit.is_some();
        let serial = entry.serial;
        let barrier = self.remove(id, false);
        let Some(limit) = limit else { return };
        let (source, freed) = barrier.unzip();
        let freed_keys: Vec<_> = freed.into_iter().flatten().filter_map(|id| self.keys.key_of(id)).collect();
        for key in key.into_iter().chain(source).chain(freed_keys) {
            // One that was itself taken along must not take the redeliveries with it.
            if limit == u64::MAX || !self.keys.is_broken(key, serial) {
                self.keys.break_key(key, limit);
            }
        }
    }

    /// Returns the barrier that the job was at, and the jobs that it lets go there.
    fn remove(&mut self, id: JobId, is_finished: bool) -> Option<(QueueKey, Vec<JobId>)> {
        self.candidates.extend(self.keys.behind(id).filter(|_| self.keys.ahead_of(id).is_none()));
        let Slot { message, part, blockers, loaded, setback, .. } = self.jobs.remove(id as usize);
        self.live_keys[part.pipe as usize] -= usize::from(self.keys.remove(id));
        if setback.is_some() && self.held.remove(&id) {
            self.route.pipes[part.pipe as usize].metrics.held.lower(1);
        }
        let barrier = self.keys.leave_barrier(id);
        barrier.iter().flat_map(|(_, freed)| freed).for_each(|freed| self.unblock(*freed));
        if let Some(job) = loaded.map(|index| self.loaded.remove(index)) {
            if self.messages.get(message).shares > 1 {
                self.keep_notes(message, &job, is_finished);
            }
            if is_finished && self.records_progress() {
                job.ticket.notes().finish(part);
                self.messages.note_progress(message);
            }
            self.needs_keeper |= self.wants_revival();
        }
        if blockers > 0 {
            self.stragglers.values_mut().for_each(|(_, successor)| _ = successor.take_if(|other| *other == id));
        }
        self.give_up_share(message, loaded.is_some());
        barrier
    }

    fn unblock(&mut self, id: JobId) {
        self.slot_mut(id).blockers -= 1;
        self.candidates.push_back(id);
    }

    fn end_straggler(&mut self, job: &Job) {
        if let Some((message, successor)) = self.stragglers.remove(&straggler(job)) {
            self.keep_notes(message, job, false);
            successor.into_iter().for_each(|id| self.unblock(id));
            self.give_up_share(message, true);
        }
    }

    /// Calls off the jobs that do not run and that `is_lost`, oldest first.
    fn purge(&mut self, delay: Delay, is_lost: impl Fn(&Self, &Slot) -> bool) {
        let lost = self.jobs.iter().filter(|(_, slot)| slot.state != State::Running && is_lost(self, slot));
        let mut lost: Vec<_> =
            lost.map(|(id, slot)| (self.messages.get(slot.message).serial, slot.part, id as JobId)).collect();
        if lost.is_empty() {
            return;
        }
        lost.sort_unstable();
        lost.into_iter().for_each(|(_, _, id)| self.call_off(id, delay));
        let stays = |id: JobId| self.jobs.contains(id as usize);
        self.waits.retain(stays);
        [&mut self.to_revive, &mut self.to_reserve].into_iter().for_each(|ids| ids.retain(|id| stays(*id)));
    }

    /// Gives back the messages whose partition, shard or lease is lost.
    pub fn drop_revoked(&mut self) {
        let is_revoked = self.loaded.iter().any(|resident| resident.job.ticket.scope.message().origin.is_revoked())
            || self.messages.lanes().any(|(_, receipt)| receipt.is_revoked())
            || self.messages.idle().any(|(_, entry)| entry.receipt.is_revoked());
        if is_revoked {
            self.purge(Delay::None, |scheduler, slot| scheduler.messages.get(slot.message).receipt.is_revoked());
        }
        if self.keys.has_broken() && !self.is_draining {
            self.keys.mend(self.messages.iter().map(|(_, entry)| entry.serial).min().unwrap_or(self.next_serial));
        }
    }

    /// From now on nothing is parked: what would wait goes back to its source instead.
    pub fn drain(&mut self) {
        self.is_draining = true;
        // The keys of a message on disk are not known, so no later message may go on either.
        let first_on_disk = self.arrivals.iter().position(|message| self.messages.get(*message).ticket.is_none());
        for message in self.arrivals.split_off(first_on_disk.unwrap_or(self.arrivals.len())) {
            self.unadmitted -= 1;
            let entry = self.messages.get_mut(message);
            entry.answer(Answer::Refused(Refusal::BUSY), Delay::None);
            let was_pinned = std::mem::take(&mut entry.is_pinned_for_admission);
            self.give_up_share(message, was_pinned);
        }
        self.purge(Delay::None, |_, slot| slot.loaded.is_none());
    }

    /// Refuses every message that is left, and returns how many those were.
    pub fn close(&mut self, now: Instant) -> usize {
        self.route.retire();
        self.is_closed = true;
        self.clear_jobs(now);
        self.stragglers.clear();
        let left: Vec<MessageId> = self.messages.iter().map(|(id, _)| id).collect();
        for &message in &left {
            self.messages.get_mut(message).answer(Answer::Refused(Refusal::BUSY), Delay::None);
            self.settle(message);
        }
        left.len()
    }

    /// Sends every message through the new pipes, in the order read. Only the calls under way go on.
    pub fn reroute(&mut self, route: Arc<Route>, now: Instant) {
        self.route.retire();
        let records = self.take_records();
        self.records = records;
        let mut messages: Vec<(u64, MessageId)> = self.messages.iter().map(|(id, entry)| (entry.serial, id)).collect();
        messages.sort_unstable();
        messages.iter().for_each(|&(_, id)| self.messages.get_mut(id).shares = 1);
        self.clear_jobs(now);
        (self.live_keys, self.route) = (vec![0; route.pipes.len()], route);
        self.stragglers.values().for_each(|(message, _)| self.messages.get_mut(*message).shares += 1);
        for (_, message) in messages {
            let entry = self.messages.get_mut(message);
            entry.is_admitted = false;
            if !entry.must_go_back {
                entry.forget_refusal();
            }
            if !entry.has_copy {
                self.pin_for_admission(message);
            } else if std::mem::take(&mut entry.is_pinned_for_admission) {
                self.messages.unpin(message);
            }
            self.arrivals.push_back(message);
        }
        self.unadmitted = self.arrivals.len();
        self.needs_keeper = true;
    }

    fn clear_jobs(&mut self, now: Instant) {
        self.stragglers.values_mut().for_each(|(_, successor)| *successor = None);
        for id in self.loaded.iter().map(|resident| resident.id).collect::<Vec<_>>() {
            match &self.jobs[id as usize] {
                &Slot { state: State::Running, loaded: Some(index), message, .. } => {
                    self.stragglers.insert(straggler(&self.loaded.remove(index)), (message, None));
                }
                _ => self.park(id),
            }
        }
        for id in std::mem::take(&mut self.held) {
            self.route.pipes[self.slot(id).part.pipe as usize].metrics.held.lower(1);
        }
        (self.jobs, self.keys, self.waits) = Default::default();
        (self.arrivals, self.to_revive, self.to_reserve, self.candidates) = Default::default();
        self.room.stalled_keys = Arc::default();
        (self.unadmitted, self.rerouted_at) = (0, now);
    }

    pub fn take_settled(&mut self) -> std::vec::Drain<'_, Settled> {
        self.messages.settled.drain(..)
    }

    pub fn has_settled(&self) -> bool {
        !self.messages.settled.is_empty()
    }

    /// The source has heard of these messages, whose room is now free.
    pub fn free(&mut self, room: Room) {
        self.messages.fresh = self.messages.fresh.less(room);
    }

    /// Which pipes have finished the unsettled messages, as far as that is news to the source.
    pub fn take_records(&mut self) -> Vec<(Receipt, Progress)> {
        let news =
            self.messages.take_unrecorded().into_iter().filter_map(|id| self.messages.take_progress(id, &self.route));
        std::mem::take(&mut self.records).into_iter().chain(news).collect()
    }

    /// The same, but only of messages that are about to be settled.
    pub fn take_last_records(&mut self) -> Vec<(Receipt, Progress)> {
        std::mem::take(&mut self.records)
    }

    /// How many unfinished messages the last reload has ended, once that is known.
    pub fn take_unwanted(&mut self) -> usize {
        let is_replaying = self.unadmitted > 0
            && self.unwanted > 0
            && self.messages.iter().any(|(_, entry)| entry.was_admitted && !entry.is_admitted);
        if is_replaying { 0 } else { std::mem::take(&mut self.unwanted) }
    }

    pub fn take_needs_keeper(&mut self) -> bool {
        std::mem::take(&mut self.needs_keeper) || self.is_survey_due()
    }

    /// The receipts of the messages that were read before `cutoff`.
    pub fn leases(&self, cutoff: Instant) -> Vec<Receipt> {
        let is_due = |entry: &&messages::Entry| entry.ticket.as_ref().is_some_and(|ticket| ticket.received <= cutoff);
        self.messages.iter().map(|(_, entry)| entry).filter(is_due).map(|entry| entry.receipt.clone()).collect()
    }

    pub fn held_count(&self) -> usize {
        self.held.len()
    }

    pub fn held(&self) -> impl Iterator<Item = Held> {
        self.held.iter().filter_map(|&id| {
            let (hold, pipe) = (self.hold_of(id)?, &self.route.pipes[self.slot(id).part.pipe as usize].plan.name);
            let (position, error) = (hold.position.to_string(), hold.reason.to_string());
            Some(Held { input: self.route.input.name.clone(), pipe: pipe.clone(), position, error })
        })
    }
}

/// Growing copies a slab, and needs the memory twice over. So a large one grows seldom, into pages that
/// cost nothing until they are used.
fn insert<T>(slab: &mut Slab<T>, value: T) -> u32 {
    if slab.len() == slab.capacity() && (1 << 14..1 << 20).contains(&slab.len()) {
        slab.reserve_exact(slab.len() * 7);
    }
    slab.insert(value) as u32
}

fn straggler(job: &Job) -> Straggler {
    (job.ticket.serial, OrderKey::of(job.pipe_name()), job.part.element())
}
