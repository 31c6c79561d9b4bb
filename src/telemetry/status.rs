//! What `/ready` and the dashboard show beside the metrics. No text here holds a secret.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use pipe_api::Lane;
use serde::Serialize;
use slab::Slab;

use crate::plan::Plan;

const ERRORS_KEPT: usize = 5;
const HELD_LISTED: usize = 100;

#[derive(Default)]
pub struct Status {
    /// The running configuration; `None` before the start.
    pub plan: Mutex<Option<Arc<Plan>>>,
    pub stopping: AtomicBool,
    pub connections: Mutex<Slab<Connection>>,
    pub held: Mutex<Slab<Held>>,
    /// Each pipe's latest errors, oldest first.
    pub errors: Mutex<BTreeMap<String, VecDeque<RecentError>>>,
    /// Why the last reload was refused, until one is applied.
    pub refused_reload: Mutex<Option<String>>,
}

#[derive(Clone, Serialize)]
pub struct Connection {
    /// `input`, `output` or `store`.
    pub role: &'static str,
    pub name: String,
    /// An input that `/ready` waits for.
    #[serde(skip)]
    pub is_awaited: bool,
    /// Why it is down.
    pub error: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct Held {
    pub input: String,
    pub pipe: String,
    pub position: String,
    pub error: String,
    #[serde(skip)]
    pub lane: Option<Lane>,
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
#[derive(Serialize)]
pub struct Readiness {
    pub ready: bool,
    pub stopping: bool,
    /// Inputs that have not opened yet.
    pub opening: Vec<String>,
    pub down: Vec<Connection>,
    pub held_count: usize,
    pub held: Vec<Held>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<&'static str>,
}

pub const HELD_REMEDY: &str =
    "a held message is retried until it is delivered; an `on_fail` block or a reload with a fix clears it";

impl Status {
    pub fn readiness(&self) -> Readiness {
        let started = self.plan.lock().is_some();
        let connections: Vec<Connection> =
            self.connections.lock().iter().map(|(_, connection)| connection.clone()).collect();
        let opening: Vec<String> =
            connections.iter().filter(|input| input.is_awaited).map(|input| input.name.clone()).collect();
        let (stopping, held) = (self.stopping.load(Relaxed), self.held.lock());
        Readiness {
            ready: started && !stopping && opening.is_empty(),
            stopping,
            opening,
            down: connections.into_iter().filter(|connection| connection.error.is_some()).collect(),
            held_count: held.len(),
            held: held.iter().take(HELD_LISTED).map(|(_, held)| held.clone()).collect(),
            remedy: (!held.is_empty()).then_some(HELD_REMEDY),
        }
    }

    pub fn held_lanes(&self, input: &str) -> BTreeSet<Lane> {
        self.held.lock().iter().filter(|(_, held)| held.input == input).filter_map(|(_, held)| held.lane).collect()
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
