//! Keeps time for a scheduler, and moves its waiting messages out of the way and back.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use parking_lot::Mutex;
use pipe_api::{Error, Input, Lane, Monitor, Receipt, Room, Unhandled};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::dispatcher::{Dispatcher, Wiring};
use super::overflow::Overflow;
use super::scheduler::Survey;
use crate::engine::connection::Connection;
use crate::engine::environment::Environment;
use crate::engine::job::{Job, Ticket};
use crate::engine::output::{Next, Prospect};
use crate::plan::{Backoff, InputPlan};
use crate::telemetry::logs::UNTHROTTLED;
use crate::telemetry::metrics::Gauge;
use crate::telemetry::status::{LISTED, Readiness, Reporter, Trouble};
use crate::telemetry::table;

/// How often waiting messages are looked after; and how often the gauges are set, where none can wait.
const TICK: Duration = Duration::from_millis(100);
pub const SLOW_TICK: Duration = Duration::from_millis(500);
/// While the only destination keeps failing, this fraction of the window is read ahead each second.
const TRICKLE_DIVISOR: usize = 64;
/// How long the disk is left alone after a failed write.
const DISK_REST: Duration = Duration::from_secs(1);
const TRIM_EVERY: usize = 1 << 15;

pub struct Keeper<'a> {
    dispatcher: &'a Arc<Dispatcher>,
    /// `None` where callers bring the messages.
    input: Option<&'a dyn Input>,
    plan: InputPlan,
    environment: &'a Environment,
    connection: &'a Connection,
    draining: &'a CancellationToken,
    overflow: Overflow,
    disk_error: Option<(Instant, Error)>,
    /// The fewest parked jobs since free memory was last given back to the system.
    parked_at_trim: usize,
    paused: Vec<Lane>,
    /// Its turn to retry a held message.
    held_turn: Option<Instant>,
    next_trickle: Instant,
    next_slow_tick: Instant,
    /// The window is full of messages that cannot give way.
    is_clogged: bool,
    report: Arc<Report>,
    gauges: [Gauge; 5],
}

/// What `/ready` says of the input's messages.
struct Report {
    dispatcher: Arc<Dispatcher>,
    /// How many jobs wait, and why reading is held up.
    survey: Mutex<(usize, Option<String>)>,
}

impl<'a> Keeper<'a> {
    pub fn new(
        dispatcher: &'a Arc<Dispatcher>,
        input: Option<&'a dyn Input>,
        environment: &'a Environment,
        connection: &'a Connection,
        draining: &'a CancellationToken,
    ) -> Self {
        let (plan, now) = (dispatcher.wiring.load().route.input.clone(), Instant::now());
        let report = Arc::new(Report { dispatcher: dispatcher.clone(), survey: Mutex::default() });
        environment.telemetry.status.follow(&report);
        let gauges = [table::IN_FLIGHT, table::IN_FLIGHT_BYTES, table::WAITING, table::WAITING_BYTES, table::FULL];
        Self {
            overflow: Overflow::new(environment.host.scratch_dir(), plan.max_waiting_bytes),
            gauges: gauges.map(|metric| environment.telemetry.metrics.series(metric, [&plan.name])),
            dispatcher,
            input,
            plan,
            environment,
            connection,
            draining,
            disk_error: None,
            parked_at_trim: 0,
            paused: Vec::new(),
            held_turn: None,
            next_trickle: now,
            next_slow_tick: now,
            is_clogged: false,
            report,
        }
    }

    /// Returns only when a waiting message cannot be read back.
    pub async fn run(mut self) -> Error {
        let mut next_tick = Instant::now();
        loop {
            let now = Instant::now();
            self.dispatcher.change(&mut Next::Busy, |scheduler| scheduler.ring_timers(now));
            let is_tick = now >= next_tick;
            if let Some(input) = self.input.filter(|_| self.plan.can_wait) {
                if is_tick || self.dispatcher.scheduler().is_survey_due() {
                    self.make_room(input, now).await;
                }
                self.retry_held(now);
                if let Err(error) = self.revive(input).await {
                    return error;
                }
            }
            if is_tick {
                self.tick(now).await;
                let is_busy = self.plan.can_wait && !self.dispatcher.scheduler().is_empty();
                next_tick = now + if is_busy { TICK } else { SLOW_TICK };
            }
            let wakes_at = self
                .dispatcher
                .scheduler()
                .next_timer()
                .into_iter()
                .chain(self.held_turn)
                .fold(next_tick, Instant::min);
            let _ = timeout_at(wakes_at, self.dispatcher.to_keep.notified()).await;
        }
    }

