//! Keeps librdkafka's blocking calls off the runtime's threads.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use pipe_api::Error;
use tokio::sync::{oneshot, watch};

/// How long closing waits for a cluster that does not answer.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(8);

/// Runs `work` on a thread of its own. Unlike the runtime's blocking pool, that never delays an exit.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    let (sender, receiver) = oneshot::channel();
    spawn(move || drop(sender.send(work())))?;
    receiver.await.map_err(|_| closed())?
}

/// A client owned by a thread that looks after it and in the end drops it, which blocks too.
pub struct Tended<Client> {
    client: Weak<Client>,
    thread: Thread,
    stop: Arc<AtomicBool>,
    /// Closes once the client is gone.
    alive: watch::Receiver<()>,
}

impl<Client: Send + Sync + 'static> Tended<Client> {
    /// Calls `tend` over and over, with `rest` before each call.
    pub fn new(client: Client, rest: Duration, mut tend: impl FnMut(&Client) + Send + 'static) -> Result<Self, Error> {
        let (owned, stop) = (Arc::new(client), Arc::new(AtomicBool::new(false)));
        let (client, stopped) = (Arc::downgrade(&owned), stop.clone());
        let (living, alive) = watch::channel(());
        let thread = spawn(move || {
            loop {
                thread::park_timeout(rest);
                if stopped.load(Relaxed) {
                    break;
                }
                tend(&owned);
            }
            drop(owned);
            drop(living);
        })?;
        Ok(Self { client, thread, stop, alive })
    }
}

impl<Client> Tended<Client> {
    pub fn client(&self) -> Result<Arc<Client>, Error> {
        self.client.upgrade().ok_or_else(closed)
    }

    pub async fn close(&self) {
        self.stop();
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.alive.clone().changed()).await;
    }

    fn stop(&self) {
        self.stop.store(true, Relaxed);
        self.thread.unpark();
    }
}

impl<Client> Drop for Tended<Client> {
    fn drop(&mut self) {
        self.stop();
    }
}

pub fn spawn(work: impl FnOnce() + Send + 'static) -> Result<Thread, Error> {
    match thread::Builder::new().name("kafka".into()).spawn(work) {
        Ok(handle) => Ok(handle.thread().clone()),
        Err(error) => Err(Error::transient("cannot start a thread for the Kafka client").because(&error)),
    }
}

fn closed() -> Error {
    Error::transient("the Kafka client has closed")
}
