//! Carries out what an input's scheduler decides: it advances the jobs that start, hands their
//! requests to the outputs, and brings the outcomes back. It runs on whichever task has news.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::join_all;
use parking_lot::{Mutex, MutexGuard};
use pipe_api::{Answer, Message, Unhandled};
use smallvec::SmallVec;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::scheduler::{Scheduler, Settled, Started};
use crate::engine::job::{Exit, Job, Need, Notes, Outgoing, Route, Ticket};
use crate::engine::output::{Delivery, Next, Outcome, Output, Policy, Reports, Sender};

/// A plan's outputs, in the plan's order.
pub type Outputs = Arc<[Arc<Output<Token>>]>;

/// A route, joined to the outputs that it sends to.
pub struct Wiring {
    pub route: Arc<Route>,
    pub outputs: Outputs,
    /// The indexes of the outputs that the route uses.
    pub used: Vec<usize>,
}

pub struct Dispatcher {
    pub name: Arc<str>,
    scheduler: Mutex<Scheduler>,
    pub wiring: ArcSwap<Wiring>,
    next_serial: AtomicU64,
    has_callers: bool,
    /// Each wakes one of the input's loops.
    pub to_admit: Notify,
    pub to_keep: Notify,
    pub to_settle: Notify,
    pub to_read: Notify,
}

/// Names one request of one job to an output.
#[derive(Clone)]
pub struct Token {
    dispatcher: Arc<Dispatcher>,
    job: Arc<Job>,
    index: usize,
}

/// What the scheduler has yet to hear of a job.
enum News {
    Exit(Exit),
    Sleep(Duration),
    Grown,
}

/// What is left to do. Work is gathered here so that each lock is taken once for many jobs.
struct Agenda {
    now: Instant,
    news: SmallVec<[(Arc<Job>, News); 1]>,
    /// Each with the index of its output.
    outbox: SmallVec<[(usize, Delivery<Token>); 1]>,
    store_calls: Vec<Arc<Job>>,
}

impl Wiring {
    pub fn new(route: Arc<Route>, outputs: &Outputs) -> Arc<Self> {
        let mut used: Vec<usize> =
            route.pipes.iter().flat_map(|pipe| &pipe.targets).map(|target| target.index).collect();
        used.sort_unstable();
        used.dedup();
        Arc::new(Self { route, outputs: outputs.clone(), used })
    }

    /// Takes the route's requests back from its outputs. See [`Output::withdraw`] for `keep`.
    pub fn withdraw(&self, keep: Option<usize>) {
        let mut reports = Reports::new();
        for &index in &self.used {
            self.outputs[index].withdraw(|token| Arc::ptr_eq(&token.job.route, &self.route), keep, &mut reports);
        }
        Token::report(reports, &mut Next::Busy);
    }
}

impl Dispatcher {
    pub fn new(wiring: Arc<Wiring>) -> Arc<Self> {
        Arc::new(Self {
            name: wiring.route.input.name.as_str().into(),
            scheduler: Mutex::new(Scheduler::new(wiring.route.clone(), Instant::now())),
            has_callers: wiring.route.input.unhandled == Unhandled::Answer,
            wiring: ArcSwap::new(wiring),
            next_serial: 0.into(),
            to_admit: Notify::new(),
            to_keep: Notify::new(),
            to_settle: Notify::new(),
            to_read: Notify::new(),
        })
    }

    pub fn ticket(&self, message: Message, now: Instant) -> Arc<Ticket> {
        Ticket::new(message, &self.name, self.next_serial.fetch_add(1, Relaxed), now, Notes::default())
    }

    pub fn has_read_any(&self) -> bool {
        self.next_serial.load(Relaxed) > 0
    }

