//! Dedupe keys: claim, deliver, then confirm. A claim that is dropped is released.

mod memory;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use pipe_api::{Claim, ClaimResult, Error, Monitor, Store};
use tokio_util::task::TaskTracker;

use self::memory::MemoryStore;
use super::connection::Connection;
use super::environment::Environment;
use crate::plan::{DedupePlan, Plan, StorePlan};
use crate::telemetry::table;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum StoreName {
    Memory { prefix: String },
    Shared(String),
}

impl StoreName {
    pub fn of(dedupe: &DedupePlan) -> Self {
        dedupe.store.clone().map_or_else(|| Self::Memory { prefix: dedupe.prefix.clone() }, Self::Shared)
    }
}

/// A store, and this process's live claims on it.
pub struct Claims {
    store: Backend,
    /// Each with its token.
    live: Mutex<HashMap<Bytes, u128>>,
}

enum Backend {
    Memory(MemoryStore),
    Shared(SharedStore),
}

struct SharedStore {
    plan: StorePlan,
    store: Box<dyn Store>,
    connection: Arc<Connection>,
    releases: TaskTracker,
}

pub enum Sighting {
    First(Claimed),
    Seen,
    /// A copy is being delivered here or by another replica.
    Busy,
    /// The store did not answer. The claim still keeps out this process's own copies.
    Unknown(Claimed, Error),
}

/// The stores that `plan` uses, keeping those of `open` that have not changed.
pub async fn open_stores(
    plan: &Plan,
    open: &HashMap<StoreName, Arc<Claims>>,
    environment: &Environment,
) -> Result<HashMap<StoreName, Arc<Claims>>, Error> {
    let mut stores = HashMap::new();
    for store in &plan.stores {
        let name = StoreName::Shared(store.name.clone());
        let is_unchanged = |claims: &&Arc<Claims>| matches!(&claims.store, Backend::Shared(shared) if shared.plan.fingerprint == store.fingerprint);
        let claims = match open.get(&name).filter(is_unchanged) {
            Some(claims) => claims.clone(),
            None => Claims::open(store, environment).await?,
        };
        stores.insert(name, claims);
    }
    // A shared store that the plan lacks, as under `pipe test`, is in memory too.
    for dedupe in plan.pipes.iter().filter_map(|pipe| pipe.dedupe.as_ref()) {
        stores.entry(StoreName::of(dedupe)).or_insert_with_key(|name| {
            let evicted = || environment.telemetry.metrics.series(table::EVICTED, [&dedupe.prefix]);
            open.get(name).cloned().unwrap_or_else(|| Claims::new(Backend::Memory(MemoryStore::new(evicted()))))
        });
    }
    Ok(stores)
}

impl Claims {
    fn new(store: Backend) -> Arc<Self> {
        Arc::new(Self { store, live: Mutex::default() })
    }

    async fn open(plan: &StorePlan, environment: &Environment) -> Result<Arc<Self>, Error> {
        let connection = Connection::new("store", &plan.name, plan.provider, &environment.telemetry);
        let store = plan.spec.open(&environment.context(&connection)).await?;
        let releases = environment.background.clone();
        let claims = Self::new(Backend::Shared(SharedStore { plan: plan.clone(), store, connection, releases }));
        tokio::spawn(Self::keep_renewing(Arc::downgrade(&claims), plan.claim_lease));
        Ok(claims)
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.store, Backend::Shared(_))
    }

    pub fn is_down(&self) -> bool {
        matches!(&self.store, Backend::Shared(shared) if shared.connection.is_down())
    }

    pub async fn claim(self: &Arc<Self>, key: Bytes) -> Sighting {
        let token = fastrand::u128(..);
        match self.live.lock().entry(key.clone()) {
            Entry::Occupied(_) => return Sighting::Busy,
            Entry::Vacant(free) => drop(free.insert(token)),
        }
        let mut claimed = Claimed { claims: self.clone(), claim: Claim { key, token }, state: State::Held };
        let result = match &self.store {
            Backend::Memory(memory) => {
                Ok(if memory.has_seen(&claimed.claim.key) { ClaimResult::Seen } else { ClaimResult::Won })
            }
            Backend::Shared(shared) => shared.noted(shared.store.claim(&claimed.claim, shared.plan.claim_lease).await),
        };
        match result {
            Ok(ClaimResult::Won) => Sighting::First(claimed),
            Ok(ClaimResult::Seen) => {
                claimed.state = State::Seen;
                Sighting::Seen
            }
            Ok(ClaimResult::Busy) => {
                claimed.state = State::Lost;
                Sighting::Busy
            }
            Err(error) => Sighting::Unknown(claimed, error),
        }
    }

    async fn keep_renewing(claims: Weak<Self>, lease: Duration) {
        loop {
            tokio::time::sleep(lease / 3).await;
            let Some(claims) = claims.upgrade() else { return };
            let live: Vec<Claim> =
                claims.live.lock().iter().map(|(key, &token)| Claim { key: key.clone(), token }).collect();
            if let (Backend::Shared(shared), false) = (&claims.store, live.is_empty()) {
                let _ = shared.noted(shared.store.renew(&live, lease).await);
            }
        }
    }
}

impl SharedStore {
    fn noted<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        match &result {
            Ok(_) => self.connection.connected(),
            Err(error) => self.connection.disconnected(&error.to_string()),
        }
        result
    }
}

pub struct Claimed {
    claims: Arc<Claims>,
    claim: Claim,
    state: State,
}

enum State {
    Held,
    Seen,
    /// Another replica holds the key.
    Lost,
}

impl Claimed {
    pub async fn confirm(mut self, value: &[u8], plan: &DedupePlan) -> Result<(), Error> {
        self.state = State::Seen;
        match &self.claims.store {
            Backend::Memory(memory) => {
                memory.mark_seen(&self.claim.key, plan.window, plan.max_keys);
                Ok(())
            }
            Backend::Shared(shared) => shared.noted(shared.store.confirm(&self.claim, value, plan.window).await),
        }
    }
}

impl Drop for Claimed {
    fn drop(&mut self) {
        self.claims.live.lock().remove(&self.claim.key);
        if let (Backend::Shared(shared), State::Held) = (&self.claims.store, &self.state) {
            let (claims, claim) = (self.claims.clone(), self.claim.clone());
            shared.releases.spawn(async move {
                if let Backend::Shared(shared) = &claims.store {
                    // Should this fail, the claim's lease runs out.
                    let _ = shared.store.release(&claim).await;
                }
            });
        }
    }
}
