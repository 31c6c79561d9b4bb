//! One plan as one input sees it: its pipes, joined to their stores, caches and metrics.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::enrich::Cache;
use super::shared_order::SharedOrder;
use crate::engine::dedupe::{Claims, StoreName};
use crate::engine::output::{Prospect, hash_of};
use crate::plan::{self, InputPlan, OnStoreError, Order, OutputPlan, PipePlan, Plan, Stage, Step};
use crate::telemetry::metrics::{Counter, Gauge, Metrics, Timer};
use crate::telemetry::tap::Tap;
use crate::telemetry::{Telemetry, table};

/// It never changes. A reload retires it, and the input's messages go through the next one from the start.
pub struct Route {
    pub input: InputPlan,
    pub pipes: Vec<Arc<Pipe>>,
    /// A hash of the pipes, by which a stored position knows whether they have changed.
    pub fingerprint: u64,
    pub splits: bool,
    pub telemetry: Arc<Telemetry>,
    is_retired: AtomicBool,
}

/// The pipes of a plan, by the inputs that they read.
pub struct Pipes(HashMap<String, Vec<Arc<Pipe>>>);

pub struct Pipe {
    pub plan: Arc<PipePlan>,
    /// In the order of the plan's targets.
    pub targets: Vec<Target>,
    pub claims: Option<Arc<Claims>>,
    /// In the order of the plan's preparations.
    pub caches: Vec<Option<Cache>>,
    /// Where it reads several inputs and has an `order_by` template.
    pub shared_order: Option<Arc<SharedOrder>>,
    pub metrics: PipeMetrics,
    pub tap: Tap,
}

pub struct Target {
    /// An index into the plan's outputs.
    pub index: usize,
    pub output: Arc<OutputPlan>,
    /// The Go pipe's counters, which `enrich` does not have.
    pub publish: Option<PublishCounters>,
    pub sent: Counter,
    pub errors: Counter,
    pub template_time: Timer,
    pub template_success: Counter,
    pub template_failed: Counter,
    pub headers_dropped: Counter,
}

pub struct PublishCounters {
    pub called: Counter,
    pub success: Counter,
    pub failed: Counter,
}

pub struct PipeMetrics {
    pub called: Timer,
    pub delivered: Counter,
    pub skipped: Counter,
    pub expired: Counter,
    pub duplicates: Counter,
    pub handled: Counter,
    pub failed: Counter,
    pub retries: Counter,
    pub held: Gauge,
    pub cache_hits: Counter,
    pub store_errors: Counter,
}

impl Route {
    pub fn new(input: &InputPlan, pipes: &Pipes, telemetry: &Arc<Telemetry>) -> Arc<Self> {
        let pipes = pipes.0.get(&input.name).cloned().unwrap_or_default();
        let fingerprints: Vec<_> = pipes.iter().map(|pipe| pipe.plan.fingerprint.to_le_bytes()).collect();
        let fingerprint = hash_of(fingerprints.iter().map(<[u8; 8]>::as_slice));
        Arc::new(Self {
            input: input.clone(),
            splits: pipes.iter().any(|pipe| pipe.plan.split.is_some()),
            pipes,
            fingerprint,
            telemetry: telemetry.clone(),
            is_retired: false.into(),
        })
    }

    pub fn retire(&self) {
        self.is_retired.store(true, SeqCst);
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(SeqCst)
    }
}

