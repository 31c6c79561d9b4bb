//! What the gateway tells about itself: metrics, logs, status and tapped messages.

pub mod logs;
pub mod metrics;
pub mod prometheus;
pub mod secrets;
pub mod statsd;
pub mod status;
pub mod table;
pub mod tap;
mod throttle;

/// One gateway's metrics and status, which outlive reloads.
#[derive(Default)]
pub struct Telemetry {
    pub metrics: metrics::Metrics,
    pub status: status::Status,
    pub taps: tap::Taps,
}
