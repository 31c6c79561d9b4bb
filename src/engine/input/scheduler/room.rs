//! The scheduler's memory: how much more may be read, what gives way to it, and what comes back.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use pipe_api::{Lane, OrderKey, Receipt, Room};
use tokio::time::Instant;

use super::keys::QueueKey;
use super::waits::DestinationId;
use super::{Delay, JobId, MessageId, NewCopy, RecordId, Scheduler, State, Transfer};
use crate::engine::job::{Job, Key, LONG_SLEEP, Part, Route, StalledKeys, Ticket};
use crate::engine::output::Demand;
use crate::plan::Order;

/// About the memory that a parked job and its message keep. It counts against `max_waiting_bytes`.
const PARKED_BYTES: usize = 256;
/// The most jobs, or messages, that come back at once.
const MOST_REVIVED: usize = 1024;
const ELEMENTS_OF_ONE_KEY: usize = 512;
/// A call that was under way at a reload keeps the job in its place waiting, but rarely for this long.
const LONG_STRAGGLING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Account {
    /// Jobs made since the last survey.
    pub admitted: usize,
    /// The last of them was an element.
    pub is_splitting: bool,
    pub stalled_keys: Arc<StalledKeys>,
    /// The size of the overflow's files.
    on_disk: usize,
    /// What waits in memory because it cannot go to disk.
    stuck: Room,
    /// How many followers each slow key may keep in memory; `None` while there is no such key.
    quota: Option<usize>,
    is_revival_blocked: bool,
    /// More would come back if there were room.
    has_more_to_revive: bool,
    /// Who waits to be told that there is room.
    reader_waits: bool,
    admitter_waits: bool,
}

/// What is in memory and cannot go on.
#[derive(Default)]
pub struct Survey {
    pub stalled: Room,
    /// Running jobs whose destination is in trouble.
    heads: Vec<JobId>,
    /// The first job of each row of stalled jobs that do not run, and whether it is right behind a running one.
    rows: Vec<(JobId, bool)>,
    jobs: usize,
}

/// Parked jobs that are to be made again, and the messages to read back for them or for a reload.
pub struct Revival {
    pub route: Arc<Route>,
    pub messages: Vec<Transfer>,
    /// Each with an index into `messages`.
    pub jobs: Vec<(JobId, usize, Part)>,
}

impl Scheduler {
    /// What may be read. An input with lanes works in half of what is not stuck, so that one lane can
    /// fill that half with messages that have nowhere to wait, and the others still have room.
    pub fn room(&self) -> Room {
        self.working_room().less(Room { bytes: self.messages.fresh.bytes + self.loaded.bytes, ..self.messages.fresh })
    }

    pub fn may_read(&mut self) -> bool {
        self.room.reader_waits = self.room().is_empty();
        !self.room.reader_waits
    }

    /// Settling frees room too, and wakes the reader itself.
    pub fn take_may_read(&mut self) -> bool {
        self.room.reader_waits && !self.has_settled() && self.may_read()
    }

    pub fn must_wait_to_admit(&mut self, route: &Arc<Route>) -> bool {
        self.room.admitter_waits = self.is_current(route) && !self.has_room_for_jobs();
        self.room.admitter_waits
    }

    pub fn take_may_admit(&mut self) -> bool {
        let may_admit = self.room.admitter_waits && self.has_room_for_jobs();
        self.room.admitter_waits &= !may_admit;
        may_admit
    }

    /// Whether messages that no job needs take up most of the window.
    pub fn is_mostly_idle(&mut self) -> bool {
        let idle = self.messages.idle().filter(|(_, entry)| !entry.has_copy).count();
        idle > self.messages.fresh.count / 2
    }

    fn working_room(&self) -> Room {
        let (input, fresh) = (&self.route.input, self.messages.fresh);
        let working = |limit: usize, stuck: usize, used: usize| match input.traits.has_lanes {
            true => limit - limit.saturating_sub(stuck.min(used)) / 2,
            false => limit,
        };
        Room {
            count: working(input.window.count, self.room.stuck.count, fresh.count),
            bytes: working(input.window.bytes, self.room.stuck.bytes, fresh.bytes),
        }
    }

    /// The part of the window that is worth making room for, or spending on keeping slow destinations busy.
    pub fn portion(&self) -> Room {
        let Room { count, bytes } = self.working_room();
        Room { count: count.div_ceil(8), bytes: bytes.div_ceil(8) }
    }

    pub fn in_memory(&self) -> Room {
        self.messages.fresh.plus(self.messages.restored).plus(Room { count: 0, bytes: self.loaded.bytes })
    }

