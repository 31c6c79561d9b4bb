//! When each fault strikes. Every target has a seeded timetable of its own, so faults overlap.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use tokio::time::{Instant, sleep_until};

/// In milliseconds: from shorter than any lease or timeout of the run to longer than all but Pub/Sub's.
const LENGTHS: std::ops::Range<u64> = 300..7000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Terminate,
    Reload,
    Rollback,
    Redeploy,
    FullDisk,
    ServerRestart,
    Rebalance,
    Reshard,
    Rotation,
    Cut,
    Slow,
    RequestsVanish,
    RepliesVanish,
    Fail,
    FailSome,
    FailAfterTaking,
    Refuse,
    Hang,
    Throttle,
}

/// One fault, as its target is to apply it.
pub struct Strike {
    pub fault: Fault,
    pub length: Duration,
    pub rng: Rng,
}

impl Strike {
    pub async fn last(&self) {
        tokio::time::sleep(self.length).await;
    }
}

pub struct Schedule {
    seed: u64,
    pub duration: Duration,
    /// How many times more often than usual the faults come.
    haste: u32,
    pub end: Instant,
    journal: File,
    counts: RefCell<BTreeMap<Fault, usize>>,
}

impl Schedule {
    pub fn start(seed: u64, duration: Duration, haste: u32, folder: &Path) -> Result<Self> {
        let journal = File::create(folder.join("faults.log"))?;
        Ok(Self { seed, duration, haste, end: Instant::now() + duration, journal, counts: RefCell::default() })
    }

    /// Random numbers that depend only on the seed and the name, whichever routes run.
    pub fn rng(&self, name: &str) -> Rng {
        Rng::with_seed(name.bytes().fold(self.seed, |seed, byte| Rng::with_seed(seed ^ u64::from(byte)).u64(..)))
    }

    /// Until the end, strikes a target with each of its faults in a shuffled order, about `pause` seconds apart.
    /// `apply` returns once the target is mended.
    pub async fn torment(
        &self,
        target: &str,
        pause: u64,
        faults: &[Fault],
        mut apply: impl AsyncFnMut(Strike) -> Result<()>,
    ) -> Result<()> {
        let (mut rng, pause) = (self.rng(target), Duration::from_secs(pause) / self.haste);
        let mut next = Instant::now() + pause.min(self.duration / 2).mul_f64(0.2 + rng.f64());
        let mut deck = Vec::new();
        while next < self.end {
            if deck.is_empty() {
                deck.extend(faults);
                rng.shuffle(&mut deck);
            }
            let Some(fault) = deck.pop() else { break };
            sleep_until(next).await;
            let length = Duration::from_millis(rng.u64(LENGTHS));
            self.note(&format!("{target}: {fault:?} begins"))?;
            apply(Strike { fault, length, rng: rng.fork() }).await.with_context(|| format!("{fault:?} of {target}"))?;
            self.note(&format!("{target}: {fault:?} ends"))?;
            *self.counts.borrow_mut().entry(fault).or_default() += 1;
            next = Instant::now() + pause.mul_f64(0.1 + 1.8 * rng.f64());
        }
        Ok(())
    }

    pub fn counts(&self) -> BTreeMap<Fault, usize> {
        self.counts.borrow().clone()
    }

    fn note(&self, event: &str) -> Result<()> {
        Ok((&self.journal).write_all(format!("{:.3} {event}\n", jiff::Timestamp::now()).as_bytes())?)
    }
}
