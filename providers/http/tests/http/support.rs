//! A gateway between a caller and a sink, and a caller that speaks raw bytes.

use std::io::Write;

use aws_lc_rs::hmac;
use flate2::Compression;
use flate2::write::GzEncoder;
use pipe_testharness::{Answer, Gateway, Setup, Sink, free_port, http_client, within};
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub const ONE_ATTEMPT: &str = "retry { attempts = 1 }";

/// Prints each failure's `Error` on standard output.
pub const PRINT_ERROR: &str = "on_fail {\noutput = \"log\"\ntemplate = \"{{ Error }}\"\n}";

/// The extra fields of each block in a gateway with one HTTP input, one HTTP output and one pipe.
#[derive(Clone, Copy, Default)]
pub struct Blocks<'a> {
    pub input: &'a str,
    pub output: &'a str,
    pub pipe: &'a str,
    pub action: &'a str,
}

impl Blocks<'_> {
    pub fn config(self, port: u16, url: &str) -> String {
        let Self { input, output, pipe, action } = self;
        format!(
            r#"
            input "http" "in" {{
              port = {port}
              {input}
            }}
            output "http" "out" {{
              url = "{url}"
              {output}
            }}
            output "stdout" "log" {{}}
            pipe "relay" {{
              input = "in"
              action {{
                output = "out"
                {action}
              }}
              {pipe}
            }}
            "#
        )
    }

    pub async fn start(self, url: &str) -> Relay {
        self.start_with(url, |setup| setup).await
    }

    pub async fn start_with(self, url: &str, adjust: impl FnOnce(Setup) -> Setup) -> Relay {
        let port = free_port();
        Relay { gateway: adjust(Gateway::with(self.config(port, url))).start().await, port, client: http_client() }
    }

    /// With a sink that takes everything.
    pub async fn with_sink(self) -> (Relay, Sink) {
        let sink = Sink::start().await;
        (self.start(&sink.url("/")).await, sink)
    }
}

pub fn input(input: &str) -> Blocks<'_> {
    Blocks { input, ..Blocks::default() }
}

pub fn output(output: &str) -> Blocks<'_> {
    Blocks { output, ..Blocks::default() }
}

pub struct Relay {
    pub gateway: Gateway,
    pub port: u16,
    pub client: reqwest::Client,
}

impl Relay {
    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub fn post(&self, body: impl Into<reqwest::Body>) -> RequestBuilder {
        self.client.post(self.url("/")).body(body)
    }

    pub async fn send(&self, body: impl Into<reqwest::Body>) -> u16 {
        status(self.post(body)).await
    }

    /// The `Error` of a message that [`PRINT_ERROR`] takes.
    pub async fn failure_of(&self, body: impl Into<reqwest::Body>) -> Value {
        let before = self.gateway.stdout().lines().count();
        assert_eq!(self.send(body).await, 202);
        serde_json::from_str(&self.gateway.wait_for_lines(before + 1).await[before]).unwrap()
    }

    pub async fn connect(&self, first_bytes: impl AsRef<[u8]>) -> TcpStream {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).await.unwrap();
        stream.write_all(first_bytes.as_ref()).await.unwrap();
        stream
    }
}

pub async fn answer(request: RequestBuilder) -> Response {
    within("an answer", request.send()).await.unwrap()
}

pub async fn status(request: RequestBuilder) -> u16 {
    answer(request).await.status().as_u16()
}

/// Asserts the status of a refusal, and gives its `error`.
pub async fn refusal(request: RequestBuilder, expected: u16) -> String {
    let response = answer(request).await;
    assert_eq!(response.status(), expected);
    assert_eq!(response.headers()["content-type"], "application/json");
    let body: Value = serde_json::from_slice(&response.bytes().await.unwrap()).unwrap();
    body["error"].as_str().unwrap().to_owned()
}

/// Answers with the status that the request's body names.
pub async fn obedient_sink() -> Sink {
    Sink::scripted(
        |request| async move { Answer::status(request.text().parse().unwrap()).header("location", "/moved") },
    )
    .await
}

pub fn post_head(length: usize) -> String {
    format!("POST / HTTP/1.1\r\nhost: test\r\ncontent-length: {length}\r\n\r\n")
}

/// Reads up to the blank line after the headers, or to the end of the stream.
pub async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let Ok(byte) = within("the headers", stream.read_u8()).await else { break };
        head.push(byte);
    }
    String::from_utf8(head).unwrap()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn hmac_sha256(key: impl AsRef<[u8]>, text: impl AsRef<[u8]>) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_ref()), text.as_ref())
}

pub fn unix_now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()
}
