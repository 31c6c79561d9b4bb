//! An input's life: open it, take its messages in, drain it, close it.
//!
//! Its `scheduler` owns the messages and decides. The rest feed it and carry out what it says: the
//! `reader` or the `callers` bring messages, the `admitter` makes their jobs, the `dispatcher` runs
//! those, and the `keeper` keeps time and moves waiting messages to the `overflow` and back.

mod admitter;
mod callers;
mod dispatcher;
mod keeper;
mod overflow;
mod reader;
mod scheduler;

use std::sync::Arc;
use std::time::Duration;

use pipe_api::{Context, Error, Input, Listener, Monitor, Source, Unhandled};
use pipe_spool::Spool;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::callers::Callers;
pub use self::dispatcher::Outputs;
use self::dispatcher::{Dispatcher, Wiring};
use self::keeper::{Keeper, SLOW_TICK};
use super::connection::Connection;
use super::environment::Environment;
use super::job::{Pipes, Route};
use crate::plan::{Backoff, InputPlan};
use crate::telemetry::metrics::Counter;
use crate::telemetry::table;

/// How long callers get to take their refusal after the shutdown timeout.
const LAST_ANSWERS: Duration = Duration::from_millis(250);

/// Drains and closes when dropped.
pub struct RunningInput {
    shared: Arc<Shared>,
    tried_to_open: CancellationToken,
    closed: CancellationToken,
    _running: DropGuard,
}

/// What the parts of one open input share.
struct Shared {
    plan: InputPlan,
    environment: Arc<Environment>,
    connection: Arc<Connection>,
    dispatcher: Arc<Dispatcher>,
    /// Nothing more is read.
    draining: CancellationToken,
    received: Counter,
    handed_back: Counter,
}

struct Supervisor {
    shared: Arc<Shared>,
    context: Context,
    spool: Option<Arc<Spool>>,
    /// The input of the same name that this one replaces.
    previous: Option<RunningInput>,
    /// Dropped after the first attempt.
    first_attempt: Option<DropGuard>,
    at_start: bool,
}

enum Opened {
    Reader(Box<dyn Input>),
    Listener(Box<dyn Listener>, Arc<Callers>),
}

pub fn context(plan: &InputPlan, environment: &Environment) -> (Context, Arc<Connection>) {
    let connection = Connection::new("input", &plan.name, plan.provider, &environment.telemetry);
    (Context { window: plan.window, ordered: plan.ordered, ..environment.context(&connection) }, connection)
}

impl RunningInput {
    /// At the start a permanent error fails the run; after a reload it is retried.
    pub fn start(
        plan: InputPlan,
        (pipes, outputs): (&Pipes, &Outputs),
        spool: Option<Arc<Spool>>,
        previous: Option<Self>,
        environment: &Arc<Environment>,
        at_start: bool,
    ) -> Self {
        let (context, connection) = context(&plan, environment);
        connection.set_awaited(previous.is_none());
        let counter = |metric| environment.telemetry.metrics.series(metric, [plan.name.as_str()]);
        let shared = Arc::new(Shared {
            dispatcher: Dispatcher::new(Wiring::new(Route::new(&plan, pipes, &environment.telemetry), outputs)),
            environment: environment.clone(),
            connection: connection.clone(),
            draining: CancellationToken::new(),
            received: counter(table::RECEIVED),
            handed_back: counter(table::HANDED_BACK),
            plan,
        });
        let (tried_to_open, closed) = (CancellationToken::new(), CancellationToken::new());
        let first_attempt = Some(tried_to_open.clone().drop_guard());
        let supervisor = Supervisor { shared: shared.clone(), context, spool, previous, first_attempt, at_start };
        let (is_open, environment) = (closed.clone().drop_guard(), environment.clone());
        environment.inputs.clone().spawn(async move {
            let panicked = |_| Err(Error::permanent("it stopped with an internal error; please report this"));
            if let Err(error) = tokio::spawn(supervisor.run()).await.unwrap_or_else(panicked) {
                environment.abort(&connection, &error);
            }
            drop(is_open);
        });
        Self { _running: shared.draining.clone().drop_guard(), shared, tried_to_open, closed }
    }

