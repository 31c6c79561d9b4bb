//! `test` blocks.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use pipe_api::config::{Fields, Spanned};
use pipe_api::{ErrorKind, Headers, Meta};

use super::loader::Known;
use crate::config::Sources;

#[derive(Clone)]
pub struct TestPlan {
    pub name: String,
    pub sends: Vec<Send>,
    pub replies: Vec<ScriptedReply>,
    pub expectations: Vec<Expect>,
}

#[derive(Clone)]
pub struct Send {
    pub input: String,
    pub body: Option<Body>,
    pub key: Option<String>,
    pub headers: Headers,
    pub meta: Meta,
    pub tombstone: bool,
    pub after: Duration,
    pub age: Duration,
}

#[derive(Clone)]
pub struct ScriptedReply {
    pub output: String,
    pub body: Option<Body>,
    pub headers: Headers,
    pub status: Option<u16>,
    pub fail: Option<ErrorKind>,
}

#[derive(Clone)]
pub struct Expect {
    /// `file:line`.
    pub place: String,
    pub subject: Subject,
    pub body: Option<Body>,
    pub key: Option<String>,
    pub headers: Headers,
    /// The output's templated fields, and `status` for an answer.
    pub fields: Vec<(String, String)>,
    pub count: Option<usize>,
}

/// Whose messages an `expect` block is about.
#[derive(Clone, PartialEq, Eq)]
pub enum Subject {
    Output(String),
    /// The answers that an input's senders got.
    Input(String),
}

#[derive(Clone)]
pub enum Body {
    Json(serde_json::Value),
    Bytes(Bytes),
}

impl Body {
    fn decode(fields: &mut Fields<'_>) -> Option<Self> {
        let json = fields.optional("json", "The body, as a JSON value.").map(Self::Json);
        let text = fields.optional::<String>("body", "The body, as text.").map(|text| Self::Bytes(text.into()));
        let file = fields.optional::<PathBuf>("body_file", "A file that holds the body.").and_then(|path| {
            let bytes = std::fs::read(path)
                .map_err(|error| fields.invalid("body_file", format!("cannot read the file: {error}")));
            Some(Self::Bytes(bytes.ok()?.into()))
        });
        let mut given = [json, text, file].into_iter().flatten();
        let body = given.next();
        if given.next().is_some() {
            fields.invalid("body", "give only one of `json`, `body` and `body_file`");
        }
        body
    }

    pub fn to_bytes(&self) -> Bytes {
        match self {
            Self::Json(value) => value.to_string().into(),
            Self::Bytes(bytes) => bytes.clone(),
        }
    }
}

impl TestPlan {
    pub(super) fn decode(known: &Known<'_>, sources: &Sources, fields: &mut Fields<'_>) -> Self {
        let test = Self {
            name: fields.name().to_owned(),
            sends: fields.blocks("send", "A message for an input. Each is settled before the next.", |fields| {
                Send::decode(known, fields)
            }),
            replies: fields.blocks(
                "reply",
                "An output's answer to its next attempt; its last `reply` repeats.",
                |fields| ScriptedReply::decode(known, fields),
            ),
            expectations: fields.blocks("expect", "What an output was sent, or a sender was answered.", |fields| {
                Expect::decode(known, sources, fields)
            }),
        };
        if test.sends.is_empty() || test.expectations.is_empty() {
            fields.invalid("test", "a test needs at least one `send` block and one `expect` block");
        }
        test
    }
}

fn decode_headers(fields: &mut Fields<'_>, help: &'static str) -> Headers {
    fields.optional::<Vec<(String, String)>>("headers", help).into_iter().flatten().collect()
}

impl Send {
    fn decode(known: &Known<'_>, fields: &mut Fields<'_>) -> Self {
        let input: Spanned<String> = fields.required("input", "The input that reads it.");
        known.input(fields, &input);
        Self {
            input: input.value,
            body: Body::decode(fields),
            key: fields.optional("key", "Its key."),
            headers: decode_headers(fields, "Its headers."),
            meta: fields
                .optional::<Vec<(String, serde_json::Value)>>("meta", "Its `Meta`.")
                .into_iter()
                .flatten()
                .collect(),
            tombstone: fields.defaulted("tombstone", false, "It is a Kafka tombstone."),
            after: fields.defaulted("after", "0s", "How far the clock moves on before it is sent."),
            age: fields.defaulted("age", "0s", "How old it is on arrival."),
        }
    }
}

impl ScriptedReply {
    fn decode(known: &Known<'_>, fields: &mut Fields<'_>) -> Self {
        let output: Spanned<String> = fields.required("output", "The output that answers.");
        known.output(fields, &output);
        let failures =
            [("no", None), ("transient", Some(ErrorKind::Transient)), ("permanent", Some(ErrorKind::Permanent))];
        Self {
            output: output.value,
            body: Body::decode(fields),
            headers: decode_headers(fields, "The reply's headers."),
            status: fields.optional("status", "With `fail`, what `Error.status` is."),
            fail: fields.choice("fail", &failures, "The attempt fails."),
        }
    }
}

impl Expect {
    fn decode(known: &Known<'_>, sources: &Sources, fields: &mut Fields<'_>) -> Self {
        let output = fields.optional::<Spanned<String>>("output", "The output whose messages are checked.");
        let input =
            fields.optional::<Spanned<String>>("input", "In place of `output`: the input whose answers are checked.");
        let subject = match (output, input) {
            (Some(output), None) => known.output(fields, &output).map(|_| Subject::Output(output.value)),
            (None, Some(input)) => known.input(fields, &input).map(|_| Subject::Input(input.value)),
            _ => {
                fields.invalid("output", "`expect` needs either `output` or `input`");
                None
            }
        };
        let help = "The output's fields that have placeholders, such as `url`, as rendered.";
        let mut expected: Vec<(String, String)> = fields.optional("fields", help).unwrap_or_default();
        let status = fields.optional::<u16>("status", "With `input`, the status of the answer.");
        expected.extend(status.map(|status| ("status".to_owned(), status.to_string())));
        Self {
            place: sources.locate(fields.span()),
            subject: subject.unwrap_or(Subject::Output(String::new())),
            body: Body::decode(fields),
            key: fields.optional("key", "The key."),
            headers: decode_headers(fields, "Headers that it must have."),
            fields: expected,
            count: fields
                .optional("count", "How many messages must match. Without it, one must that no earlier `expect` took."),
        }
    }
}
