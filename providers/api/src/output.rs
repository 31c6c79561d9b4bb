use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use smallvec::SmallVec;

use crate::config::Templated;
use crate::{Context, Error, Headers, OrderKey};

/// A configured output that has not touched the outside world yet.
#[async_trait]
pub trait OutputSpec: Send + Sync {
    fn traits(&self) -> OutputTraits;

    /// A transient error is retried; a permanent one fails the run.
    async fn open(&self, context: &Context) -> Result<Box<dyn Output>, Error>;
}

#[async_trait]
pub trait Output: Send + Sync {
    /// Returns one result for each request, in order. `Ok` means that the destination has it, and a
    /// result that is left off the end means [`Error::unsent`].
    ///
    /// Up to `concurrency` calls overlap, and one is dropped when its `timeout` passes.
    async fn write(&self, batch: &[Arc<Request>]) -> Vec<Written>;

    async fn close(&self) {}
}

pub type Written = Result<Option<Reply>, Error>;

/// Runs an order-keeping output's own checks before anything is sent. If any request fails them,
/// `Err` is the result of the whole write: each of those errors, and [`Error::unsent`] for the others.
pub fn prepare_all<'a, T>(
    batch: &'a [Arc<Request>],
    mut prepare: impl FnMut(&'a Request) -> Result<T, Error>,
) -> Result<Vec<T>, Vec<Written>> {
    let mut prepared = Vec::with_capacity(batch.len());
    let mut results = Vec::new();
    for (index, request) in batch.iter().enumerate() {
        match prepare(request) {
            Ok(ready) => prepared.push(ready),
            Err(error) => {
                results.resize_with(batch.len(), || Err(Error::unsent()));
                results[index] = Err(error);
            }
        }
    }
    if results.is_empty() { Ok(prepared) } else { Err(results) }
}

/// How the engine must treat an output. It decodes `concurrency`, `timeout`, `rate_limit`,
/// `headers`, `forward_headers` and `key` itself.
#[derive(Clone, Copy, Debug)]
pub struct OutputTraits {
    /// The most requests in one `write`. With 1, `write` runs on the message's own task.
    pub max_count: usize,
    /// The most bytes in one `write`, by [`Request::size`]. A larger request goes alone.
    pub max_bytes: usize,
    /// How long a batch waits to fill, which only a user may ask for.
    pub linger: Duration,
    /// A batch is one request, so it holds only messages with equal fields and headers.
    pub joins: bool,
    /// Within a `write`, requests with one order key land in order, and none lands after an earlier
    /// one that failed. It is enough to start nothing more after any failure, and to answer
    /// [`Error::unsent`] for the rest. Other outputs never get a key's next request before its last is done.
    pub keeps_order: bool,
    /// The default of `concurrency`.
    pub concurrency: usize,
    /// The default of `timeout`; `None` where a write cannot be called off.
    pub timeout: Option<Duration>,
    /// It can return a [`Reply`].
    pub replies: bool,
    /// It sends a [`Request::is_lookup`] without the body, which then is no part of a cache key.
    pub bodiless_lookups: bool,
    /// It reads [`Request::id`], which is otherwise not computed.
    pub uses_id: bool,
    /// It reads [`Request::key`], and so has a `key` field.
    pub keyed: bool,
    /// Its headers are HTTP's, so only those asked for travel to it.
    pub http: bool,
    /// The most headers that a message can have; 0 where there are none.
    pub max_headers: usize,
    /// Whether a header of an incoming message must not be passed on, such as `Nats-Msg-Id`.
    pub reserves_header: fn(&str) -> bool,
    /// Whether the destination can store this header. An incoming one that it cannot is dropped
    /// and counted; a configured one fails the message.
    pub holds_header: fn(&str, &[u8]) -> bool,
}

impl Default for OutputTraits {
    fn default() -> Self {
        Self {
            max_count: 1,
            max_bytes: 4 << 20,
            linger: Duration::ZERO,
            joins: false,
            keeps_order: false,
            concurrency: 256,
            timeout: Some(Duration::from_secs(30)),
            replies: false,
            bodiless_lookups: false,
            uses_id: false,
            keyed: false,
            http: false,
            max_headers: 0,
            reserves_header: |_| false,
            holds_header: |_, _| true,
        }
    }
}

/// A finished message for an output: nothing in it is left to render or filter.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub body: Bytes,
    pub tombstone: bool,
    /// The body is known to be valid JSON. When `false` it may still be.
    pub is_json: bool,
    pub key: Option<Bytes>,
    /// Includes `Content-Type` where one should be sent.
    pub headers: Headers,
    /// The destination's idempotency key, unless `headers` sets one.
    pub id: DeliveryId,
    pub order: Option<OrderKey>,
    /// An `enrich` with no body of its own. The body is the message's, for outputs that need one.
    pub is_lookup: bool,
    /// Somebody reads the reply.
    pub wants_reply: bool,
    /// The output's fields that have placeholders, rendered. Read them with [`Request::field`].
    pub fields: SmallVec<[String; 1]>,
}

impl Request {
    pub fn field<'a>(&'a self, field: &'a Templated) -> &'a str {
        match field {
            Templated::Constant(text) => text,
            Templated::Rendered { index, .. } => self.fields.get(*index).map_or("", String::as_str),
        }
    }

    pub fn size(&self) -> usize {
        self.body.len() + self.headers.size() + self.key.as_ref().map_or(0, Bytes::len)
    }
}

/// Names one step's delivery of one message, and stays the same when either is repeated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeliveryId(pub u128);

impl DeliveryId {
    /// An id that covers all the members of a batch.
    pub fn covering(members: impl IntoIterator<Item = Self>) -> Self {
        let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
        members.into_iter().for_each(|member| hasher.update(&member.0.to_le_bytes()));
        Self(hasher.digest128())
    }

    pub fn to_hex(self) -> [u8; 32] {
        let bytes = self.0.to_be_bytes();
        std::array::from_fn(|at| b"0123456789abcdef"[usize::from(bytes[at / 2] >> (4 - at % 2 * 4) & 15)])
    }
}

impl fmt::Display for DeliveryId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&String::from_utf8_lossy(&self.to_hex()))
    }
}

/// What the destination answered, when [`Request::wants_reply`] is set.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub status: Option<u16>,
    pub headers: Headers,
    pub body: Bytes,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind::{Permanent, Unsent};

    #[test]
    fn every_unfit_request_is_reported_and_the_others_are_unsent() {
        let batch = ["a", "", "bc", ""].map(|body| Arc::new(Request { body: body.into(), ..Request::default() }));
        let length = |request: &Request| match request.body.len() {
            0 => Err(Error::permanent("it is empty")),
            length => Ok(length),
        };
        assert_eq!(prepare_all(&batch[2..3], length).unwrap(), [2]);
        let kinds = prepare_all(&batch, length).unwrap_err().into_iter().map(|result| result.unwrap_err().kind());
        assert_eq!(Vec::from_iter(kinds), [Unsent, Permanent, Unsent, Permanent]);
    }
}
