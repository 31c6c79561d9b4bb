use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use pipe_testharness::{Answer, Finished, Gateway, Request, Sink, free_port, http_client, pipe_command, run};
use serde_json::Value;

/// An `http` output that posts to `/NAME` of the sink.
pub fn output(name: &str, sink: &Sink) -> String {
    output_with(name, sink, "")
}

pub fn output_with(name: &str, sink: &Sink, fields: &str) -> String {
    format!("output \"http\" \"{name}\" {{\nurl = \"{}\"\n{fields}\n}}\n", sink.url(&format!("/{name}")))
}

/// A pipe `p` on the input `in`, beside an output `out` that is standard output.
pub fn pipe(stages: &str) -> String {
    format!("output \"stdout\" \"out\" {{}}\npipe \"p\" {{\ninput = \"in\"\n{stages}\n}}\n")
}

/// Runs `pipe COMMAND` on a configuration, with this standard input.
pub async fn command(arguments: &[&str], config: &str, stdin: impl AsRef<[u8]>) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("pipe.hcl"), config).unwrap();
    run(pipe_command().current_dir(&folder).args(arguments).arg("pipe.hcl"), stdin).await
}

/// Runs lines through a configuration whose input `in` is standard input.
pub async fn filter(config: impl Display, lines: impl AsRef<[u8]>) -> Finished {
    command(&["run"], &format!("input \"stdin\" \"in\" {{}}\n{config}"), lines).await
}

/// A file input `in`, with these further fields.
pub fn file_input(fields: &str) -> String {
    format!("input \"file\" \"in\" {{\npath = \"*.log\"\n{fields}\n}}\n")
}

/// An action that sends to `output` what `template` gives.
pub fn action(output: &str, template: &str) -> String {
    format!("action {{\noutput = \"{output}\"\ntemplate = \"{template}\"\n}}\n")
}

/// Lines whose `key` goes round, and whose `n` rises.
pub fn keyed_lines(count: usize, keys: usize) -> String {
    (0..count).map(|n| format!("{{\"key\":{},\"n\":{n}}}\n", n % keys)).collect()
}

#[track_caller]
pub fn assert_in_key_order(messages: impl IntoIterator<Item = Value>, count: usize) {
    let (mut last, mut seen) = (HashMap::new(), 0);
    for message in messages {
        let n = message["n"].as_u64();
        assert!(last.insert(message["key"].to_string(), n).flatten() < n, "{message} came late");
        seen += 1;
    }
    assert_eq!(seen, count);
}

/// A sink that gives the script's answer where it has one, until it is mended.
pub struct Patient {
    pub sink: Sink,
    is_mended: Arc<AtomicBool>,
}

impl Patient {
    pub async fn new(script: impl Fn(&Request) -> Option<Answer> + Send + Sync + 'static) -> Self {
        let is_mended = Arc::new(AtomicBool::new(false));
        let seen = is_mended.clone();
        let answer = move |request| {
            std::future::ready(script(&request).filter(|_| !seen.load(SeqCst)).unwrap_or_else(Answer::ok))
        };
        Self { sink: Sink::scripted(answer).await, is_mended }
    }

    pub fn mend(&self) {
        self.is_mended.store(true, SeqCst);
    }
}

pub async fn ready(gateway: &Gateway) -> Value {
    serde_json::from_str(&gateway.admin("/ready").await).unwrap()
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A gateway whose input `in` is an HTTP listener.
pub struct Webhook {
    pub gateway: Gateway,
    pub caller: Caller,
}

#[derive(Clone)]
pub struct Caller {
    pub port: u16,
    client: reqwest::Client,
}

impl Webhook {
    pub async fn start(config: impl Display) -> Self {
        let caller = Caller::new();
        Self { gateway: Gateway::start(caller.with_input(config)).await, caller }
    }

    pub async fn post(&self, body: impl Display) -> (u16, String) {
        self.caller.post(body).await
    }
}

impl Caller {
    pub fn new() -> Self {
        Self { port: free_port(), client: http_client() }
    }

    pub fn with_input(&self, config: impl Display) -> String {
        format!("input \"http\" \"in\" {{ port = {} }}\n{config}", self.port)
    }

    pub fn request(&self, body: impl Display) -> reqwest::RequestBuilder {
        self.client.post(format!("http://127.0.0.1:{}/", self.port)).body(body.to_string())
    }

    pub async fn post(&self, body: impl Display) -> (u16, String) {
        let response = self.request(body).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
