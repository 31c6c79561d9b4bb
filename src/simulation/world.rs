//! All that lies outside the engine in one simulation, and the running engine as a test drives it.

use std::cell::RefCell;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::destination::Destinations;
use super::layout::Layout;
use super::ledger::Ledger;
use super::source::{Kind, Source};
use crate::engine::{Engine, Settings};
use crate::telemetry::{Telemetry, table};

/// On the paused clock. It covers a queue's longest delay.
const PATIENCE: Duration = Duration::from_secs(1200);

pub struct World {
    pub source: Source,
    pub destinations: Destinations,
    pub ledger: Ledger,
}

thread_local! {
    /// Plans are loaded once for many simulations, so their providers cannot hold it.
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

pub fn with<T>(look: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| look(world.as_mut().unwrap()))
}

pub fn simulate(seed: u64, kind: Kind, scenario: impl Future<Output = ()>) {
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let world =
            World { source: Source::new(kind), destinations: Destinations::default(), ledger: Ledger::new(seed) };
        WORLD.set(Some(world));
        scenario.await;
        with(|world| world.ledger.assert_sound());
    });
}

pub struct Rig {
    engine: Engine,
    pub telemetry: Arc<Telemetry>,
}

impl Rig {
    pub async fn start(layout: &Layout) -> Self {
        let shutdown_timeout = Duration::from_millis(if fastrand::bool() { 0 } else { 2000 });
        let settings = Settings { data_dir: None, listen_address: Ipv4Addr::LOCALHOST.into(), shutdown_timeout };
        let telemetry = Arc::<Telemetry>::default();
        let mut rig = Self { engine: Engine::new(settings, telemetry.clone()), telemetry };
        rig.reload(layout).await;
        rig
    }

    pub async fn reload(&mut self, layout: &Layout) {
        self.check_memory();
        with(|world| world.ledger.apply(layout));
        self.engine.apply(layout.plan.clone()).await.unwrap();
    }

    pub async fn stop(self) {
        with(|world| world.ledger.note("stop"));
        let has_succeeded = self.engine.stop().await;
        // A process that exits takes its calls with it.
        with(|world| {
            world.destinations.cut_calls();
            world.ledger.forgive_repeats();
            world.ledger.check(has_succeeded, || "the engine failed".into());
        });
    }

    pub async fn restart(self, layout: &Layout) -> Self {
        self.stop().await;
        Self::start(layout).await
    }

    pub async fn until(&self, what: &str, holds: impl Fn(&World) -> bool) {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(10));
        while !with(|world| holds(world)) {
            self.check_memory();
            with(|world| {
                let readiness = || serde_json::to_string(&self.telemetry.status.readiness()).unwrap();
                let complaint = || {
                    format!(
                        "waited in vain for {what}\nunacknowledged: {:?}\n{}",
                        world.source.unacknowledged(),
                        readiness()
                    )
                };
                world.ledger.check(began.elapsed() < PATIENCE, complaint);
                world.ledger.assert_sound();
            });
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }

    /// Half as much again as the window is for messages that come back from disk.
    fn check_memory(&self) {
        let counted = self.telemetry.metrics.all().into_iter().find(|(name, _)| name.metric == table::IN_FLIGHT.0);
        let counted = counted.map_or(0, |(_, series)| series.value() as usize);
        with(|world| {
            let most = world.source.window + world.source.window.div_ceil(2);
            world.ledger.check(counted <= most, || format!("{counted} messages are in memory, and {most} may be"));
        });
    }
}
