//! An input's unsettled messages: which are in memory and which on disk, and what each source will be told.
//!
//! Each job holds a share of its message. The message is settled when the last share is given up,
//! and acknowledged only if none was given up with a refusal.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use pipe_api::{Answer, Lane, Progress, Receipt, Refusal, Reservation, Room};
use slab::Slab;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::MessageId;
use crate::engine::job::{Route, Ticket};

/// Whoever waits on a connection for a message's answer.
pub struct Caller {
    pub answer: oneshot::Sender<Answer>,
    pub reservation: Reservation,
}

/// How long a queue waits before it delivers a refused message again, at the least.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Delay {
    #[default]
    None,
    /// The `backoff` of the step that failed, or its `Retry-After`.
    Failed(Duration),
    /// It went back only to make room.
    GaveWay,
}

#[derive(Default)]
pub struct AnswerSoFar {
    /// `None` for a plain success.
    pub answer: Option<Answer>,
    pub delay: Delay,
    pub caller: Option<Caller>,
}

pub struct Settled {
    pub receipt: Receipt,
    pub outcome: Option<Box<AnswerSoFar>>,
    /// What it takes of the window until the source has heard.
    pub room: Room,
}

/// Where the copy of a message is: a record of the overflow, or with a bookmark, in its spool.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Stored {
    pub body: Option<RecordId>,
    pub notes: Option<RecordId>,
}

/// A copy that has just been made, with the message's bookmark if it has one.
pub type NewCopy = (Stored, Option<Receipt>);

pub type RecordId = std::num::NonZeroU32;

/// A message that is to be written out or read back, with all that takes.
pub struct Transfer {
    pub id: MessageId,
    pub serial: u64,
    pub receipt: Receipt,
    pub copy: Stored,
    pub received: Instant,
    /// `None` when it is to be read back.
    pub ticket: Option<Arc<Ticket>>,
}

pub struct Entry {
    pub receipt: Receipt,
    pub serial: u64,
    received: Instant,
    /// `None` while it is only on disk.
    pub ticket: Option<Arc<Ticket>>,
    outcome: Option<Box<AnswerSoFar>>,
    copy: Stored,
    /// One for each job, and one until all its jobs have been made.
    pub shares: u32,
    /// How many things need it in memory.
    pins: u32,
    pub size: u32,
    /// When it began to wait, in milliseconds after it was read.
    waited_after: u32,
    pub has_copy: bool,
    /// The copy lacks its latest notes.
    is_stale: bool,
    is_listed_idle: bool,
    /// The source has not been told which pipes have finished it.
    is_unrecorded: bool,
    pub is_admitted: bool,
    pub is_pinned_for_admission: bool,
    pub was_admitted: bool,
    pub has_ordered_job: bool,
    /// An earlier message of its key may have gone back, so not even a reload lets it go on.
    pub must_go_back: bool,
}

#[derive(Default)]
pub struct Messages {
    entries: Slab<Entry>,
    /// In memory since they were read, or being settled; and in memory beside a copy on disk.
    pub fresh: Room,
    pub restored: Room,
    /// Messages in memory that nothing may need there.
    idle: Vec<MessageId>,
    /// The lanes of the messages that have a copy, each with their number and one of them.
    lanes: BTreeMap<Lane, (usize, Receipt)>,
    unrecorded: Vec<MessageId>,
    pub settled: Vec<Settled>,
    /// Records of the overflow that nothing refers to any more.
    pub freed: Vec<RecordId>,
}

impl Entry {
    pub fn is_idle(&self) -> bool {
        self.pins == 0 && self.ticket.is_some()
    }

    pub fn is_refused(&self) -> bool {
        self.outcome.as_ref().is_some_and(|outcome| matches!(outcome.answer, Some(Answer::Refused(_))))
    }

    /// Of several pipes' answers the sender gets the gravest; one that invites a retry outranks all.
    pub fn answer(&mut self, answer: Answer, delay: Delay) {
        let severity = |answer: Option<&Answer>| match answer {
            None | Some(Answer::Done(None)) => 0,
            Some(Answer::Done(Some(_))) => 1,
            Some(Answer::Accepted) => 2,
            Some(Answer::Refused(Refusal::Unavailable { .. })) => 4,
            Some(Answer::Refused(_)) => 3,
        };
        if severity(Some(&answer)) > 0 {
            let outcome = self.outcome.get_or_insert_default();
            outcome.delay = outcome.delay.max(delay);
            if severity(Some(&answer)) > severity(outcome.answer.as_ref()) {
                outcome.answer = Some(answer);
            }
        }
    }

