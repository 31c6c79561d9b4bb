//! The `file` input: follows the files that a glob matches, through rotation and restarts.
//!
//! `listing` finds files by name, and `discovery` works out which of them are already known under
//! another name or as a copy. A `tail` reads one file, and the `tracker` takes turns among the tails.
//! Each tail's `delivery` knows which of its lines are finished.

mod checkpoint;
mod delivery;
mod discovery;
mod listing;
mod origin;
mod tail;
mod tracker;

use std::sync::Arc;

use parking_lot::Mutex;
use pipe_api::config::Fields;
use pipe_api::{
    Context, Error, Input, InputSpec, InputTraits, Lane, Message, Progress, Receipt, Room, Settlement, Source,
    Unhandled, async_trait,
};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use self::listing::Glob;
use self::origin::FileLine;
use self::tracker::Tracker;
use crate::blocking;

#[derive(Clone)]
pub struct FileInputSpec {
    glob: Glob,
    follow: bool,
    starts_at_latest: bool,
}

impl FileInputSpec {
    pub fn configure(fields: &mut Fields<'_>) -> Self {
        let path: String =
            fields.required("path", "The files to read: a path, or a glob with `*`, `?`, `[a-z]` or `**`.");
        let glob = Glob::new(fields.folder(), &path).unwrap_or_else(|cause| {
            fields.invalid(
                "path",
                format!("`path` is not a glob: {cause}; write a literal `[` or `*` as `[[]` or `[*]`"),
            );
            Glob::default()
        });
        if path.is_empty() || path.ends_with('/') {
            fields.invalid("path", "`path` must end in a file's name or a pattern, such as `logs/*.log`");
        }
        let follow =
            fields.defaulted("follow", true, "Waits for new lines and files; `false` ends at the end seen at start.");
        let starts_at_latest =
            pipe_api::declare_start(fields, "Where the files that exist at the very first start are read from.");
        Self { glob, follow, starts_at_latest }
    }
}

#[async_trait]
impl InputSpec for FileInputSpec {
    fn traits(&self) -> InputTraits {
        InputTraits { has_lanes: true, lanes_are_keys: true, ..InputTraits::new(Unhandled::Hold) }
    }

    async fn open(&self, context: &Context) -> Result<Source, Error> {
        let (spec, context) = (self.clone(), context.clone());
        let tracker = Arc::new(Mutex::new(blocking(move || Tracker::open(spec, &context)).await??));
        let changed = Arc::new(Notify::new());
        let poller = AbortOnDropHandle::new(tokio::spawn(poll(tracker.clone(), changed.clone())));
        Ok(Source::Reader(Box::new(FileInput { tracker, changed, paused: Mutex::default(), poller })))
    }
}

/// Goes on while nothing is read, so that a file is held open before a rotation deletes it.
async fn poll(tracker: Arc<Mutex<Tracker>>, changed: Arc<Notify>) {
    loop {
        let tracker = tracker.clone();
        let Ok((is_worth_reading, pause)) = blocking(move || tracker.lock().poll()).await else {
            return;
        };
        if is_worth_reading {
            changed.notify_one();
        }
        tokio::time::sleep(pause).await;
    }
}

struct FileInput {
    tracker: Arc<Mutex<Tracker>>,
    changed: Arc<Notify>,
    paused: Mutex<Vec<Lane>>,
    poller: AbortOnDropHandle<()>,
}

#[async_trait]
impl Input for FileInput {
    async fn read(&self, room: Room) -> Result<Option<Vec<Message>>, Error> {
        loop {
            let (tracker, paused) = (self.tracker.clone(), self.paused.lock().clone());
            match blocking(move || tracker.lock().read(room, &paused)).await?? {
                Some(messages) if messages.is_empty() => self.changed.notified().await,
                messages => return Ok(messages),
            }
        }
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<(), Error> {
        let acknowledged = settlements.iter().filter(|settlement| settlement.verdict.is_ack());
        acknowledged.filter_map(|settlement| settlement.receipt.downcast_ref()).for_each(FileLine::finish);
        Ok(())
    }

    fn record(&self, progress: &[(Receipt, Progress)]) {
        for (receipt, progress) in progress {
            if let Some(line) = receipt.downcast_ref::<FileLine>() {
                line.record(progress);
            }
        }
    }

    fn pause(&self, lanes: &[Lane]) {
        *self.paused.lock() = lanes.to_vec();
        self.changed.notify_one();
    }

    async fn close(&self) -> Result<(), Error> {
        self.poller.abort();
        let tracker = self.tracker.clone();
        blocking(move || tracker.lock().close()).await?
    }
}
