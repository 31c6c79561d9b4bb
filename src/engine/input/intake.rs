use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use pipe_api::{OrderKey, Room, Unhandled};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::engine::environment::Environment;
use crate::engine::pipe::Pipe;
use crate::plan::InputPlan;
use crate::telemetry::metrics::{Counter, Gauge};
use crate::telemetry::table;

/// The pipes that read an input.
#[derive(Clone)]
pub struct Route {
    pub generation: u64,
    pub pipes: Vec<Arc<Pipe>>,
}

/// What the messages of one open input share.
pub struct Intake {
    pub name: Arc<str>,
    pub plan: InputPlan,
    pub unhandled: Unhandled,
    pub route: ArcSwap<Route>,
    pub environment: Arc<Environment>,
    /// Bounds the elements of `split` that are in flight.
    pub elements: Arc<Semaphore>,
    /// Nothing more is read.
    pub draining: CancellationToken,
    /// No further attempt starts.
    pub halted: CancellationToken,
    is_halted: AtomicBool,
    /// Keys of which a message went back, each with the first serial number that is not affected.
    broken_keys: Mutex<HashMap<OrderKey, u64>>,
    has_broken_keys: AtomicBool,
    /// The serial number of the next message to be read.
    pub next_serial: AtomicU64,
    pub received: Counter,
    pub handed_back: Counter,
    in_flight: [Gauge; 2],
}

impl Intake {
    pub fn new(plan: InputPlan, route: Route, environment: Arc<Environment>) -> Self {
        let (metrics, name) = (&environment.telemetry.metrics, [plan.name.as_str()]);
        Self {
            name: plan.name.as_str().into(),
            unhandled: if plan.spool.is_some() { Unhandled::Hold } else { plan.traits.unhandled },
            route: ArcSwap::from_pointee(route),
            elements: Arc::new(Semaphore::new(plan.window.count.min(Semaphore::MAX_PERMITS))),
            draining: CancellationToken::new(),
            halted: CancellationToken::new(),
            is_halted: AtomicBool::new(false),
            broken_keys: Mutex::default(),
            has_broken_keys: AtomicBool::new(false),
            next_serial: 0.into(),
            received: metrics.series(table::RECEIVED, name),
            handed_back: metrics.series(table::HANDED_BACK, name),
            in_flight: [table::IN_FLIGHT, table::IN_FLIGHT_BYTES].map(|metric| metrics.series(metric, name)),
            plan,
            environment,
        }
    }

    pub fn halt(&self) {
        self.is_halted.store(true, Relaxed);
        self.draining.cancel();
        self.halted.cancel();
    }

    pub fn is_halted(&self) -> bool {
        self.is_halted.load(Relaxed)
    }

    pub fn show_in_flight(&self, used: Room) {
        self.in_flight[0].set(used.count as u64);
        self.in_flight[1].set(used.bytes as u64);
    }

    /// An ordered message goes back undelivered, and takes its key's later ones with it. A log
    /// whose partition was lost needs none of this: each of its messages is revoked.
    pub fn break_key(&self, key: OrderKey, serial: u64) {
        let limit = match self.unhandled {
            _ if self.draining.is_cancelled() => u64::MAX,
            // One that was itself taken along must not take the redeliveries with it.
            _ if self.is_broken(key, serial) => return,
            Unhandled::HandBack => self.next_serial.load(Relaxed),
            _ => return,
        };
        let mut broken = self.broken_keys.lock();
        broken.insert(key, limit);
        self.has_broken_keys.store(true, SeqCst);
    }

    pub fn is_broken(&self, key: OrderKey, serial: u64) -> bool {
        self.has_broken_keys.load(SeqCst) && self.broken_keys.lock().get(&key).is_some_and(|limit| serial < *limit)
    }

    /// Forgets the broken keys that no message from `oldest_serial` on is affected by.
    pub fn mend_keys(&self, oldest_serial: u64) {
        let mut broken = self.broken_keys.lock();
        broken.retain(|_, limit| oldest_serial < *limit);
        self.has_broken_keys.store(!broken.is_empty(), SeqCst);
    }
}
