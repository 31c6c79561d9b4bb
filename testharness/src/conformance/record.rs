use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

const KEYS: usize = 10;

/// A message as a provider's own client sees it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub body: Bytes,
    pub key: Option<String>,
    pub headers: Vec<(String, String)>,
}

impl Record {
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..Self::default() }
    }

    pub(super) fn keyed(key: &str, body: impl Into<Bytes>) -> Self {
        Self { key: Some(key.into()), ..Self::new(body) }
    }
}

/// The body of a message whose loss or place can be checked.
#[derive(Deserialize, Serialize)]
pub(super) struct Numbered {
    pub n: usize,
    pub key: String,
}

impl Numbered {
    pub fn parse(body: &[u8]) -> Self {
        serde_json::from_slice(body).unwrap_or_else(|_| panic!("nobody sent {:?}", String::from_utf8_lossy(body)))
    }
}

pub(super) fn numbered(numbers: std::ops::Range<usize>) -> Vec<Record> {
    let record = |n| {
        let body = Numbered { n, key: format!("key-{}", n % KEYS) };
        Record::keyed(&body.key, serde_json::to_vec(&body).expect("it serialises"))
    };
    numbers.map(record).collect()
}

/// Asserts that the first copy of each message came after those of its key's earlier messages.
pub(super) fn assert_key_order<'a>(bodies: impl IntoIterator<Item = &'a Bytes>) {
    let mut seen = BTreeSet::new();
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for message in bodies.into_iter().map(|body| Numbered::parse(body)).filter(|message| seen.insert(message.n)) {
        by_key.entry(message.key).or_default().push(message.n);
    }
    for (key, numbers) in by_key {
        assert!(numbers.is_sorted(), "{key} arrived out of order: {numbers:?}");
    }
}