    async fn tick(&mut self, now: Instant) {
        let (freed, unwanted) = {
            let mut scheduler = self.dispatcher.scheduler();
            (scheduler.take_freed(), scheduler.take_unwanted())
        };
        if unwanted > 0 {
            let input = &self.plan.name;
            tracing::warn!(target: UNTHROTTLED, %input, "the reload has ended {unwanted} unfinished messages, because no pipe wants them any more");
        }
        if !freed.is_empty() {
            let on_disk = self.overflow.free(freed).await;
            self.dispatcher.scheduler().set_on_disk(on_disk);
        }
        if now >= self.next_slow_tick && self.plan.can_wait {
            self.next_slow_tick = now + SLOW_TICK;
            self.dispatcher.change(&mut Next::Busy, |scheduler| scheduler.drop_revoked());
        }
        let scheduler = self.dispatcher.scheduler();
        let (waiting, is_full) = {
            let survey = self.report.survey.lock();
            (survey.0, survey.1.is_some())
        };
        let Room { count, bytes } = scheduler.in_memory();
        for (gauge, level) in self.gauges.iter().zip([count, bytes, waiting, scheduler.waiting_bytes(), is_full.into()])
        {
            gauge.set(level as u64);
        }
    }

    fn retry_held(&mut self, now: Instant) {
        let Some(destination) = self.dispatcher.scheduler().held_due(now) else { return self.held_turn = None };
        if *self.held_turn.get_or_insert_with(|| self.environment.next_held_turn(now)) <= now {
            self.held_turn = None;
            self.dispatcher.change(&mut Next::Busy, |scheduler| scheduler.retry_held(destination));
        }
    }

    fn survey(&self, wiring: &Wiring, now: Instant) -> Survey {
        let (troubled, is_calm) = troubled(wiring, now);
        let mut scheduler = self.dispatcher.scheduler();
        let survey = scheduler.survey(is_calm, |output, destination| troubled.contains(&(output, destination)), now);
        self.report.survey.lock().0 = scheduler.waiting(&survey);
        survey
    }

    /// Takes the requests that wait back from their outputs, and parks their jobs and all behind them.
    fn park(&self, wiring: &Wiring, keep: usize, now: Instant) {
        wiring.withdraw(Some(keep));
        let (troubled, _) = troubled(wiring, now);
        self.dispatcher.change(&mut Next::Busy, |scheduler| {
            scheduler.park_stalled(|output, destination| troubled.contains(&(output, destination)), now);
        });
    }

