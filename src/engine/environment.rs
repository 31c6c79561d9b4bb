//! What every part of a running gateway shares.

use std::fs::{self, File, TryLockError};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use pipe_api::{Context, Error, Host, Room};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connection::Connection;
use crate::telemetry::Telemetry;
use crate::telemetry::logs::UNTHROTTLED;

/// All held messages together are retried this often, so that they cost a destination under five calls a second.
const HELD_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Settings {
    pub data_dir: Option<PathBuf>,
    pub listen_address: IpAddr,
    pub shutdown_timeout: Duration,
}

pub struct Environment {
    pub telemetry: Arc<Telemetry>,
    pub host: Arc<Process>,
    pub shutdown_timeout: Duration,
    /// One task for each input that has not ended.
    pub inputs: TaskTracker,
    /// Tasks that the exit waits for briefly: outputs closing, claims being released.
    pub background: TaskTracker,
    /// Every input has stopped.
    pub closing: CancellationToken,
    /// The run cannot go on.
    pub fatal: CancellationToken,
    pub has_failed: AtomicBool,
    next_held_turn: Mutex<Instant>,
}

impl Environment {
    pub fn new(settings: Settings, telemetry: Arc<Telemetry>) -> Arc<Self> {
        // A closed tracker still takes tasks, and can be waited for.
        let tracker = || {
            let tracker = TaskTracker::new();
            tracker.close();
            tracker
        };
        Arc::new(Self {
            telemetry,
            shutdown_timeout: settings.shutdown_timeout,
            host: Arc::new(Process { settings, lock: Mutex::new(None) }),
            inputs: tracker(),
            background: tracker(),
            closing: CancellationToken::new(),
            fatal: CancellationToken::new(),
            has_failed: AtomicBool::new(false),
            next_held_turn: Mutex::new(Instant::now()),
        })
    }

    pub fn context(&self, connection: &Arc<Connection>) -> Context {
        Context {
            name: connection.name.clone(),
            window: Room::default(),
            ordered: false,
            timeout: Duration::from_secs(30),
            host: self.host.clone(),
            monitor: connection.clone(),
        }
    }

    /// Books a time at which an input may retry one held message.
    pub fn next_held_turn(&self, now: Instant) -> Instant {
        let mut next = self.next_held_turn.lock();
        let turn = now.max(*next);
        *next = turn + HELD_INTERVAL;
        turn
    }

    /// Ends the run with a failure.
    pub fn abort(&self, connection: &Connection, error: &Error) {
        if !self.fatal.is_cancelled() {
            tracing::error!(target: UNTHROTTLED, "{connection}: {error}");
        }
        self.has_failed.store(true, Relaxed);
        self.fatal.cancel();
    }
}

pub struct Process {
    settings: Settings,
    lock: Mutex<Option<File>>,
}

impl Process {
    /// For unnamed files, which need no lock.
    pub fn scratch_dir(&self) -> Option<PathBuf> {
        self.settings.data_dir.clone()
    }

    /// The inputs other than `known` whose spools hold messages.
    pub fn unread_spools(&self, known: &[&str]) -> Result<Vec<String>, Error> {
        let Some(folder) = self.settings.data_dir.as_deref().filter(|folder| folder.is_dir()) else {
            return Ok(Vec::new());
        };
        // A folder that another gateway has locked is that gateway's to read.
        lock(folder).map_or(Ok(Vec::new()), |_lock| pipe_spool::unread(folder, known))
    }
}

impl Host for Process {
    fn data_dir(&self) -> Result<PathBuf, Error> {
        let folder = self.settings.data_dir.as_ref().ok_or_else(|| {
            Error::permanent("this needs a data directory; mount a volume and name it with --data-dir or PIPE_DATA_DIR")
        })?;
        let mut held = self.lock.lock();
        if held.is_none() {
            *held = Some(lock(folder)?);
        }
        Ok(folder.clone())
    }

    fn listen_address(&self) -> IpAddr {
        self.settings.listen_address
    }
}

fn lock(folder: &Path) -> Result<File, Error> {
    let shown = folder.display();
    let unusable = |error| {
        Error::permanent(format!("cannot use the data directory {shown}: {error}; choose another with --data-dir"))
    };
    let file = fs::create_dir_all(folder).and_then(|()| File::create(folder.join("lock"))).map_err(unusable)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::Error(error)) => Err(unusable(error)),
        Err(TryLockError::WouldBlock) => Err(Error::permanent(format!(
            "the data directory {shown} is locked by another pipe process; stop that, or give this one its own --data-dir"
        ))),
    }
}
