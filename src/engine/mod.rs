//! Runs a plan: `input` reads messages and settles them, `job` takes one through one pipe, and
//! `output` sends what it made. The engine names no provider.

mod dedupe;
mod environment;
mod input;
mod job;
mod link;
mod order;
mod output;
mod pipe;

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
use self::input::{Route, RunningInput};
use self::output::Outlet;
use self::pipe::Pipe;
use crate::plan::{InputPlan, PipePlan, Plan};
use crate::telemetry::Telemetry;

/// How long outputs get to close once every input has.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Engine {
    environment: Arc<Environment>,
    /// How many plans have been applied.
    generation: u64,
    inputs: HashMap<String, RunningInput>,
    outlets: HashMap<String, Arc<Outlet>>,
    stores: HashMap<StoreName, Arc<Claims>>,
    spools: HashMap<String, Arc<Spool>>,
    pipes: HashMap<String, Arc<Pipe>>,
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
            generation: 0,
            inputs: HashMap::new(),
            outlets: HashMap::new(),
            stores: HashMap::new(),
            spools: HashMap::new(),
            pipes: HashMap::new(),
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
        self.refuse_unread_spools(&plan)?;
        let spools = self.open_spools(&plan).await.map_err(Refused::Environment)?;
        let stores = dedupe::open_stores(&plan, &self.stores, &self.environment).await.map_err(Refused::Environment)?;
        (self.spools, self.stores) = (spools, stores);

        let at_start = self.generation == 0;
        self.generation += 1;
        let mut old_outlets = self.open_outlets(&plan, at_start);
        let successors = self.successors(&plan);
        let old_pipes = self.compile_pipes(&plan, &successors);
        let old_inputs = self.start_inputs(&plan, at_start);
        // A new listener takes over a socket before the old one lets go of it.
        join_all(self.inputs.values().map(RunningInput::tried_to_listen)).await;
        drop(old_inputs);
        for (name, pipe) in old_pipes {
            let successor = successors.get(&name).map(|successor| self.pipes[successor].clone());
            // A pipe that has gone finishes its messages on the outputs that it had.
            for target in pipe.plan.targets.iter().filter(|_| successor.is_none()) {
                old_outlets.remove(&target.output);
            }
            pipe.retire(successor);
        }
        old_outlets.values().for_each(|outlet| outlet.retire());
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

    fn refuse_unread_spools(&self, plan: &Plan) -> Result<(), Refused> {
        let spooled = plan.inputs.iter().filter(|input| input.spool.is_some());
        let mut known: Vec<&str> = spooled.map(|input| input.name.as_str()).collect();
        let is_left =
            |(name, spool): &(&String, &Arc<Spool>)| !known.contains(&name.as_str()) && spool.size().count > 0;
        let mut unread: Vec<String> = self.spools.iter().filter(is_left).map(|(name, _)| name.clone()).collect();
        if self.generation == 0 {
            known.sort_unstable();
            unread = self.environment.host.unread_spools(&known).map_err(Refused::Environment)?;
        }
        match unread.first() {
            None => Ok(()),
            Some(name) => Err(Refused::Configuration(format!(
                "the spool of input `{name}` still holds messages, which this configuration would leave unread; \
                 keep that input, its `spool` block and a pipe on it until the spool is empty"
            ))),
        }
    }

    async fn open_spools(&self, plan: &Plan) -> Result<HashMap<String, Arc<Spool>>, pipe_api::Error> {
        let mut spools = HashMap::new();
        for (input, max_bytes) in plan.inputs.iter().filter_map(|input| Some((input, input.spool?))) {
            let spool = match self.spools.get(&input.name) {
                Some(spool) => spool.clone(),
                None => Spool::open(&input::context(input, &self.environment).0, max_bytes).await?,
            };
            spools.insert(input.name.clone(), spool);
        }
        Ok(spools)
    }

    /// Returns the outlets that are no longer used.
    fn open_outlets(&mut self, plan: &Plan, at_start: bool) -> HashMap<String, Arc<Outlet>> {
        let mut old = std::mem::take(&mut self.outlets);
        for output in &plan.outputs {
            let is_unchanged =
                old.get(&output.name).is_some_and(|outlet| outlet.plan.fingerprint == output.fingerprint);
            let kept = is_unchanged.then(|| old.remove(&output.name)).flatten();
            let outlet = kept.unwrap_or_else(|| Outlet::open(output.clone(), &self.environment, at_start));
            self.outlets.insert(output.name.clone(), outlet);
        }
        old
    }

    /// For each running pipe, the pipe of `plan` under which its messages go on: that of the same
    /// name or, as after a rename or a merge, the one pipe that is new to all its inputs.
    fn successors(&self, plan: &Plan) -> HashMap<String, String> {
        let successor = |old: &PipePlan| {
            let takes_over = |new: &&Arc<PipePlan>| {
                let read_before = self.pipes.get(&new.name).map_or(&[][..], |pipe| &pipe.plan.inputs);
                old.inputs.iter().all(|input| new.inputs.contains(input) && !read_before.contains(input))
            };
            plan.pipes.iter().find(|new| new.name == old.name).or_else(|| {
                let mut heirs = plan.pipes.iter().filter(takes_over);
                heirs.next().filter(|_| heirs.next().is_none())
            })
        };
        self.pipes.iter().filter_map(|(name, old)| Some((name.clone(), successor(&old.plan)?.name.clone()))).collect()
    }

    /// Returns the pipes of the last plan.
    fn compile_pipes(&mut self, plan: &Plan, successors: &HashMap<String, String>) -> HashMap<String, Arc<Pipe>> {
        let compile = |plan: &Arc<PipePlan>| {
            let renamed = || successors.iter().find(|(_, new)| **new == plan.name).map(|(old, _)| &self.pipes[old]);
            let previous = self.pipes.get(&plan.name).or_else(renamed).map(Arc::as_ref);
            let pipe = Pipe::new(
                plan.clone(),
                previous,
                self.generation,
                &self.outlets,
                &self.stores,
                &self.environment.telemetry,
            );
            (plan.name.clone(), Arc::new(pipe))
        };
        let pipes = plan.pipes.iter().map(compile).collect();
        std::mem::replace(&mut self.pipes, pipes)
    }

    /// Returns the inputs that the plan no longer has, which stop when dropped.
    fn start_inputs(&mut self, plan: &Plan, at_start: bool) -> HashMap<String, RunningInput> {
        let mut old = std::mem::take(&mut self.inputs);
        for input in &plan.inputs {
            let readers = plan.pipes.iter().filter(|pipe| pipe.inputs.contains(&input.name));
            let route = Route {
                generation: self.generation,
                pipes: readers.map(|pipe| self.pipes[&pipe.name].clone()).collect(),
            };
            let previous = old.remove(&input.name);
            if let Some(previous) = &previous {
                previous.reroute(route.clone());
            }
            let running = match previous {
                Some(previous) if can_keep(previous.plan(), input) => previous,
                previous => {
                    let spool = self.spools.get(&input.name).cloned();
                    RunningInput::start(input.clone(), route, spool, previous, &self.environment, at_start)
                }
            };
            self.inputs.insert(input.name.clone(), running);
        }
        old
    }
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
