//! Stands in front of an emulator and makes the faults that it cannot.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use pipe_testharness::aws::{Service, list};
use pipe_testharness::{Answer, Request, Sink};
use serde_json::{Value, json};

pub enum Fault {
    None,
    /// Fails the call with this status and code.
    Refuse(u16, &'static str),
    /// Fails the first so many entries of a batch inside a 200, and passes the rest on.
    FailEntries {
        count: usize,
        code: &'static str,
        sender_fault: bool,
    },
    Reply(Value),
}

pub struct Call<'a> {
    pub action: &'a str,
    /// How many calls with this action came before it.
    pub index: usize,
    pub body: &'a Value,
}

pub struct Proxy(Sink);

impl Proxy {
    pub async fn start(service: Service, script: impl Fn(Call<'_>) -> Fault + Send + Sync + 'static) -> Self {
        let (service, counts) = (Arc::new(service), Mutex::new(HashMap::<String, usize>::new()));
        let handle = move |request: Request| {
            let (action, body, service) = (action_of(&request).to_owned(), request.json(), service.clone());
            let index = *counts.lock().entry(action.clone()).and_modify(|count| *count += 1).or_default();
            let fault = script(Call { action: &action, index, body: &body });
            async move {
                let (status, reply) = answer(&service, &action, body, fault).await;
                Answer::status(status).header("content-type", service.content_type).body(reply.to_string())
            }
        };
        Self(Sink::scripted(handle).await)
    }

    pub fn url(&self) -> String {
        self.0.url("")
    }

    pub fn calls(&self, action: &str) -> Vec<Request> {
        self.0.requests().into_iter().filter(|request| action_of(request) == action).collect()
    }
}

pub fn action_of(request: &Request) -> &str {
    request.header("x-amz-target").and_then(|target| target.rsplit('.').next()).unwrap_or_default()
}

async fn answer(service: &Service, action: &str, mut body: Value, fault: Fault) -> (u16, Value) {
    let (count, code, sender_fault) = match fault {
        Fault::None => return service.try_call(action, &body).await,
        Fault::Refuse(status, code) => return (status, json!({ "__type": code, "message": "scripted" })),
        Fault::Reply(reply) => return (200, reply),
        Fault::FailEntries { count, code, sender_fault } => (count, code, sender_fault),
    };
    let is_kinesis = action == "PutRecords";
    let entries = body[if is_kinesis { "Records" } else { "Entries" }].as_array_mut().unwrap();
    let failed: Vec<_> = entries.drain(..count.min(entries.len())).collect();
    let mut reply = if entries.is_empty() { json!({ "Successful": [] }) } else { service.call(action, body).await };
    if is_kinesis {
        let failures = failed.iter().map(|_| json!({ "ErrorCode": code, "ErrorMessage": "scripted" }));
        let records: Vec<_> = failures.chain(list(&reply["Records"]).iter().cloned()).collect();
        return (200, json!({ "FailedRecordCount": failed.len(), "Records": records }));
    }
    let failure = |entry: &Value| json!({ "Id": entry["Id"], "Code": code, "SenderFault": sender_fault });
    reply["Failed"] = failed.iter().map(failure).collect();
    (200, reply)
}