    /// For what lets no job start. Anything else goes through [`Self::change`].
    pub fn scheduler(&self) -> MutexGuard<'_, Scheduler> {
        self.scheduler.lock()
    }

    /// Changes the scheduler, and does all that follows from it.
    pub fn change<T>(self: &Arc<Self>, next: &mut Next<Token>, change: impl FnOnce(&mut Scheduler) -> T) -> T {
        let mut agenda = Agenda::new();
        let mut scheduler = self.scheduler.lock();
        let changed = change(&mut scheduler);
        self.follow(scheduler, &mut agenda);
        self.work(agenda, next);
        changed
    }

    pub fn reroute(self: &Arc<Self>, wiring: Arc<Wiring>) {
        let old = self.change(&mut Next::Busy, |scheduler| {
            scheduler.reroute(wiring.route.clone(), Instant::now());
            self.wiring.swap(wiring)
        });
        old.withdraw(None);
        self.to_admit.notify_one();
    }

    /// Refuses every message that is left, and returns how many those were.
    pub fn close(self: &Arc<Self>) -> usize {
        let left = self.change(&mut Next::Busy, |scheduler| scheduler.close(Instant::now()));
        self.wiring.load().withdraw(None);
        left
    }

    /// Takes what the scheduler has decided, and lets go of it.
    fn follow(self: &Arc<Self>, mut scheduler: MutexGuard<'_, Scheduler>, agenda: &mut Agenda) {
        let started = scheduler.take_started(agenda.now);
        let mut answered = SmallVec::<[Settled; 1]>::new();
        if self.has_callers {
            answered.extend(scheduler.take_settled());
            answered.iter().for_each(|settled| scheduler.free(settled.room));
        }
        let (has_settled, needs_keeper) = (scheduler.has_settled(), scheduler.take_needs_keeper());
        let (may_admit, may_read) = (scheduler.take_may_admit(), !self.has_callers && scheduler.take_may_read());
        drop(scheduler);
        for (wakes, notify) in [
            (has_settled, &self.to_settle),
            (needs_keeper, &self.to_keep),
            (may_admit, &self.to_admit),
            (may_read, &self.to_read),
        ] {
            if wakes {
                notify.notify_one();
            }
        }
        for outcome in answered.into_iter().filter_map(|settled| settled.outcome) {
            if let Some(caller) = outcome.caller {
                drop(caller.reservation);
                let _ = caller.answer.send(outcome.answer.unwrap_or(Answer::Done(None)));
            }
        }
        agenda.outbox.reserve(started.len());
        let mut started = started.into_iter().peekable();
        while let Some(first) = started.next() {
            let is_shared = first.job.has_shared_store();
            let batch = std::iter::once(first).chain(std::iter::from_fn(|| started.next_if(|next| next.follows)));
            if is_shared {
                tokio::spawn(self.clone().claim_and_start(batch.collect()));
            } else {
                self.start(batch, agenda);
            }
        }
    }

    /// A shared store is asked about all of a batch's keys at once.
    #[expect(clippy::manual_async_fn, reason = "it spawns itself, so the compiler must be told that it is `Send`")]
    fn claim_and_start(self: Arc<Self>, batch: Vec<Started>) -> impl Future<Output = ()> + Send {
        async move {
            join_all(batch.iter().map(|started| started.job.call_store())).await;
            let (mut agenda, mut next) = (Agenda::new(), Next::Free);
            self.start(batch.into_iter(), &mut agenda);
            self.work(agenda, &mut next);
            if let Next::Call(call) = next {
                call.run().await;
            }
        }
    }

    /// Starts consecutive jobs of one key. Those behind one that cannot go at once stand in line again.
    fn start(self: &Arc<Self>, batch: impl Iterator<Item = Started>, agenda: &mut Agenda) {
        let (first_sent, mut is_cut) = (agenda.outbox.len(), false);
        let (mut claimed, mut counted) = (HashSet::new(), first_sent);
        for Started { job, follows, is_alone } in batch {
            if is_cut {
                job.step_back();
                agenda.news.push((job, News::Exit(Exit::Unsent)));
                continue;
            }
            let follows_sent = follows && agenda.outbox.len() > first_sent;
            match self.advance(&job, None, (follows_sent, is_alone), agenda) {
                // A copy of a job ahead in this batch is found out when its own turn comes, and stops nobody.
                Need::Sleep(_) if follows => {
                    claimed.extend(agenda.outbox[counted..].iter().map(|(_, sent)| sent.sender.job.dedupe_key()));
                    (is_cut, counted) = (!claimed.contains(&job.dedupe_key()), agenda.outbox.len());
                    agenda.news.push((job, News::Exit(Exit::Unsent)));
                }
                need => {
                    is_cut = !matches!(need, Need::Outcome | Need::Store | Need::Exit(Exit::Finished(_)));
                    agenda.note(job, need);
                }
            }
        }
    }

    fn advance(
        self: &Arc<Self>,
        job: &Arc<Job>,
        outcome: Option<(usize, Outcome)>,
        (follows, is_last): (bool, bool),
        agenda: &mut Agenda,
    ) -> Need {
        job.advance(outcome, agenda.now, |Outgoing { index, output, request, destination, attempts }| {
            let sender = Token { dispatcher: self.clone(), job: job.clone(), index };
            agenda.outbox.push((output, Delivery { sender, request, destination, attempts, follows, is_last }));
        })
    }

    fn take(self: &Arc<Self>, token: Token, outcome: Outcome, agenda: &mut Agenda) {
        let need = self.advance(&token.job, Some((token.index, outcome)), (false, false), agenda);
        agenda.note(token.job, need);
    }

    fn work(self: &Arc<Self>, mut agenda: Agenda, next: &mut Next<Token>) {
        loop {
            if !agenda.news.is_empty() {
                let (now, mut scheduler) = (agenda.now, self.scheduler.lock());
                let mut done = SmallVec::<[Arc<Job>; 1]>::with_capacity(agenda.news.len());
                for (job, news) in agenda.news.drain(..) {
                    match news {
                        News::Exit(exit) => scheduler.exit(&job, exit, now),
                        News::Sleep(duration) => scheduler.sleep(&job, now + duration),
                        News::Grown => scheduler.weigh(&job),
                    }
                    // Freed after the lock.
                    done.push(job);
                }
                self.follow(scheduler, &mut agenda);
            } else if !agenda.outbox.is_empty() {
                self.submit(&mut agenda, next);
            } else {
                break;
            }
        }
        if !agenda.store_calls.is_empty() {
            tokio::spawn(self.clone().call_store(agenda.store_calls));
        }
    }

    #[expect(clippy::manual_async_fn, reason = "it spawns itself, so the compiler must be told that it is `Send`")]
    fn call_store(self: Arc<Self>, jobs: Vec<Arc<Job>>) -> impl Future<Output = ()> + Send {
        async move {
            join_all(jobs.iter().map(|job| job.call_store())).await;
            let mut agenda = Agenda::new();
            for job in jobs {
                let need = self.advance(&job, None, (false, false), &mut agenda);
                agenda.note(job, need);
            }
            self.work(agenda, &mut Next::Busy);
        }
    }

    fn submit(self: &Arc<Self>, agenda: &mut Agenda, next: &mut Next<Token>) {
        let (wiring, mut reports) = (self.wiring.load(), Reports::new());
        let is_current = |delivery: &Delivery<Token>| Arc::ptr_eq(&delivery.sender.job.route, &wiring.route);
        if !agenda.outbox.is_sorted_by_key(|(output, _)| *output) {
            agenda.outbox.sort_by_key(|(output, _)| *output);
        }
        let mut outbox = agenda.outbox.drain(..).peekable();
        while let Some((output, first)) = outbox.next() {
            if !is_current(&first) {
                reports.push((first.sender.clone(), first.withdrawn(None)));
                continue;
            }
            let rest =
                std::iter::from_fn(|| outbox.next_if(|(other, delivery)| *other == output && is_current(delivery)));
            wiring.outputs[output].submit(
                std::iter::once(first).chain(rest.map(|(_, delivery)| delivery)),
                &mut reports,
                next,
            );
        }
        drop(outbox);
        // A reload may have taken the route's requests back just before these were handed in.
        if wiring.route.is_retired() {
            for &index in &wiring.used {
                wiring.outputs[index].withdraw(
                    |token| Arc::ptr_eq(&token.job.route, &wiring.route),
                    None,
                    &mut reports,
                );
            }
        }
        let mut others = Reports::new();
        for (token, outcome) in reports {
            match Arc::ptr_eq(&token.dispatcher, self) {
                true => self.take(token, outcome, agenda),
                false => others.push((token, outcome)),
            }
        }
        Token::report(others, &mut Next::Busy);
    }
}

