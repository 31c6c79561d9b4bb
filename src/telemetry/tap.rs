//! Live messages for whoever is watching a pipe.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::broadcast;

use super::secrets;

/// A watcher that falls further behind than this many events misses some; the pipe never waits.
const BACKLOG: usize = 256;
const LONGEST_BODY: usize = 64 << 10;

#[derive(Default)]
pub struct Taps(Mutex<HashMap<String, Tap>>);

impl Taps {
    pub fn of(&self, pipe: &str) -> Tap {
        self.0.lock().entry(pipe.to_owned()).or_default().clone()
    }

    /// The watchers of the others are hung up on once the engine has let go of their taps too.
    pub(super) fn retain(&self, is_current: impl Fn(&str) -> bool) {
        self.0.lock().retain(|pipe, _| is_current(pipe));
    }
}

#[derive(Clone, Default)]
pub struct Tap(Arc<Channel>);

#[derive(Default)]
struct Channel {
    events: OnceLock<broadcast::Sender<Arc<Event>>>,
    /// Cleared by the first event that nobody receives.
    is_watched: AtomicBool,
}

/// One thing that happened to a message.
#[derive(Default, Serialize)]
pub struct Event {
    pub id: String,
    /// The index of the element, after `split`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub element: Option<usize>,
    /// `received`, the name of a stage, or how the message ended: `delivered`, `skipped`, `failed`...
    pub step: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Tap {
    pub fn watch(&self) -> broadcast::Receiver<Arc<Event>> {
        let events = self.0.events.get_or_init(|| broadcast::Sender::new(BACKLOG)).subscribe();
        self.0.is_watched.store(true, SeqCst);
        events
    }

    /// Makes the event only if somebody is watching.
    pub fn emit(&self, event: impl FnOnce() -> Event) {
        if self.0.is_watched.load(SeqCst)
            && let Some(events) = self.0.events.get()
            && events.send(Arc::new(event())).is_err()
        {
            self.0.is_watched.store(false, SeqCst);
            self.0.is_watched.fetch_or(events.receiver_count() > 0, SeqCst);
        }
    }
}

/// The start of a body, as masked text.
pub fn excerpt(body: &[u8]) -> Option<String> {
    let start = String::from_utf8_lossy(&body[..body.len().min(LONGEST_BODY)]);
    Some(secrets::mask(&start).into_owned() + if body.len() > LONGEST_BODY { "…" } else { "" })
}
