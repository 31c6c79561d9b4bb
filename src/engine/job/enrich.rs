//! The `enrich` stage, and its cache.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use pipe_api::{OutputTraits, Request};
use pipe_template::{Content, Edit};

use super::Job;
use super::failure::{Failure, Stop, at};
use super::shape::Draft;
use super::steps::Pass;
use crate::engine::output::{Limit, envelope};
use crate::plan::{Enrich, Step};

const CACHE_BYTES: u64 = 64 << 20;
/// About what the cache itself spends on an entry.
const CACHE_ENTRY_BYTES: usize = 256;

/// How a call ended; `None` when its job was dropped first.
type SharedResult = Arc<OnceLock<Option<Result<Bytes, Box<Failure>>>>>;
type Fetches = Arc<Mutex<HashMap<Bytes, SharedResult>>>;

/// Replies by their request, and the calls under way, which concurrent misses wait for.
pub struct Cache {
    replies: moka::sync::Cache<Bytes, Bytes>,
    calls: Fetches,
}

/// A job's part in a cached lookup.
#[derive(Default)]
pub enum Lookup {
    #[default]
    None,
    Fetching(Box<Fetch>),
    Following(SharedResult),
}

pub struct Fetch {
    key: Bytes,
    result: SharedResult,
    calls: Fetches,
}

impl Drop for Fetch {
    fn drop(&mut self) {
        self.calls.lock().remove(&self.key);
        let _ = self.result.set(None);
    }
}

impl Cache {
    pub fn new(lifetime: Duration) -> Self {
        let weigh = |request: &Bytes, reply: &Bytes| (request.len() + reply.len() + CACHE_ENTRY_BYTES) as u32;
        let builder = moka::sync::Cache::builder().eviction_policy(moka::policy::EvictionPolicy::lru());
        Self {
            replies: builder.time_to_live(lifetime).max_capacity(CACHE_BYTES).weigher(weigh).build(),
            calls: Fetches::default(),
        }
    }

    /// The reply, or else this job's part in getting it.
    fn look_up(&self, key: Bytes) -> Result<Bytes, Lookup> {
        if let Some(reply) = self.replies.get(&key) {
            return Ok(reply);
        }
        let mut calls = self.calls.lock();
        if let Some(result) = calls.get(&key) {
            return Err(Lookup::Following(result.clone()));
        }
        // A call may have ended since the first look.
        self.replies.get(&key).ok_or_else(|| {
            let result = calls.entry(key.clone()).or_default().clone();
            Lookup::Fetching(Box::new(Fetch { key, result, calls: self.calls.clone() }))
        })
    }
}

/// Every part of the request that its output sends.
fn cache_key(output: usize, traits: &OutputTraits, request: &Request) -> Bytes {
    let mut key = output.to_ne_bytes().to_vec();
    let body =
        Some(&request.body[..]).filter(|_| !(request.tombstone || (request.is_lookup && traits.bodiless_lookups)));
    for part in [body, request.key.as_deref().filter(|_| traits.keyed)].into_iter().chain(envelope(request).map(Some)) {
        key.extend_from_slice(&part.map_or(usize::MAX, <[u8]>::len).to_ne_bytes());
        key.extend_from_slice(part.unwrap_or_default());
    }
    key.into()
}

impl Pass {
    /// The message for the next step; `None` leaves it as it is.
    pub(super) fn enrich(
        &mut self,
        job: &Job,
        step: &Step,
        enrich: &Enrich,
        cache: Option<&Cache>,
        input: &Draft,
    ) -> Result<Option<Draft>, Stop> {
        let index = self.sends.render(job, step, input, None);
        let reply = match cache {
            _ if !self.sends.applies(index) => return Ok(None),
            Some(cache) => self.look_up_cached(job, cache, index),
            None => self.look_up(job, index),
        };
        match reply.and_then(|reply| with_reply(enrich, input, reply)) {
            Err(Stop::Failed(failure)) if enrich.optional => {
                job.note_error(&failure);
                tracing::warn!(pipe = %job.pipe_name(), "{}: {failure}; going on without it", job.position());
                Ok(None)
            }
            // The steps run again after each of `on_fail`'s results, and must not repeat the lookup.
            Err(Stop::Failed(failure)) => Err(self.rare().setback.insert(failure.into()).clone()),
            result => result.map(Some),
        }
    }

    fn look_up(&mut self, job: &Job, index: usize) -> Result<Bytes, Stop> {
        Ok(self.sends.result(job, index)?.map(|reply| reply.body.clone()).unwrap_or_default())
    }

    fn look_up_cached(&mut self, job: &Job, cache: &Cache, index: usize) -> Result<Bytes, Stop> {
        let Some((request, target)) = self.sends.request(job, index) else { return self.look_up(job, index) };
        let can_wait = self.sends.policy(job, index).is_some_and(|policy| matches!(policy.limit, Limit::Attempts(_)));
        let hit = |reply| {
            job.pipe().metrics.cache_hits.increment();
            Ok(reply)
        };
        loop {
            match self.rare.as_mut().map_or(Lookup::None, |rare| std::mem::take(&mut rare.lookup)) {
                Lookup::None => match cache.look_up(cache_key(target.index, &target.output.traits, request)) {
                    Ok(reply) => return hit(reply),
                    Err(lookup) => self.rare.get_or_insert_default().lookup = lookup,
                },
                Lookup::Following(result) => match result.get() {
                    Some(Some(Ok(reply))) => return hit(reply.clone()),
                    Some(Some(Err(failure))) if !failure.is_transient() || !can_wait => {
                        return Err(failure.clone().into());
                    }
                    Some(_) => {}
                    None => {
                        self.rare().lookup = Lookup::Following(result);
                        return Err(self.sleep());
                    }
                },
                Lookup::Fetching(call) => {
                    // A copy, so that the cache does not keep the connection's whole buffer alive.
                    let result = match self.look_up(job, index) {
                        Ok(reply) => Ok(Bytes::copy_from_slice(&reply)),
                        Err(Stop::Failed(failure)) => Err(failure),
                        Err(stop) => {
                            self.rare().lookup = Lookup::Fetching(call);
                            return Err(stop);
                        }
                    };
                    if let Ok(reply) = &result {
                        cache.replies.insert(call.key.clone(), reply.clone());
                    }
                    let _ = call.result.set(Some(result.clone()));
                    return Ok(result?);
                }
            }
        }
    }
}

fn with_reply(enrich: &Enrich, input: &Draft, reply: Bytes) -> Result<Draft, Stop> {
    let draft = Draft { scope: input.scope.with_enrichment(&enrich.name, reply.clone()), ..input.clone() };
    let Some(pointer) = enrich.into.as_ref().filter(|_| !input.scope.is_tombstone()) else { return Ok(draft) };
    let value = if reply.is_empty() {
        Bytes::from_static(b"null")
    } else if input.scope.with_content(Content { body: reply.clone(), ..Content::default() }).is_json() {
        reply
    } else {
        serde_json::Value::from(String::from_utf8_lossy(&reply)).to_string().into()
    };
    let edit = if enrich.merge { Edit::Merge(pointer, value) } else { Edit::Set(pointer, value) };
    let body = pipe_template::edit(&draft.scope, &[edit]).map_err(at("enrich"))?;
    Ok(draft.with_body(body, true, false, draft.scope.key().cloned()))
}
