//! Series as plain atomics. The engine takes its handles at load, so counting looks nothing up.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;

use super::table::{Description, Kind, Metric};

/// The upper bounds of a timer's buckets, in microseconds.
pub const BUCKETS: [u64; 18] = [
    10,
    50,
    250,
    500,
    1_000,
    2_500,
    5_000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    10_000_000,
    30_000_000,
    300_000_000,
];

/// How many of its latest observations a timer keeps for StatsD.
pub const SAMPLES: usize = 32;

#[derive(Default)]
pub struct Metrics(Mutex<Registry>);

#[derive(Default)]
struct Registry {
    series: BTreeMap<SeriesName, Arc<Series>>,
    /// Which series belong to the running configuration; all do until a reload.
    is_current: Option<Box<Filter>>,
    subscriber: Option<mpsc::Sender<(SeriesName, Arc<Series>)>>,
}

type Filter = dyn Fn(&SeriesName) -> bool + Send;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SeriesName {
    pub metric: &'static Description,
    pub values: Vec<String>,
}

impl SeriesName {
    pub fn tags(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.metric.tags.iter().copied().zip(self.values.iter().map(String::as_str))
    }
}

pub struct Series {
    /// A counter's total, a gauge's level, or the number of a timer's observations.
    value: AtomicU64,
    is_current: AtomicBool,
    pub timings: Option<Box<Timings>>,
}

#[derive(Default)]
pub struct Timings {
    nanoseconds: AtomicU64,
    buckets: [AtomicU64; BUCKETS.len() + 1],
    latest: [AtomicU64; SAMPLES],
}

impl Metrics {
    pub fn series<T: From<Arc<Series>>, const TAGS: usize>(&self, metric: Metric<T, TAGS>, tags: [&str; TAGS]) -> T {
        let name = SeriesName { metric: metric.0, values: tags.map(str::to_owned).into() };
        let Registry { series, is_current, subscriber } = &mut *self.0.lock();
        let new = |name: &SeriesName| {
            let series = Arc::new(Series {
                value: AtomicU64::new(0),
                is_current: is_current.as_ref().is_none_or(|is_current| is_current(name)).into(),
                timings: (metric.0.kind == Kind::Timer).then(Box::default),
            });
            if let Some(subscriber) = subscriber {
                let _ = subscriber.send((name.clone(), series.clone()));
            }
            series
        };
        series.entry(name).or_insert_with_key(new).clone().into()
    }

    /// Every series of the running configuration, grouped by metric.
    pub fn all(&self) -> Vec<(SeriesName, Arc<Series>)> {
        let registry = self.0.lock();
        let current = registry.series.iter().filter(|(_, series)| series.is_current());
        current.map(|(name, series)| (name.clone(), series.clone())).collect()
    }

    /// Gives every series once, now or when it is made, so that none is missed however briefly it lives.
    pub(super) fn subscribe(&self) -> mpsc::Receiver<(SeriesName, Arc<Series>)> {
        let ((subscriber, made), mut registry) = (mpsc::channel(), self.0.lock());
        for (name, series) in &registry.series {
            let _ = subscriber.send((name.clone(), series.clone()));
        }
        registry.subscriber = Some(subscriber);
        made
    }

    /// Forgets the other series; their handles still count, for the subscriber. One that is made later and does not
    /// pass is of a part that is draining or of a reload under way, so it stays hidden until the next call decides.
    pub(super) fn retain(&self, is_current: impl Fn(&SeriesName) -> bool + Send + 'static) {
        let mut registry = self.0.lock();
        registry.series.retain(|name, series| {
            series.is_current.store(is_current(name), Relaxed);
            series.is_current()
        });
        registry.is_current = Some(Box::new(is_current));
    }
}

impl Series {
    pub fn value(&self) -> u64 {
        self.value.load(Relaxed)
    }

    pub(super) fn is_current(&self) -> bool {
        self.is_current.load(Relaxed)
    }
}

impl Timings {
    pub fn sum(&self) -> Duration {
        Duration::from_nanos(self.nanoseconds.load(Relaxed))
    }

    /// The count in each of [`BUCKETS`], then of those past the last.
    pub fn buckets(&self) -> impl Iterator<Item = u64> {
        self.buckets.iter().map(|bucket| bucket.load(Relaxed))
    }

    /// Observation number `index`, if it is among the latest [`SAMPLES`].
    pub fn sample(&self, index: u64) -> Duration {
        Duration::from_nanos(self.latest[index as usize % SAMPLES].load(Relaxed))
    }
}

macro_rules! handles {
    ($($handle:ident),*) => {$(
        #[derive(Clone)]
        pub struct $handle(Arc<Series>);

        impl From<Arc<Series>> for $handle {
            fn from(series: Arc<Series>) -> Self {
                Self(series)
            }
        }
    )*};
}

handles!(Counter, Gauge, Timer);

impl Counter {
    pub fn increment(&self) {
        self.add(1);
    }

    pub fn add(&self, count: u64) {
        self.0.value.fetch_add(count, Relaxed);
    }
}

impl Gauge {
    pub fn set(&self, level: u64) {
        self.0.value.store(level, Relaxed);
    }

    pub fn raise(&self, by: u64) {
        self.0.value.fetch_add(by, Relaxed);
    }

    pub fn lower(&self, by: u64) {
        self.0.value.fetch_sub(by, Relaxed);
    }
}

impl Timer {
    pub fn observe(&self, duration: Duration) {
        let Some(timings) = &self.0.timings else { return };
        let nanoseconds = duration.as_nanos() as u64;
        let bucket = BUCKETS.iter().position(|bound| nanoseconds <= bound * 1000).unwrap_or(BUCKETS.len());
        timings.buckets[bucket].fetch_add(1, Relaxed);
        timings.nanoseconds.fetch_add(nanoseconds, Relaxed);
        timings.latest[self.0.value.fetch_add(1, Relaxed) as usize % SAMPLES].store(nanoseconds, Relaxed);
    }
}