    pub fn plan(&self) -> &InputPlan {
        &self.shared.plan
    }

    /// Sends its unsettled messages through the new pipes.
    pub fn reroute(&self, pipes: &Pipes, outputs: &Outputs) {
        let route = Route::new(&self.shared.plan, pipes, &self.shared.environment.telemetry);
        self.shared.dispatcher.reroute(Wiring::new(route, outputs));
    }

    pub async fn tried_to_listen(&self) {
        if self.shared.listens() {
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
        let shared = self.shared.clone();
        if !shared.listens() {
            self.stop_previous().await;
        }
        let opened = shared.draining.run_until_cancelled(self.open()).await;
        match opened.transpose()? {
            None => {
                self.stop_previous().await;
                Ok(())
            }
            Some(Opened::Reader(input)) => reader::run(&*input, &shared, self.at_start).await,
            Some(Opened::Listener(listener, callers)) => {
                tokio::join!(biased; listen(&*listener, &callers, &shared), self.read_spool()).1
            }
        }
    }

    async fn stop_previous(&mut self) {
        if let Some(previous) = self.previous.take() {
            previous.stop().await;
        }
    }

    async fn open(&mut self) -> Result<Opened, Error> {
        let (connection, mut failures) = (self.shared.connection.clone(), 0);
        loop {
            let opened = self.open_once().await;
            self.first_attempt = None;
            let Err(error) = opened else {
                connection.connected();
                connection.set_awaited(false);
                connection.counter(table::SUBSCRIPTION_CREATED).increment();
                tracing::info!("{connection} is open");
                return opened;
            };
            connection.counter(table::SUBSCRIPTION_FAILED).increment();
            if self.at_start && !error.is_transient() {
                return Err(error);
            }
            connection.disconnected(&error.to_string());
            failures += 1;
            sleep(Backoff::RECONNECT.jittered(failures)).await;
        }
    }

    async fn open_once(&self) -> Result<Opened, Error> {
        match self.shared.plan.spec.open(&self.context).await? {
            Source::Reader(input) => Ok(Opened::Reader(input)),
            Source::Listener(listener) => {
                let callers = Arc::new(Callers::new(self.shared.clone(), self.spool.clone()));
                listener.serve(callers.clone()).await?;
                Ok(Opened::Listener(listener, callers))
            }
        }
    }

    /// A spool has one reader at a time.
    async fn read_spool(&mut self) -> Result<(), Error> {
        self.stop_previous().await;
        let Some(spool) = &self.spool else { return Ok(()) };
        // Callers must not be told that their messages are safe with nobody to deliver them.
        reader::run(&*spool.reader(), &self.shared, self.at_start).await.inspect_err(|_| self.shared.draining.cancel())
    }
}

async fn listen(listener: &dyn Listener, callers: &Callers, shared: &Shared) {
    let Shared { dispatcher, environment, connection, draining, plan, .. } = shared;
    let serve = async {
        while timeout(SLOW_TICK, draining.cancelled()).await.is_err() {
            callers.update_gauges();
        }
        let mut closed = std::pin::pin!(async {
            listener.close().await;
            // The deliveries of callers that have hung up go on.
            while !callers.is_idle() {
                sleep(Duration::from_millis(10)).await;
            }
        });
        if timeout(environment.shutdown_timeout, &mut closed).await.is_err() && plan.spool.is_none() {
            dispatcher.close();
            let _ = timeout(LAST_ANSWERS, closed).await;
        }
        callers.update_gauges();
    };
    // A spool's reader does the same for the messages in it.
    let has_own_messages = plan.spool.is_none();
    tokio::select! {
        biased;
        () = serve => {}
        () = admitter::run(dispatcher), if has_own_messages => {}
        _ = async { Keeper::new(dispatcher, None, environment, connection, draining).run().await }, if has_own_messages => {}
    }
}

impl Shared {
    fn listens(&self) -> bool {
        self.plan.traits.unhandled == Unhandled::Answer
    }
}
