//! A topic and its subscription, through the emulator's REST API.

use base64::prelude::{BASE64_STANDARD, Engine};
use pipe_testharness::conformance::{Provider, Record};
use pipe_testharness::{Sink, eventually, http_client, server, unique};
use reqwest::Method;
use serde_json::{Map, Value, json};

/// The subscription has the topic's name.
pub struct Topic {
    pub project: String,
    name: String,
    client: reqwest::Client,
}

impl Topic {
    pub async fn named(project: &str, name: &str) -> Self {
        let topic = Self { project: project.into(), name: name.into(), client: http_client() };
        topic.call(Method::PUT, "topics", "", json!({})).await;
        let path = format!("projects/{project}/topics/{name}");
        let settings = json!({ "topic": path, "ackDeadlineSeconds": 10, "enableMessageOrdering": true });
        topic.call(Method::PUT, "subscriptions", "", settings).await;
        topic
    }

    /// Fails the next `count` publish calls of the gateway with this gRPC code.
    pub async fn fail_publish(&self, code: &str, count: usize) {
        self.call(Method::POST, "topics", ":failPublish", json!({ "code": code, "count": count })).await;
    }

    /// Refuses every publish call of the gateway that holds a message with this text.
    pub async fn refuse(&self, text: &str) {
        let fault = json!({ "code": "INVALID_ARGUMENT", "count": i32::MAX, "containing": text });
        self.call(Method::POST, "topics", ":failPublish", fault).await;
    }

    pub async fn wait_for(&mut self, count: usize) -> Vec<Record> {
        let mut records = Vec::new();
        eventually("the published messages", async || {
            records.extend(self.consume().await);
            records.len() >= count
        })
        .await;
        records
    }

    /// A configuration that sends the subscription to a sink.
    pub fn to_sink(&self, sink: &Sink, input: &str, output: &str, pipe: &str) -> String {
        let (source, url) = (self.input(), sink.url("/"));
        format!(
            "input \"pubsub\" \"source\" {{\n{source}\n{input}\n}}\n\
             output \"http\" \"sink\" {{\nurl = \"{url}\"\n{output}\n}}\n\
             pipe \"copy\" {{\ninput = \"source\"\n{pipe}\naction {{ output = \"sink\" }}\n}}\n"
        )
    }

    async fn call(&self, method: Method, collection: &str, verb: &str, body: Value) -> Value {
        let url = format!("{}/v1/projects/{}/{collection}/{}{verb}", server("PUBSUB_ADMIN"), self.project, self.name);
        let response = self.client.request(method, url).body(body.to_string()).send().await.unwrap();
        let text = response.text().await.unwrap();
        serde_json::from_str(&text).unwrap_or_else(|_| panic!("the emulator refused: {text}"))
    }

    fn fields(&self, field: &str) -> String {
        format!("endpoint = \"{}\"\nproject = \"{}\"\n{field} = \"{}\"", server("PUBSUB"), self.project, self.name)
    }
}

/// A configuration that sends standard input to an output, and prints the error of each line that fails.
pub fn from_stdin(output: &str, pipe: &str) -> String {
    format!(
        "input \"stdin\" \"lines\" {{}}\noutput \"stdout\" \"failures\" {{}}\noutput \"pubsub\" \"topic\" {{\n{output}\n}}\n\
         pipe \"copy\" {{\ninput = \"lines\"\n{pipe}\naction {{ output = \"topic\" }}\n\
         on_fail {{\noutput = \"failures\"\ntemplate = \"{{{{ Error.message }}}}\"\n}}\n}}\n"
    )
}

impl Provider for Topic {
    const TYPE: &str = "pubsub";
    const OVERSIZE: usize = 10_100_000;

    async fn create() -> Self {
        Self::named(&unique("project"), "events").await
    }

    fn input(&self) -> String {
        self.fields("subscription") + "\nack_deadline = \"10s\""
    }

    fn output(&self) -> String {
        self.fields("topic")
    }

    async fn publish(&self, records: &[Record]) {
        let encode = |record: &Record| {
            let attributes: Map<_, _> =
                record.headers.iter().map(|(name, value)| (name.clone(), json!(value))).collect();
            json!({ "data": BASE64_STANDARD.encode(&record.body), "orderingKey": record.key, "attributes": attributes })
        };
        let messages: Vec<_> = records.iter().map(encode).collect();
        self.call(Method::POST, "topics", ":publish", json!({ "messages": messages })).await;
    }

    async fn consume(&mut self) -> Vec<Record> {
        let request = json!({ "maxMessages": 1000, "returnImmediately": true });
        let pulled = self.call(Method::POST, "subscriptions", ":pull", request).await;
        let received = pulled["receivedMessages"].as_array().cloned().unwrap_or_default();
        let ids: Vec<_> = received.iter().map(|received| &received["ackId"]).collect();
        self.call(Method::POST, "subscriptions", ":acknowledge", json!({ "ackIds": ids })).await;
        received.iter().map(|received| decode(&received["message"])).collect()
    }
}

fn decode(message: &Value) -> Record {
    let attributes = message["attributes"].as_object().into_iter().flatten();
    Record {
        body: BASE64_STANDARD.decode(message["data"].as_str().unwrap_or_default()).unwrap().into(),
        key: message["orderingKey"].as_str().map(String::from),
        headers: attributes.map(|(name, value)| (name.clone(), value.as_str().unwrap().into())).collect(),
    }
}
