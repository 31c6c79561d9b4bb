//! What `/ready` and the dashboard show beside the metrics. No text here holds a secret.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::Serialize;

use crate::plan::Plan;

const ERRORS_KEPT: usize = 5;
/// The most held messages, and the most destinations in each kind of trouble, that are listed.
pub const LISTED: usize = 100;

/// A part of the engine that can say how it is. It is asked each time, so no copy of its state can go stale.
pub trait Reporter: Send + Sync {
    fn report(&self, readiness: &mut Readiness);
}

#[derive(Default)]
pub struct Status {
    /// The running configuration; `None` before the start.
    pub plan: Mutex<Option<Arc<Plan>>>,
    pub stopping: AtomicBool,
    reporters: Mutex<Vec<Weak<dyn Reporter>>>,
    /// Each pipe's latest errors, oldest first.
    pub errors: Mutex<BTreeMap<String, VecDeque<RecentError>>>,
    /// Why the last reload was refused, until one is applied.
    pub refused_reload: Mutex<Option<String>>,
}

#[derive(Serialize)]
pub struct Trouble {
    /// `input`, `output` or `store`.
    pub role: &'static str,
    pub name: String,
    /// Which of the output's destinations, where it has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination: Option<String>,
    pub error: String,
}

#[derive(Serialize)]
pub struct Held {
    pub input: String,
    pub pipe: String,
    pub position: String,
    pub error: String,
}

#[derive(Clone, Serialize)]
pub struct RecentError {
    /// Unix seconds.
    pub at: i64,
    pub stage: &'static str,
    pub output: Option<String>,
    pub message: String,
}

/// The body of `/ready`.
#[derive(Default, Serialize)]
pub struct Readiness {
    pub ready: bool,
    pub stopping: bool,
    /// Inputs that have not opened yet.
    pub opening: Vec<String>,
    pub down: Vec<Trouble>,
    pub throttled: Vec<Trouble>,
    /// Inputs that have no room for more waiting messages, and so have paused some or all of their reading.
    pub full: Vec<Trouble>,
    pub waiting_count: usize,
    pub held_count: usize,
    pub held: Vec<Held>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<&'static str>,
}

pub const HELD_REMEDY: &str =
    "a held message is retried until it is delivered; an `on_fail` block or a reload with a fix clears it";

impl Status {
    /// Has `reporter` asked for as long as it lives.
    pub fn follow(&self, reporter: &Arc<impl Reporter + 'static>) {
        let mut reporters = self.reporters.lock();
        if reporters.len() == reporters.capacity() {
            reporters.retain(|reporter| reporter.strong_count() > 0);
        }
        reporters.push(Arc::downgrade(reporter) as _);
    }

    pub fn readiness(&self) -> Readiness {
        let mut readiness = Readiness { stopping: self.stopping.load(Relaxed), ..Readiness::default() };
        let started = self.plan.lock().is_some();
        let reporters: Vec<_> = self.reporters.lock().iter().filter_map(Weak::upgrade).collect();
        reporters.iter().for_each(|reporter| reporter.report(&mut readiness));
        readiness.down.truncate(LISTED);
        readiness.throttled.truncate(LISTED);
        readiness.ready = started && !readiness.stopping && readiness.opening.is_empty();
        readiness.remedy = (readiness.held_count > 0).then_some(HELD_REMEDY);
        readiness
    }

    pub fn note_error(&self, pipe: &str, error: RecentError) {
        let mut errors = self.errors.lock();
        let errors = errors.entry(pipe.to_owned()).or_default();
        errors.retain(|earlier| (earlier.stage, &earlier.message) != (error.stage, &error.message));
        if errors.len() == ERRORS_KEPT {
            errors.pop_front();
        }
        errors.push_back(error);
    }
}
