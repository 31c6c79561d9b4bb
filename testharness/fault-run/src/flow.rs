//! One route at work: messages are fed to its source and collected from its destination.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep, sleep_until};

use crate::message::{Message, Received, Sent};
use crate::places::{Destination, Source};
use crate::routes::Route;
use crate::schedule::Schedule;

/// Feeding waits while a route is this far behind, so a slow machine gets fewer messages, not an endless backlog.
const LONGEST_BACKLOG: Duration = Duration::from_secs(40);
const RESEND_PAUSE: Duration = Duration::from_millis(250);

pub struct Flow {
    pub route: Route,
    pub source: Box<dyn Source>,
    pub destination: Box<dyn Destination>,
    pub history: RefCell<History>,
}

#[derive(Default)]
pub struct History {
    pub sent: Vec<Sent>,
    pub received: Vec<Received>,
    /// What last went wrong in the run's own clients, which helps to explain a stall.
    pub last_error: Option<String>,
    arrived: HashSet<usize>,
}

impl Flow {
    pub async fn torment(&self, schedule: &Schedule) -> Result<()> {
        let (source, destination) = (&self.source, &self.destination);
        let names = ["source", "destination"].map(|end| format!("{} {end}", self.route));
        tokio::try_join!(
            schedule.torment(&names[0], 70, source.faults(), async |strike| source.suffer(strike).await),
            schedule.torment(&names[1], 45, destination.faults(), async |strike| destination.suffer(strike).await),
        )
        .map(drop)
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

    pub async fn send_round(&self, rng: &mut fastrand::Rng) {
        let mut round = Vec::new();
        for key in 0..self.route.keys {
            let sent = &mut self.history.borrow_mut().sent;
            round.push(Message::new(sent.len(), key, rng));
            sent.push(Sent::of(key, &round[key].body));
        }
        while let Err(error) = self.source.send(&round).await {
            self.history.borrow_mut().last_error = Some(format!("sending: {error:#}"));
            sleep(RESEND_PAUSE).await;
        }
    }

    pub async fn collect<Never>(&self) -> Never {
        loop {
            sleep(self.route.beat() * 2).await;
            let bodies = self.destination.receive().await;
            let mut history = self.history.borrow_mut();
            match bodies {
                Ok(bodies) => bodies.iter().for_each(|body| history.record(Received::of(body))),
                Err(error) => history.last_error = Some(format!("receiving: {error:#}")),
            }
        }
    }

    /// Returns when `feeding` has ended and all has arrived, or when nothing new has arrived for `patience`.
    /// The route has stalled unless the last message, sent after the last fault, is among the arrivals.
    pub async fn has_stalled(&self, feeding: impl Future<Output = ()>, patience: Duration) -> bool {
        let finished = async {
            feeding.await;
            while self.missing() > 0 {
                sleep(RESEND_PAUSE).await;
            }
        };
        let quiet = async {
            let mut before = None;
            while before.replace(self.arrived()) != Some(self.arrived()) {
                let deadline = Instant::now() + patience;
                while before == Some(self.arrived()) && Instant::now() < deadline {
                    sleep(RESEND_PAUSE).await;
                }
            }
        };
        tokio::select! {
            () = finished => false,
            () = quiet => !self.history.borrow().has_last_message(),
        }
    }

    pub fn arrived(&self) -> usize {
        self.history.borrow().arrived.len()
    }

    /// How long it took to feed what is missing.
    pub fn backlog(&self) -> Duration {
        self.route.beat().mul_f64(self.missing() as f64 / self.route.keys as f64)
    }

    pub fn missing(&self) -> usize {
        self.history.borrow().sent.len() - self.arrived()
    }
}

impl History {
    fn record(&mut self, copy: Received) {
        self.arrived.extend(copy.number.filter(|&number| number < self.sent.len()));
        self.received.push(copy);
    }

    fn has_last_message(&self) -> bool {
        self.sent.len().checked_sub(1).is_some_and(|last| self.arrived.contains(&last))
    }
}
