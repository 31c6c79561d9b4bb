//! Masks configured secrets in text that leaves the process, such as a reply that echoes a token.

use std::borrow::Cow;

use parking_lot::RwLock;

/// Shorter values, such as a header's `1` or `true`, would mask ordinary words and numbers.
const SHORTEST: usize = 5;

/// Longest first, so that a secret that holds another is masked whole. Those of earlier
/// configurations stay, since their messages may still be in flight.
static SECRETS: RwLock<Vec<String>> = RwLock::new(Vec::new());

pub fn remember(secrets: impl IntoIterator<Item = String>) {
    let mut known = SECRETS.write();
    for secret in secrets.into_iter().filter(|secret| secret.len() >= SHORTEST) {
        let quoted = serde_json::Value::from(secret.as_str()).to_string();
        known.extend([quoted[1..quoted.len() - 1].to_owned(), secret]);
    }
    known.sort_unstable_by(|left, right| right.len().cmp(&left.len()).then(left.cmp(right)));
    known.dedup();
}

pub fn mask(text: &str) -> Cow<'_, str> {
    SECRETS.read().iter().fold(Cow::Borrowed(text), |text, secret| match text.contains(secret) {
        true => Cow::Owned(text.replace(secret, "***")),
        false => text,
    })
}

/// Masked, and fit for a log line or a header.
pub fn mask_as_line(text: &str) -> String {
    mask(text).split(char::is_control).map(str::trim).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}
