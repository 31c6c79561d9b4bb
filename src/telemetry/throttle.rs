//! Lets a few of each kind of warning through, and counts the rest.

use std::collections::BTreeMap;
use std::fmt::{Debug, Write};

use parking_lot::Mutex;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

/// The target of events that must each be seen.
pub const UNTHROTTLED: &str = "pipe::report";

const LET_THROUGH: u64 = 5;

/// A call site, and the block that it speaks of.
type Kind = (&'static str, String);

/// How often each kind has been logged, and with what message last.
static SEEN: Mutex<BTreeMap<Kind, (u64, String)>> = Mutex::new(BTreeMap::new());

pub struct Throttle;

impl<S: Subscriber> Layer<S> for Throttle {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let metadata = event.metadata();
        if *metadata.level() > Level::WARN || metadata.target() == UNTHROTTLED {
            return true;
        }
        let (mut subject, mut message) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name @ ("pipe" | "input" | "output" | "link") => write!(subject, " {name}={value:?}"),
                _ => Ok(()),
            };
        });
        let mut seen = SEEN.lock();
        let (count, last) = seen.entry((metadata.name(), subject)).or_default();
        *count += 1;
        *last = message;
        *count <= LET_THROUGH
    }
}

/// Logs how many lines were left out since the last call, and lets each kind through again.
pub fn report_suppressed() {
    let seen = std::mem::take(&mut *SEEN.lock());
    for ((_, subject), (count, last)) in seen.into_iter().filter(|(_, (count, _))| *count > LET_THROUGH) {
        let suppressed = count - LET_THROUGH;
        tracing::warn!(target: UNTHROTTLED, suppressed, "repeated {suppressed} more times, lastly: {last}{subject}");
    }
}
