use std::time::Duration;

use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{Config, Stream};
use async_nats::jetstream::{self, consumer};
use async_nats::{Client, HeaderMap};
use pipe_testharness::{Process, Request, Sink, eventually, free_port, http_client, program, server, wait_for_port};
use tempfile::TempDir;

/// The test's own connection to a server.
pub struct Nats {
    pub url: String,
    pub client: Client,
    pub jetstream: jetstream::Context,
}

impl Nats {
    pub async fn shared() -> Self {
        Self::at(&server("NATS")).await
    }

    pub async fn at(url: &str) -> Self {
        let client = async_nats::connect(url).await.unwrap();
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(Duration::from_secs(60));
        Self { url: url.into(), jetstream, client }
    }

    /// Returns once the server knows of the subscription.
    pub async fn subscribe(&self, subject: &str) -> async_nats::Subscriber {
        let subscriber = self.client.subscribe(subject.to_owned()).await.unwrap();
        self.jetstream.query_account().await.unwrap();
        subscriber
    }

    /// Makes a stream that is named after its one subject.
    pub async fn make_stream(&self, subject: &str) -> Stream {
        self.make_stream_like(subject, Config::default()).await
    }

    pub async fn make_stream_like(&self, subject: &str, config: Config) -> Stream {
        let config = Config { name: subject.into(), subjects: vec![subject.into()], ..config };
        self.jetstream.create_stream(config).await.unwrap()
    }

    pub async fn stream_of(&self, subject: &str) -> Stream {
        let name = eventually("the stream", async || self.jetstream.stream_by_subject(subject).await.ok()).await;
        self.jetstream.get_stream(name).await.unwrap()
    }

    pub async fn store(&self, subject: &str, body: impl ToString) {
        self.store_with(subject, HeaderMap::new(), body.to_string().into()).await;
    }

    pub async fn store_with(&self, subject: &str, headers: HeaderMap, body: bytes::Bytes) {
        self.jetstream.publish_with_headers(subject.to_owned(), headers, body).await.unwrap().await.unwrap();
    }

    pub async fn store_all(&self, subject: &str, bodies: impl IntoIterator<Item: ToString>) {
        for body in bodies {
            self.store(subject, body).await;
        }
    }

    /// Waits until the subject's stream has at least `count` messages, and gives all that it has.
    pub async fn stored(&self, subject: &str, count: u64) -> Vec<StreamMessage> {
        let has_enough =
            async || Some(self.stream_of(subject).await).filter(|it| it.cached_info().state.messages >= count);
        let stream = eventually("the stored messages", has_enough).await;
        let mut messages = Vec::new();
        for sequence in 1..=stream.cached_info().state.last_sequence {
            messages.push(stream.get_raw_message(sequence).await.unwrap());
        }
        messages
    }

    /// The consumer of an input named `source`.
    pub async fn consumer(&self, subject: &str) -> consumer::Info {
        self.stream_of(subject).await.consumer_info("source").await.unwrap()
    }

    pub async fn wait_until_settled(&self, subject: &str) {
        let is_settled = |info: consumer::Info| info.num_pending == 0 && info.num_ack_pending == 0;
        eventually("every message to be acknowledged", async || is_settled(self.consumer(subject).await)).await;
    }

    /// A `nats_queue` block: the input `source` or the output `destination`.
    pub fn queue(&self, side: &str, subject: &str, fields: &str) -> String {
        block(side, "nats_queue", &format!("server = \"{}\"\nqueue = \"{subject}\"\n{fields}", self.url))
    }

    /// A `nats` block: the input `source` or the output `destination`.
    pub fn plain(&self, side: &str, subject: &str, fields: &str) -> String {
        block(side, "nats", &format!("server = \"{}\"\nsubject = \"{subject}\"\n{fields}", self.url))
    }
}

pub fn block(side: &str, provider: &str, fields: &str) -> String {
    let name = if side == "input" { "source" } else { "destination" };
    format!("{side} \"{provider}\" \"{name}\" {{\n{fields}\n}}\n")
}

/// A pipe from `source` to `destination`.
pub fn copy(fields: &str) -> String {
    format!("pipe \"copy\" {{\ninput = \"source\"\n{fields}\naction {{ output = \"destination\" }}\n}}\n")
}

pub fn copy_to(sink: &Sink, fields: &str) -> String {
    block("output", "http", &format!("url = \"{}\"\ntimeout = \"5m\"", sink.url("/"))) + &copy(fields)
}

pub fn listener(port: u16) -> String {
    block("input", "http", &format!("port = {port}"))
}

/// Gives the status and the body of the answer.
pub async fn post(port: u16, path: &str, body: impl ToString) -> (u16, String) {
    let request = http_client().post(format!("http://127.0.0.1:{port}{path}")).body(body.to_string());
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

pub fn texts(requests: &[Request]) -> Vec<&str> {
    requests.iter().map(Request::text).collect()
}

/// A server with settings of the test's own.
pub struct CustomServer {
    pub port: u16,
    _process: Process,
    _folder: TempDir,
}

impl CustomServer {
    pub async fn start(settings: &str) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        std::fs::write(folder.path().join("nats.conf"), format!("listen: 127.0.0.1:{port}\n{settings}")).unwrap();
        let mut command = std::process::Command::new(program("nats"));
        command.args(["--config", "nats.conf"]).current_dir(&folder);
        let process = Process::spawn(command);
        wait_for_port(port).await;
        Self { port, _process: process, _folder: folder }
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }
}
