use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_sdk_kinesis::primitives::DateTime;
use parking_lot::Mutex;
use pipe_api::config::Fields;
use pipe_api::{
    Context, Error, Input, InputSpec, InputTraits, Lane, Message, Monitor, Progress, Receipt, Room, Settlement, Source,
    Unhandled, async_trait,
};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::checkpoint::Checkpoint;
use super::coordinator::Coordinator;
use super::feed::Feed;
use super::fetch::BUSY_INTERVAL;
use super::fleet::Replica;
use super::health::Health;
use super::ledger::{FileLedger, Ledger, TableLedger};
use super::lineage::Lineage;
use super::shard::Place;
use super::stream::{Address, Stream};
use crate::connection::{self, Connection};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const SECOND: Duration = Duration::from_secs(1);
/// How often the shards are listed when none is known to have ended.
const LIST_INTERVAL: Duration = Duration::from_secs(60);
/// A lone replica has nobody to lose its shards to.
const LONE_LEASE_TIME: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub struct Spec {
    address: Address,
    starts_at_latest: bool,
    poll_interval: Duration,
    lease_table: Option<String>,
    lease_endpoint: Option<String>,
    lease_time: Duration,
}

impl Spec {
    pub fn configure(fields: &mut Fields<'_>) -> Self {
        let spec = Self {
            address: Address::configure(fields),
            starts_at_latest: pipe_api::declare_start(fields, "Where reading begins when nothing is stored yet."),
            poll_interval: fields.defaulted("poll_interval", "1s", "How often a shard with nothing new is asked."),
            lease_table: fields
                .optional("lease_table", "A DynamoDB table, made if missing, through which replicas share the shards."),
            lease_endpoint: connection::endpoint(
                fields,
                "lease_endpoint",
                "DynamoDB's URL; by default AWS_ENDPOINT_URL_DYNAMODB, else `endpoint`.",
            ),
            lease_time: fields.defaulted("lease_time", "10s", "How long a silent replica keeps its shards."),
        };
        if !(BUSY_INTERVAL..=LIST_INTERVAL).contains(&spec.poll_interval) {
            fields.invalid("poll_interval", "`poll_interval` must be from 200ms to 1m");
        }
        if spec.lease_time < SECOND {
            fields.invalid("lease_time", "`lease_time` must be at least 1s");
        }
        if spec.lease_table.as_ref().is_some_and(|table| table.len() < 3) {
            fields.invalid("lease_table", "a DynamoDB table's name has at least 3 characters");
        }
        for name in ["lease_endpoint", "lease_time"] {
            if fields.has(name) && !fields.has("lease_table") {
                fields.invalid(name, format!("`{name}` does nothing without `lease_table`; add that, or remove this"));
            }
        }
        spec
    }

    async fn open_ledger(&self, context: &Context, stream: &str) -> Result<Box<dyn Ledger>, Error> {
        let Some(table) = &self.lease_table else {
            return Ok(Box::new(FileLedger::open(context, stream)?));
        };
        let Connection { region, endpoint } = self.address.connection.clone();
        let named = self.lease_endpoint.clone().or_else(|| std::env::var("AWS_ENDPOINT_URL_DYNAMODB").ok());
        // A call that hangs must leave time for another heartbeat.
        let call_timeout = (self.lease_time / 3).clamp(2 * SECOND, CALL_TIMEOUT);
        let config = Connection { region, endpoint: named.or(endpoint) }.load(call_timeout).await?;
        let consumer = format!("{}/{stream}", context.name);
        Ok(Box::new(TableLedger::open(aws_sdk_dynamodb::Client::new(&config), table, consumer).await?))
    }
}

#[async_trait]
impl InputSpec for Spec {
    fn traits(&self) -> InputTraits {
        InputTraits { max_in_flight: 16384, has_lanes: true, ..InputTraits::new(Unhandled::Hold) }
    }