impl Pipes {
    pub fn new(plan: &Plan, stores: &HashMap<StoreName, Arc<Claims>>, telemetry: &Telemetry) -> Self {
        let outputs: HashMap<&str, usize> = plan.outputs.iter().map(|output| output.name.as_str()).zip(0..).collect();
        let mut by_input = HashMap::<String, Vec<Arc<Pipe>>>::new();
        for pipe in &plan.pipes {
            let target = |target: &plan::Target| {
                let index = outputs[target.output.as_str()];
                Target::new(&pipe.name, target.stage, index, &plan.outputs[index], &telemetry.metrics)
            };
            let pipe = Arc::new(Pipe {
                targets: pipe.targets.iter().map(target).collect(),
                claims: pipe.dedupe.as_ref().map(|dedupe| stores[&StoreName::of(dedupe)].clone()),
                caches: pipe.preparations.iter().map(|step| Some(Cache::new(step.enrich.as_ref()?.cache?))).collect(),
                shared_order: (pipe.inputs.len() > 1 && matches!(pipe.order, Order::By(_))).then(Arc::default),
                metrics: PipeMetrics::new(&pipe.name, &telemetry.metrics),
                tap: telemetry.taps.of(&pipe.name),
                plan: pipe.clone(),
            });
            for input in &pipe.plan.inputs {
                let readers = by_input.entry(input.clone()).or_default();
                // A pipe may name an input twice.
                if !readers.last().is_some_and(|last| Arc::ptr_eq(last, &pipe)) {
                    readers.push(pipe.clone());
                }
            }
        }
        Self(by_input)
    }
}

impl Pipe {
    /// Whether a new message could get through, given the prospect of each output.
    pub fn prospect(&self, of: impl Fn(usize) -> Prospect) -> Prospect {
        let best =
            |step: &Step| step.variants().filter_map(|variant| Some(of(self.targets[variant.target?].index))).max();
        let is_needed =
            |step: &&Step| step.enrich.as_ref().is_some_and(|enrich| !enrich.optional) && step.guard.is_empty();
        let waits_for_store =
            self.plan.dedupe.as_ref().is_some_and(|dedupe| dedupe.on_store_error == OnStoreError::Retry);
        if waits_for_store && self.claims.as_ref().is_some_and(|claims| claims.is_down()) {
            return Prospect::None;
        }
        let actions = self.plan.actions.iter().filter_map(best).max().unwrap_or(Prospect::Good);
        self.plan.preparations.iter().filter(is_needed).filter_map(best).fold(actions, Prospect::min)
    }
}

impl Target {
    fn new(pipe: &str, stage: Stage, index: usize, plan: &Arc<OutputPlan>, metrics: &Metrics) -> Self {
        let output = plan.name.as_str();
        let by_output = |metric| metrics.series(metric, [pipe, output]);
        let counters = match stage {
            Stage::Action => Some(
                [table::ACTION_PUBLISH, table::ACTION_SUCCESS, table::ACTION_FAILED]
                    .map(|metric| metrics.series(metric, [pipe])),
            ),
            Stage::OnSuccess => {
                Some([table::ON_SUCCESS_CALLED, table::ON_SUCCESS_SUCCESS, table::ON_SUCCESS_FAILED].map(by_output))
            }
            Stage::OnFail => {
                Some([table::ON_FAIL_CALLED, table::ON_FAIL_SUCCESS, table::ON_FAIL_FAILED].map(by_output))
            }
            Stage::Transform | Stage::Enrich | Stage::Respond => None,
        };
        Self {
            index,
            output: plan.clone(),
            publish: counters.map(|[called, success, failed]| PublishCounters { called, success, failed }),
            sent: metrics.series(table::STEP_SENT, [pipe, stage.name(), output]),
            errors: metrics.series(table::STEP_ERRORS, [pipe, stage.name(), output]),
            template_time: metrics.series(table::TEMPLATE_CALLED, [output]),
            template_success: metrics.series(table::TEMPLATE_SUCCESS, [output]),
            template_failed: metrics.series(table::TEMPLATE_FAILED, [output]),
            headers_dropped: metrics.series(table::HEADERS_DROPPED, [output]),
        }
    }
}

impl PipeMetrics {
    fn new(pipe: &str, metrics: &Metrics) -> Self {
        let counter = |metric| metrics.series(metric, [pipe]);
        Self {
            called: metrics.series(table::CALLED, [pipe]),
            delivered: counter(table::DELIVERED),
            skipped: counter(table::SKIPPED),
            expired: counter(table::EXPIRED),
            duplicates: counter(table::DUPLICATES),
            handled: counter(table::HANDLED),
            failed: counter(table::FAILED),
            retries: counter(table::RETRIES),
            held: metrics.series(table::HELD, [pipe]),
            cache_hits: counter(table::CACHE_HITS),
            store_errors: counter(table::STORE_ERRORS),
        }
    }
}