    pub fn forget_refusal(&mut self) {
        if let (true, Some(outcome)) = (self.is_refused(), &mut self.outcome) {
            (outcome.answer, outcome.delay) = (None, Delay::None);
        }
    }

    fn room(&self) -> Room {
        Room { count: 1, bytes: self.size as usize }
    }
}

impl Messages {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&self, id: MessageId) -> &Entry {
        &self.entries[id as usize]
    }

    pub fn get_mut(&mut self, id: MessageId) -> &mut Entry {
        &mut self.entries[id as usize]
    }

    /// `None` when it has been settled since.
    pub fn find(&self, id: MessageId, serial: u64) -> Option<&Entry> {
        self.entries.get(id as usize).filter(|entry| entry.serial == serial)
    }

    pub fn iter(&self) -> impl Iterator<Item = (MessageId, &Entry)> {
        self.entries.iter().map(|(id, entry)| (id as MessageId, entry))
    }

    /// It comes with the share and the pin of its admission.
    pub fn add(&mut self, ticket: Arc<Ticket>, caller: Option<Caller>) -> MessageId {
        let message = ticket.scope.message();
        let entry = Entry {
            receipt: message.origin.clone(),
            serial: ticket.serial,
            received: ticket.received,
            size: message.size().try_into().unwrap_or(u32::MAX),
            ticket: Some(ticket),
            outcome: caller.map(|caller| Box::new(AnswerSoFar { caller: Some(caller), ..AnswerSoFar::default() })),
            copy: Stored::default(),
            shares: 1,
            pins: 1,
            waited_after: u32::MAX,
            has_copy: false,
            is_stale: false,
            is_listed_idle: false,
            is_unrecorded: false,
            is_admitted: false,
            is_pinned_for_admission: true,
            was_admitted: false,
            has_ordered_job: false,
            must_go_back: false,
        };
        self.fresh = self.fresh.plus(entry.room());
        super::insert(&mut self.entries, entry)
    }

    pub fn pin(&mut self, id: MessageId) {
        self.get_mut(id).pins += 1;
    }

    pub fn unpin(&mut self, id: MessageId) {
        let entry = &mut self.entries[id as usize];
        entry.pins -= 1;
        // One whose last share is about to go need not be listed.
        if entry.is_idle() && entry.shares > 0 && !std::mem::replace(&mut entry.is_listed_idle, true) {
            self.idle.push(id);
        }
    }

    /// Its notes have changed, and hold so many more bytes.
    pub fn note(&mut self, id: MessageId, bytes: usize) {
        let entry = &mut self.entries[id as usize];
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX).min(u32::MAX - entry.size);
        (entry.is_stale, entry.size) = (true, entry.size + bytes);
        if entry.has_copy { &mut self.restored } else { &mut self.fresh }.bytes += bytes as usize;
    }

    pub fn note_progress(&mut self, id: MessageId) {
        if !std::mem::replace(&mut self.entries[id as usize].is_unrecorded, true) {
            self.unrecorded.push(id);
        }
    }

    /// What its source should store, if that is news.
    pub fn take_progress(&mut self, id: MessageId, route: &Route) -> Option<(Receipt, Progress)> {
        let entry = self.entries.get_mut(id as usize)?;
        let is_news = std::mem::take(&mut entry.is_unrecorded) && entry.is_admitted;
        let progress = entry.ticket.as_ref().filter(|_| is_news)?.notes().progress(route)?;
        Some((entry.receipt.clone(), progress))
    }

    pub fn take_unrecorded(&mut self) -> Vec<MessageId> {
        std::mem::take(&mut self.unrecorded)
    }

    /// Settles it, whatever shares are left.
    pub fn settle(&mut self, id: MessageId) {
        let entry = self.entries.remove(id as usize);
        let mut room = entry.room();
        if entry.has_copy {
            self.restored = self.restored.less(if entry.ticket.is_some() { room } else { Room::default() });
            self.freed.extend(entry.copy.body.into_iter().chain(entry.copy.notes));
            room = Room::default();
            if let Some(lane) = entry.receipt.lane()
                && let Some((count, _)) = self.lanes.get_mut(&lane)
            {
                *count -= 1;
                self.lanes.extract_if(lane..=lane, |_, (count, _)| *count == 0).for_each(drop);
            }
        }
        self.settled.push(Settled { receipt: entry.receipt, outcome: entry.outcome, room });
    }

    /// Lets go of the memory of a large backlog once it has cleared.
    pub fn shrink(&mut self) {
        self.entries.shrink_to_fit();
    }

    /// The messages in memory that no job needs there, oldest first.
    pub fn idle(&mut self) -> impl Iterator<Item = (MessageId, &Entry)> {
        let entries = &mut self.entries;
        // An id may have been used again, and so be listed twice.
        self.idle.retain(|id| {
            entries
                .get_mut(*id as usize)
                .is_some_and(|entry| std::mem::take(&mut entry.is_listed_idle) && entry.is_idle())
        });
        self.idle.iter().for_each(|id| entries[*id as usize].is_listed_idle = true);
        self.idle.iter().map(|id| (*id, &self.entries[*id as usize]))
    }

    pub fn lanes(&self) -> impl Iterator<Item = (Lane, &Receipt)> {
        self.lanes.iter().map(|(lane, (_, receipt))| (*lane, receipt))
    }

    pub fn transfer(&self, id: MessageId) -> Transfer {
        let Entry { serial, receipt, copy, received, ticket, .. } = self.get(id);
        Transfer {
            id,
            serial: *serial,
            receipt: receipt.clone(),
            copy: *copy,
            received: *received,
            ticket: ticket.clone(),
        }
    }

    /// Begins to move an idle message out of memory. `None` when its copy is up to date, and that is all.
    pub fn begin_storing(&mut self, id: MessageId) -> Option<Transfer> {
        let entry = self.get_mut(id);
        if std::mem::take(&mut entry.is_stale) || !entry.has_copy {
            return Some(self.transfer(id));
        }
        self.drop_ticket(id);
        None
    }

    /// `written` is its new copy, if that could be made.
    pub fn end_storing(&mut self, before: &Transfer, written: Option<NewCopy>) {
        let is_unsettled = self.find(before.id, before.serial).is_some();
        let Some((copy, bookmark)) = written else {
            if is_unsettled {
                self.get_mut(before.id).is_stale = true;
            }
            return;
        };
        if !is_unsettled {
            return self.freed.extend(copy.body.filter(|_| before.copy.body.is_none()).into_iter().chain(copy.notes));
        }
        let entry = &mut self.entries[before.id as usize];
        self.freed.extend(std::mem::replace(&mut entry.copy, copy).notes);
        if !std::mem::replace(&mut entry.has_copy, true) {
            (self.fresh, self.restored) = (self.fresh.less(entry.room()), self.restored.plus(entry.room()));
            if let Some(lane) = entry.receipt.lane() {
                self.lanes.entry(lane).or_insert_with(|| (0, entry.receipt.clone())).0 += 1;
            }
        }
        if let Some(bookmark) = bookmark {
            entry.receipt = bookmark;
        }
        self.drop_ticket(before.id);
    }

    fn drop_ticket(&mut self, id: MessageId) {
        let entry = &mut self.entries[id as usize];
        if let Some(ticket) = entry.ticket.take_if(|_| entry.pins == 0 && !entry.is_stale && !entry.is_unrecorded) {
            let waited_after = ticket.waiting_since().map(|since| (since - entry.received).as_millis());
            entry.waited_after = waited_after.and_then(|millis| millis.try_into().ok()).unwrap_or(u32::MAX);
            self.restored = self.restored.less(entry.room());
        }
    }

    /// Takes back into memory a message that is pinned for that, or is about to be.
    pub fn restore(&mut self, id: MessageId, ticket: Arc<Ticket>) {
        let entry = &mut self.entries[id as usize];
        if entry.ticket.is_none() {
            if entry.waited_after != u32::MAX {
                ticket.begin_waiting(entry.received + Duration::from_millis(entry.waited_after.into()));
            }
            entry.ticket = Some(ticket);
            self.restored = self.restored.plus(entry.room());
            self.pin(id);
            self.unpin(id);
        }
    }
}
