use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::stream::{BoxStream, Peekable, poll_fn};
use futures_util::{FutureExt, StreamExt};
use google_cloud_pubsub::client::Subscriber;
use parking_lot::Mutex;
use pipe_api::config::Fields;
use pipe_api::{
    Context, Error, Input, InputSpec, InputTraits, Message, Meta, OrderKey, Origin, Redrive, Room, Settlement, Source,
    Unhandled, Verdict, async_trait,
};
use tokio::sync::mpsc;
use tokio::task::unconstrained;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::TOMBSTONE;
use crate::delays::{Delays, Lease};
use crate::service::{Service, client_failed};
use crate::stream::{Pulled, Puller};

/// How many messages' failures are remembered; beyond that their delays start again from the shortest.
const MAX_REMEMBERED: usize = 65_536;
/// The lowest limit that a dead-letter policy can have. A subscriber may not read the real one.
const LEAST_MAX_DELIVERIES: u32 = 5;

pub struct SubscriptionSpec {
    subscription: String,
    ack_deadline: Duration,
    service: Service,
}

impl SubscriptionSpec {
    pub fn configure(fields: &mut Fields<'_>) -> Self {
        let name: String = fields.required("subscription", "The subscription to read, which must exist.");
        let service = Service::declare(fields, "subscription", Some(&name));
        let help = "How long Pub/Sub waits for a gateway that has died before it delivers its messages again.";
        let ack_deadline: Duration = fields.defaulted("ack_deadline", "15s", help);
        if !(10..=600).contains(&ack_deadline.as_secs()) {
            fields.invalid("ack_deadline", "Pub/Sub takes an `ack_deadline` from 10s to 10m");
        }
        Self { subscription: service.path("subscriptions", &name), ack_deadline, service }
    }
}

#[async_trait]
impl InputSpec for SubscriptionSpec {
    fn traits(&self) -> InputTraits {
        InputTraits::new(Unhandled::HandBack)
    }

    async fn open(&self, context: &Context) -> Result<Source, Error> {
        let endpoint = self.service.endpoint()?;
        let builder = Subscriber::builder().with_endpoint(endpoint.origin()).with_credentials(endpoint.credentials()?);
        endpoint.probe().await?;
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let (closing, tasks) = (CancellationToken::new(), TaskTracker::new());
        let puller = Puller {
            client: builder.build().await.map_err(client_failed)?,
            endpoint,
            subscription: self.subscription.clone(),
            ack_deadline: self.ack_deadline,
            window: context.window,
            monitor: context.monitor.clone(),
            sender,
            closing: closing.clone(),
            tasks: tasks.clone(),
        };
        tasks.spawn(puller.run());
        Ok(Source::Reader(Box::new(Subscription {
            name: self.subscription.as_str().into(),
            waiting: tokio::sync::Mutex::new(poll_fn(move |task| receiver.poll_recv(task)).boxed().peekable()),
            hand_backs: Mutex::default(),
            delays: Delays::new(closing.clone(), tasks.clone()),
            closing,
            tasks,
        })))
    }
}

/// The client renews leases by itself, so the engine is told of none.
struct Subscription {
    name: Arc<str>,
    waiting: tokio::sync::Mutex<Peekable<BoxStream<'static, Result<Pulled, Error>>>>,
    /// Pub/Sub counts deliveries only under a dead-letter policy, and the delay grows with the count.
    hand_backs: Mutex<HashMap<String, u32>>,
    delays: Delays,
    closing: CancellationToken,
    tasks: TaskTracker,
}

impl Subscription {
    fn decode(&self, Pulled { mut message, lease, .. }: Pulled) -> Message {
        let counted = || self.hand_backs.lock().get(&message.message_id).map_or(1, |count| count + 1);
        let attempt = lease.handler.delivery_attempt();
        let key = Some(message.ordering_key).filter(|key| !key.is_empty());
        let order = key.as_ref().map(OrderKey::of);
        let deliveries = attempt.map_or_else(counted, i32::unsigned_abs);
        Message {
            tombstone: message.attributes.remove(TOMBSTONE).is_some() && message.data.is_empty(),
            body: message.data,
            order,
            key: key.map(Into::into),
            headers: message.attributes.iter().collect(),
            timestamp: message.publish_time.and_then(|time| time.try_into().ok()).unwrap_or_else(SystemTime::now),
            origin: Arc::new(Delivery {
                subscription: self.name.clone(),
                message_id: message.message_id,
                published: message.publish_time.map_or((0, 0), |time| (time.seconds(), time.nanos())),
                deliveries,
                dead_letters: attempt.is_some(),
                order,
                lease: Mutex::new(Some(lease)),
            }),
        }
    }

    fn hand_back(&self, delivery: &Delivery, lease: Lease, delay: Duration) {
        let mut hand_backs = self.hand_backs.lock();
        if hand_backs.len() >= MAX_REMEMBERED {
            hand_backs.clear();
        }
        hand_backs.insert(delivery.message_id.clone(), delivery.deliveries);
        self.delays.hand_back(lease, delivery.order, delay);
    }
}

#[async_trait]
impl Input for Subscription {
    async fn read(&self, mut room: Room) -> Result<Option<Vec<Message>>, Error> {
        let mut waiting = self.waiting.lock().await;
        let mut waiting = Pin::new(&mut *waiting);
        let Some(first) = waiting.next().await else { return Ok(None) };
        let (mut next, mut messages) = (Some(first), Vec::new());
        while let Some(pulled) = next.take() {
            let message = self.decode(pulled?);
            room = room.after(message.size());
            messages.push(message);
            if !room.is_empty() {
                // An error waits for the next read, so that it takes no message with it.
                next = unconstrained(waiting.as_mut().next_if(Result::is_ok)).now_or_never().flatten();
            }
        }
        Ok(Some(messages))
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<(), Error> {
        for Settlement { receipt, verdict } in settlements {
            let Some(delivery) = receipt.downcast_ref::<Delivery>() else { continue };
            match (delivery.lease.lock().take(), verdict) {
                (Some(lease), Verdict::Ack(_)) => lease.handler.ack(),
                (Some(lease), Verdict::HandBack { delay, .. }) => self.hand_back(delivery, lease, *delay),
                (None, _) => {}
            }
        }
        Ok(())
    }

    async fn close(&self) -> Result<(), Error> {
        self.closing.cancel();
        let mut waiting = self.waiting.lock().await;
        // A message that is dropped goes back.
        while waiting.next().await.is_some() {}
        self.tasks.close();
        self.tasks.wait().await;
        Ok(())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.closing.cancel();
    }
}

struct Delivery {
    subscription: Arc<str>,
    message_id: String,
    /// Seconds and nanoseconds.
    published: (i64, i32),
    deliveries: u32,
    dead_letters: bool,
    order: Option<OrderKey>,
    lease: Mutex<Option<Lease>>,
}

impl Origin for Delivery {
    /// A message id is unique only within one life of one topic.
    fn id(&self) -> String {
        format!("{}-{}{:09}", self.message_id, self.published.0, self.published.1)
    }

    fn meta(&self) -> Meta {
        Meta::from_iter([
            ("subscription".into(), self.subscription.as_ref().into()),
            ("message_id".into(), self.message_id.as_str().into()),
            ("deliveries".into(), self.deliveries.into()),
        ])
    }

    fn position(&self) -> String {
        format!("message {}", self.message_id)
    }

    fn deliveries(&self) -> u32 {
        self.deliveries
    }

    fn redrive(&self) -> Option<Redrive> {
        self.dead_letters.then_some(Redrive { max_deliveries: LEAST_MAX_DELIVERIES, dead_letters: true })
    }
}