impl Agenda {
    fn new() -> Self {
        Self { now: Instant::now(), news: SmallVec::new(), outbox: SmallVec::new(), store_calls: Vec::new() }
    }

    fn note(&mut self, job: Arc<Job>, need: Need) {
        if !matches!(need, Need::Exit(_)) && job.may_grow() {
            self.news.push((job.clone(), News::Grown));
        }
        match need {
            Need::Outcome => {}
            Need::Store => self.store_calls.push(job),
            Need::Sleep(duration) => self.news.push((job, News::Sleep(duration))),
            Need::Exit(exit) => self.news.push((job, News::Exit(exit))),
        }
    }
}

impl Sender for Token {
    fn message(&self) -> u64 {
        let element = self.job.part.element().map_or(0, u64::from);
        (self.job.ticket.serial ^ (element << 40))
            .wrapping_add((Arc::as_ptr(&self.dispatcher).addr() as u64).rotate_left(20))
    }

    fn is_wanted(&self) -> bool {
        self.job.is_wanted()
    }

    fn policy(&self) -> Policy {
        self.job.policy(self.index)
    }

    fn waiting_since(&self, trouble_since: Instant) -> Instant {
        self.job.ticket.begin_waiting(trouble_since)
    }

    fn report(reports: Reports<Self>, next: &mut Next<Self>) {
        let mut reports = reports.into_iter().peekable();
        while let Some((token, _)) = reports.peek() {
            let (dispatcher, mut agenda) = (token.dispatcher.clone(), Agenda::new());
            agenda.news.reserve(reports.len());
            while let Some((token, outcome)) = reports.next_if(|(token, _)| Arc::ptr_eq(&token.dispatcher, &dispatcher))
            {
                dispatcher.take(token, outcome, &mut agenda);
            }
            dispatcher.work(agenda, next);
        }
    }
}
