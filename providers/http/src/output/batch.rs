//! The `batch` block: several messages in one request.

use std::sync::Arc;
use std::time::Duration;

use pipe_api::config::Fields;
use pipe_api::json_text::without_byte_order_mark;
use pipe_api::{DeliveryId, Error, OutputTraits, Request, Written, prepare_all};
use serde_json::value::RawValue;

use super::sender::Sender;
use crate::headers::JSON;

#[derive(Clone, Copy)]
pub struct Batch {
    size: usize,
    wait: Duration,
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    JsonArray,
    Lines,
}

impl Batch {
    pub fn declare(fields: &mut Fields<'_>) -> Option<Self> {
        let formats = [("json_array", Format::JsonArray), ("lines", Format::Lines)];
        fields.block("batch", "Joins messages with the same URL, method and headers into one request.", |fields| Self {
            size: fields.positive("size", 100, "The most messages in a request."),
            wait: fields.defaulted("wait", "100ms", "How long a request waits to fill."),
            format: fields.choice("format", &formats, "How the messages are joined."),
        })
    }

    pub fn amend(self, traits: OutputTraits) -> OutputTraits {
        OutputTraits { max_count: self.size, linger: self.wait, joins: true, keeps_order: true, ..traits }
    }

    /// The messages share the request's verdict, unless the format cannot hold one of them.
    pub async fn write(self, requests: &[Arc<Request>], sender: &Sender) -> Vec<Written> {
        let mut body = Vec::with_capacity(requests.iter().map(|request| request.body.len() + 1).sum::<usize>() + 1);
        if let Err(results) = prepare_all(requests, |request| self.format.append(&mut body, request)) {
            return results;
        }
        let Some(first) = requests.first() else { return Vec::new() };

        if self.format == Format::JsonArray {
            body.push(b']');
        }
        let mut joined = Request {
            body: body.into(),
            headers: first.headers.clone(),
            fields: first.fields.clone(),
            id: DeliveryId::covering(requests.iter().map(|request| request.id)),
            wants_reply: requests.iter().any(|request| request.wants_reply),
            ..Request::default()
        };
        if joined.headers.get("content-type").is_none() {
            joined.headers.push("content-type", self.format.content_type().as_bytes());
        }
        vec![sender.send(&joined).await.map_err(Error::shared); requests.len()]
    }
}

impl Format {
    fn append(self, body: &mut Vec<u8>, request: &Request) -> Result<(), Error> {
        if self == Self::Lines {
            pipe_api::write_line(body, &request.body, request.is_json);
            return Ok(());
        }
        let element = if request.body.is_empty() { b"null" } else { without_byte_order_mark(&request.body) };
        if !request.is_json {
            serde_json::from_slice::<&RawValue>(element).map_err(|error| {
                Error::permanent(format!("a `json_array` batch holds only JSON ({error}); use a template, or `lines`"))
            })?;
        }
        body.push(if body.is_empty() { b'[' } else { b',' });
        body.extend_from_slice(element.trim_ascii());
        Ok(())
    }

    fn content_type(self) -> &'static str {
        match self {
            Self::JsonArray => JSON,
            Self::Lines => "application/x-ndjson",
        }
    }
}
