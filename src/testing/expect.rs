//! Holds what happened against a test's `expect` blocks.

use std::fmt::Write;

use bytes::Bytes;
use pipe_api::Headers;
use serde_json::Value;
use similar::TextDiff;

use crate::plan::{Body, Expect, Subject};
use crate::telemetry::secrets;

/// A message that an output was sent, or an answer that a sender got.
#[derive(Clone)]
pub struct Observed {
    pub subject: Subject,
    pub body: Bytes,
    pub key: Option<Bytes>,
    pub headers: Headers,
    pub fields: Vec<(&'static str, String)>,
}

pub fn mismatches(expectations: &[Expect], observed: &[Observed]) -> Vec<String> {
    let mut is_taken = vec![false; observed.len()];
    let check = |expect: &Expect| {
        let wanted = describe_expected(expect);
        let candidates = observed.iter().enumerate().filter(|(_, observed)| observed.subject == expect.subject);
        let candidates: Vec<(usize, String)> =
            candidates.map(|(index, observed)| (index, describe_observed(expect, observed))).collect();
        let mut others = candidates.iter().filter(|(index, found)| *found != wanted && !is_taken[*index]);
        let closest = others.next().map(|(_, found)| diff(&wanted, found)).unwrap_or_default();
        let mut matching = candidates.iter().filter(|(_, found)| *found == wanted).map(|(index, _)| *index);
        let problem = match expect.count {
            Some(count) => match matching.count() {
                found if found == count => return None,
                found => format!(
                    "expected {count} such message(s), and found {found}\n{}",
                    if found < count { &closest } else { "" }
                ),
            },
            None => match matching.find(|index| !is_taken[*index]) {
                Some(index) => {
                    is_taken[index] = true;
                    return None;
                }
                None if closest.is_empty() => format!("no such message was sent\n{}", diff(&wanted, "")),
                None => format!("the message differs (- expected, + found)\n{closest}"),
            },
        };
        let (Subject::Output(name) | Subject::Input(name)) = &expect.subject;
        Some(secrets::mask(&format!("{}: `{name}`: {problem}", expect.place)).into_owned())
    };
    expectations.iter().filter_map(check).collect()
}

fn diff(wanted: &str, found: &str) -> String {
    TextDiff::from_lines(wanted, found)
        .iter_all_changes()
        .map(|change| format!("{} {}", change.tag(), change.value()))
        .collect()
}

fn describe_expected(expect: &Expect) -> String {
    let fields = expect.fields.iter().map(|(name, value)| (name.as_str(), Some(value.as_bytes())));
    let headers = expect.headers.iter().map(|(name, value)| (name, Some(value)));
    let key = expect.key.iter().map(|key| ("key", Some(key.as_bytes())));
    describe(fields.chain(key).chain(headers), expect.body.as_ref())
}

/// Only what `expect` asks about, so that the two descriptions are equal just when it matches.
fn describe_observed(expect: &Expect, observed: &Observed) -> String {
    let field =
        |name: &str| observed.fields.iter().find(|(other, _)| *other == name).map(|(_, value)| value.as_bytes());
    let fields = expect.fields.iter().map(|(name, _)| (name.as_str(), field(name)));
    let headers = expect.headers.iter().map(|(name, _)| (name, observed.headers.get(name)));
    let key = expect.key.iter().map(|_| ("key", observed.key.as_deref()));
    let body = expect.body.as_ref().map(|wanted| match (wanted, serde_json::from_slice(&observed.body)) {
        (Body::Json(_), Ok(json)) => Body::Json(json),
        _ => Body::Bytes(observed.body.clone()),
    });
    describe(fields.chain(key).chain(headers), body.as_ref())
}

fn describe<'a>(parts: impl Iterator<Item = (&'a str, Option<&'a [u8]>)>, body: Option<&Body>) -> String {
    let mut text = String::new();
    for (name, value) in parts {
        let _ = writeln!(text, "{name}: {}", value.map_or("(none)".into(), readable));
    }
    match body {
        Some(Body::Json(json)) => text + &format!("{:#}\n", canonical(json)),
        Some(Body::Bytes(bytes)) => {
            text + &bytes.split_inclusive(|byte| *byte == b'\n').map(|line| readable(line) + "\n").collect::<String>()
        }
        None => text,
    }
}

fn readable(bytes: &[u8]) -> String {
    str::from_utf8(bytes)
        .map_or_else(|_| format!("b\"{}\"", bytes.escape_ascii()), |text| format!("{text:?}"))
        .replace("\\\"", "\"")
}

/// JSON values are equal whatever the order of their keys, and `1.0` is `1`.
fn canonical(json: &Value) -> Value {
    match json {
        Value::Array(elements) => elements.iter().map(canonical).collect(),
        Value::Object(entries) => {
            let mut sorted: serde_json::Map<_, _> =
                entries.iter().map(|(key, value)| (key.clone(), canonical(value))).collect();
            sorted.sort_keys();
            sorted.into()
        }
        Value::Number(number) if number.is_f64() => {
            number.as_f64().and_then(|float| float.to_string().parse().ok()).unwrap_or_default()
        }
        other => other.clone(),
    }
}
