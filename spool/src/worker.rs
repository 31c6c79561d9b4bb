//! The thread that owns a spool's files, and decides when to write to them.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pipe_api::{Error, Message, Progress, Room};
use tokio::sync::oneshot;

use crate::origin::Bookmark;
use crate::queue::{Address, Queue};

/// How long settlements and progress gather before they are stored. After a crash their messages come again.
const TIDY_DELAY: Duration = Duration::from_millis(100);
/// How long tidying goes on before appends and reads get a turn, when it has many segments to write to.
const TIDY_TURN: Duration = Duration::from_millis(20);
/// How long the disk is left alone after a failed write, each of which costs a check of the segment.
const REST: Duration = Duration::from_millis(500);

pub type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub enum Command {
    Limit(u64),
    Append(Vec<u8>, Reply<()>),
    Read(Read),
    Reread(Vec<Address>, Reply<Vec<Message>>),
    Settle(Vec<Bookmark>),
    Record(Vec<(Address, Progress)>),
    SealIfEmpty(Reply<bool>),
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
    /// Appends are refused until the next limit comes.
    is_sealed: bool,
    waiting_read: Option<Read>,
    tidy_at: Option<Instant>,
    last_failure: Option<(Instant, Error)>,
}

impl Worker {
    pub fn new(queue: Queue, size: Arc<Mutex<Room>>) -> Self {
        Self { queue, size, max_bytes: 0, is_sealed: false, waiting_read: None, tidy_at: None, last_failure: None }
    }

    pub fn run(mut self, inbox: &Receiver<Command>) {
        loop {
            let mut appends = Vec::new();
            let commands: Vec<_> = self.wait(inbox).into_iter().chain(inbox.try_iter()).collect();
            for command in commands {
                match command {
                    Command::Limit(max_bytes) => (self.max_bytes, self.is_sealed) = (max_bytes, false),
                    Command::Append(_, reply) if self.is_sealed => {
                        let _ = reply.send(Err(Error::transient("the spool is being closed; send the request again")));
                    }
                    Command::Append(record, reply) => appends.push((record, reply)),
                    Command::Read(read) => self.waiting_read = Some(read),
                    Command::Reread(addresses, reply) => drop(reply.send(self.queue.fetch(&addresses))),
                    Command::Settle(bookmarks) => self.queue.settle(&bookmarks),
                    Command::Record(progress) => self.queue.record(progress),
                    Command::SealIfEmpty(reply) => {
                        self.append(std::mem::take(&mut appends));
                        self.is_sealed |= self.queue.size().count == 0;
                        let _ = reply.send(Ok(self.is_sealed));
                    }
                    Command::Tidy(reply) => drop(reply.send(self.tidy(None))),
                    Command::Stop => return drop(self.tidy(None)),
                }
            }
            self.append(appends);
            self.answer_read();
            if self.tidy_at.is_some_and(|at| at <= Instant::now()) {
                // What could not be stored stays in memory for the next round.
                let _ = self.tidy(Some(Instant::now() + TIDY_TURN));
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

    fn tidy(&mut self, deadline: Option<Instant>) -> Result<(), Error> {
        let tidied = self.queue.tidy(deadline);
        self.tidy_at = match tidied {
            Ok(is_done) => (!is_done).then(Instant::now),
            Err(_) => Some(Instant::now() + REST),
        };
        self.publish_size();
        tidied.map(drop)
    }

    fn publish_size(&self) {
        *self.size.lock() = self.queue.size();
    }
}
