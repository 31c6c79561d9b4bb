//! What a sender hands to an output, and what it gets back.

use std::hash::Hasher;
use std::sync::Arc;

use pipe_api::{Error, Reply, Request};
use smallvec::SmallVec;
use tokio::time::Instant;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::retry::{AttemptCount, Policy};

/// The W3C trace headers, which travel everywhere and tell no two requests apart.
pub const TRACE_HEADERS: [&str; 2] = ["traceparent", "tracestate"];

/// Whose request it is. An output asks these under its lock, so they must not wait.
pub trait Sender: Clone + Send + Sync + 'static {
    /// Tells one message from another.
    fn message(&self) -> u64;

    /// Once this is `false`, no further call is made for it.
    fn is_wanted(&self) -> bool;

    /// Asked only after a failure.
    fn policy(&self) -> Policy;

    /// When the message began to wait, which is no earlier than `trouble_since` unless it waited before.
    fn waiting_since(&self, trouble_since: Instant) -> Instant;

    /// Takes the outcomes of a call. A further call that they make possible may be left in `next`.
    fn report(reports: Reports<Self>, next: &mut super::Next<Self>);
}

/// One request on its way to a destination.
pub struct Delivery<S> {
    pub sender: S,
    pub request: Arc<Request>,
    pub destination: DestinationName,
    pub attempts: Option<Box<AttemptCount>>,
    /// It has the order key of the delivery before it, and must not land unless that does.
    pub follows: bool,
    /// Nothing else could join its batch, which therefore does not wait to fill.
    pub is_last: bool,
}

pub type Deliveries<S> = SmallVec<[Delivery<S>; 1]>;
pub type Reports<S> = SmallVec<[(S, Outcome); 1]>;

impl<S: Sender> Delivery<S> {
    /// When it has waited for as long as `retry.for` allows.
    pub fn deadline(&self, trouble_since: Instant) -> Option<Instant> {
        self.sender.waiting_since(trouble_since).checked_add(self.sender.policy().longest_wait?)
    }

    pub fn withdrawn(&self, deadline: Option<Instant>) -> Outcome {
        let attempts = self.attempts.as_deref().copied();
        Outcome::Withdrawn(Box::new(Wait {
            destination: self.destination.hash(),
            attempts,
            has_been_called: attempts.is_some_and(|attempts| attempts.turns > 0),
            deadline,
        }))
    }
}

/// A host, topic, queue or file of one output. An output that has only one leaves it without a name.
#[derive(Clone, Default)]
pub struct DestinationName(Option<Arc<(u64, Box<str>)>>);

impl DestinationName {
    pub fn of(text: &str) -> Self {
        Self(Some(Arc::new((xxh3_64(text.as_bytes()), text.into()))))
    }

    pub fn hash(&self) -> u64 {
        self.0.as_ref().map_or(0, |name| name.0)
    }

    pub fn text(&self) -> Option<&str> {
        self.0.as_ref().map(|name| &*name.1)
    }
}

pub enum Outcome {
    Delivered(Option<Box<Reply>>),
    /// A call failed, and the output will try again. This is the only outcome that another follows.
    Retrying {
        error: Error,
        turns: u32,
    },
    /// `is_behind` when an earlier message of its key failed in the same request.
    Failed {
        error: Error,
        turns: u32,
        is_behind: bool,
    },
    /// An earlier message of its key did not land.
    Unsent,
    /// Its sender took it back, or no longer wants it.
    Withdrawn(Box<Wait>),
}

/// When a withdrawn delivery is worth handing in again.
#[derive(Clone)]
pub struct Wait {
    pub destination: u64,
    pub attempts: Option<AttemptCount>,
    pub has_been_called: bool,
    /// When it fails for good, if the destination stays as it is.
    pub deadline: Option<Instant>,
}

/// The parts that are equal for two requests just when they go to the same place in the same way.
pub fn envelope(request: &Request) -> impl Iterator<Item = &[u8]> {
    let is_trace = |name: &str| TRACE_HEADERS.iter().any(|trace| name.eq_ignore_ascii_case(trace));
    let headers = request.headers.iter().filter(move |(name, _)| !is_trace(name));
    request.fields.iter().map(String::as_bytes).chain(headers.flat_map(|(name, value)| [name.as_bytes(), value]))
}

pub fn hash_of<'a>(parts: impl Iterator<Item = &'a [u8]>) -> u64 {
    let mut hasher = Xxh3Default::new();
    for part in parts {
        hasher.write_usize(part.len());
        hasher.write(part);
    }
    hasher.finish()
}

/// Takes out the deliveries for which `judge` has an outcome. Those that follow one go with it.
pub fn sift<S>(
    deliveries: &mut Deliveries<S>,
    reports: &mut Reports<S>,
    mut judge: impl FnMut(&mut Delivery<S>) -> Option<Outcome>,
) {
    let mut is_cut = false;
    for mut delivery in std::mem::take(deliveries) {
        is_cut &= delivery.follows;
        let outcome = match (judge(&mut delivery), is_cut) {
            (outcome, false) => outcome,
            (Some(Outcome::Failed { error, turns, .. }), true) => {
                Some(Outcome::Failed { error, turns, is_behind: true })
            }
            (_, true) => Some(Outcome::Unsent),
        };
        is_cut = outcome.is_some();
        match outcome {
            Some(outcome) => reports.push((delivery.sender, outcome)),
            None => deliveries.push(delivery),
        }
    }
}
