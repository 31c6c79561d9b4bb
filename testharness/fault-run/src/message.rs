//! Numbered, keyed messages, and what the two ends of a route remember of them.

use std::hash::{DefaultHasher, Hasher};
use std::ops::RangeInclusive;

use bytes::Bytes;
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::leg::Leg;

pub const TENANTS: RangeInclusive<usize> = 1..=4;

const WORDS: [&str; 8] =
    ["order ", "\"quoted\" ", "back\\slash ", "line\nbreak ", "größe ", "注文 ", "{{ x }} ", "0.10 "];

/// What a source is given.
pub struct Message {
    pub number: usize,
    pub key: String,
    pub body: Bytes,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Body {
    pub n: usize,
    pub key: String,
    pub tenant: usize,
    /// The main action's templates need it.
    #[serde(skip_serializing_if = "Option::is_none")]
    currency: Option<String>,
    /// The main action's service answers 400 to any request that holds this message.
    pub is_refused: bool,
    text: String,
}

#[derive(Deserialize)]
struct Label {
    n: usize,
}

/// A key has one tenant, so that pipes that share out the tenants still keep each key in order.
pub fn tenant_of(key: usize) -> usize {
    TENANTS.start() + key % TENANTS.count()
}

impl Body {
    /// Most are about 200 bytes, and one in a thousand is about 20 KB.
    pub fn new(n: usize, key: usize, may_be_bad: bool, rng: &mut Rng) -> Self {
        let words = if rng.u16(..1000) == 0 { 2500 } else { rng.usize(..40) };
        let flaw = may_be_bad.then(|| rng.u8(..30));
        Self {
            n,
            key: format!("key-{key}"),
            tenant: tenant_of(key),
            currency: (flaw != Some(0)).then(|| "EUR".into()),
            is_refused: flaw == Some(1),
            text: (0..words).map(|_| WORDS[rng.usize(..WORDS.len())]).collect(),
        }
    }

    pub fn flaw(&self) -> Option<&'static str> {
        let unfit = self.currency.is_none().then_some("does not fit the main action's template");
        unfit.or(self.is_refused.then_some("is refused by the main action's service"))
    }

    pub fn bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it serialises")
    }
}

impl Message {
    pub fn of(body: &Body) -> Self {
        Self { number: body.n, key: body.key.clone(), body: body.bytes().into() }
    }

    /// For `split`, which makes a message of each again. They have one key.
    pub fn holding(items: &[Body]) -> Self {
        let list = serde_json::to_string(items).expect("it serialises");
        Self { body: format!(r#"{{"items":{list}}}"#).into(), ..Self::of(&items[0]) }
    }
}

/// A message, or an element of one, that a source was given. Its number is its place in the history.
#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub key: usize,
    pub digest: u64,
    pub is_bad: bool,
}

/// Something that a destination got.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    /// `None` when it cannot be read.
    pub number: Option<usize>,
    pub digest: u64,
    pub leg: Leg,
    /// It came to another tenant's address, or with what was looked up for another key.
    pub is_astray: bool,
}

/// A request that a service saw, whatever it answered.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// Its `Idempotency-Key`.
    pub id: String,
    pub leg: Leg,
    /// Of its messages, in rising order.
    pub numbers: Vec<usize>,
}

impl Sent {
    pub fn of(key: usize, body: &[u8]) -> Self {
        Self { key, digest: digest(body), is_bad: false }
    }
}

impl Received {
    pub fn of(body: &[u8]) -> Self {
        let number = serde_json::from_slice(body).ok().map(|Label { n }| n);
        Self { number, digest: digest(body), leg: Leg::Main, is_astray: false }
    }
}

fn digest(body: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(body);
    hasher.finish()
}
