//! Takes this replica's share of the shards, stores their checkpoints, and lets them go.
//!
//! Each round reads the whole ledger and writes what differs from it. So a write that was lost,
//! or whose answer was, needs no handling of its own: the next round sees what became of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use pipe_api::{Error, Lane};
use tokio_util::task::AbortOnDropHandle;

use super::checkpoint::Checkpoint;
use super::fetch::fetch;
use super::fleet::Peers;
use super::input::Shared;
use super::ledger::{Lease, START};
use super::lineage::Lineage;
use super::shard::Shard;

type Leases = BTreeMap<String, Lease>;

pub struct Coordinator {
    shared: Arc<Shared>,
    /// Where a shard without a checkpoint starts.
    start: Checkpoint,
    peers: Peers,
    held: BTreeMap<String, Holding>,
    lanes_made: u64,
}

struct Holding {
    shared: Arc<Shared>,
    shard: Arc<Shard>,
    /// Since when it has been finishing what is in flight, to be let go without repeats.
    leaving_since: Option<Instant>,
    _fetching: AbortOnDropHandle<()>,
}

impl Coordinator {
    /// Stores `start`, unless an earlier run or another replica has stored its own.
    pub async fn open(shared: Arc<Shared>, start: Checkpoint) -> Result<Self, Error> {
        let start = loop {
            if let Some(stored) = shared.ledger.load().await?.leases.remove(START) {
                break stored.checkpoint;
            }
            let lease = Lease { counter: 1, owner: None, checkpoint: start.clone() };
            shared.ledger.store(&[(START.into(), lease)]).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        };
        shared.replica.beat(&*shared.ledger).await?;
        Ok(Self { shared, start, peers: Peers::default(), held: BTreeMap::new(), lanes_made: 0 })
    }

    pub async fn round(&mut self) -> Result<(), Error> {
        let lag = self.held.values().map(|holding| holding.shard.lag()).max();
        self.shared.monitor.lag_time(lag.unwrap_or_default());

        let mut leases = self.load().await?;
        self.store(self.progress(&leases), &mut leases).await?;

        let lineage = self.shared.lineage.lock().clone();
        let has_ended = |shard: &str| leases.get(shard).is_some_and(|lease| lease.checkpoint == Checkpoint::Ended);
        if lineage.lacks_children(has_ended) {
            self.shared.lineage_is_old.notify_one();
        }
        // A child is claimed only once its parents are done, so a parent without a lease was removed on expiry.
        let finished_parents = lineage.parents_of(|child| leases.contains_key(child));
        let was_removed = |shard: &str| !leases.contains_key(shard) && finished_parents.contains(shard);
        let readable =
            lineage.readable(|shard| has_ended(shard) || was_removed(shard) || self.is_gone(shard, &lineage, &leases));
        let share = self.peers.share_of(&self.shared.replica, readable.len());
        self.shed(share, &lineage);
        let claims = self.claims(share, &readable, &leases);
        self.store(claims, &mut leases).await?;
        self.tidy(&lineage, &leases).await
    }

    /// Stores the last checkpoints and frees every shard, so that no replica has to wait for one.
    pub async fn close(&mut self) -> Result<(), Error> {
        self.held.values().for_each(|holding| holding.shard.revoke());
        let mut leases = self.load().await?;
        self.store(self.progress(&leases), &mut leases).await?;
        self.shared.ledger.forget_replica(&self.shared.replica.name).await
    }

    /// Reads the ledger, and drops the shards that it says are no longer ours.
    async fn load(&mut self) -> Result<Leases, Error> {
        let asked = Instant::now();
        let entries = self.shared.ledger.load().await?;
        let me = &self.shared.replica;
        self.peers.observe(me, &entries.heartbeats, asked);
        self.held.retain(|shard, _| entries.leases.get(shard).is_some_and(|lease| is_owner(&me.name, lease)));
        Ok(entries.leases)
    }

    /// New checkpoints, and releases of the shards that we are done with.
    fn progress(&self, leases: &Leases) -> Vec<(String, Lease)> {
        let update = |(shard, stored): (&String, &Lease)| {
            let holding = self.held.get(shard);
            let keeps = holding.is_some_and(|holding| !holding.try_finish());
            let limit = self.shared.ledger.room_for_runs(!keeps);
            let checkpoint = holding.map_or_else(|| stored.checkpoint.clone(), |held| held.shard.checkpoint(limit));
            let owner = stored.owner.clone().filter(|_| keeps);
            (!keeps || checkpoint != stored.checkpoint)
                .then(|| (shard.clone(), Lease { counter: stored.counter + 1, owner, checkpoint }))
        };
        leases.iter().filter(|(_, lease)| is_owner(&self.shared.replica.name, lease)).filter_map(update).collect()
    }

