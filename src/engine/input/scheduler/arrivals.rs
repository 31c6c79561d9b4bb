//! How messages become jobs: when they are read, and again after each reload.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use pipe_api::{Answer, OrderKey, Refusal};
use smallvec::SmallVec;
use tokio::time::Instant;

use super::keys::QueueKey;
use super::{Caller, Delay, JobId, MessageId, Scheduler, Slot, State, insert};
use crate::engine::job::{Admission, Admitted, Arrival, Job, Key, Route, Ticket};

/// A job of a retired plan that is still in a call: its message's serial number, its pipe's name and its element.
type Straggler = (u64, OrderKey, Option<u32>);

pub struct Arrivals {
    /// The messages whose jobs have yet to be made, in the order read.
    pub queue: VecDeque<MessageId>,
    /// Those, and the ones whose jobs are being made.
    pub unadmitted: usize,
    pub next_serial: u64,
    pub rerouted_at: Instant,
    /// The first serial number since then.
    first_new: u64,
    /// Each with its message, and the job that has taken its place.
    pub stragglers: HashMap<Straggler, (MessageId, Option<JobId>)>,
    /// Unfinished messages that a reload has left no pipe for.
    unwanted: usize,
}

impl Arrivals {
    pub fn new(now: Instant) -> Self {
        Self {
            queue: VecDeque::new(),
            unadmitted: 0,
            next_serial: 0,
            rerouted_at: now,
            first_new: 0,
            stragglers: HashMap::default(),
            unwanted: 0,
        }
    }
}

impl Scheduler {
    /// Takes a message that has been read. Its jobs are made from [`Self::take_arrivals`].
    pub fn add(&mut self, ticket: Arc<Ticket>, caller: Option<Caller>) {
        let id = self.enter(ticket, caller);
        self.arrivals.queue.push_back(id);
        if self.is_closed {
            self.close(self.arrivals.rerouted_at);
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
        let Some(jobs) = jobs.filter(|_| self.arrivals.unadmitted == 0 && self.is_current(route)) else {
            self.add(ticket, Some(caller));
            return false;
        };
        let id = self.enter(ticket, Some(caller));
        self.admit(jobs.into_iter().map(|job| Admitted::Job(id, job)).chain([Admitted::End(id)]));
        true
    }

    fn enter(&mut self, ticket: Arc<Ticket>, caller: Option<Caller>) -> MessageId {
        self.arrivals.unadmitted += 1;
        self.arrivals.next_serial = self.arrivals.next_serial.max(ticket.serial + 1);
        self.messages.add(ticket, caller)
    }

    pub fn arrival_count(&self) -> usize {
        self.arrivals.queue.len()
    }

    /// The next messages to make jobs for, as far as they are in memory.
    pub fn take_arrivals(&mut self, most: usize) -> Option<Admission> {
        let mut arrivals = VecDeque::with_capacity(most.min(self.arrivals.queue.len()));
        while arrivals.len() < most
            && let Some(&message) = self.arrivals.queue.front()
            && let Some(ticket) = self.messages.get(message).ticket.clone()
        {
            self.arrivals.queue.pop_front();
            self.pin_for_admission(message);
            let is_replayed = self.messages.get(message).was_admitted;
            if is_replayed {
                ticket.notes().unfinished.clear();
            }
            let is_new = ticket.serial >= self.arrivals.first_new;
            arrivals.push_back(Arrival { message, ticket, is_replayed, is_new });
        }
        self.needs_keeper |= self.arrivals.queue.front().is_some_and(|next| self.messages.get(*next).has_copy);
        (!arrivals.is_empty()).then(|| Admission::new(self.route.clone(), arrivals, self.room.stalled_keys.clone()))
    }

    pub(super) fn pin_for_admission(&mut self, message: MessageId) {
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
        if !self.arrivals.stragglers.is_empty()
            && let Some((_, successor)) = self.arrivals.stragglers.get_mut(&straggler(&job))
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
        self.arrivals.unadmitted -= 1;
        let entry = self.messages.get_mut(message);
        self.arrivals.unwanted += usize::from(entry.was_admitted && entry.shares == 1 && !entry.is_refused());
        (entry.is_admitted, entry.was_admitted) = (true, true);
        let was_pinned = std::mem::take(&mut entry.is_pinned_for_admission);
        if entry.shares > 1 && self.records_progress() {
            self.messages.note_progress(message);
        }
        self.give_up_share(message, was_pinned);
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
        self.arrivals.stragglers.values().for_each(|(message, _)| self.messages.get_mut(*message).shares += 1);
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
            self.arrivals.queue.push_back(message);
        }
        self.arrivals.unadmitted = self.arrivals.queue.len();
        self.needs_keeper = true;
    }

    pub(super) fn clear_jobs(&mut self, now: Instant) {
        self.arrivals.stragglers.values_mut().for_each(|(_, successor)| *successor = None);
        for id in self.loaded.iter().map(|resident| resident.id).collect::<Vec<_>>() {
            match &self.jobs[id as usize] {
                &Slot { state: State::Running, loaded: Some(index), message, .. } => {
                    self.arrivals.stragglers.insert(straggler(&self.loaded.remove(index)), (message, None));
                }
                _ => self.park(id),
            }
        }
        for id in std::mem::take(&mut self.held) {
            self.route.pipes[self.slot(id).part.pipe as usize].metrics.held.lower(1);
        }
        (self.jobs, self.keys, self.waits) = Default::default();
        (self.arrivals.queue, self.to_revive, self.to_reserve, self.candidates) = Default::default();
        self.room.stalled_keys = Arc::default();
        (self.arrivals.unadmitted, self.arrivals.rerouted_at) = (0, now);
        self.arrivals.first_new = self.arrivals.next_serial;
    }

    pub(super) fn end_straggler(&mut self, job: &Job) {
        if let Some((message, successor)) = self.arrivals.stragglers.remove(&straggler(job)) {
            self.keep_notes(message, job, false);
            successor.into_iter().for_each(|id| self.unblock(id));
            self.give_up_share(message, true);
        }
    }

    /// How many unfinished messages the last reload has ended, once that is known.
    pub fn take_unwanted(&mut self) -> usize {
        let is_replaying = self.arrivals.unadmitted > 0
            && self.arrivals.unwanted > 0
            && self.messages.iter().any(|(_, entry)| entry.was_admitted && !entry.is_admitted);
        if is_replaying { 0 } else { std::mem::take(&mut self.arrivals.unwanted) }
    }

    /// The keys of a message on disk are not known, so no later message may go on either.
    pub(super) fn refuse_arrivals_on_disk(&mut self) {
        let first_on_disk = self.arrivals.queue.iter().position(|message| self.messages.get(*message).ticket.is_none());
        for message in self.arrivals.queue.split_off(first_on_disk.unwrap_or(self.arrivals.queue.len())) {
            self.arrivals.unadmitted -= 1;
            let entry = self.messages.get_mut(message);
            entry.answer(Answer::Refused(Refusal::BUSY), Delay::None);
            let was_pinned = std::mem::take(&mut entry.is_pinned_for_admission);
            self.give_up_share(message, was_pinned);
        }
    }
}

fn straggler(job: &Job) -> Straggler {
    (job.ticket.serial, OrderKey::of(job.pipe_name()), job.part.element())
}