    async fn make_room(&mut self, input: &dyn Input, now: Instant) {
        let wiring = self.dispatcher.wiring.load_full();
        if self.draining.is_cancelled() {
            self.dispatcher.change(&mut Next::Busy, |scheduler| scheduler.drain());
            self.park(&wiring, 0, now);
            return self.dispatcher.change(&mut Next::Busy, |scheduler| scheduler.drain());
        }
        let stalled = self.survey(&wiring, now).stalled;
        let (portion, is_window_full, is_short_of_memory, spare) = {
            let scheduler = self.dispatcher.scheduler();
            let spare = self.plan.max_waiting_bytes.saturating_sub(scheduler.waiting_bytes());
            (scheduler.portion(), scheduler.room().is_empty(), scheduler.is_short_of_memory(), spare)
        };
        let is_in_the_way = is_window_full && portion.less(stalled).is_empty();
        let prospect = if is_in_the_way || (is_short_of_memory && stalled.count > 0) {
            prospect(&wiring, now)
        } else {
            Prospect::None
        };
        // Going back to a queue delays a message and repeats its other pipes, so that needs better evidence than going to disk.
        let may_be_slow = || wiring.used.iter().any(|index| wiring.outputs[*index].may_be_slow(now));
        let prospect =
            if self.plan.unhandled == Unhandled::HandBack && may_be_slow() { Prospect::None } else { prospect };
        let may_trickle =
            prospect == Prospect::Slight && self.plan.unhandled == Unhandled::Hold && now >= self.next_trickle;
        let most = match prospect {
            Prospect::Good | Prospect::Fair => usize::MAX,
            Prospect::Slight if may_trickle => (portion.count * 8 / TRICKLE_DIVISOR).max(1),
            Prospect::Slight | Prospect::None => 0,
        };
        if may_trickle {
            self.next_trickle = now + Duration::from_secs(1);
        }
        // Past the bound only the window's own jobs are parked, which shows whose lanes must pause.
        if most > 0 && (spare > 0 || is_in_the_way) {
            self.park(&wiring, portion.count, now);
        }
        let most = if is_in_the_way { most } else { 0 };
        if self.plan.unhandled == Unhandled::Hold {
            self.store(input, Room { count: most, bytes: spare }, now).await;
        } else if most > 0 {
            self.dispatcher
                .change(&mut Next::Busy, |scheduler| scheduler.give_way(|receipt| may_go_back(receipt, prospect)));
        }
        self.review(input, most > 0, now);
    }

    async fn store(&mut self, input: &dyn Input, mut room: Room, now: Instant) {
        self.disk_error.take_if(|(at, _)| now - *at > DISK_REST && room.count > 0);
        if self.disk_error.is_some() {
            room = Room::default();
        }
        let (records, transfers) = {
            let mut scheduler = self.dispatcher.scheduler();
            (scheduler.take_records(), scheduler.begin_storing(room))
        };
        if !records.is_empty() {
            input.record(&records);
        }
        if !transfers.is_empty() {
            let written = self.overflow.write(transfers).await;
            self.disk_error = written.error.map(|error| (now, error)).or(self.disk_error.take());
            let mut scheduler = self.dispatcher.scheduler();
            scheduler.end_storing(written.copies.into_iter());
            scheduler.set_on_disk(written.on_disk);
            let parked = scheduler.parked();
            drop(scheduler);
            self.trim(parked);
        }
    }

    /// The tables of a growing backlog leave their old copies behind, which the allocator would keep for a while.
    fn trim(&mut self, parked: usize) {
        self.parked_at_trim = self.parked_at_trim.min(parked);
        if parked - self.parked_at_trim >= TRIM_EVERY {
            self.parked_at_trim = parked;
            mimalloc::collect(true);
        }
    }

    /// Pauses the lanes that there is no use or no room for, and reports a lack of room.
    fn review(&mut self, input: &dyn Input, has_tried: bool, now: Instant) {
        let mut scheduler = self.dispatcher.scheduler();
        if scheduler.parked() == 0 || self.disk_error.as_ref().is_some_and(|(at, _)| now - *at > DISK_REST * 10) {
            self.disk_error = None;
        }
        // The last tenth is left for the lanes that have no waiting message yet.
        let is_at_bound = scheduler.waiting_bytes() >= self.plan.max_waiting_bytes / 10 * 9;
        let lanes = scheduler.lanes_to_pause(is_at_bound || self.disk_error.is_some());
        let is_window_full = scheduler.room().is_empty();
        self.is_clogged = is_window_full && (has_tried || self.is_clogged) && scheduler.is_mostly_idle();
        drop(scheduler);
        let paused = if self.plan.traits.has_lanes {
            "the partitions, shards or files that have such messages are"
        } else {
            "reading is"
        };
        let reason = match &self.disk_error {
            Some((_, error)) => Some(format!("{error}, so {paused} paused; free some disk, or choose another with --data-dir")),
            None if is_at_bound => Some(format!("waiting messages have reached `max_waiting_bytes`, so {paused} paused")),
            None if self.is_clogged => Some(
                "`max_in_flight` is taken up by messages that wait and cannot go back to the broker, so reading is paused".into(),
            ),
            None => None,
        };
        let mut survey = self.report.survey.lock();
        if let Some(reason) = reason.as_ref().filter(|_| survey.1.is_none()) {
            tracing::warn!(input = %self.plan.name, "{reason}");
        }
        survey.1 = reason;
        if lanes != self.paused {
            input.pause(&lanes);
            self.paused = lanes;
        }
        self.dispatcher.to_read.notify_one();
    }

