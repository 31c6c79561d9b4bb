//! One route at work: messages are fed to its source and collected from its destination.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::maybe_done;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::leg::Leg;
use crate::message::{Body, Call, Message, Received, Sent, tenant_of};
use crate::places::{Destination, Source};
use crate::routes::{Feature, Kind, Route};
use crate::schedule::Schedule;
use crate::services::{LAST_TENANT_BACK, Services};
use crate::trace::Trace;

/// Feeding waits while a route is this far behind, so a slow machine gets fewer messages, not an endless backlog.
const LONGEST_BACKLOG: Duration = Duration::from_secs(40);
const RESEND_PAUSE: Duration = Duration::from_millis(250);

pub struct Flow {
    pub route: Route,
    pub source: Box<dyn Source>,
    pub destination: End,
    pub history: RefCell<History>,
}

pub enum End {
    Plain(Box<dyn Destination>),
    Services(Arc<Services>),
}

/// A message's number, and a leg that wants it.
type Delivery = (usize, Leg);

#[derive(Default)]
pub struct History {
    pub sent: Vec<Sent>,
    pub received: Vec<Received>,
    pub calls: Vec<Call>,
    /// What last went wrong in the run's own clients, which helps to explain a stall.
    pub last_error: Option<String>,
    rounds: usize,
    missing: BTreeSet<Delivery>,
    arrived: usize,
}

/// How a route drained.
pub struct Ending {
    /// The last message, sent after the last fault, did not arrive.
    pub has_stalled: bool,
    /// What came for healthy tenants only once the last tenant was back.
    pub blocked: Vec<Delivery>,
}

impl Flow {
    pub fn trace(&self) -> Option<&Arc<Trace>> {
        match &self.destination {
            End::Plain(_) => None,
            End::Services(services) => Some(&services.trace),
        }
    }

    pub async fn torment(&self, schedule: &Schedule) -> Result<()> {
        let names = ["source", "destination"].map(|end| format!("{} {end}", self.route));
        let source =
            schedule.torment(&names[0], 70, self.source.faults(), async |strike| self.source.suffer(strike).await);
        let destination = async {
            match &self.destination {
                End::Plain(end) => {
                    schedule.torment(&names[1], 45, end.faults(), async |strike| end.suffer(strike).await).await
                }
                End::Services(services) => services.torment(schedule).await,
            }
        };
        tokio::try_join!(source, destination).map(drop)
    }

    /// Sends rounds of one message for each key. The source confirms a round before it gets the next,
    /// so it has each key in order however often a round is sent.
    pub async fn feed(&self, schedule: &Schedule) {
        let mut rng = schedule.rng(&self.route.to_string());
        let mut next = Instant::now();
        while Instant::now() < schedule.end {
            if self.backlog() < LONGEST_BACKLOG {
                self.send_round(&mut rng).await;
            }
            next += self.route.beat();
            sleep_until(next).await;
        }
    }

    pub async fn send_round(&self, rng: &mut Rng) {
        let round = Vec::from_iter((0..self.route.keys).map(|key| self.next_message(key, rng)));
        self.history.borrow_mut().rounds += 1;
        let copies = if self.route.dedupe.is_some() && rng.u8(..5) == 0 { 2 } else { 1 };
        for _ in 0..copies {
            while let Err(error) = self.source.send(&round).await {
                self.history.borrow_mut().last_error = Some(format!("sending: {error:#}"));
                sleep(RESEND_PAUSE).await;
            }
        }
    }

    fn next_message(&self, key: usize, rng: &mut Rng) -> Message {
        match self.route.has(Feature::Split) {
            true => Message::holding(&Vec::from_iter((0..rng.u8(1..=3)).map(|_| self.next_body(key, rng)))),
            false => Message::of(&self.next_body(key, rng)),
        }
    }

