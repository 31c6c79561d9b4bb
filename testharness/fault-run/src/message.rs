//! Numbered, keyed messages, and what the two ends of a route remember of them.

use std::hash::{DefaultHasher, Hasher};

use bytes::Bytes;
use fastrand::Rng;
use serde::{Deserialize, Serialize};

const WORDS: [&str; 8] =
    ["order ", "\"quoted\" ", "back\\slash ", "line\nbreak ", "größe ", "注文 ", "{{ x }} ", "0.10 "];

pub struct Message {
    pub number: usize,
    pub key: String,
    pub body: Bytes,
}

#[derive(Serialize)]
struct Body<'a> {
    n: usize,
    key: &'a str,
    text: String,
}

#[derive(Deserialize)]
struct Label {
    n: usize,
}

impl Message {
    /// Most are about 200 bytes, and one in a thousand is about 20 KB.
    pub fn new(number: usize, key: usize, rng: &mut Rng) -> Self {
        let words = if rng.u16(..1000) == 0 { 2500 } else { rng.usize(..40) };
        let (key, text) = (format!("key-{key}"), (0..words).map(|_| WORDS[rng.usize(..WORDS.len())]).collect());
        let body = serde_json::to_vec(&Body { n: number, key: &key, text }).expect("it serialises");
        Self { number, key, body: body.into() }
    }
}

/// A message that a source was given. Its number is its place in the history.
#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub key: usize,
    pub digest: u64,
}

/// Something that a destination got.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    /// `None` when it cannot be read.
    pub number: Option<usize>,
    pub digest: u64,
}

impl Sent {
    pub fn of(key: usize, body: &[u8]) -> Self {
        Self { key, digest: digest(body) }
    }
}

impl Received {
    pub fn of(body: &[u8]) -> Self {
        Self { number: serde_json::from_slice(body).ok().map(|Label { n }| n), digest: digest(body) }
    }
}

fn digest(body: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(body);
    hasher.finish()
}
