//! A message as SQS delivered it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use aws_sdk_sqs::types::MessageSystemAttributeName::{self, ApproximateReceiveCount, MessageGroupId, SentTimestamp};
use pipe_api::{Bytes, Headers, Message, Meta, OrderKey, Origin, Redrive};

use super::entry::attribute_value;
use super::queue::Queue;
use super::sns::Notification;
use crate::expiry::Expiry;

pub const SYSTEM_ATTRIBUTES: [MessageSystemAttributeName; 3] = [ApproximateReceiveCount, MessageGroupId, SentTimestamp];

pub struct Received {
    queue: Arc<Queue>,
    pub id: String,
    /// Only on a FIFO queue.
    pub group: Option<OrderKey>,
    deliveries: u32,
    notification: Option<Box<Notification>>,
    pub handle: String,
    pub at: Instant,
    /// When the queue may give the message to somebody else.
    pub lease: Expiry,
    pub is_deleted: AtomicBool,
}

/// Makes a message of one that `queue` has just hidden for its `visibility`.
pub fn message(queue: &Arc<Queue>, sent: aws_sdk_sqs::types::Message, unwrap_sns: bool) -> Message {
    let mut system = sent.attributes.unwrap_or_default();
    let key = system.remove(&MessageGroupId).map(Bytes::from);
    let sent_at = system.get(&SentTimestamp).and_then(|millis| millis.parse().ok()).map(Duration::from_millis);

    let mut attributes = Vec::from_iter(sent.message_attributes.iter().flatten());
    attributes.sort_unstable_by_key(|(name, _)| *name);
    let mut headers = Headers::from_iter(attributes.into_iter().map(|(name, value)| (name, attribute_value(value))));

    let mut body = sent.body.unwrap_or_default();
    let mut notification = unwrap_sns.then(|| Notification::parse(&body)).flatten().map(Box::new);
    if let Some(notification) = &mut notification {
        body = std::mem::take(&mut notification.message);
        notification.move_attributes_to(&mut headers);
    }

    let (at, group) = (Instant::now(), key.as_ref().filter(|_| queue.is_fifo).map(OrderKey::of));
    Message {
        body: body.into(),
        tombstone: false,
        order: group,
        key,
        headers,
        timestamp: sent_at.and_then(|since| UNIX_EPOCH.checked_add(since)).unwrap_or_else(SystemTime::now),
        origin: Arc::new(Received {
            queue: queue.clone(),
            id: sent.message_id.unwrap_or_default(),
            group,
            deliveries: system.get(&ApproximateReceiveCount).and_then(|count| count.parse().ok()).unwrap_or(1),
            notification,
            handle: sent.receipt_handle.unwrap_or_default(),
            at,
            lease: Expiry::at(at + queue.visibility),
            is_deleted: AtomicBool::new(false),
        }),
    }
}

impl Origin for Received {
    fn id(&self) -> String {
        self.id.clone()
    }

    fn meta(&self) -> Meta {
        let mut meta = Meta::new();
        meta.insert("queue".into(), self.queue.name().into());
        meta.insert("deliveries".into(), self.deliveries.into());
        if let Some(notification) = &self.notification {
            meta.insert("topic".into(), notification.topic_arn.as_str().into());
            meta.insert("subject".into(), notification.subject.as_deref().into());
            meta.insert("sns_id".into(), notification.message_id.as_str().into());
        }
        meta
    }

    fn deliveries(&self) -> u32 {
        self.deliveries
    }

    fn redrive(&self) -> Option<Redrive> {
        self.queue.redrive
    }

    fn is_revoked(&self) -> bool {
        self.lease.has_passed()
    }
}
