//! Gathers waiting requests into batches. It lingers only when the user asked for that.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use pipe_api::{Request, Written};
use smallvec::SmallVec;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::destination_of;
use super::writer::Writer;
use crate::engine::input::Ticket;

pub type Requests = SmallVec<[Arc<Request>; 1]>;
pub type Results = SmallVec<[Written; 1]>;

pub struct Entry {
    pub requests: Requests,
    pub ticket: Arc<Ticket>,
    pub cohort: Option<Cohort>,
    pub reply: oneshot::Sender<(Results, Option<Cohort>)>,
}

/// The messages that went as one request. When it is retried they make the same request again,
/// with the same idempotency key, and no newcomer joins them.
#[derive(Clone, Copy)]
pub struct Cohort {
    id: u64,
    count: usize,
    /// Where this member stood.
    place: usize,
}

impl Cohort {
    /// For an entry that is a whole batch, and leaves at once.
    pub fn alone() -> Self {
        Self { id: fastrand::u64(..), count: 0, place: 0 }
    }
}

struct Batch {
    entries: Vec<Entry>,
    count: usize,
    bytes: usize,
    due: Instant,
}

struct Batches<'a> {
    writer: &'a Writer,
    full: VecDeque<Batch>,
    /// By destination, where a batch is one request; else there is one.
    filling: HashMap<Vec<u8>, Batch>,
    /// The batches that have been filling, oldest first.
    due: VecDeque<(Instant, Vec<u8>)>,
}

pub async fn run(writer: Arc<Writer>, mut queue: mpsc::UnboundedReceiver<Entry>) {
    let mut batches = Batches { writer: &writer, full: VecDeque::new(), filling: HashMap::new(), due: VecDeque::new() };
    // The permit comes first: while every one is taken, the next batch grows.
    while let Ok(permit) = writer.permits.clone().acquire_owned().await {
        let Some(mut batch) = batches.next(&mut queue).await else { return };
        batch.drop_called_off(&writer);
        if let Some(pace) = writer.pace.as_ref().filter(|_| !batch.entries.is_empty()) {
            pace.wait(if writer.plan.traits.joins { 1 } else { batch.count }).await;
            batch.drop_called_off(&writer);
        }
        let writer = writer.clone();
        tokio::spawn(async move {
            batch.write(&writer).await;
            drop(permit);
        });
    }
}

impl Batches<'_> {
    async fn next(&mut self, queue: &mut mpsc::UnboundedReceiver<Entry>) -> Option<Batch> {
        loop {
            while self.full.is_empty()
                && let Ok(entry) = queue.try_recv()
            {
                self.add(entry);
            }
            // A steady flow of full batches must not keep a small one waiting.
            if let Some(batch) = self.take_due().or_else(|| self.full.pop_front()) {
                return Some(batch);
            }
            match self.due.front() {
                Some(&(due, _)) => {
                    if let Ok(entry) = timeout_at(due, queue.recv()).await {
                        self.add(entry?);
                    }
                }
                None => self.add(queue.recv().await?),
            }
        }
    }

    fn add(&mut self, entry: Entry) {
        let traits = &self.writer.plan.traits;
        let (destination, max_count) = match entry.cohort {
            Some(cohort) => (cohort.id.to_ne_bytes().into(), cohort.count),
            None if traits.joins => (destination_of(&entry.requests[0]), self.writer.max_count),
            None => (Vec::new(), self.writer.max_count),
        };
        let (count, bytes) = (entry.requests.len(), entry.requests.iter().map(|request| request.size()).sum::<usize>());
        let overflows = |batch: &Batch| batch.count + count > max_count || batch.bytes + bytes > traits.max_bytes;
        if self.filling.get(&destination).is_some_and(overflows) {
            self.full.extend(self.filling.remove(&destination));
        }
        let batch = self.filling.entry(destination.clone()).or_insert_with(|| {
            let due = Instant::now() + traits.linger;
            self.due.push_back((due, destination.clone()));
            Batch { entries: Vec::new(), count: 0, bytes: 0, due }
        });
        batch.entries.push(entry);
        batch.count += count;
        batch.bytes += bytes;
        if batch.count >= max_count {
            self.full.extend(self.filling.remove(&destination));
        }
    }

    /// The oldest batch that has lingered for long enough, unless a full one is older.
    fn take_due(&mut self) -> Option<Batch> {
        let latest = self.full.front().map_or_else(Instant::now, |full| full.due.min(Instant::now()));
        while let Some((due, destination)) = self.due.pop_front_if(|(due, _)| *due <= latest) {
            if self.filling.get(&destination).is_some_and(|batch| batch.due == due) {
                return self.filling.remove(&destination);
            }
        }
        None
    }
}

impl Batch {
    fn drop_called_off(&mut self, writer: &Writer) {
        for entry in self.entries.extract_if(.., |entry| writer.may_write(&entry.ticket).is_err()) {
            let _ = entry.reply.send((writer.may_write(&entry.ticket).err().map(Err).into_iter().collect(), None));
        }
    }

    async fn write(mut self, writer: &Writer) {
        self.entries.sort_by_key(|entry| entry.cohort.map(|cohort| cohort.place));
        let mut requests = Vec::with_capacity(self.count);
        let take_requests = |entry: Entry| {
            let count = entry.requests.len();
            requests.extend(entry.requests);
            (entry.reply, count)
        };
        let replies: Vec<_> = self.entries.into_iter().map(take_requests).collect();
        if requests.is_empty() {
            return;
        }
        let mut results = writer.write(&requests).await.into_iter();
        let id = writer.plan.traits.joins.then(|| fastrand::u64(..));
        for (place, (reply, count)) in replies.into_iter().enumerate() {
            let cohort = id.map(|id| Cohort { id, count: requests.len(), place });
            let _ = reply.send((results.by_ref().take(count).collect(), cohort));
        }
    }
}
