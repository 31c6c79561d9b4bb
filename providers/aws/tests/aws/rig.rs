//! Configurations and messages that many tests share.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use pipe_testharness::conformance::{Provider, Record};
use pipe_testharness::{Gateway, Request, Sink, eventually};
use serde_json::Value;

/// An input called `source`, with these fields, copied to `sink`.
pub fn into_sink(kind: &str, input: &str, sink: &Sink, output: &str, pipe: &str) -> String {
    let url = sink.url("/");
    format!(
        r#"
        input "{kind}" "source" {{
          {input}
        }}
        output "http" "sink" {{
          url = "{url}"
          {output}
        }}
        pipe "copy" {{
          input = "source"
          {pipe}
          action {{ output = "sink" }}
        }}"#
    )
}

/// An input called `source`, with these fields, printed through `template`.
pub fn into_stdout(kind: &str, input: &str, template: &str) -> String {
    format!(
        r#"
        input "{kind}" "source" {{
          {input}
        }}
        output "stdout" "out" {{}}
        pipe "print" {{
          input = "source"
          action {{
            output   = "out"
            template = {template:?}
          }}
        }}"#
    )
}

/// Standard input, unordered, to an output with these fields. Each failure is printed as a line of JSON.
pub fn from_stdin(kind: &str, output: &str, action: &str) -> String {
    format!(
        r#"
        input "stdin" "lines" {{}}
        output "{kind}" "destination" {{
          {output}
        }}
        output "stdout" "failures" {{}}
        pipe "copy" {{
          input    = "lines"
          order_by = false
          action {{
            output = "destination"
            {action}
          }}
          on_fail {{
            output   = "failures"
            template = "{{{{ Error }}}}"
          }}
        }}"#
    )
}

/// Runs a [`from_stdin`] configuration over `lines`, and gives the errors of those that failed.
pub async fn send_lines(config: String, lines: &[impl AsRef<str>]) -> Vec<Value> {
    let mut gateway = Gateway::with(config).spawn();
    gateway.write_stdin(lines.iter().flat_map(|line| [line.as_ref(), "\n"]).collect::<String>()).await;
    assert_eq!(gateway.wait().await, Some(0));
    gateway.stdout().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn keyed(key: &str, body: impl ToString) -> Record {
    Record { key: Some(key.into()), ..Record::new(body.to_string()) }
}

/// Each body is its number, and its key is that number modulo `keys`.
pub fn numbered(numbers: Range<usize>, keys: usize) -> Vec<Record> {
    numbers.map(|n| keyed(&format!("key-{}", n % keys), n)).collect()
}

pub fn numbers(requests: &[Request]) -> Vec<usize> {
    requests.iter().map(|request| request.text().parse().unwrap()).collect()
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

/// Waits until `sink` has accepted all of `0..count`, and checks that each key's first copies came in order.
pub async fn all_in_order(sink: &Sink, count: usize, keys: usize) {
    let firsts = eventually(&format!("{count} different messages"), async || {
        let mut seen = std::collections::HashSet::new();
        let firsts = Vec::from_iter(numbers(&sink.accepted()).into_iter().filter(|&n| seen.insert(n)));
        (0..count).all(|n| seen.contains(&n)).then_some(firsts)
    })
    .await;
    for key in 0..keys {
        assert!(firsts.iter().filter(|&n| n % keys == key).is_sorted(), "key {key} is out of order: {firsts:?}");
    }
}

/// Consumes until there are at least `count` records.
pub async fn consume(destination: &mut impl Provider, count: usize) -> Vec<Record> {
    let mut records = Vec::new();
    eventually(&format!("{count} records"), async || {
        records.extend(destination.consume().await);
        records.len() >= count
    })
    .await;
    records
}

pub fn bodies(records: &[Record]) -> Vec<&str> {
    sorted(records.iter().map(|record| str::from_utf8(&record.body).unwrap()))
}

/// A flag that a test shares with its scripts.
#[derive(Clone, Default)]
pub struct Switch(Arc<AtomicBool>);

impl Switch {
    pub fn pair() -> (Self, Self) {
        let switch = Self::default();
        (switch.clone(), switch)
    }

    pub fn set(&self, on: bool) {
        self.0.store(on, SeqCst);
    }

    pub fn is_on(&self) -> bool {
        self.0.load(SeqCst)
    }
}
