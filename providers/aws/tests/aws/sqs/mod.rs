mod input;
mod output;
mod redrive;

use base64::prelude::*;
use pipe_testharness::aws::{Service, StrictSqs, list, text};
use pipe_testharness::conformance::{Provider, Record};
use pipe_testharness::{eventually, unique};
use serde_json::{Map, Value, json};

pub struct Queue<const FIFO: bool> {
    pub name: String,
    pub url: String,
    pub sqs: Service,
}

pub type Standard = Queue<false>;
pub type Fifo = Queue<true>;

mod standard {
    pipe_testharness::conformance!(super::Standard, #[ignore = "needs SQS"], [headers, redelivery, size_limit]);
}

mod fifo {
    pipe_testharness::conformance!(super::Fifo, #[ignore = "needs SQS"], [keys, order, redelivery, crash_order]);
}

impl<const FIFO: bool> Queue<FIFO> {
    pub async fn with(mut attributes: Value) -> Self {
        let (mut sqs, mut name) = (Service::sqs(), unique("queue"));
        if FIFO {
            name += ".fifo";
            attributes["FifoQueue"] = "true".into();
            sqs.url = format!("http://{}", StrictSqs::start(sqs.clone()).await.address());
        }
        let created = sqs.call("CreateQueue", json!({ "QueueName": name, "Attributes": attributes })).await;
        Self { name, url: text(&created["QueueUrl"]).into(), sqs }
    }

    /// A queue with a redrive policy, and its dead-letter queue.
    pub async fn with_dead_letters(max_receives: u32) -> (Self, Self) {
        let dead = Self::create().await;
        let target = dead.attributes().await["QueueArn"].take();
        let policy = json!({ "deadLetterTargetArn": target, "maxReceiveCount": max_receives });
        (Self::with(json!({ "RedrivePolicy": policy.to_string() })).await, dead)
    }

    /// The fields that name this queue at `endpoint`.
    pub fn at(&self, endpoint: &str) -> String {
        format!("queue = \"{}\"\nendpoint = \"{endpoint}\"\n", self.name)
    }

    /// The fields of an input that stops quickly.
    pub fn input_at(&self, endpoint: &str) -> String {
        self.at(endpoint) + "wait_time = \"1s\"\n"
    }

    pub async fn attributes(&self) -> Value {
        let request = json!({ "QueueUrl": self.url, "AttributeNames": ["All"] });
        self.sqs.call("GetQueueAttributes", request).await["Attributes"].take()
    }

    /// How many messages are visible, in flight and delayed.
    pub async fn counts(&self) -> [usize; 3] {
        let attributes = self.attributes().await;
        let count = |state| text(&attributes[format!("ApproximateNumberOfMessages{state}")]).parse().unwrap();
        ["", "NotVisible", "Delayed"].map(count)
    }

    pub async fn wait_until_empty(&self) {
        eventually("the queue to be empty", async || self.counts().await == [0; 3]).await;
    }

    /// Receives and deletes up to ten messages.
    pub async fn take(&self) -> Vec<Value> {
        let request = json!({
            "QueueUrl": self.url, "MaxNumberOfMessages": 10, "AttributeNames": ["All"], "MessageAttributeNames": ["All"]
        });
        let messages = list(&self.sqs.call("ReceiveMessage", request).await["Messages"]).to_vec();
        let entry = |message: &Value| json!({ "Id": unique("id"), "ReceiptHandle": message["ReceiptHandle"] });
        if !messages.is_empty() {
            let entries = Vec::from_iter(messages.iter().map(entry));
            self.sqs.call("DeleteMessageBatch", json!({ "QueueUrl": self.url, "Entries": entries })).await;
        }
        messages
    }
}

impl<const FIFO: bool> Provider for Queue<FIFO> {
    const TYPE: &str = "sqs";

    async fn create() -> Self {
        Self::with(json!({})).await
    }

    fn input(&self) -> String {
        self.input_at(&self.sqs.url) + "visibility_timeout = \"3s\"\n"
    }

    fn output(&self) -> String {
        self.at(&self.sqs.url)
    }

    async fn publish(&self, records: &[Record]) {
        let entry = |record: &Record| {
            let attribute = |(name, value): &(String, String)| {
                (name.clone(), json!({ "DataType": "String", "StringValue": value }))
            };
            let (id, body) = (unique("id"), str::from_utf8(&record.body).unwrap());
            let attributes = Map::from_iter(record.headers.iter().map(attribute));
            let mut entry = json!({ "Id": id, "MessageBody": body, "MessageAttributes": attributes });
            if FIFO {
                (entry["MessageGroupId"], entry["MessageDeduplicationId"]) = (record.key.clone().into(), id.into());
            }
            entry
        };
        for batch in records.chunks(10) {
            let request = json!({ "QueueUrl": self.url, "Entries": Vec::from_iter(batch.iter().map(entry)) });
            let reply = self.sqs.call("SendMessageBatch", request).await;
            assert_eq!(list(&reply["Successful"]).len(), batch.len(), "{reply}");
        }
    }

    async fn consume(&mut self) -> Vec<Record> {
        let header = |(name, value): (&String, &Value)| match value["StringValue"].as_str() {
            Some(value) => (name.clone(), value.to_owned()),
            None => (name.clone(), format!("{:?}", BASE64_STANDARD.decode(text(&value["BinaryValue"])).unwrap())),
        };
        let record = |message: &Value| Record {
            body: text(&message["Body"]).to_owned().into(),
            key: message["Attributes"]["MessageGroupId"].as_str().map(String::from),
            headers: message["MessageAttributes"].as_object().into_iter().flatten().map(header).collect(),
        };
        self.take().await.iter().map(record).collect()
    }
}
