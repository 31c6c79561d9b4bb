//! What the jobs of one message share, and what outlives them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use pipe_api::{Message, Reply};
use pipe_template::{Elements, Scope};
use smallvec::SmallVec;
use tokio::time::Instant;

pub struct Ticket {
    pub scope: Scope,
    /// Its place in the order read.
    pub serial: u64,
    /// When it was read, which is the time that `expiration` judges it by.
    pub received: Instant,
    pub waiting_since: OnceLock<Instant>,
    /// Spares most messages the lock.
    has_notes: AtomicBool,
    notes: Mutex<Notes>,
    /// Every so many elements of its list, by the `split` that gave them, so that any one is quickly found.
    pub(super) signposts: Mutex<Option<(u64, Arc<[Elements]>)>>,
}

/// What has been done for a message. It holds through reloads, and goes to disk with the message.
#[derive(Default)]
pub struct Notes {
    /// For the mark of a send or of a whole pipe, and a group of 64 elements: those that are done.
    pub done: HashMap<(u64, u32), u64>,
    pub replies: HashMap<(u64, u32), Arc<Reply>>,
    /// The pipes that have yet to finish, with how many of their jobs. Kept only for the source to record.
    pub unfinished: SmallVec<[(u32, u32); 2]>,
}

impl Notes {
    pub fn is_empty(&self) -> bool {
        self.done.is_empty() && self.unfinished.is_empty()
    }
}

impl Ticket {
    pub fn new(message: Message, input: &Arc<str>, serial: u64, received: Instant, notes: Notes) -> Arc<Self> {
        Arc::new(Self {
            scope: Scope::new(message, input.clone()),
            serial,
            received,
            waiting_since: OnceLock::new(),
            has_notes: AtomicBool::new(!notes.done.is_empty()),
            notes: Mutex::new(notes),
            signposts: Mutex::default(),
        })
    }

    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock()
    }

    /// Returns how many bytes of replies are new.
    pub(super) fn note(&self, element: u32, marks: impl Iterator<Item = (u64, Option<Arc<Reply>>)>) -> usize {
        let (mut notes, mut bytes) = (self.notes.lock(), 0);
        for (mark, reply) in marks {
            *notes.done.entry((mark, element / 64)).or_default() |= 1 << (element % 64);
            self.has_notes.store(true, Release);
            if let Some(reply) = reply {
                let size = reply.body.len() + reply.headers.size();
                bytes += notes.replies.insert((mark, element), reply).map_or(size, |_| 0);
            }
        }
        bytes
    }

    /// `Some` if it is done, with its reply if it had one.
    pub(super) fn recall(&self, mark: u64, element: u32) -> Option<Option<Arc<Reply>>> {
        let notes = self.has_notes.load(Acquire).then(|| self.notes.lock())?;
        let is_done = notes.done.get(&(mark, element / 64))? & (1 << (element % 64)) != 0;
        is_done.then(|| notes.replies.get(&(mark, element)).cloned())
    }
}
