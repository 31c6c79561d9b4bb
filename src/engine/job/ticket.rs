//! What the jobs of one message share, and what outlives them.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use pipe_api::{Message, Reply};
use pipe_template::{Elements, Scope};
use smallvec::SmallVec;
use tokio::time::Instant;

use super::Unfinished;

pub struct Ticket {
    pub scope: Scope,
    /// Its place in the order read.
    pub serial: u64,
    /// When it was read, which is the time that `expiration` judges it by.
    pub received: Instant,
    /// Most messages have none of this.
    rare: OnceLock<Box<Rare>>,
}

#[derive(Default)]
struct Rare {
    waiting_since: OnceLock<Instant>,
    notes: Mutex<Notes>,
    signposts: Mutex<Signposts>,
}

/// Every so many elements of its list, by the pipe that split it, so that any one is quickly found.
pub type Signposts = Option<(u64, Vec<Elements>)>;

/// What has been done for a message. It holds through reloads, and goes to disk with the message.
#[derive(Default)]
pub struct Notes {
    /// For a send or a whole pipe, and a group of 64 elements: those that are done.
    pub done: HashMap<u64, u64>,
    pub replies: HashMap<(u64, u32), Arc<Reply>>,
    /// The pipes that have yet to finish, rising. Kept only for the source to record.
    pub unfinished: SmallVec<[Unfinished; 1]>,
}

impl Notes {
    pub fn is_empty(&self) -> bool {
        self.done.is_empty() && self.unfinished.is_empty()
    }

    /// One bit for each of the group's elements.
    pub(super) fn done_in(&self, mark: u64, group: u32) -> u64 {
        self.done.get(&place(mark, group)).copied().unwrap_or(0)
    }

    pub(super) fn set_done(&mut self, mark: u64, element: u32) {
        *self.done.entry(place(mark, element / 64)).or_default() |= 1 << (element % 64);
    }

    /// Returns how many bytes are new.
    pub(super) fn keep_reply(&mut self, mark: u64, element: u32, reply: &Arc<Reply>) -> usize {
        self.replies.insert((mark, element), reply.clone()).map_or(reply.body.len() + reply.headers.size(), |_| 0)
    }
}

impl Ticket {
    pub fn new(message: Message, input: &Arc<str>, serial: u64, received: Instant, notes: Notes) -> Arc<Self> {
        let rare = match notes.is_empty() {
            true => OnceLock::new(),
            false => Box::new(Rare { notes: Mutex::new(notes), ..Rare::default() }).into(),
        };
        Arc::new(Self { scope: Scope::new(message, input.clone()), serial, received, rare })
    }

    fn rare(&self) -> &Rare {
        self.rare.get_or_init(Box::default)
    }

    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.rare().notes.lock()
    }

    pub fn has_notes(&self) -> bool {
        self.rare.get().is_some_and(|rare| !rare.notes.lock().is_empty())
    }

    pub(super) fn signposts(&self) -> MutexGuard<'_, Signposts> {
        self.rare().signposts.lock()
    }

    pub fn waiting_since(&self) -> Option<Instant> {
        self.rare.get()?.waiting_since.get().copied()
    }

    /// Returns when it first began to wait.
    pub fn begin_waiting(&self, at: Instant) -> Instant {
        *self.rare().waiting_since.get_or_init(|| at.max(self.received))
    }

    /// `Some` if it is done, with its reply if it had one.
    pub(super) fn recall(&self, mark: u64, element: u32) -> Option<Option<Arc<Reply>>> {
        let notes = self.rare.get()?.notes.lock();
        let is_done = notes.done_in(mark, element / 64) & (1 << (element % 64)) != 0;
        is_done.then(|| notes.replies.get(&(mark, element)).cloned())
    }
}

/// A mark is a hash, and so is this.
fn place(mark: u64, group: u32) -> u64 {
    mark.wrapping_add(u64::from(group).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}
