//! Mends two faults of moto that break FIFO queues. Its calls are not atomic, so concurrent ones can
//! block a group for good; and when a group's visibility runs out, it delivers the last message first.
//!
//! Here calls take turns, and visibility is timed in front of moto, which releases in order when told to.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pipe_testharness::{Answer, Request, Sink};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::proxy::action_of;
use crate::service::{Service, list, text};

const FOREVER: u32 = 3600;

struct Strict {
    sqs: Service,
    /// When each receipt handle's message becomes visible.
    hidden: Mutex<HashMap<String, Instant>>,
    /// Has one poll at a time ask moto, so that deletes do not queue behind many.
    polling: Mutex<()>,
}

/// An endpoint for one queue.
pub async fn start(sqs: Service) -> Sink {
    let strict = Arc::new(Strict { sqs, hidden: Mutex::default(), polling: Mutex::default() });
    Sink::scripted(move |request| strict.clone().answer(request)).await
}

impl Strict {
    async fn answer(self: Arc<Self>, request: Request) -> Answer {
        let wait_ends = after(&request.json()["WaitTimeSeconds"]);
        let _polling = if action_of(&request) == "ReceiveMessage" { Some(self.polling.lock().await) } else { None };
        loop {
            // On a task of its own, so that a caller who dies leaves no call half made.
            let (status, reply) = tokio::spawn(self.clone().call(request.clone())).await.unwrap();
            if !list(&reply["Messages"]).is_empty() || Instant::now() >= wait_ends {
                return Answer::status(status).header("content-type", self.sqs.content_type).body(reply.to_string());
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn call(self: Arc<Self>, request: Request) -> (u16, Value) {
        let (action, mut body, mut hidden) = (action_of(&request), request.json(), self.hidden.lock().await);
        if action == "ReceiveMessage" {
            for (handle, _) in Vec::from_iter(hidden.extract_if(|_, until| *until <= Instant::now())) {
                let release = json!({ "QueueUrl": body["QueueUrl"], "ReceiptHandle": handle, "VisibilityTimeout": 0 });
                self.sqs.try_call("ChangeMessageVisibility", &release).await;
            }
            let visibility = std::mem::replace(&mut body["VisibilityTimeout"], FOREVER.into());
            body["WaitTimeSeconds"] = 0.into();
            let (status, reply) = self.sqs.try_call(action, &body).await;
            hidden.extend(list(&reply["Messages"]).iter().map(|message| (handle(message), after(&visibility))));
            return (status, reply);
        }
        for entry in list(&body["Entries"]) {
            if hidden.remove(&handle(entry)).is_some() && action == "ChangeMessageVisibilityBatch" {
                hidden.insert(handle(entry), after(&entry["VisibilityTimeout"]));
            }
        }
        if action == "ChangeMessageVisibilityBatch" {
            return (200, json!({ "Successful": [], "Failed": [] }));
        }
        self.sqs.try_call(action, &body).await
    }
}

fn handle(entry: &Value) -> String {
    text(&entry["ReceiptHandle"]).into()
}

fn after(seconds: &Value) -> Instant {
    Instant::now() + Duration::from_secs(seconds.as_u64().unwrap_or(0))
}
