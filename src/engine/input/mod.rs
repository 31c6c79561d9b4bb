//! An input's life: open it, take its messages in, drain it, close it.

mod inbox;
mod intake;
mod ledger;
mod pump;
mod ticket;

use std::sync::Arc;
use std::time::Duration;

use pipe_api::{Context, Error, Input, Listener, Monitor, Source, Unhandled};
use pipe_spool::Spool;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::inbox::Reception;
pub use self::intake::{Intake, Route};
pub use self::ticket::{Share, Ticket};
use super::environment::Environment;
use super::link::Link;
use crate::plan::{InputPlan, Retry};
use crate::telemetry::table;

/// How often gauges are read, and a stuck lane is looked for.
const TICK: Duration = Duration::from_millis(500);
/// How long callers get to take their refusal after the shutdown timeout.
const LAST_ANSWERS: Duration = Duration::from_millis(250);

/// Drains and closes when dropped.
pub struct RunningInput {
    intake: Arc<Intake>,
    tried_to_open: CancellationToken,
    closed: CancellationToken,
    _running: DropGuard,
}

struct Supervisor {
    intake: Arc<Intake>,
    context: Context,
    link: Arc<Link>,
    spool: Option<Arc<Spool>>,
    /// The input of the same name that this one replaces.
    previous: Option<RunningInput>,
    /// Dropped after the first attempt.
    first_attempt: Option<DropGuard>,
    at_start: bool,
}

enum Opened {
    Reader(Box<dyn Input>),
    Listener(Box<dyn Listener>, Arc<Reception>),
}

pub fn context(plan: &InputPlan, environment: &Environment) -> (Context, Arc<Link>) {
    let link = Link::new("input", &plan.name, plan.provider, &environment.telemetry);
    (Context { window: plan.window, ordered: plan.ordered, ..environment.context(&link) }, link)
}

impl RunningInput {
    /// At the start a permanent error fails the run; after a reload it is retried.
    pub fn start(
        plan: InputPlan,
        route: Route,
        spool: Option<Arc<Spool>>,
        previous: Option<Self>,
        environment: &Arc<Environment>,
        at_start: bool,
    ) -> Self {
        let (context, link) = context(&plan, environment);
        link.set_awaited(previous.is_none());
        let intake = Arc::new(Intake::new(plan, route, environment.clone()));
        let (tried_to_open, closed) = (CancellationToken::new(), CancellationToken::new());
        let first_attempt = Some(tried_to_open.clone().drop_guard());
        let supervisor = Supervisor { intake: intake.clone(), context, link, spool, previous, first_attempt, at_start };
        let is_open = closed.clone().drop_guard();
        let (environment, link) = (environment.clone(), supervisor.link.clone());
        environment.inputs.clone().spawn(async move {
            let panicked = |_| Err(Error::permanent("it stopped with an internal error; please report this"));
            if let Err(error) = tokio::spawn(supervisor.run()).await.unwrap_or_else(panicked) {
                environment.abort(&link, &error);
            }
            drop(is_open);
        });
        Self { _running: intake.draining.clone().drop_guard(), intake, tried_to_open, closed }
    }

    pub fn plan(&self) -> &InputPlan {
        &self.intake.plan
    }

    pub fn reroute(&self, route: Route) {
        self.intake.route.store(Arc::new(route));
    }

    pub async fn tried_to_listen(&self) {
        if self.intake.listens() {
            self.tried_to_open.cancelled().await;
        }
    }

    async fn stop(self) {
        let closed = self.closed.clone();
        drop(self);
        closed.cancelled().await;
    }
}

impl Supervisor {
    async fn run(mut self) -> Result<(), Error> {
        let intake = self.intake.clone();
        if !intake.listens() {
            self.stop_previous().await;
        }
        let opened = intake.draining.run_until_cancelled(self.open()).await;
        match opened.transpose()? {
            None => {
                self.stop_previous().await;
                Ok(())
            }
            Some(Opened::Reader(input)) => pump::run(&*input, &intake, &self.link, self.at_start).await,
            Some(Opened::Listener(listener, reception)) => {
                tokio::join!(listen(&*listener, &reception, &intake), self.read_spool()).1
            }
        }
    }

    async fn stop_previous(&mut self) {
        if let Some(previous) = self.previous.take() {
            previous.stop().await;
        }
    }

    async fn open(&mut self) -> Result<Opened, Error> {
        let mut failures = 0;
        loop {
            let opened = self.open_once().await;
            self.first_attempt = None;
            let Err(error) = opened else {
                self.link.connected();
                self.link.set_awaited(false);
                self.link.counter(table::SUBSCRIPTION_CREATED).increment();
                tracing::info!("{} is open", self.link);
                return opened;
            };
            self.link.counter(table::SUBSCRIPTION_FAILED).increment();
            if self.at_start && !error.is_transient() {
                return Err(error);
            }
            self.link.disconnected(&error.to_string());
            failures += 1;
            sleep(Retry::RECONNECT.jittered_wait(failures)).await;
        }
    }

    async fn open_once(&self) -> Result<Opened, Error> {
        match self.intake.plan.spec.open(&self.context).await? {
            Source::Reader(input) => Ok(Opened::Reader(input)),
            Source::Listener(listener) => {
                let reception = Arc::new(Reception::new(self.intake.clone(), self.spool.clone()));
                listener.serve(reception.clone()).await?;
                Ok(Opened::Listener(listener, reception))
            }
        }
    }

    /// A spool has one reader at a time.
    async fn read_spool(&mut self) -> Result<(), Error> {
        self.stop_previous().await;
        let (Some(spool), Some(max_bytes)) = (&self.spool, self.intake.plan.spool) else { return Ok(()) };
        spool.set_max_bytes(max_bytes);
        pump::run(&*spool.reader(), &self.intake, &self.link, self.at_start).await
    }
}

async fn listen(listener: &dyn Listener, reception: &Reception, intake: &Intake) {
    while timeout(TICK, intake.draining.cancelled()).await.is_err() {
        reception.update_gauges();
    }
    let mut closed = std::pin::pin!(async {
        listener.close().await;
        // The deliveries of callers that have hung up go on.
        while !reception.is_idle() {
            sleep(Duration::from_millis(10)).await;
        }
    });
    if timeout(intake.environment.shutdown_timeout, &mut closed).await.is_err() {
        intake.halt();
        let _ = timeout(LAST_ANSWERS, closed).await;
    }
    reception.update_gauges();
}

impl Intake {
    fn listens(&self) -> bool {
        self.plan.traits.unhandled == Unhandled::Answer
    }
}
