//! The `enrich` stage.

use bytes::Bytes;
use pipe_template::{Content, Edit};

use super::Job;
use super::failure::{Stop, at};
use super::request::Outgoing;
use super::shape::Flow;
use crate::engine::output::destination_of;
use crate::engine::pipe::Cache;
use crate::plan::{Enrich, Step};

impl Job {
    /// The message for the next step; `None` leaves it as it is.
    pub(super) async fn enrich(
        &self,
        step: &Step,
        enrich: &Enrich,
        cache: Option<&Cache>,
        input: &Flow,
    ) -> Result<Option<Flow>, Stop> {
        let enriched = async {
            let Some(outgoing) = self.outgoing(step, input, None)? else { return Ok(None) };
            let reply = match cache {
                Some(cache) => self.look_up_cached(cache, &outgoing).await?,
                None => self.look_up(&outgoing).await?,
            };
            with_reply(enrich, input, reply).map(Some)
        };
        match enriched.await {
            Err(Stop::Failed(failure)) if enrich.optional => {
                self.note_error(&failure);
                tracing::warn!(pipe = %self.pipe.plan.name, "{}: {failure}; going on without it", self.position());
                Ok(None)
            }
            result => result,
        }
    }

    async fn look_up(&self, outgoing: &Outgoing) -> Result<Bytes, Stop> {
        Ok(self.send(outgoing).await?.map(|reply| reply.body.clone()).unwrap_or_default())
    }

    async fn look_up_cached(&self, cache: &Cache, outgoing: &Outgoing) -> Result<Bytes, Stop> {
        let (request, traits) = (&outgoing.request, &self.pipe.targets[outgoing.target].outlet.plan.traits);
        let mut key = destination_of(request);
        key.extend_from_slice(&outgoing.target.to_ne_bytes());
        if !(request.is_lookup && traits.bodiless_lookups) {
            key.extend_from_slice(&request.body);
        }
        loop {
            let mut has_called = false;
            let call = async {
                has_called = true;
                // A copy, so that the cache does not keep the connection's whole buffer alive.
                self.look_up(outgoing).await.map(|reply| Bytes::copy_from_slice(&reply))
            };
            match cache.try_get_with_by_ref(&key, call).await {
                Ok(reply) => {
                    self.pipe.metrics.cache_hits.add((!has_called).into());
                    return Ok(reply);
                }
                Err(stop) if has_called || matches!(*stop, Stop::Failed(_)) => return Err((*stop).clone()),
                // The job that was calling for both has been called off.
                Err(_) => {}
            }
        }
    }
}

fn with_reply(enrich: &Enrich, input: &Flow, reply: Bytes) -> Result<Flow, Stop> {
    let flow = Flow { scope: input.scope.with_enrichment(&enrich.name, reply.clone()), ..input.clone() };
    let Some(pointer) = enrich.into.as_ref().filter(|_| !input.scope.is_tombstone()) else { return Ok(flow) };
    let value = if reply.is_empty() {
        Bytes::from_static(b"null")
    } else if input.scope.with_content(Content { body: reply.clone(), ..Content::default() }).is_json() {
        reply
    } else {
        serde_json::Value::from(String::from_utf8_lossy(&reply)).to_string().into()
    };
    let edit = if enrich.merge { Edit::Merge(pointer, value) } else { Edit::Set(pointer, value) };
    let body = pipe_template::edit(&flow.scope, &[edit]).map_err(at("enrich"))?;
    Ok(flow.with_body(body, true, false, flow.scope.key().cloned()))
}
