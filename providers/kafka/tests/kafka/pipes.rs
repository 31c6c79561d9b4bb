//! The configurations and destinations that several tests share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pipe_testharness::{Answer, Gateway, Request, Sink, eventually};

pub const STDIN: &str = "input \"stdin\" \"source\" {}\n";
pub const STDOUT: &str = "output \"stdout\" \"destination\" {}\n";
pub const QUICK_RETRY: &str = "retry {\nattempts = 2\nbackoff = \"10ms\"\nmax_backoff = \"200ms\"\n}\n";

pub fn from_kafka(fields: impl AsRef<str>) -> String {
    format!("input \"kafka\" \"source\" {{\n{}\n}}\n", fields.as_ref())
}

pub fn to_kafka(fields: impl AsRef<str>) -> String {
    format!("output \"kafka\" \"destination\" {{\n{}\n}}\n", fields.as_ref())
}

pub fn to_sink(sink: &Sink) -> String {
    format!("output \"http\" \"destination\" {{\nurl = \"{}\"\ntimeout = \"5m\"\n}}\n", sink.url("/"))
}

/// A pipe from `source` to `destination`, with further fields for itself and for its action.
pub fn pipe(fields: &str, action: &str) -> String {
    format!("pipe \"copy\" {{\ninput = \"source\"\n{fields}\naction {{\noutput = \"destination\"\n{action}\n}}\n}}\n")
}

pub fn kafka_to_sink(input: impl AsRef<str>, sink: &Sink, pipe_fields: &str) -> String {
    from_kafka(input) + &to_sink(sink) + &pipe(pipe_fields, "")
}

/// Runs a configuration to its end over this standard input.
pub async fn run_over(config: String, stdin: impl AsRef<[u8]>, status: i32) -> Gateway {
    let mut gateway = Gateway::with(config).spawn();
    gateway.write_stdin(stdin).await;
    assert_eq!(gateway.wait().await, Some(status));
    gateway
}

pub fn number(request: &Request) -> usize {
    request.text().parse().unwrap()
}

pub fn accepted(sink: &Sink) -> BTreeSet<usize> {
    sink.accepted().iter().map(number).collect()
}

/// Waits until the sink has accepted these numbers, and asserts that it has accepted no others.
pub async fn await_exactly(sink: &Sink, numbers: impl IntoIterator<Item = usize>) {
    let expected: BTreeSet<usize> = numbers.into_iter().collect();
    eventually(&format!("{} numbers at the sink", expected.len()), async || accepted(sink).is_superset(&expected))
        .await;
    assert_eq!(accepted(sink), expected);
}

/// A fault of a sink, which lasts until it is mended.
#[derive(Clone, Default)]
pub struct Fault(Arc<AtomicBool>);

impl Fault {
    pub fn mend(&self) {
        self.0.store(true, SeqCst);
    }

    fn lasts(&self) -> bool {
        !self.0.load(SeqCst)
    }

    /// A sink that answers `status` for the numbers that the fault `hits`.
    pub async fn refusing(status: u16, hits: fn(usize) -> bool) -> (Sink, Self) {
        let (fault, handle) = Self::pair();
        let script = move |request: Request| {
            std::future::ready(Answer::status(if fault.lasts() && hits(number(&request)) { status } else { 200 }))
        };
        (Sink::scripted(script).await, handle)
    }

    /// A sink that keeps the requests that the fault `hits` waiting.
    pub async fn stalling(hits: fn(&Request) -> bool) -> (Sink, Self) {
        let (fault, handle) = Self::pair();
        let script = move |request: Request| {
            let fault = fault.clone();
            async move {
                while fault.lasts() && hits(&request) {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                Answer::ok()
            }
        };
        (Sink::scripted(script).await, handle)
    }

    fn pair() -> (Self, Self) {
        let fault = Self::default();
        (fault.clone(), fault)
    }
}
