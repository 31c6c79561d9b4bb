//! Which replicas are alive, and how many shards each should hold.
//!
//! No clocks are compared. A replica gives up its shards when its own heartbeat has not been stored
//! for a lease's time, and the others take them once they have seen it unchanged for as long.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use pipe_api::Error;

use super::ledger::Ledger;
use crate::expiry::Expiry;

/// This replica.
pub struct Replica {
    /// Starts with the time of birth, so that names sort by age.
    pub name: String,
    pub lease_time: Duration,
    /// The number of heartbeats, and how long the latest holds.
    pulse: Mutex<(u64, Arc<Expiry>)>,
}

impl Replica {
    pub fn new(lease_time: Duration) -> Self {
        let born = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        let name = format!("{born:013}-{:012x}", fastrand::u64(..1 << 48));
        Self { name, lease_time, pulse: Mutex::new((0, Arc::new(Expiry::at(Instant::now())))) }
    }

    pub fn tenure(&self) -> Arc<Expiry> {
        self.pulse.lock().1.clone()
    }

    /// Renews the tenure. If that has run out a new one begins, and shards held under the old stay lost.
    pub async fn beat(&self, ledger: &dyn Ledger) -> Result<(), Error> {
        let deadline = Instant::now() + self.lease_time;
        let count = {
            let mut pulse = self.pulse.lock();
            pulse.0 += 1;
            pulse.0
        };
        ledger.beat(&self.name, count).await?;
        let tenure = &mut self.pulse.lock().1;
        if !tenure.move_to(deadline) {
            *tenure = Arc::new(Expiry::at(deadline));
        }
        Ok(())
    }
}

/// The other replicas, as this one has seen them.
#[derive(Default)]
pub struct Peers(BTreeMap<String, Peer>);

struct Peer {
    heartbeat: u64,
    first_seen: Instant,
    is_alive: bool,
}

impl Peers {
    /// Takes in heartbeats from a read that began at `asked`.
    pub fn observe(&mut self, me: &Replica, heartbeats: &BTreeMap<String, u64>, asked: Instant) {
        let observed = heartbeats.iter().filter(|(name, _)| **name != me.name).map(|(name, &heartbeat)| {
            let unchanged = self.0.get(name).filter(|peer| peer.heartbeat == heartbeat);
            let first_seen = unchanged.map_or_else(Instant::now, |peer| peer.first_seen);
            (name.clone(), Peer { heartbeat, first_seen, is_alive: asked < first_seen + me.lease_time })
        });
        self.0 = observed.collect();
    }

    pub fn is_alive(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|peer| peer.is_alive)
    }

    pub fn dead(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str).filter(|name| !self.is_alive(name))
    }

    /// How many of `shards` are this replica's. The oldest replicas take what does not divide,
    /// so that a newcomer moves no shard needlessly.
    pub fn share_of(&self, me: &Replica, shards: usize) -> usize {
        let alive = || self.0.keys().filter(|name| self.is_alive(name));
        let (replicas, elders) = (alive().count() + 1, alive().filter(|name| **name < me.name).count());
        shards / replicas + usize::from(elders < shards % replicas)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_add_up_and_differ_by_at_most_one() {
        for (replicas, shards) in (1..7).flat_map(|replicas| (0..20).map(move |shards| (replicas, shards))) {
            let fleet = Vec::from_iter((0..replicas).map(|_| Replica::new(Duration::from_secs(60))));
            let heartbeats = fleet.iter().map(|replica| (replica.name.clone(), 1)).collect();
            let shares = Vec::from_iter(fleet.iter().map(|replica| {
                let mut peers = Peers::default();
                peers.observe(replica, &heartbeats, Instant::now());
                peers.share_of(replica, shards)
            }));
            assert_eq!(shares.iter().sum::<usize>(), shards);
            assert!(shares.iter().all(|share| share.abs_diff(shards / replicas) <= 1), "{shares:?}");
        }
    }
}