    /// Brings back the parked jobs whose turn has come, and the messages that a reload sends through again.
    async fn revive(&mut self, input: &dyn Input) -> Result<(), Error> {
        let (wiring, now) = (self.dispatcher.wiring.load_full(), Instant::now());
        self.dispatcher.change(&mut Next::Busy, |scheduler| {
            if scheduler.is_current(&wiring.route) {
                scheduler.release_waiting(|(output, destination)| wiring.outputs[output].demand(destination, now), now);
            }
        });
        let Some(revival) = self.dispatcher.scheduler().begin_revival() else { return Ok(()) };
        let mut failures = 0;
        let tickets: Vec<Arc<Ticket>> = loop {
            match self.overflow.read(&revival.messages, input, &self.dispatcher.name).await {
                Ok(tickets) => break tickets,
                Err(error) if error.is_transient() => self.connection.disconnected(&error.to_string()),
                Err(error) => return Err(error),
            }
            failures += 1;
            sleep(Backoff::RECONNECT.jittered(failures)).await;
        };
        if failures > 0 {
            self.connection.connected();
        }
        let jobs = revival.jobs.iter().map(|&(_, message, part)| Job::revive(&revival.route, &tickets[message], part));
        let jobs = jobs.collect();
        self.dispatcher.change(&mut Next::Busy, |scheduler| scheduler.end_revival(revival, tickets, jobs));
        self.dispatcher.to_admit.notify_one();
        self.dispatcher.to_keep.notify_one();
        tokio::task::yield_now().await;
        Ok(())
    }
}

impl Drop for Keeper<'_> {
    fn drop(&mut self) {
        self.gauges.iter().for_each(|gauge| gauge.set(0));
    }
}

/// The destinations in trouble, each with its output; and whether no output has even a retry waiting.
fn troubled(wiring: &Wiring, now: Instant) -> (HashSet<(usize, u64)>, bool) {
    let (mut troubled, mut is_calm) = (HashSet::default(), true);
    for &index in &wiring.used {
        is_calm &= wiring.outputs[index].troubled(now, |destination| _ = troubled.insert((index, destination)));
    }
    (troubled, is_calm)
}

/// Whether a message that has not been read yet could get through any pipe.
fn prospect(wiring: &Wiring, now: Instant) -> Prospect {
    let outputs: Vec<Prospect> = wiring.used.iter().map(|index| wiring.outputs[*index].prospect(now)).collect();
    let of = |output| wiring.used.binary_search(&output).map_or(Prospect::Good, |index| outputs[index]);
    wiring.route.pipes.iter().map(|pipe| pipe.prospect(of)).max().unwrap_or(Prospect::Good)
}

/// Where a queue counts deliveries, going back must not use the last one, nor any for a mere chance.
fn may_go_back(receipt: &Receipt, prospect: Prospect) -> bool {
    receipt.redrive().is_none_or(|redrive| prospect == Prospect::Good && receipt.deliveries() < redrive.max_deliveries)
}

impl Reporter for Report {
    fn report(&self, readiness: &mut Readiness) {
        let scheduler = self.dispatcher.scheduler();
        readiness.held_count += scheduler.held_count();
        readiness.held.extend(scheduler.held().take(LISTED.saturating_sub(readiness.held.len())));
        let (waiting, full) = self.survey.lock().clone();
        readiness.waiting_count += waiting;
        let name = self.dispatcher.name.to_string();
        readiness.full.extend(full.map(|error| Trouble { role: "input", name, destination: None, error }));
    }
}
