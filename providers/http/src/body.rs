//! Reading bodies, for both directions.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::poll_immediate;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};

/// A body being put together. One that comes in a single chunk is not copied.
#[derive(Default)]
pub struct Collected {
    only: Bytes,
    joined: Vec<u8>,
}

impl Collected {
    pub fn push(&mut self, chunk: Bytes) {
        if self.len() == 0 {
            self.only = chunk;
        } else {
            // A few sizes only, so that one body's memory fits the next.
            self.joined.reserve_exact((self.len() + chunk.len()).next_power_of_two() - self.joined.len());
            self.joined.extend_from_slice(&std::mem::take(&mut self.only));
            self.joined.extend_from_slice(&chunk);
        }
    }

    pub fn len(&self) -> usize {
        self.only.len() + self.joined.len()
    }

    pub fn into_bytes(self) -> Bytes {
        if self.joined.is_empty() { self.only } else { self.joined.into() }
    }
}

/// The next piece of a body, or `None` at its end. Trailers are passed over.
pub async fn next_chunk(body: &mut Incoming) -> hyper::Result<Option<Bytes>> {
    if body.is_end_stream() {
        return Ok(None);
    }
    Ok(body.frame().await.transpose()?.map(|frame| frame.into_data().unwrap_or_default()))
}

/// Reads a body without keeping it, and tells whether its end came.
pub async fn discard(body: &mut Incoming) -> bool {
    loop {
        match next_chunk(body).await {
            Ok(Some(_)) => {}
            ended => return ended.is_ok(),
        }
    }
}

/// Like `tokio::time::timeout`, but work that is done at once touches no clock or timer.
pub async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    match poll_immediate(&mut work).await {
        None => tokio::time::timeout(limit, work).await.ok(),
        done => done,
    }
}
