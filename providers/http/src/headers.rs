//! Header rules that both directions share.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};
use pipe_api::Headers;

pub const JSON: &str = "application/json";

/// Headers that say where a body ends, which only the HTTP library may write.
const FRAMING: [&str; 2] = ["content-length", "transfer-encoding"];

/// Headers that describe one connection or exchange, and mean nothing on the next.
const HOP_BY_HOP: [&str; 10] = [
    "connection",
    "expect",
    "host",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "upgrade",
];

fn is_among(names: &[&str], name: &str) -> bool {
    names.iter().any(|other| other.eq_ignore_ascii_case(name))
}

pub fn is_hop_by_hop(name: &str) -> bool {
    is_among(&HOP_BY_HOP, name) || is_among(&FRAMING, name)
}

/// Whether HTTP can carry this header on a message's behalf.
pub fn can_carry(name: &str, value: &[u8]) -> bool {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"-_!#$%&'*+.^`|~".contains(&byte);
    let is_text = |&byte: &u8| byte == b'\t' || !byte.is_ascii_control();
    !name.is_empty() && name.bytes().all(is_token) && value.iter().all(is_text) && !is_among(&FRAMING, name)
}

/// Adds `headers` to `map`, less any that HTTP cannot carry.
pub fn append(map: &mut HeaderMap, headers: &Headers) {
    for (name, value) in headers.iter().filter(|(name, _)| !is_among(&FRAMING, name)) {
        let value = if value == JSON.as_bytes() {
            Ok(const { HeaderValue::from_static(JSON) })
        } else {
            HeaderValue::from_bytes(value)
        };
        if let (Ok(name), Ok(value)) = (HeaderName::from_bytes(name.as_bytes()), value) {
            // Only a map with tens of thousands of names is full.
            let _ = map.try_append(name, value);
        }
    }
}

/// What follows `Basic` in an `Authorization` header.
pub fn basic_credentials(user: &[u8], password: &[u8]) -> String {
    BASE64_STANDARD.encode([user, b":", password].concat())
}

/// An `Authorization` value; `None` when the credentials hold a control character.
pub fn authorization(scheme: &str, credentials: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("{scheme} {credentials}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}