    /// Stops reading expired shards, and those beyond our share.
    fn shed(&mut self, share: usize, lineage: &Lineage) {
        let (expired, listed): (Vec<_>, _) =
            self.held.values_mut().partition(|held| lineage.has_expired(&held.shard.id));
        // Nobody can read an expired shard again, so its messages get as long as they need.
        expired.iter().for_each(|holding| holding.shard.stop());
        for holding in listed.into_iter().filter(|holding| holding.leaving_since.is_none()).skip(share) {
            holding.shard.stop();
            holding.leaving_since = Some(Instant::now());
        }
    }

    /// Leases on enough free shards to make up our share.
    fn claims(&self, share: usize, readable: &[&str], leases: &Leases) -> Vec<(String, Lease)> {
        let me = &self.shared.replica;
        if me.tenure().has_passed() {
            return Vec::new();
        }
        let mut free = Vec::from_iter(readable.iter().filter(|shard| self.is_free(shard, leases)));
        // Replicas that all began with the first would all collide.
        fastrand::shuffle(&mut free);
        free.truncate(share.saturating_sub(self.held.values().filter(|held| !held.shard.is_stopped()).count()));
        let claim = |shard: &&str| {
            let stored = leases.get(*shard);
            let counter = stored.map_or(1, |lease| lease.counter + 1);
            let checkpoint = stored.map_or(&self.start, |lease| &lease.checkpoint).clone();
            (shard.to_string(), Lease { counter, owner: Some(me.name.clone()), checkpoint })
        };
        free.into_iter().map(claim).collect()
    }

    /// Writes `changes`, then starts and stops reading to match those that were stored.
    async fn store(&mut self, changes: Vec<(String, Lease)>, leases: &mut Leases) -> Result<(), Error> {
        if changes.is_empty() {
            return Ok(());
        }
        // Taken before the write: a claim that outlasts our tenure may already be somebody else's.
        let tenure = self.shared.replica.tenure();
        let results = self.shared.ledger.store(&changes).await;
        for ((id, lease), result) in changes.into_iter().zip(&results) {
            let Ok(is_stored) = *result else { continue };
            if !is_stored || lease.owner.is_none() {
                self.held.remove(&id);
            } else if !self.held.contains_key(&id) {
                self.lanes_made += 1;
                let (stream, lane) = (self.shared.stream.short_name(), Lane(self.lanes_made));
                let shard = Shard::new(stream, &id, lane, lease.checkpoint.clone(), tenure.clone());
                self.held.insert(id.clone(), Holding::start(&self.shared, shard));
            }
            leases.extend(is_stored.then_some((id, lease)));
        }
        results.into_iter().try_for_each(|result| result.map(drop))
    }

    /// Removes one entry of an expired shard and one of a dead replica, so that the ledger stays small.
    async fn tidy(&self, lineage: &Lineage, leases: &Leases) -> Result<(), Error> {
        if let Some((shard, lease)) = leases.iter().find(|(id, _)| *id != START && self.is_gone(id, lineage, leases)) {
            if lease.checkpoint != Checkpoint::Ended {
                tracing::warn!(input = self.shared.name, "{shard} expired before it was read to its end");
            }
            self.shared.ledger.forget_shard(shard).await?;
        }
        let dead = self.peers.dead().find(|name| !leases.values().any(|lease| is_owner(name, lease)));
        match dead {
            Some(replica) => self.shared.ledger.forget_replica(replica).await,
            None => Ok(()),
        }
    }

    fn is_free(&self, shard: &str, leases: &Leases) -> bool {
        let owner = leases.get(shard).and_then(|lease| lease.owner.as_deref());
        !self.held.contains_key(shard) && !owner.is_some_and(|owner| self.peers.is_alive(owner))
    }

    /// Whether the shard has expired, and no replica is still delivering from it.
    fn is_gone(&self, shard: &str, lineage: &Lineage, leases: &Leases) -> bool {
        lineage.has_expired(shard) && self.is_free(shard, leases)
    }
}

fn is_owner(replica: &str, lease: &Lease) -> bool {
    lease.owner.as_deref() == Some(replica)
}

impl Holding {
    fn start(shared: &Arc<Shared>, shard: Shard) -> Self {
        tracing::info!(input = shared.name, "reading {}", shard.id);
        let shard = Arc::new(shard);
        let _fetching = AbortOnDropHandle::new(tokio::spawn(fetch(shared.clone(), shard.clone())));
        Self { shared: shared.clone(), shard, leaving_since: None, _fetching }
    }

    /// Whether the shard can be let go. If so it is revoked first, before anybody else can take it.
    fn try_finish(&self) -> bool {
        let is_overdue = self.leaving_since.is_some_and(|since| since.elapsed() > self.shared.replica.lease_time);
        if is_overdue || self.shard.has_ended() || (self.shard.is_stopped() && self.shard.is_settled()) {
            self.shard.revoke();
        }
        self.shard.is_revoked()
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        tracing::info!(input = self.shared.name, "no longer reading {}", self.shard.id);
        self.shard.revoke();
        self.shared.feed.withdraw(self.shard.lane);
        self.shared.health.clear(&self.shard.id);
    }
}