    fn next_body(&self, key: usize, rng: &mut Rng) -> Body {
        let mut history = self.history.borrow_mut();
        let body = Body::new(history.sent.len(), key, self.route.to == Kind::Services, rng);
        let sent = Sent { is_bad: body.flaw().is_some(), ..Sent::of(key, &body.bytes()) };
        history.missing.extend(self.route.legs().iter().filter(|leg| leg.wants(&sent)).map(|&leg| (body.n, leg)));
        history.sent.push(sent);
        if let Some(trace) = self.trace() {
            let quality = body.flaw().unwrap_or("is good");
            trace.note(format_args!("sent #{} of {} and tenant {}, which {quality}", body.n, body.key, body.tenant));
        }
        body
    }

    pub async fn collect<Never>(&self) -> Never {
        loop {
            sleep(self.route.beat() * 2).await;
            let news = match &self.destination {
                End::Plain(end) => end
                    .receive()
                    .await
                    .map(|bodies| (bodies.iter().map(|body| Received::of(body)).collect(), Vec::new())),
                End::Services(services) => Ok(services.receive()),
            };
            let mut history = self.history.borrow_mut();
            match news {
                Ok((copies, calls)) => history.record(copies, calls),
                Err(error) => history.last_error = Some(format!("receiving: {error:#}")),
            }
        }
    }

    /// Waits for `feeding` to end and for all to arrive. The healthy tenants come first, with the other still down,
    /// which shows that they do not wait for it however slow the machine is.
    pub async fn drain(&self, feeding: impl Future<Output = ()>, patience: Duration) -> Ending {
        let (mut feeding, mut blocked) = (pin!(maybe_done(feeding)), Vec::new());
        if let End::Services(services) = &self.destination
            && self.route.has_tenants()
        {
            let served = self.wait_for(&mut feeding, || self.history.borrow().missing_of_healthy().next().is_none());
            // A fixed limit, since a gateway that waits for the tenant may still let a trickle through.
            _ = timeout(patience, served).await;
            blocked.extend(self.history.borrow().missing_of_healthy());
            services.end_outage();
        }
        tokio::select! {
            () = self.wait_for(feeding, || self.missing() == 0) => {}
            () = self.fall_quiet(patience) => {}
        }
        let history = self.history.borrow();
        blocked.retain(|delivery| !history.missing.contains(delivery));
        Ending {
            has_stalled: history.missing.last().is_some_and(|(number, _)| number + 1 == history.sent.len()),
            blocked,
        }
    }

    async fn wait_for(&self, feeding: impl Future<Output = ()>, is_done: impl Fn() -> bool) {
        feeding.await;
        while !is_done() {
            sleep(RESEND_PAUSE).await;
        }
    }

    /// Returns when nothing new has arrived for `patience`.
    async fn fall_quiet(&self, patience: Duration) {
        let mut before = None;
        while before.replace(self.arrived()) != Some(self.arrived()) {
            let deadline = Instant::now() + patience;
            while before == Some(self.arrived()) && Instant::now() < deadline {
                sleep(RESEND_PAUSE).await;
            }
        }
    }

    pub fn arrived(&self) -> usize {
        self.history.borrow().arrived
    }

    /// How long it took to feed what is missing.
    pub fn backlog(&self) -> Duration {
        let share = self.missing() as f64 / (self.missing() + self.arrived()).max(1) as f64;
        self.route.beat().mul_f64(share * self.history.borrow().rounds as f64)
    }

    pub fn missing(&self) -> usize {
        self.history.borrow().missing.len()
    }
}

impl History {
    fn record(&mut self, copies: Vec<Received>, calls: Vec<Call>) {
        for (number, leg) in copies.iter().filter_map(|copy| Some((copy.number?, copy.leg))) {
            // A good message in `on_fail` has failed the run already, and what else it is due may never come.
            let is_given_up = leg == Leg::Dead && self.sent.get(number).is_some_and(|sent| !sent.is_bad);
            let legs = if is_given_up { &Leg::ALL[..] } else { &[leg] };
            self.arrived += legs.iter().filter(|&&leg| self.missing.remove(&(number, leg))).count();
        }
        self.received.extend(copies);
        self.calls.extend(calls);
    }

    fn missing_of_healthy(&self) -> impl Iterator<Item = Delivery> {
        self.missing.iter().copied().filter(|&(number, _)| tenant_of(self.sent[number].key) != LAST_TENANT_BACK)
    }
}
