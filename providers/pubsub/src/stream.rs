//! The task that keeps a streaming pull going.
//!
//! The client renews a message's lease only once it has been taken off the stream, so this takes
//! messages as they come, whether or not the engine has room for them yet.

use std::sync::Arc;
use std::time::Duration;

use google_cloud_pubsub::client::Subscriber;
use google_cloud_pubsub::model::Message;
use google_cloud_pubsub::subscriber::MessageStream;
use pipe_api::{Error, Monitor, Room};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::delays::{Delayed, Lease};
use crate::service::{Endpoint, classify};

const PROBE_INTERVAL: Duration = Duration::from_secs(10);
const REOPEN_INTERVAL: Duration = Duration::from_secs(1);
/// How often a stream is checked for being crowded by delayed messages.
const CROWDING_INTERVAL: Duration = Duration::from_secs(1);
/// Each delayed message has a task. With this many no more room is made, which bounds their memory.
const MAX_TASKS: usize = 100_000;
/// About what a waiting message takes besides its data and attributes.
const OVERHEAD: usize = 512;

pub struct Pulled {
    pub message: Message,
    pub lease: Lease,
    _share: OwnedSemaphorePermit,
}

/// Why a stream was left, if not for an error.
enum End {
    Closed,
    Crowded,
}

pub struct Puller {
    pub client: Subscriber,
    pub endpoint: Endpoint,
    pub subscription: String,
    pub ack_deadline: Duration,
    pub window: Room,
    pub monitor: Arc<dyn Monitor>,
    pub sender: mpsc::UnboundedSender<Result<Pulled, Error>>,
    pub closing: CancellationToken,
    pub tasks: TaskTracker,
}

impl Puller {
    pub async fn run(self) {
        // Pub/Sub keeps to the window by itself. This bounds what waits when an emulator does not.
        let budget = Arc::new(Semaphore::new(self.budget()));
        self.closing.run_until_cancelled(self.pull_forever(&budget)).await;
    }

    fn budget(&self) -> usize {
        self.window.bytes.min(u32::MAX as usize)
    }

    async fn pull_forever(&self, budget: &Arc<Semaphore>) {
        // Only a first refusal can be a mistake in the configuration. What was once right may come right again.
        let mut is_new = true;
        loop {
            match self.pull(budget, &mut is_new).await {
                Err(error) if !error.is_transient() && std::mem::take(&mut is_new) => _ = self.sender.send(Err(error)),
                Err(error) => self.monitor.disconnected(&error.to_string()),
                Ok(End::Closed) => {}
                Ok(End::Crowded) => continue,
            }
            sleep(REOPEN_INTERVAL).await;
            while self.endpoint.probe().await.is_err() {
                sleep(REOPEN_INTERVAL).await;
            }
        }
    }

    fn subscribe(&self) -> (MessageStream, DropGuard) {
        let stream = (self.client.subscribe(&self.subscription))
            .set_max_outstanding_messages(i64::try_from(self.window.count).unwrap_or(i64::MAX))
            .set_max_outstanding_bytes(i64::try_from(self.window.bytes).unwrap_or(i64::MAX))
            .set_max_lease_extension(self.ack_deadline)
            .set_max_lease(Duration::MAX)
            .build();
        // A stream outlives its reader until its last acknowledgement is sent, and closing waits for that.
        let (shutdown, abandoned) = (stream.shutdown_token(), CancellationToken::new());
        let guard = abandoned.clone().drop_guard();
        self.tasks.spawn(async move {
            abandoned.cancelled().await;
            shutdown.shutdown().await;
        });
        (stream, guard)
    }

    /// Reads one stream until it ends.
    async fn pull(&self, budget: &Arc<Semaphore>, is_new: &mut bool) -> Result<End, Error> {
        let (mut stream, _guard) = self.subscribe();
        let (mut probes, mut checks) = (every(PROBE_INTERVAL), every(CROWDING_INTERVAL));
        // Whether nothing has come since the last probe, and since the last check.
        let (mut is_quiet, mut is_silent) = (true, true);
        let delayed = Arc::new(Delayed::default());
        loop {
            let mut next = std::pin::pin!(stream.next());
            let received = loop {
                tokio::select! {
                    biased;
                    received = &mut next => break received,
                    _ = probes.tick() => if std::mem::replace(&mut is_quiet, true) {
                        self.endpoint.probe().await?;
                        self.monitor.connected();
                        *is_new = false;
                    },
                    _ = checks.tick() => {
                        let was_silent = std::mem::replace(&mut is_silent, true);
                        if delayed.crowd(self.window, was_silent) && self.tasks.len() < MAX_TASKS {
                            return Ok(End::Crowded);
                        }
                    },
                }
            };
            let Some(received) = received else { return Ok(End::Closed) };
            let (message, handler) = received.map_err(|error| classify(&error, "subscription"))?;
            (*is_new, is_quiet, is_silent) = (false, false, false);
            self.monitor.connected();
            let attributes: usize = message.attributes.iter().map(|(name, value)| name.len() + value.len()).sum();
            let size = (message.data.len() + attributes + OVERHEAD).min(self.budget()) as u32;
            let _share = budget.clone().acquire_many_owned(size).await.map_err(Error::transient)?;
            let lease = Lease { handler, stream: delayed.clone(), size: size as usize };
            self.sender.send(Ok(Pulled { message, lease, _share })).ok();
        }
    }
}

fn every(period: Duration) -> Interval {
    let mut interval = interval_at(Instant::now() + period, period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}
