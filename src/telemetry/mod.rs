//! What the gateway tells about itself: metrics, logs, status and tapped messages.

pub mod logs;
pub mod metrics;
mod names;
pub mod prometheus;
pub mod secrets;
pub mod statsd;
pub mod status;
pub mod stderr;
pub mod table;
pub mod tap;
mod throttle;

use crate::plan::Plan;

/// One gateway's metrics and status, which outlive reloads.
#[derive(Default)]
pub struct Telemetry {
    pub metrics: metrics::Metrics,
    pub status: status::Status,
    pub taps: tap::Taps,
}

impl Telemetry {
    /// Drops the series, taps and errors of all that is not in `plan`, which has just been applied.
    pub fn forget_others(&self, plan: &Plan) {
        let names = names::Names::of(plan);
        self.taps.retain(|pipe| names.has_pipe(pipe));
        self.status.errors.lock().retain(|pipe, _| names.has_pipe(pipe));
        self.metrics.retain(move |series| names.cover(series));
    }
}
