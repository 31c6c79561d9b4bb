//! A pipe's plan, joined to its open outputs, its store and its metrics.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::dedupe::{Claims, StoreName};
use super::job::Job;
use super::order::Sequencer;
use super::output::Outlet;
use crate::plan::{self, PipePlan, Stage, Step};
use crate::telemetry::metrics::{Counter, Gauge, Metrics, Timer};
use crate::telemetry::tap::Tap;
use crate::telemetry::{Telemetry, table};

const CACHE_BYTES: u64 = 64 << 20;
/// About what the cache itself spends on an entry.
const CACHE_ENTRY_BYTES: usize = 256;

/// Replies by the identity of their request.
pub type Cache = moka::future::Cache<Vec<u8>, Bytes>;

pub struct Pipe {
    pub plan: Arc<PipePlan>,
    /// In the order of the plan's targets.
    pub targets: Vec<Target>,
    /// One of them waits to fill its batches.
    pub lingers: bool,
    pub claims: Option<Arc<Claims>>,
    /// In the order of the plan's preparations.
    pub caches: Vec<Option<Cache>>,
    pub metrics: PipeMetrics,
    pub tap: Tap,
    /// Shared with the pipes that it follows and that follow it through reloads.
    pub sequencer: Arc<Mutex<Sequencer<Box<Job>>>>,
    /// For each of its inputs, the generation in which it began to read that.
    pub reads_since: HashMap<String, u64>,
    /// Set by a reload: the pipe that took its place, if one did.
    pub successor: OnceLock<Option<Arc<Pipe>>>,
    pub retired: CancellationToken,
}

pub struct Target {
    pub outlet: Arc<Outlet>,
    /// The Go pipe's counters, which `enrich` does not have.
    pub publish: Option<PublishCounters>,
    pub sent: Counter,
    pub errors: Counter,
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

impl Pipe {
    pub fn new(
        plan: Arc<PipePlan>,
        previous: Option<&Self>,
        generation: u64,
        outlets: &HashMap<String, Arc<Outlet>>,
        stores: &HashMap<StoreName, Arc<Claims>>,
        telemetry: &Telemetry,
    ) -> Self {
        let (name, metrics) = (plan.name.as_str(), &telemetry.metrics);
        let since = |input| previous.filter(|previous| previous.plan.name == name)?.reads_since.get(input).copied();
        Self {
            targets: plan
                .targets
                .iter()
                .map(|target| Target::new(name, target, &outlets[&target.output], metrics))
                .collect(),
            lingers: plan.targets.iter().any(|target| !outlets[&target.output].plan.traits.linger.is_zero()),
            claims: plan.dedupe.as_ref().map(|dedupe| stores[&StoreName::of(dedupe)].clone()),
            caches: plan.preparations.iter().map(new_cache).collect(),
            metrics: PipeMetrics::new(name, metrics),
            tap: telemetry.taps.of(name),
            sequencer: previous.map(|previous| previous.sequencer.clone()).unwrap_or_default(),
            reads_since: plan.inputs.iter().map(|input| (input.clone(), since(input).unwrap_or(generation))).collect(),
            successor: OnceLock::new(),
            retired: CancellationToken::new(),
            plan,
        }
    }

    /// Wakes the jobs that wait to retry, so that they go on under `successor`.
    pub fn retire(&self, successor: Option<Arc<Self>>) {
        let _ = self.successor.set(successor);
        self.retired.cancel();
    }
}

fn new_cache(step: &Step) -> Option<Cache> {
    let lifetime = step.enrich.as_ref()?.cache?;
    let weigh = |request: &Vec<u8>, reply: &Bytes| (request.len() + reply.len() + CACHE_ENTRY_BYTES) as u32;
    let builder = Cache::builder().eviction_policy(moka::policy::EvictionPolicy::lru());
    Some(builder.time_to_live(lifetime).max_capacity(CACHE_BYTES).weigher(weigh).build())
}

impl Target {
    fn new(pipe: &str, target: &plan::Target, outlet: &Arc<Outlet>, metrics: &Metrics) -> Self {
        let output = target.output.as_str();
        let by_output = |metric| metrics.series(metric, [pipe, output]);
        let counters = match target.stage {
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
            outlet: outlet.clone(),
            publish: counters.map(|[called, success, failed]| PublishCounters { called, success, failed }),
            sent: metrics.series(table::STEP_SENT, [pipe, target.stage.name(), output]),
            errors: metrics.series(table::STEP_ERRORS, [pipe, target.stage.name(), output]),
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
