//! The thread that owns a spool's files, and decides when to write to them.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pipe_api::{Error, Message, Room};
use tokio::sync::oneshot;

use crate::queue::{Address, Queue};

/// How long settlements gather before they are stored. After a crash their messages come again.
const TIDY_DELAY: Duration = Duration::from_millis(100);
/// How long the disk is left alone after a failed write, each of which costs a check of the segment.
const REST: Duration = Duration::from_millis(500);

pub type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub enum Command {
    Limit(u64),
    Append(Vec<u8>, Reply<()>),
    Read(Read),
    /// Records that are done with, and their sizes.
    Settle(Vec<(Address, usize)>),
    Tidy(Reply<()>),
    Stop,
}

/// Answered once there is a message at `from` or after it.
pub struct Read {
    pub from: Address,
    pub room: Room,
    pub reply: Reply<Vec<Message>>,
}

pub struct Worker {
    queue: Queue,
    size: Arc<Mutex<Room>>,
    max_bytes: u64,
    waiting_read: Option<Read>,
    tidy_at: Option<Instant>,
    last_failure: Option<(Instant, Error)>,
}

impl Worker {
    pub fn new(queue: Queue, size: Arc<Mutex<Room>>) -> Self {
        Self { queue, size, max_bytes: 0, waiting_read: None, tidy_at: None, last_failure: None }
    }

    pub fn run(mut self, inbox: &Receiver<Command>) {
        loop {
            let mut appends = Vec::new();
            let commands: Vec<_> = self.wait(inbox).into_iter().chain(inbox.try_iter()).collect();
            for command in commands {
                match command {
                    Command::Limit(max_bytes) => self.max_bytes = max_bytes,
                    Command::Append(record, reply) => appends.push((record, reply)),
                    Command::Read(read) => self.waiting_read = Some(read),
                    Command::Settle(records) => self.queue.settle(&records),
                    Command::Tidy(reply) => drop(reply.send(self.tidy())),
                    Command::Stop => return drop(self.tidy()),
                }
            }
            self.append(appends);
            self.answer_read();
            if self.tidy_at.is_some_and(|at| at <= Instant::now()) {
                // What could not be stored stays in memory for the next round.
                let _ = self.tidy();
            }
            if self.tidy_at.is_none() && self.queue.is_untidy() {
                self.tidy_at = Some(Instant::now() + TIDY_DELAY);
            }
            self.publish_size();
        }
    }

    fn wait(&self, inbox: &Receiver<Command>) -> Option<Command> {
        let timeout = self.tidy_at.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        match inbox.recv_timeout(timeout) {
            Ok(command) => Some(command),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Command::Stop),
        }
    }

    fn append(&mut self, appends: Vec<(Vec<u8>, Reply<()>)>) {
        let mut free = self.max_bytes.saturating_sub(self.queue.size().bytes as u64);
        let (mut records, mut replies) = (Vec::new(), Vec::new());
        for (record, reply) in appends {
            if let Some(left) = free.checked_sub(record.len() as u64) {
                free = left;
                records.push(record);
                replies.push(reply);
            } else {
                let advice = "it has room again once messages are delivered, or with a higher `max_bytes`";
                let _ = reply.send(Err(Error::transient(format!("the spool is full; {advice}"))));
            }
        }
        if !records.is_empty() {
            let stored = self.store(&records);
            self.publish_size();
            replies.into_iter().for_each(|reply| drop(reply.send(stored.clone())));
        }
    }

    fn store(&mut self, records: &[Vec<u8>]) -> Result<(), Error> {
        match &self.last_failure {
            Some((at, error)) if at.elapsed() < REST => Err(error.clone()),
            _ => self.queue.append(records).inspect_err(|error| {
                self.last_failure = Some((Instant::now(), error.clone()));
            }),
        }
    }

    fn answer_read(&mut self) {
        let Some(read) = self.waiting_read.take() else {
            return;
        };
        match self.queue.read(read.from, read.room) {
            Ok(messages) if messages.is_empty() => self.waiting_read = Some(read),
            messages => drop(read.reply.send(messages)),
        }
    }

    fn tidy(&mut self) -> Result<(), Error> {
        let tidied = self.queue.tidy();
        self.tidy_at = tidied.is_err().then(|| Instant::now() + REST);
        self.publish_size();
        tidied
    }

    fn publish_size(&self) {
        *self.size.lock() = self.queue.size();
    }
}
