//! How pipe's messages map to those of NATS, which has no key and no tombstone of its own.

use std::str::FromStr;
use std::time::SystemTime;

use async_nats::client::traits::Publisher;
use async_nats::header::NATS_MESSAGE_ID;
use async_nats::message::OutboundMessage;
use async_nats::{Client, HeaderMap, HeaderName, PublishErrorKind};
use base64::prelude::{BASE64_STANDARD, Engine};
use pipe_api::{Bytes, Error, Headers, Message, OutputTraits, Receipt, Request};

use crate::connection::client_failed;

const KEY: &str = "pipe-key";
/// Takes the place of [`KEY`] for a key that would not survive in a header.
const ENCODED_KEY: &str = "pipe-key-base64";
const TOMBSTONE: &str = "pipe-tombstone";
const CONTENT_TYPE: &str = "Content-Type";

/// What all NATS outputs have in common.
pub fn output_traits() -> OutputTraits {
    OutputTraits { keyed: true, max_headers: usize::MAX, reserves_header, holds_header, ..OutputTraits::default() }
}

fn reserves_header(name: &str) -> bool {
    name.get(..5).is_some_and(|prefix| prefix.eq_ignore_ascii_case("Nats-"))
        || [KEY, ENCODED_KEY, TOMBSTONE].iter().any(|ours| name.eq_ignore_ascii_case(ours))
}

fn holds_header(name: &str, value: &[u8]) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':') && as_line(value).is_some()
}

fn as_line(value: &[u8]) -> Option<&str> {
    str::from_utf8(value).ok().filter(|_| !value.contains(&b'\r') && !value.contains(&b'\n'))
}

pub fn encode_headers(headers: &Headers) -> HeaderMap {
    let mut encoded = HeaderMap::new();
    for (name, value) in headers.iter() {
        let name = match name {
            CONTENT_TYPE => Ok(const { HeaderName::from_static(CONTENT_TYPE) }),
            // The server knows this header by its exact spelling only.
            _ if name.eq_ignore_ascii_case("Nats-Msg-Id") => Ok(NATS_MESSAGE_ID),
            _ => HeaderName::from_str(name),
        };
        if let (Ok(name), Some(value)) = (name, as_line(value)) {
            encoded.append(name, value);
        }
    }
    encoded
}

/// A request's headers, with its key.
pub fn headers_of(request: &Request) -> HeaderMap {
    let mut headers = encode_headers(&request.headers);
    if let Some(key) = &request.key {
        // Readers trim a header's value.
        match as_line(key).filter(|text| text.trim() == *text) {
            Some(text) => headers.insert(const { HeaderName::from_static(KEY) }, text),
            None => headers.insert(ENCODED_KEY, BASE64_STANDARD.encode(key)),
        }
    }
    if request.tombstone {
        headers.insert(TOMBSTONE, "true");
    }
    headers
}

/// Queues a message in the client, which writes all that is queued in one go.
pub async fn send(client: &Client, message: OutboundMessage) -> Result<(), Error> {
    client.publish_message(message).await.map_err(|error| match error.kind() {
        PublishErrorKind::MaxPayloadExceeded => Error::permanent(format!(
            "the message and its headers are larger than the NATS server's `max_payload` of {} bytes",
            client.max_payload()
        )),
        PublishErrorKind::InvalidSubject => Error::permanent("the subject is empty or holds white space"),
        PublishErrorKind::Send => client_failed(error),
    })
}

pub fn pairs(headers: &Option<HeaderMap>) -> impl Iterator<Item = (&str, &str)> {
    let all = headers.iter().flat_map(HeaderMap::iter);
    all.flat_map(|(name, values)| values.iter().map(move |value| (name.as_ref(), value.as_str())))
}

pub fn decode(body: &[u8], headers: &Option<HeaderMap>, timestamp: SystemTime, origin: Receipt) -> Message {
    // As a slice, one small message that waits would keep the client's whole read buffer.
    let body = Bytes::copy_from_slice(body);
    let mut message =
        Message { body, tombstone: false, key: None, headers: Headers::new(), timestamp, order: None, origin };
    for (name, value) in pairs(headers) {
        match name {
            KEY => message.key = Some(Bytes::copy_from_slice(value.as_bytes())),
            ENCODED_KEY => message.key = BASE64_STANDARD.decode(value).ok().map(Bytes::from),
            TOMBSTONE => message.tombstone = message.body.is_empty(),
            _ => message.headers.push(name, value.as_bytes()),
        }
    }
    message
}