    async fn open(&self, context: &Context) -> Result<Source, Error> {
        let now = DateTime::from(SystemTime::now()).to_millis().map_err(Error::permanent)?;
        let stream = self.address.connect(&self.address.connection.load(CALL_TIMEOUT).await?);
        let identity = stream.identity().await?;
        let shared = Arc::new(Shared {
            name: context.name.clone(),
            ledger: self.open_ledger(context, &identity).await?,
            replica: Replica::new(if self.lease_table.is_some() { self.lease_time } else { LONE_LEASE_TIME }),
            lineage: Mutex::new(Arc::new(Lineage::list(&stream).await?)),
            lineage_is_old: Notify::new(),
            shard_ended: Notify::new(),
            feed: Feed::new(),
            poll_interval: self.poll_interval,
            health: Health::new(context.monitor.clone()),
            monitor: context.monitor.clone(),
            stream,
            identity,
        });
        let start = if self.starts_at_latest { Checkpoint::Since(now) } else { Checkpoint::Oldest };
        let coordinator = Coordinator::open(shared.clone(), start).await?;
        let closing = CancellationToken::new();
        let running = AbortOnDropHandle::new(tokio::spawn(shared.clone().run(coordinator, closing.clone())));
        Ok(Source::Reader(Box::new(Consumer { shared, closing, running: Mutex::new(Some(running)) })))
    }
}

/// What the tasks of an open input have in common.
pub struct Shared {
    pub name: String,
    pub stream: Stream,
    identity: String,
    pub ledger: Box<dyn Ledger>,
    pub replica: Replica,
    pub lineage: Mutex<Arc<Lineage>>,
    pub lineage_is_old: Notify,
    pub shard_ended: Notify,
    pub feed: Feed,
    pub poll_interval: Duration,
    pub health: Health,
    pub monitor: Arc<dyn Monitor>,
}

impl Shared {
    /// Rounds, heartbeats and listing run side by side, so that a slow call in one delays no other.
    async fn run(self: Arc<Self>, mut coordinator: Coordinator, closing: CancellationToken) -> Result<(), Error> {
        let interval = SECOND.min(self.replica.lease_time / 5);
        let rounds = async {
            // A round is never cut short: its write might land after the last one.
            while !closing.is_cancelled() {
                self.report("checkpoints", coordinator.round().await);
                closing.run_until_cancelled(timeout(interval, self.shard_ended.notified())).await;
            }
        };
        let heartbeats = async {
            loop {
                sleep(self.replica.lease_time / 5).await;
                self.report("heartbeat", self.replica.beat(&*self.ledger).await);
            }
        };
        let listing = async {
            loop {
                _ = timeout(LIST_INTERVAL, self.lineage_is_old.notified()).await;
                self.report("shards", self.list_shards().await);
            }
        };
        tokio::select! {
            () = rounds => {}
            () = heartbeats => {}
            () = listing => {}
        }
        coordinator.close().await
    }

    async fn list_shards(&self) -> Result<(), Error> {
        if self.stream.identity().await.map_err(Error::transient)? != self.identity {
            return Err(Error::permanent("the Kinesis stream was deleted and made again; restart to read the new one"));
        }
        let lineage = Lineage::list(&self.stream).await.map_err(Error::transient)?;
        *self.lineage.lock() = Arc::new(lineage);
        Ok(())
    }

    fn report(&self, part: &str, result: Result<(), Error>) {
        match result {
            Err(error) if !error.is_transient() => self.feed.fail(error),
            result => self.health.note(part, &result),
        }
    }
}

struct Consumer {
    shared: Arc<Shared>,
    closing: CancellationToken,
    running: Mutex<Option<AbortOnDropHandle<Result<(), Error>>>>,
}

#[async_trait]
impl Input for Consumer {
    async fn read(&self, room: Room) -> Result<Option<Vec<Message>>, Error> {
        self.shared.feed.read(room).await.map(Some)
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<(), Error> {
        let places = |is_ack: bool| {
            let chosen = settlements.iter().filter(move |settlement| settlement.verdict.is_ack() == is_ack);
            chosen.filter_map(|settlement| settlement.receipt.downcast_ref::<Place>())
        };
        for place in places(true) {
            place.finish();
            if place.shard.has_ended() {
                self.shared.shard_ended.notify_one();
            }
        }
        // A shard gives a message again only by being taken anew. Its last checkpoint may be made at
        // any moment after this, so the acknowledgements come first.
        places(false).for_each(|place| place.shard.revoke());
        Ok(())
    }

    fn record(&self, progress: &[(Receipt, Progress)]) {
        for (receipt, progress) in progress {
            if let Some(place) = receipt.downcast_ref::<Place>() {
                place.record(progress);
            }
        }
    }

    fn pause(&self, lanes: &[Lane]) {
        self.shared.feed.pause(lanes);
    }

    async fn close(&self) -> Result<(), Error> {
        self.closing.cancel();
        let Some(running) = self.running.lock().take() else { return Ok(()) };
        running.await.map_err(Error::permanent)?
    }
}
