//! The durable queue behind an HTTP input.
//!
//! A spool is a folder of segments, each a small redb database. Appends go to the last one, and a
//! segment whose messages have all settled is deleted, which frees disk even when none is left.
//! One thread owns the files: whatever arrives during a sync shares the next one.

mod contents;
mod origin;
mod queue;
mod reader;
mod record;
mod segment;
mod worker;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak, mpsc};
use std::thread::{self, JoinHandle};
use std::{fs, io};

use parking_lot::Mutex;
use pipe_api::{Context, Error, Input, Message, Room};
use tokio::sync::oneshot;

use crate::queue::Queue;
use crate::worker::{Command, Reply};

/// The spools in use by their folders. A caller from before a reload may still hold one.
static OPEN: Mutex<BTreeMap<PathBuf, Weak<Spool>>> = Mutex::new(BTreeMap::new());

pub struct Spool {
    commands: mpsc::Sender<Command>,
    size: Arc<Mutex<Room>>,
    worker: Option<JoinHandle<()>>,
}

impl Spool {
    /// Opens the spool of the input `context.name`, in the data directory.
    pub async fn open(context: &Context, max_bytes: u64) -> Result<Arc<Self>, Error> {
        let folder = spools_in(&context.host.data_dir()?).join(&context.name);
        let spool = tokio::task::spawn_blocking(move || Self::open_folder(folder)).await.map_err(|_| stopped())??;
        spool.set_max_bytes(max_bytes);
        Ok(spool)
    }

    fn open_folder(folder: PathBuf) -> Result<Arc<Self>, Error> {
        let mut open = OPEN.lock();
        if let Some(spool) = open.get(&folder).and_then(Weak::upgrade) {
            return Ok(spool);
        }
        let queue = Queue::create(&folder)?;
        let size = Arc::new(Mutex::new(queue.size()));
        let (commands, inbox) = mpsc::channel();
        let worker = worker::Worker::new(queue, size.clone());
        let worker = thread::Builder::new().name("spool".into()).spawn(move || worker.run(&inbox));
        let worker = worker.map_err(|error| Error::transient(format!("cannot start the spool's thread: {error}")))?;
        let spool = Arc::new(Self { commands, size, worker: Some(worker) });
        open.insert(folder, Arc::downgrade(&spool));
        Ok(spool)
    }

    pub fn set_max_bytes(&self, max_bytes: u64) {
        self.tell(Command::Limit(max_bytes));
    }

    /// Returns once the message is synced. A full spool or disk is a transient error.
    pub async fn append(&self, message: &Message) -> Result<(), Error> {
        self.ask(|reply| Command::Append(record::encode(message), reply)).await
    }

    /// If no message is unsettled, refuses every later append until the next [`Self::set_max_bytes`].
    /// Returns whether it does.
    pub async fn seal_if_empty(&self) -> bool {
        self.ask(Command::SealIfEmpty).await.unwrap_or(false)
    }

    /// Reads from the oldest unsettled message, in the order appended. Close one before making the next.
    pub fn reader(self: &Arc<Self>) -> Box<dyn Input> {
        Box::new(reader::Reader::new(self.clone()))
    }

    /// The unsettled messages, and the bytes that they count against `max_bytes`.
    pub fn size(&self) -> Room {
        *self.size.lock()
    }

    /// Should the worker be gone, the next `ask` says so.
    fn tell(&self, command: Command) {
        let _ = self.commands.send(command);
    }

    async fn ask<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.tell(command(reply));
        answer.await.map_err(|_| stopped())?
    }
}

/// Waits for the files to close, which spares the next start a check of them.
impl Drop for Spool {
    fn drop(&mut self) {
        self.tell(Command::Stop);
        let _ = self.worker.take().map(JoinHandle::join);
    }
}

/// The names of the inputs whose spools hold messages, less those in `except`. Creates nothing, and blocks.
pub fn unread(data_dir: &Path, except: &[&str]) -> Result<Vec<String>, Error> {
    let spools = spools_in(data_dir);
    let entries = match fs::read_dir(&spools).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Vec::new(),
        entries => entries.map_err(|error| segment::describe(&spools, error))?,
    };
    let mut names = Vec::new();
    for entry in entries {
        let (name, folder) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
        if folder.is_dir() && !except.contains(&name.as_str()) && size_of(&folder)?.count > 0 {
            names.push(name);
        }
    }
    names.sort();
    Ok(names)
}

fn size_of(folder: &Path) -> Result<Room, Error> {
    let open = OPEN.lock();
    match open.get(folder).and_then(Weak::upgrade) {
        Some(spool) => Ok(spool.size()),
        None => Ok(Queue::open(folder)?.size()),
    }
}

fn spools_in(data_dir: &Path) -> PathBuf {
    std::path::absolute(data_dir).unwrap_or_else(|_| data_dir.into()).join("spool")
}

fn stopped() -> Error {
    Error::permanent("the spool stopped after an internal error; restart the gateway")
}
