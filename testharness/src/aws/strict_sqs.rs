//! Mends two faults of moto. Its calls are not atomic, so concurrent ones can lose a message or block a FIFO
//! group for good; and when a group's visibility runs out, it delivers the last message first.
//!
//! Here a queue's calls take turns, and visibility is timed in front of moto, which releases in order when told to.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use bytes::Bytes;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{Service, list, text};
use crate::free_port;

const FOREVER: u32 = 3600;
/// moto is slow, so an empty queue is asked only this often, for messages that did not pass through here.
const RECHECK: Duration = Duration::from_secs(2);

/// An SQS endpoint. A queue's clients go through it over HTTP, or with [`StrictSqs::call`].
pub struct StrictSqs {
    moto: Service,
    port: u16,
    queues: parking_lot::Mutex<HashMap<String, Arc<Mutex<Queue>>>>,
}

#[derive(Default)]
struct Queue {
    /// When each receipt handle's message becomes visible.
    hidden: HashMap<String, Instant>,
    /// When a receive found nothing, if no call has changed the queue since.
    found_empty: Option<Instant>,
}

impl StrictSqs {
    pub async fn start(moto: Service) -> Arc<Self> {
        let strict = Arc::new(Self { moto, port: free_port(), queues: Default::default() });
        let listener = TcpListener::bind(strict.address()).await.expect("the port is free");
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer).with_state(strict.clone())).into_future());
        strict
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub async fn call(&self, action: &str, body: Value) -> (u16, Value) {
        let name = body["QueueUrl"].as_str().and_then(|url| url.rsplit('/').next()).unwrap_or_default();
        let queue = self.queues.lock().entry(name.into()).or_default().clone();
        let wait_ends = after(&body["WaitTimeSeconds"]);
        loop {
            // On a task of its own, so that a caller who dies leaves no call half made.
            let turn = take_turn(self.moto.clone(), queue.clone().lock_owned().await, action.into(), body.clone());
            let (status, reply) = tokio::spawn(turn).await.expect("the call is well formed");
            if status != 200 || !list(&reply["Messages"]).is_empty() || Instant::now() >= wait_ends {
                return (status, reply);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

async fn answer(State(strict): State<Arc<StrictSqs>>, headers: HeaderMap, body: Bytes) -> impl IntoResponse {
    let action = headers.get("x-amz-target").and_then(|target| target.to_str().ok()?.rsplit('.').next());
    let (status, reply) =
        strict.call(action.unwrap_or_default(), serde_json::from_slice(&body).unwrap_or_default()).await;
    let status = StatusCode::from_u16(status).expect("it came as a status");
    (status, [("content-type", strict.moto.content_type)], reply.to_string())
}

async fn take_turn(moto: Service, mut queue: OwnedMutexGuard<Queue>, action: String, body: Value) -> (u16, Value) {
    if action == "ReceiveMessage" {
        return queue.receive(&moto, body).await;
    }
    let changes_visibility = action == "ChangeMessageVisibilityBatch";
    for entry in list(&body["Entries"]) {
        let handle = entry["ReceiptHandle"].as_str().unwrap_or_default();
        if queue.hidden.remove(handle).is_some() && changes_visibility {
            queue.hidden.insert(handle.into(), after(&entry["VisibilityTimeout"]));
        }
    }
    if changes_visibility {
        return (200, json!({ "Successful": [], "Failed": [] }));
    }
    queue.found_empty = None;
    moto.try_call(&action, &body).await
}

impl Queue {
    async fn receive(&mut self, moto: &Service, mut body: Value) -> (u16, Value) {
        let now = Instant::now();
        let release =
            |(id, (handle, _))| json!({ "Id": format!("m{id}"), "ReceiptHandle": handle, "VisibilityTimeout": 0 });
        let expired = Vec::from_iter(self.hidden.extract_if(|_, until| *until <= now).enumerate().map(release));
        for entries in expired.chunks(10) {
            let request = json!({ "QueueUrl": body["QueueUrl"], "Entries": entries });
            moto.call("ChangeMessageVisibilityBatch", request).await;
        }
        if expired.is_empty() && self.found_empty.is_some_and(|at| at.elapsed() < RECHECK) {
            return (200, json!({}));
        }
        let visibility = std::mem::replace(&mut body["VisibilityTimeout"], FOREVER.into());
        body["WaitTimeSeconds"] = 0.into();
        let (status, reply) = moto.try_call("ReceiveMessage", &body).await;
        let messages = list(&reply["Messages"]);
        self.hidden.extend(messages.iter().map(|it| (text(&it["ReceiptHandle"]).into(), after(&visibility))));
        self.found_empty = messages.is_empty().then(Instant::now);
        (status, reply)
    }
}

fn after(seconds: &Value) -> Instant {
    Instant::now() + Duration::from_secs(seconds.as_u64().unwrap_or(0))
}
