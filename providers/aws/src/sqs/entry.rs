//! What SQS can hold, and the entry that it is sent as.

use std::collections::HashMap;

use aws_sdk_sqs::primitives::Blob;
use aws_sdk_sqs::types::{MessageAttributeValue, SendMessageBatchRequestEntry};
use pipe_api::{Error, Request};

use super::queue::Queue;

pub const MAX_ATTRIBUTES: usize = 10;
/// Sets a FIFO's deduplication id, and is not sent as an attribute.
const DEDUPLICATION_ID: &str = "MessageDeduplicationId";
/// Sets it too, so that one header serves HTTP and FIFO outputs alike.
const IDEMPOTENCY_KEY: &str = "Idempotency-Key";
/// The group of messages that have neither a key nor an order key.
const DEFAULT_GROUP: &str = "default";

pub fn is_reserved(name: &str) -> bool {
    is_amazons(name) || name.eq_ignore_ascii_case(DEDUPLICATION_ID)
}

/// An incoming key would make a FIFO drop all but one of the messages made from it.
pub fn is_reserved_on_fifo(name: &str) -> bool {
    is_reserved(name) || name.eq_ignore_ascii_case(IDEMPOTENCY_KEY)
}

pub fn is_attribute(name: &str, value: &[u8]) -> bool {
    let is_word =
        |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
    !value.is_empty() && name.len() <= 256 && name.split('.').all(is_word) && !is_amazons(name)
}

pub fn build(
    queue: &Queue,
    id: usize,
    request: &Request,
    delay: Option<i32>,
) -> Result<SendMessageBatchRequestEntry, Error> {
    if request.body.is_empty() {
        return Err(Error::permanent("SQS cannot hold an empty body; give the message one with `template`"));
    }
    let attributes = attributes(request)?;
    let size = request.body.len() + attributes.iter().map(attribute_size).sum::<usize>();
    if size > queue.max_message_bytes {
        return Err(Error::permanent(format!(
            "the message is too large for the SQS queue: {size} bytes with its attributes, and the limit is {}",
            queue.max_message_bytes
        )));
    }
    let body = as_text(&request.body).ok_or_else(|| {
        Error::permanent(
            "SQS cannot hold this body: it takes only UTF-8 text without control characters; \
             encode it with `template = \"{{ Raw | base64encode }}\"`",
        )
    })?;
    let mut entry = SendMessageBatchRequestEntry::builder()
        .id(id.to_string())
        .message_body(body)
        .set_delay_seconds(delay)
        .set_message_attributes(Some(attributes).filter(|attributes| !attributes.is_empty()));
    if queue.is_fifo {
        entry = entry.message_group_id(group(request)?).message_deduplication_id(deduplication_id(request)?);
    }
    entry.build().map_err(Error::permanent)
}

fn attributes(request: &Request) -> Result<HashMap<String, MessageAttributeValue>, Error> {
    let mut attributes = HashMap::new();
    for (name, value) in request.headers.iter().filter(|(name, _)| !name.eq_ignore_ascii_case(DEDUPLICATION_ID)) {
        let attribute = match as_text(value) {
            Some(text) => MessageAttributeValue::builder().data_type("String").string_value(text),
            None => MessageAttributeValue::builder().data_type("Binary").binary_value(Blob::new(value)),
        };
        attributes.entry(name.to_owned()).or_insert(attribute.build().map_err(Error::permanent)?);
    }
    if attributes.len() > MAX_ATTRIBUTES {
        let count = attributes.len();
        return Err(Error::permanent(format!(
            "SQS holds at most {MAX_ATTRIBUTES} attributes; this message has {count}"
        )));
    }
    Ok(attributes)
}

pub fn attribute_value(attribute: &MessageAttributeValue) -> &[u8] {
    attribute.string_value().map(str::as_bytes).or(attribute.binary_value().map(Blob::as_ref)).unwrap_or_default()
}

fn attribute_size((name, attribute): (&String, &MessageAttributeValue)) -> usize {
    name.len() + attribute.data_type.len() + attribute_value(attribute).len()
}

fn group(request: &Request) -> Result<String, Error> {
    match (request.key.as_deref(), request.order) {
        (Some(key @ [_, ..]), _) => token(key, "group", "`key = \"{{ Key | sha256 }}\"` makes one of any key"),
        (_, Some(order)) => Ok(format!("{:016x}", order.0)),
        (_, None) => Ok(DEFAULT_GROUP.to_owned()),
    }
}

fn deduplication_id(request: &Request) -> Result<String, Error> {
    match request.headers.get(DEDUPLICATION_ID).or_else(|| request.headers.get(IDEMPOTENCY_KEY)) {
        Some(id) => token(id, "deduplication id", "pass the header's value through `sha256`"),
        None => Ok(request.id.to_string()),
    }
}

fn token(bytes: &[u8], what: &str, remedy: &str) -> Result<String, Error> {
    if bytes.len() > 128 || !bytes.iter().all(u8::is_ascii_graphic) {
        let rule = "at most 128 ASCII letters, digits and punctuation marks";
        return Err(Error::permanent(format!("a FIFO queue's {what} is {rule}, without spaces; {remedy}")));
    }
    Ok(String::from_utf8_lossy(bytes).into_owned())
}

/// The bytes as text, if they hold only characters that XML allows.
fn as_text(bytes: &[u8]) -> Option<&str> {
    let is_allowed = |c| matches!(c, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..);
    // A pass without branches clears most bodies: U+FFFE and U+FFFF both start with 0xEF.
    let is_plain = bytes.iter().fold(true, |plain, &byte| plain & (byte >= b' ') & (byte != 0xEF));
    str::from_utf8(bytes).ok().filter(|text| is_plain || text.chars().all(is_allowed))
}

fn is_amazons(name: &str) -> bool {
    name.split_once('.')
        .is_some_and(|(word, _)| word.eq_ignore_ascii_case("aws") || word.eq_ignore_ascii_case("amazon"))
}