    fn has_room_for_jobs(&self) -> bool {
        // Elements of one key go one call at a time, and more of them would only crowd the processor's caches.
        let has_enough = self.room.is_splitting && self.keys.len() == 1 && self.loaded.len() >= ELEMENTS_OF_ONE_KEY;
        self.loaded.len() == 0 || !(has_enough || self.loaded.room_for_new().is_empty())
    }

    /// Whether a caller may make its message's jobs itself.
    pub fn can_admit_at_once(&self) -> bool {
        self.arrivals.unadmitted == 0 && self.has_room_for_jobs()
    }

    pub fn parked(&self) -> usize {
        self.jobs.len() - self.loaded.len()
    }

    pub fn waiting_bytes(&self) -> usize {
        self.room.on_disk + self.parked() * PARKED_BYTES
    }

    /// Whether jobs that could run wait for the memory that others take.
    pub fn is_short_of_memory(&self) -> bool {
        self.room.admitter_waits || self.room.is_revival_blocked || !self.to_reserve.is_empty()
    }

    pub fn is_survey_due(&self) -> bool {
        self.route.input.can_wait
            && self.room.admitted >= self.portion().count
            && (self.room().is_empty() || self.is_short_of_memory())
    }

    /// Finds the jobs in memory that cannot go on. `is_calm` when no output has anything to retry or in trouble.
    pub fn survey(&mut self, is_calm: bool, is_troubled: impl Fn(usize, u64) -> bool, now: Instant) -> Survey {
        self.room.admitted = 0;
        let mut survey = Survey::default();
        if !self.room.stalled_keys.is_empty() {
            let stalled = self.room.stalled_keys.iter().copied().filter(|&(pipe, key)| self.is_last_parked(pipe, key));
            self.room.stalled_keys = Arc::new(stalled.take(self.route.input.window.count).collect());
        }
        if is_calm && self.parked() == 0 && self.arrivals.stragglers.is_empty() && self.next_timer().is_none() {
            self.room.quota = None;
            return survey;
        }
        let are_stragglers_stuck = now - self.arrivals.rerouted_at > LONG_STRAGGLING;
        for resident in self.loaded.iter() {
            let (id, slot) = (resident.id, self.slot(resident.id));
            let is_behind_parked = || self.keys.ahead_of(id).is_some_and(|ahead| self.slot(ahead).loaded.is_none());
            match slot.state {
                State::Running if resident.job.is_stalled(&is_troubled) => survey.heads.push(id),
                State::Waiting if resident.job.is_stalled(&is_troubled) || self.keys.polls(id) >= LONG_SLEEP => {
                    survey.rows.push((id, false))
                }
                State::Queued if is_behind_parked() => survey.rows.push((id, false)),
                State::Queued if slot.blockers > 0 && (are_stragglers_stuck || self.arrivals.stragglers.is_empty()) => {
                    survey.rows.push((id, false));
                }
                _ => {}
            }
        }
        let followers = survey.heads.iter().filter_map(|head| self.keys.behind(*head));
        survey.rows.extend(followers.filter(|id| self.is_plainly_queued(*id)).map(|id| (id, true)));
        for id in survey.rows.iter().flat_map(|(first, _)| self.row(*first)).chain(survey.heads.iter().copied()) {
            let slot = self.slot(id);
            let own = slot.loaded.map_or(0, |index| self.loaded.get(index).bytes);
            let entry = self.messages.get(slot.message);
            survey.stalled =
                survey.stalled.plus(Room { count: 1, bytes: own + entry.size as usize / entry.shares as usize });
        }
        survey.jobs = survey.stalled.count;
        for (_, entry) in self.messages.idle().filter(|(_, entry)| !entry.has_copy) {
            survey.stalled = survey.stalled.plus(Room { count: 1, bytes: entry.size as usize });
        }
        self.room.quota = (!survey.heads.is_empty()).then(|| self.portion().count / survey.heads.len());
        survey
    }

    fn is_plainly_queued(&self, id: JobId) -> bool {
        let slot = self.slot(id);
        slot.state == State::Queued && slot.loaded.is_some() && slot.blockers == 0
    }

    /// A job, and those in memory that stand right behind it.
    fn row(&self, first: JobId) -> impl Iterator<Item = JobId> {
        std::iter::successors(Some(first), |id| self.keys.behind(*id).filter(|next| self.is_plainly_queued(*next)))
    }

    /// How many jobs wait, by a survey that was just taken.
    pub fn waiting(&self, survey: &Survey) -> usize {
        (self.parked() + survey.jobs).saturating_sub(self.held.len())
    }

