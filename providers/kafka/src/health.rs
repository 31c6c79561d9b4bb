//! What librdkafka says about its connections, passed on to the log and the monitor.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pipe_api::{Context, Error, Monitor};
use rdkafka::config::RDKafkaLogLevel as Level;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

/// librdkafka repeats a lasting error every 30 s, so an older one is over.
const CAUSE_LIFETIME: Duration = Duration::from_secs(45);

pub struct Health {
    pub name: String,
    pub monitor: Arc<dyn Monitor>,
    is_down: AtomicBool,
    /// Why a connection last failed. A request that waits for one reports no more than a timeout.
    cause: Mutex<Option<(Instant, String)>>,
}

impl Health {
    pub fn new(context: &Context) -> Arc<Self> {
        let (name, monitor) = (context.name.clone(), context.monitor.clone());
        Arc::new(Self { name, monitor, is_down: AtomicBool::new(false), cause: Mutex::new(None) })
    }

    pub fn log(&self, level: Level, facility: &str, line: &str) {
        let kafka = self.name.as_str();
        match level {
            Level::Debug => tracing::debug!(kafka, facility, "{line}"),
            // The monitor has the cause already.
            _ if facility == "FAIL" && self.is_down() => tracing::debug!(kafka, facility, "{line}"),
            Level::Info | Level::Notice => tracing::info!(kafka, facility, "{line}"),
            _ => tracing::warn!(kafka, facility, "{line}"),
        }
    }

    pub fn note(&self, error: &KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            Some(Code::PartitionEOF) => {}
            Some(Code::AllBrokersDown) => self.down(&self.explain("no Kafka broker can be reached", reason)),
            // librdkafka has logged these itself.
            Some(Code::BrokerTransportFailure | Code::Resolve | Code::Authentication | Code::SSL) => {
                *self.cause.lock() = Some((Instant::now(), reason.to_owned()));
            }
            _ => tracing::warn!(kafka = self.name, "{reason}"),
        }
    }

    /// A transient error that gives the state of the connection as its cause, where that is known.
    pub fn explain(&self, problem: impl Display, cause: impl Display) -> Error {
        match &*self.cause.lock() {
            Some((at, cause)) if at.elapsed() < CAUSE_LIFETIME => Error::transient(format!("{problem}: {cause}")),
            _ => Error::transient(format!("{problem}: {cause}")),
        }
    }

    pub fn down(&self, error: &Error) {
        self.is_down.store(true, Relaxed);
        self.monitor.disconnected(&error.to_string());
    }

    pub fn up(&self) {
        *self.cause.lock() = None;
        if self.is_down.swap(false, Relaxed) {
            self.monitor.connected();
        }
    }

    pub fn is_down(&self) -> bool {
        self.is_down.load(Relaxed)
    }
}
