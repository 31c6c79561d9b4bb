//! Reading request bodies inside an input's window.
//!
//! Bytes count against the window as they arrive, so unfinished uploads could fill it. An upload
//! therefore parks what it has while it waits for more, and a request that finds the window full
//! throws out the parked upload that has kept the most bytes waiting the longest.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use futures_util::FutureExt;
use http::StatusCode;
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;
use pipe_api::{Inbox, Reservation};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::reply::Rejection;
use crate::body::{Collected, next_chunk};

/// Each waiting upload costs a few kilobytes even when it has sent nothing.
const MOST_PARKED: usize = 4096;

/// How much gzip expands before other requests get a turn.
const GZIP_STEP: usize = 64 << 10;

/// A body, whole or not, and its share of the window.
pub struct Upload {
    pub body: Collected,
    pub reservation: Reservation,
}

struct Parked {
    upload: Upload,
    since: Instant,
    /// Dropped with the upload, which wakes the request that it belonged to.
    _alive: oneshot::Sender<()>,
}

pub struct Intake {
    inbox: Arc<dyn Inbox>,
    max_body: usize,
    timeout: Duration,
    /// By ticket, so the longest wait comes first.
    parked: Mutex<BTreeMap<u64, Parked>>,
    next_ticket: AtomicU64,
}

impl Intake {
    pub fn new(inbox: Arc<dyn Inbox>, max_body: usize, timeout: Duration) -> Self {
        // A body that the window can never hold is too large, not early.
        let max_body = max_body.min(inbox.reserve().window().limit().bytes);
        Self { inbox, max_body, timeout, parked: Mutex::default(), next_ticket: AtomicU64::new(0) }
    }

    pub async fn read(&self, body: &mut Incoming) -> Result<Upload, Rejection> {
        if body.size_hint().lower() > self.max_body as u64 {
            return Err(self.too_large());
        }
        let mut upload = self.begin();
        let mut deadline = None;
        loop {
            let chunk = match next_chunk(body).now_or_never() {
                Some(chunk) => chunk,
                None => {
                    let deadline = *deadline.get_or_insert_with(|| Instant::now() + self.timeout);
                    let waited;
                    (upload, waited) = Box::pin(self.park(upload, timeout_at(deadline, next_chunk(body)))).await?;
                    waited
                        .map_err(|_| Rejection::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive"))?
                }
            };
            match chunk {
                Ok(Some(chunk)) => self.add(&mut upload, chunk)?,
                Ok(None) => return Ok(upload),
                Err(_) => return Err(Rejection::new(StatusCode::BAD_REQUEST, "the body is cut short or malformed")),
            }
        }
    }

    pub async fn gunzip(&self, packed: &[u8]) -> Result<Upload, Rejection> {
        let mut decoder = MultiGzDecoder::new(packed);
        let mut upload = self.begin();
        loop {
            let mut step = Vec::with_capacity(GZIP_STEP.min(packed.len() * 8));
            let length = decoder.by_ref().take(GZIP_STEP as u64).read_to_end(&mut step);
            let length = length.map_err(|_| Rejection::new(StatusCode::BAD_REQUEST, "the body is not valid gzip"))?;
            self.add(&mut upload, step.into())?;
            if length < GZIP_STEP {
                return Ok(upload);
            }
            (upload, ()) = self.park(upload, tokio::task::yield_now()).await?;
        }
    }

    fn begin(&self) -> Upload {
        Upload { body: Collected::default(), reservation: self.inbox.reserve() }
    }

    fn add(&self, upload: &mut Upload, chunk: Bytes) -> Result<(), Rejection> {
        if upload.body.len() + chunk.len() > self.max_body {
            return Err(self.too_large());
        }
        while !upload.reservation.grow(chunk.len()) {
            self.evict().ok_or_else(Rejection::busy)?;
        }
        upload.body.push(chunk);
        Ok(())
    }

    fn too_large(&self) -> Rejection {
        Rejection::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {} bytes", self.max_body))
    }

    /// Waits for `event`, during which `upload` may be thrown out.
    async fn park<T>(&self, upload: Upload, event: impl Future<Output = T>) -> Result<(Upload, T), Rejection> {
        let (alive, evicted) = oneshot::channel();
        let ticket = Ticket { intake: self, number: self.next_ticket.fetch_add(1, Relaxed) };
        {
            let mut parked = self.parked.lock();
            if parked.len() >= MOST_PARKED {
                parked.pop_first();
            }
            parked.insert(ticket.number, Parked { upload, since: Instant::now(), _alive: alive });
        }
        let outcome = tokio::select! {
            outcome = event => Some(outcome),
            _ = evicted => None,
        };
        ticket.redeem().zip(outcome).ok_or_else(Rejection::busy)
    }

    fn evict(&self) -> Option<Parked> {
        let now = Instant::now();
        let burden = |parked: &Parked| parked.upload.body.len() as u128 * (now - parked.since).as_nanos();
        let mut parked = self.parked.lock();
        let holders = parked.iter().filter(|(_, parked)| parked.upload.body.len() > 0);
        let (&worst, _) = holders.max_by_key(|(_, parked)| burden(parked))?;
        parked.remove(&worst)
    }
}

/// A claim on a parked upload. Dropping it, as when the caller hangs up, frees the upload.
struct Ticket<'a> {
    intake: &'a Intake,
    number: u64,
}

impl Ticket<'_> {
    fn redeem(&self) -> Option<Upload> {
        self.intake.parked.lock().remove(&self.number).map(|parked| parked.upload)
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.redeem();
    }
}
