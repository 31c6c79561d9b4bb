//! Runs a plan: `input` owns the messages from reading to settling, `job` takes one through one
//! pipe, and `output` sends what it made. Each knows only those after it, and none names a provider.

mod connection;
mod dedupe;
mod environment;
mod input;
mod job;
mod output;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use pipe_api::Unhandled;
use pipe_spool::Spool;
use tokio::time::timeout;

use self::dedupe::{Claims, StoreName};
use self::environment::Environment;
pub use self::environment::Settings;
use self::input::{Outputs, RunningInput};
use self::job::Pipes;
use self::output::Output;
use crate::plan::{InputPlan, Plan};
use crate::telemetry::Telemetry;

/// How long outputs get to close once every input has.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// By their inputs, each with its `max_bytes`.
type Spools = HashMap<String, (Arc<Spool>, u64)>;

pub struct Engine {
    environment: Arc<Environment>,
    has_started: bool,
    inputs: HashMap<String, RunningInput>,
    outputs: Outputs,
    stores: HashMap<StoreName, Arc<Claims>>,
    spools: Spools,
}

/// Why a plan was not applied. What was running runs on.
#[derive(Debug)]
pub enum Refused {
    Configuration(String),
    Environment(pipe_api::Error),
}

impl Engine {
    pub fn new(settings: Settings, telemetry: Arc<Telemetry>) -> Self {
        Self {
            environment: Environment::new(settings, telemetry),
            has_started: false,
            inputs: HashMap::new(),
            outputs: Outputs::default(),
            stores: HashMap::new(),
            spools: HashMap::new(),
        }
    }

    /// Starts a plan, or reloads to it: what has not changed stays connected.
    pub async fn apply(&mut self, plan: Plan) -> Result<(), Refused> {
        if plan.pipes.is_empty() {
            return Err(Refused::Configuration(
                "the configuration has no `pipe` block, so there is nothing to run".into(),
            ));
        }
        // All that can fail comes first.
        let opened = self.open_storage(&plan).await;
        let (spools, stores) = opened.inspect_err(|_| limit(&self.spools))?;
        (self.spools, self.stores) = (spools, stores);
        limit(&self.spools);

        let at_start = !std::mem::replace(&mut self.has_started, true);
        self.outputs = self.open_outputs(&plan, at_start);
        let old_inputs = self.start_inputs(&plan, at_start);
        // A new listener takes over a socket before the old one lets go of it.
        join_all(self.inputs.values().map(RunningInput::tried_to_listen)).await;
        drop(old_inputs);
        *self.environment.telemetry.status.plan.lock() = Some(Arc::new(plan));
        Ok(())
    }

    /// Returns when every input has ended and all is settled, or when the run has failed.
    pub async fn finished(&self) {
        tokio::select! {
            () = self.environment.inputs.wait() => {}
            () = self.environment.fatal.cancelled() => {}
        }
    }

    /// Stops reading, finishes what is in flight, and hands back the rest at the timeout.
    /// Returns whether the run succeeded.
    pub async fn stop(self) -> bool {
        let environment = self.environment;
        environment.telemetry.status.stopping.store(true, Relaxed);
        drop(self.inputs);
        environment.inputs.wait().await;
        environment.closing.cancel();
        let _ = timeout(CLOSE_TIMEOUT, environment.background.wait()).await;
        !environment.has_failed.load(Relaxed)
    }

    async fn open_storage(&self, plan: &Plan) -> Result<(Spools, HashMap<StoreName, Arc<Claims>>), Refused> {
        self.refuse_unread_spools(plan).await?;
        let spools = self.open_spools(plan).await.map_err(Refused::Environment)?;
        let stores = dedupe::open_stores(plan, &self.stores, &self.environment).await.map_err(Refused::Environment)?;
        Ok((spools, stores))
    }

    /// The spools that the plan leaves out take nothing more, since an upload may still be under way.
    async fn refuse_unread_spools(&self, plan: &Plan) -> Result<(), Refused> {
        let spooled = plan.inputs.iter().filter(|input| input.spool.is_some());
        let known: Vec<&str> = spooled.map(|input| input.name.as_str()).collect();
        let mut unread = match self.has_started {
            true => Vec::new(),
            false => self.environment.host.unread_spools(&known).map_err(Refused::Environment)?,
        };
        for (name, (spool, _)) in self.spools.iter().filter(|(name, _)| !known.contains(&name.as_str())) {
            if !spool.seal_if_empty().await {
                unread.push(name.clone());
            }
        }
        match unread.first() {
            None => Ok(()),
            Some(name) => Err(Refused::Configuration(format!(
                "the spool of input `{name}` still holds messages, which this configuration would leave unread; \
                 keep that input, its `spool` block and a pipe on it until the spool is empty"
            ))),
        }
    }

    async fn open_spools(&self, plan: &Plan) -> Result<Spools, pipe_api::Error> {
        let mut spools = HashMap::new();
        for (input, max_bytes) in plan.inputs.iter().filter_map(|input| Some((input, input.spool?))) {
            let spool = match self.spools.get(&input.name) {
                Some((spool, _)) => spool.clone(),
                None => Spool::open(&input::context(input, &self.environment).0, max_bytes).await?,
            };
            spools.insert(input.name.clone(), (spool, max_bytes));
        }
        Ok(spools)
    }

    fn open_outputs(&self, plan: &Plan, at_start: bool) -> Outputs {
        let open: HashMap<_, _> =
            self.outputs.iter().map(|open| ((&open.plan.name, open.plan.fingerprint), open)).collect();
        let keep_or_open = |wanted: &Arc<crate::plan::OutputPlan>| match open.get(&(&wanted.name, wanted.fingerprint)) {
            Some(unchanged) => Arc::clone(unchanged),
            None => Output::open(wanted.clone(), &self.environment, at_start),
        };
        plan.outputs.iter().map(keep_or_open).collect()
    }

    /// Returns the inputs that the plan no longer has, which stop when dropped.
    fn start_inputs(&mut self, plan: &Plan, at_start: bool) -> HashMap<String, RunningInput> {
        let pipes = Pipes::new(plan, &self.stores, &self.environment.telemetry);
        let mut old = std::mem::take(&mut self.inputs);
        for input in &plan.inputs {
            let previous = old.remove(&input.name).inspect(|previous| previous.reroute(&pipes, &self.outputs));
            let running = match previous {
                Some(previous) if can_keep(previous.plan(), input) => previous,
                previous => {
                    let spool = self.spools.get(&input.name).map(|(spool, _)| spool.clone());
                    RunningInput::start(
                        input.clone(),
                        (&pipes, &self.outputs),
                        spool,
                        previous,
                        &self.environment,
                        at_start,
                    )
                }
            };
            self.inputs.insert(input.name.clone(), running);
        }
        old
    }
}

/// Sets each spool's `max_bytes`, which also opens one that was sealed.
fn limit(spools: &Spools) {
    spools.values().for_each(|(spool, max_bytes)| spool.set_max_bytes(*max_bytes));
}

fn can_keep(running: &InputPlan, wanted: &InputPlan) -> bool {
    // Standard input cannot be opened again without losing the lines in its buffer.
    let is_stream = running.traits.unhandled == Unhandled::Report && running.provider == wanted.provider;
    let orders_itself = running.traits.unhandled == Unhandled::HandBack;
    is_stream || (running.fingerprint == wanted.fingerprint && (!orders_itself || running.ordered == wanted.ordered))
}

impl std::fmt::Display for Refused {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Configuration(reason) => reason.fmt(formatter),
            Self::Environment(error) => error.fmt(formatter),
        }
    }
}
