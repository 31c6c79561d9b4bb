//! Owns one input's unsettled messages, as a state machine with no I/O and no clock of its own.
//!
//! [`State`] says where each job stands; `docs/architecture.md` has the diagram. Whatever its state, a
//! job that does not run may be parked: dropped from memory but for its place, to be made again
//! from its message. A message whose jobs are all parked may in turn go to disk.
//!
//! This file moves jobs between states. `arrivals` brings them in, and `room` decides what is parked
//! and what comes back. The other files each own one structure.

mod arrivals;
mod keys;
mod loaded;
mod messages;
mod room;
mod waits;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pipe_api::{Answer, Progress, Receipt, Refusal, Room, Unhandled};
use slab::Slab;
use smallvec::SmallVec;
use tokio::time::Instant;

use self::arrivals::Arrivals;
use self::keys::{Keys, QueueKey};
use self::loaded::Loaded;
use self::messages::Messages;
pub use self::messages::{Caller, Delay, NewCopy, RecordId, Settled, Stored, Transfer};
pub use self::room::Survey;
use self::waits::{DestinationId, Waits};
use crate::engine::job::{Exit, History, Hold, Job, POLL, Part, Route};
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
    line: Option<(DestinationId, Option<Instant>)>,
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

pub struct Scheduler {
    route: Arc<Route>,
    messages: Messages,
    arrivals: Arrivals,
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
    /// The most jobs of a key in one call. It falls while calls fail part of the way through.
    batch_limit: usize,
    was_batch_cut: bool,
    is_draining: bool,
    is_closed: bool,
    room: room::Account,
    records: Vec<(Receipt, Progress)>,
    /// Whoever keeps time for the scheduler should look at it before it meant to.
    needs_keeper: bool,
}

impl Scheduler {
    pub fn new(route: Arc<Route>, now: Instant) -> Self {
        Self {
            messages: Messages::default(),
            arrivals: Arrivals::new(now),
            jobs: Slab::new(),
            loaded: Loaded::new(route.input.window, route.input.unhandled == Unhandled::Answer),
            keys: Keys::default(),
            live_keys: vec![0; route.pipes.len()],
            waits: Waits::default(),
            held: BTreeSet::new(),
            to_revive: VecDeque::new(),
            to_reserve: VecDeque::new(),
            candidates: VecDeque::new(),
            batch_limit: usize::MAX,
            was_batch_cut: false,
            is_draining: false,
            is_closed: false,
            room: room::Account::default(),
            records: Vec::new(),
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
            Unhandled::HandBack => Some(self.arrivals.next_serial),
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
            self.arrivals
                .stragglers
                .values_mut()
                .for_each(|(_, successor)| _ = successor.take_if(|other| *other == id));
        }
        self.give_up_share(message, loaded.is_some());
        barrier
    }

    fn unblock(&mut self, id: JobId) {
        self.slot_mut(id).blockers -= 1;
        self.candidates.push_back(id);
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
            self.keys
                .mend(self.messages.iter().map(|(_, entry)| entry.serial).min().unwrap_or(self.arrivals.next_serial));
        }
    }

    /// From now on nothing is parked: what would wait goes back to its source instead.
    pub fn drain(&mut self) {
        self.is_draining = true;
        self.refuse_arrivals_on_disk();
        self.purge(Delay::None, |_, slot| slot.loaded.is_none());
    }

    /// Refuses every message that is left, and returns how many those were.
    pub fn close(&mut self, now: Instant) -> usize {
        self.route.retire();
        self.is_closed = true;
        self.clear_jobs(now);
        self.arrivals.stragglers.clear();
        let left: Vec<MessageId> = self.messages.iter().map(|(id, _)| id).collect();
        for &message in &left {
            self.messages.get_mut(message).answer(Answer::Refused(Refusal::BUSY), Delay::None);
            self.settle(message);
        }
        left.len()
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
    if slab.len() == slab.capacity() && (1 << 15..1 << 20).contains(&slab.len()) {
        slab.reserve_exact((1 << 20) - slab.len());
    }
    slab.insert(value) as u32
}