    /// Parks the jobs that a survey finds. A key that still moves keeps a few jobs at hand.
    pub fn park_stalled(&mut self, is_troubled: impl Fn(usize, u64) -> bool, now: Instant) {
        let survey = self.survey(false, is_troubled, now);
        let quota = self.room.quota.filter(|_| !self.is_draining).unwrap_or(0);
        let mut spare = self.portion().bytes;
        for &(first, is_moving) in &survey.rows {
            let job = self.slot(first).loaded.map(|index| &self.loaded.get(index).job);
            if let Some((pipe, Key::Known(key))) = job.map(|job| (job.part.pipe, job.key)) {
                Arc::make_mut(&mut self.room.stalled_keys).insert((pipe, key));
            }
            for (position, id) in self.row(first).collect::<Vec<_>>().into_iter().enumerate() {
                let slot = self.slot(id);
                let own = slot.loaded.map_or(0, |index| self.loaded.get(index).bytes);
                spare = spare.saturating_sub(if is_moving && position < quota {
                    own + self.messages.get(slot.message).size as usize
                } else {
                    0
                });
                if !is_moving || position >= quota || spare == 0 {
                    self.park(id);
                }
            }
        }
        for index in survey.heads.iter().filter_map(|id| self.jobs[*id as usize].loaded) {
            self.loaded.release(index);
        }
    }

    /// Hands back the unordered messages that only wait, if `may_go`.
    pub fn give_way(&mut self, may_go: impl Fn(&Receipt) -> bool) {
        self.purge(Delay::GaveWay, |scheduler, slot| {
            let entry = scheduler.messages.get(slot.message);
            slot.state == State::Waiting && entry.is_idle() && !entry.has_ordered_job && may_go(&entry.receipt)
        });
    }

    /// The idle messages to write out: up to `room` of those that have no copy yet, and all that have.
    pub fn begin_storing(&mut self, mut room: Room) -> Vec<Transfer> {
        let mut fits = |size: u32| {
            let fits = !room.is_empty();
            room = room.after(size as usize);
            fits
        };
        let idle = self.messages.idle().filter(|(_, entry)| entry.has_copy || fits(entry.size));
        let ids: Vec<MessageId> = idle.map(|(id, _)| id).collect();
        ids.into_iter().filter_map(|id| self.messages.begin_storing(id)).collect()
    }

    pub fn end_storing(&mut self, written: impl Iterator<Item = (Transfer, Option<NewCopy>)>) {
        written.for_each(|(transfer, copy)| self.messages.end_storing(&transfer, copy));
    }

    pub fn take_freed(&mut self) -> Vec<RecordId> {
        if self.is_empty() && self.jobs.capacity() > self.route.input.window.count.saturating_mul(8) {
            (self.jobs, self.keys) = Default::default();
            self.messages.shrink();
        }
        std::mem::take(&mut self.messages.freed)
    }

    pub fn set_on_disk(&mut self, bytes: usize) {
        self.room.on_disk = bytes;
    }

    /// The lanes not to read: those whose next message could only wait and, when the disk `is_full`,
    /// all that have waiting messages.
    pub fn lanes_to_pause(&mut self, is_full: bool) -> Vec<Lane> {
        let (mut lanes, mut stuck) =
            (BTreeSet::from_iter(self.messages.lanes().map(|(lane, _)| lane)), Room::default());
        for (_, entry) in self.messages.idle().filter(|(_, entry)| !entry.has_copy) {
            lanes.extend(entry.receipt.lane());
            stuck = stuck.plus(Room { count: 1, bytes: entry.size as usize });
        }
        self.room.stuck = if is_full { stuck } else { Room::default() };
        lanes.into_iter().filter(|lane| is_full || self.is_blocked(*lane)).collect()
    }

    /// Whether the lane is one key, and in every pipe that key's last job is parked.
    fn is_blocked(&self, lane: Lane) -> bool {
        self.route.input.traits.lanes_are_keys
            && (self.route.pipes.iter().zip(0..)).all(|(pipe, index)| {
                matches!(pipe.plan.order, Order::Source) && self.is_last_parked(index, OrderKey(lane.0))
            })
    }

    fn is_last_parked(&self, pipe: u32, key: OrderKey) -> bool {
        self.keys.last_of(QueueKey::new(pipe, key)).is_some_and(|id| self.slot(id).loaded.is_none())
    }

    /// Whether enough memory has come free to bring parked jobs back.
    pub(super) fn wants_revival(&self) -> bool {
        self.room.has_more_to_revive
            && self.loaded.room_for_revived().count >= self.route.input.window.count.div_ceil(4)
    }

