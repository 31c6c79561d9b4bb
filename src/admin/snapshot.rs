//! The body of `/status`: the topology with its counts so far, from which the dashboard works out rates.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::access::Denied;
use crate::plan::{InputPlan, PipePlan, Plan};
use crate::telemetry::Telemetry;
use crate::telemetry::metrics::{BUCKETS, Series, SeriesName};
use crate::telemetry::status::{Readiness, RecentError, Status};
use crate::telemetry::table::{self, Metric};

/// Stands in for an error's text, which may quote a message.
const WITHHELD: &str = "(text withheld)";

#[derive(Serialize)]
pub struct Snapshot {
    version: &'static str,
    /// In seconds.
    uptime: f64,
    /// Unix seconds.
    now: i64,
    denied: Option<Denied>,
    #[serde(flatten)]
    readiness: Readiness,
    refused_reload: Option<String>,
    /// The upper bounds of the pipes' latency buckets, in microseconds.
    bounds: &'static [u64],
    inputs: Vec<Input>,
    pipes: Vec<Pipe>,
    outputs: Vec<Output>,
}

#[derive(Serialize)]
struct Input {
    name: String,
    provider: &'static str,
    received: u64,
    /// Requests turned away before they reached a pipe.
    refused: u64,
    in_flight: u64,
    lag: Option<u64>,
    lag_seconds: Option<u64>,
    spooled: Option<u64>,
}

#[derive(Serialize)]
struct Pipe {
    name: String,
    inputs: Vec<String>,
    targets: Vec<Target>,
    delivered: u64,
    /// By a condition, by expiry or as duplicates.
    skipped: u64,
    handled: u64,
    failed: u64,
    retries: u64,
    held: u64,
    latency: Vec<u64>,
    errors: Vec<RecentError>,
}

#[derive(Serialize)]
struct Target {
    stage: &'static str,
    output: String,
    sent: u64,
    errors: u64,
}

#[derive(Serialize)]
struct Output {
    name: String,
    provider: &'static str,
}

impl Snapshot {
    pub fn take(telemetry: &Telemetry, uptime: Duration, denied: Option<Denied>) -> Self {
        let status = &telemetry.status;
        let plan: Arc<Plan> = status.plan.lock().clone().unwrap_or_default();
        let readings = Readings(telemetry.metrics.all().into_iter().collect());
        let (mut errors, mut refused_reload) = (status.errors.lock().clone(), status.refused_reload.lock().clone());
        withhold(denied, errors.values_mut().flatten().map(|error| &mut error.message).chain(&mut refused_reload));
        let pipe = |plan: &Arc<PipePlan>| readings.pipe(plan, errors.remove(&plan.name).unwrap_or_default().into());
        Self {
            version: env!("CARGO_PKG_VERSION"),
            uptime: uptime.as_secs_f64(),
            now: jiff::Timestamp::now().as_second(),
            denied,
            readiness: readiness(status, denied),
            refused_reload,
            bounds: &BUCKETS,
            inputs: plan.inputs.iter().map(|input| readings.input(input)).collect(),
            pipes: plan.pipes.iter().map(pipe).collect(),
            outputs: plan
                .outputs
                .iter()
                .map(|plan| Output { name: plan.name.clone(), provider: plan.provider })
                .collect(),
        }
    }
}

pub fn readiness(status: &Status, denied: Option<Denied>) -> Readiness {
    let mut readiness = status.readiness();
    for trouble in readiness.down.iter_mut().chain(&mut readiness.throttled) {
        withhold(denied, trouble.destination.iter_mut().chain([&mut trouble.error]));
    }
    withhold(denied, readiness.held.iter_mut().map(|held| &mut held.error));
    readiness
}

fn withhold<'a>(denied: Option<Denied>, texts: impl Iterator<Item = &'a mut String>) {
    if denied.is_some() {
        texts.for_each(|text| WITHHELD.clone_into(text));
    }
}

/// Reads series without making those that do not exist.
struct Readings(BTreeMap<SeriesName, Arc<Series>>);

impl Readings {
    fn series<T, const TAGS: usize>(&self, metric: Metric<T, TAGS>, tags: [&str; TAGS]) -> Option<&Arc<Series>> {
        self.0.get(&SeriesName { metric: metric.0, values: tags.map(str::to_owned).into() })
    }

    /// The sum of the series whose tags start with these; `None` when there is none.
    fn sum<T, const TAGS: usize>(&self, metric: Metric<T, TAGS>, tags: &[&str]) -> Option<u64> {
        let first = SeriesName { metric: metric.0, values: tags.iter().map(|&tag| tag.to_owned()).collect() };
        let belongs = |name: &SeriesName| name.metric == first.metric && name.values.starts_with(&first.values);
        let series = self.0.range(&first..).take_while(|(name, _)| belongs(name));
        series.map(|(_, series)| series.value()).reduce(u64::saturating_add)
    }

    fn input(&self, plan: &InputPlan) -> Input {
        let name = &[plan.name.as_str()];
        Input {
            name: plan.name.clone(),
            provider: plan.provider,
            received: self.sum(table::RECEIVED, name).unwrap_or(0),
            refused: self.sum(table::REFUSED, name).unwrap_or(0),
            in_flight: self.sum(table::IN_FLIGHT, name).unwrap_or(0),
            lag: self.sum(table::LAG, name),
            lag_seconds: self.sum(table::LAG_TIME, name),
            spooled: self.sum(table::SPOOL_MESSAGES, name),
        }
    }

    fn pipe(&self, plan: &PipePlan, errors: Vec<RecentError>) -> Pipe {
        let name = plan.name.as_str();
        let count = |metric| self.sum(metric, &[name]).unwrap_or(0);
        let target = |target: &crate::plan::Target| {
            let (stage, output) = (target.stage.name(), target.output.clone());
            let count = |metric| self.sum(metric, &[name, stage, &output]).unwrap_or(0);
            Target { sent: count(table::STEP_SENT), errors: count(table::STEP_ERRORS), stage, output }
        };
        let timings = self.series(table::CALLED, [name]).and_then(|series| series.timings.as_ref());
        Pipe {
            name: plan.name.clone(),
            inputs: plan.inputs.clone(),
            targets: plan.targets.iter().map(target).collect(),
            delivered: count(table::DELIVERED),
            skipped: count(table::SKIPPED) + count(table::EXPIRED) + count(table::DUPLICATES),
            handled: count(table::HANDLED),
            failed: count(table::FAILED),
            retries: count(table::RETRIES),
            held: self.sum(table::HELD, &[name]).unwrap_or(0),
            latency: timings.iter().flat_map(|timings| timings.buckets()).collect(),
            errors,
        }
    }
}