    /// Makes ready the jobs that their destinations have a demand for.
    pub fn release_waiting(&mut self, demand: impl Fn(DestinationId) -> Demand, now: Instant) {
        let room = self.loaded.room_for_revived().count;
        self.room.is_revival_blocked = room == 0 && self.waits.has_lines();
        self.room.has_more_to_revive = self.room.is_revival_blocked;
        if self.waits.has_lines() && room > self.to_revive.len() {
            self.waits.release(room - self.to_revive.len(), demand, now).into_iter().for_each(|id| self.requeue(id));
        }
    }

    /// What to bring back now; `None` when there is nothing, or no room for it.
    pub fn begin_revival(&mut self) -> Option<Revival> {
        let window = self.route.input.window;
        let mut pool =
            Room { count: window.count.div_ceil(2), bytes: window.bytes.div_ceil(2) }.less(self.messages.restored);
        let mut revival = Revival { route: self.route.clone(), messages: Vec::new(), jobs: Vec::new() };
        let mut places = foldhash::HashMap::<MessageId, usize>::default();
        // A message that is in memory already takes no room.
        let mut fetch = |scheduler: &Self, messages: &mut Vec<Transfer>, message: MessageId| {
            let entry = scheduler.messages.get(message);
            if entry.ticket.is_none() && !places.contains_key(&message) {
                pool = Some(pool).filter(|pool| !pool.is_empty())?.after(entry.size as usize);
            }
            Some(*places.entry(message).or_insert_with(|| {
                messages.push(scheduler.messages.transfer(message));
                messages.len() - 1
            }))
        };
        let room = self.loaded.room_for_revived();
        let most = if room.is_empty() { 0 } else { room.count.min(MOST_REVIVED) };
        let each = (most / self.to_revive.len().max(1)).min(self.room.quota.unwrap_or(usize::MAX)).max(1);
        while revival.jobs.len() < most
            && let Some(&first) = self.to_revive.front()
        {
            let is_parked = |id: &JobId| self.slot(*id).loaded.is_none() && self.slot(*id).state == State::Queued;
            // A job that has failed before is likely to again, and so comes alone.
            let count = if self.slot(first).setback.is_some() { 1 } else { each };
            let row = std::iter::successors(Some(first), |id| self.keys.behind(*id).filter(is_parked)).take(count);
            let before = revival.jobs.len();
            revival.jobs.extend(row.map_while(|id| {
                Some((id, fetch(self, &mut revival.messages, self.slot(id).message)?, self.slot(id).part))
            }));
            if revival.jobs.len() == before {
                break;
            }
            self.to_revive.pop_front();
        }
        let on_disk =
            self.arrivals.queue.iter().take(MOST_REVIVED).filter(|id| self.messages.get(**id).ticket.is_none());
        let is_replay_blocked = on_disk.into_iter().any(|id| fetch(self, &mut revival.messages, *id).is_none());
        self.room.is_revival_blocked |=
            is_replay_blocked || (!self.to_revive.is_empty() && revival.jobs.len() < MOST_REVIVED);
        self.room.has_more_to_revive |= self.room.is_revival_blocked;
        (!revival.messages.is_empty()).then_some(revival)
    }

    /// Takes the messages of a revival, and its jobs, as far as they are still wanted.
    pub fn end_revival(&mut self, revival: Revival, tickets: Vec<Arc<Ticket>>, jobs: Vec<Arc<Job>>) {
        for (transfer, ticket) in revival.messages.iter().zip(tickets) {
            if self.messages.find(transfer.id, transfer.serial).is_some() {
                self.messages.restore(transfer.id, ticket);
            }
        }
        // Messages that are read back for a reload stay until their jobs are made.
        let in_memory =
            self.arrivals.queue.iter().take(MOST_REVIVED).take_while(|id| self.messages.get(**id).ticket.is_some());
        in_memory.copied().collect::<Vec<_>>().into_iter().for_each(|message| self.pin_for_admission(message));
        if !self.is_current(&revival.route) {
            return;
        }
        for ((id, index, part), job) in revival.jobs.into_iter().zip(jobs) {
            let Transfer { id: message, serial, .. } = revival.messages[index];
            let is_same = |slot: &super::Slot| slot.message == message && slot.part == part && slot.loaded.is_none();
            if self.jobs.get(id as usize).is_some_and(is_same) && self.messages.find(message, serial).is_some() {
                self.load(id, job, true);
                self.requeue(id);
            }
        }
    }
}
