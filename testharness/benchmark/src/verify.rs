//! Checks that what arrived is what the work should have made.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde_json::Value;

use crate::messages::{FIRST_ID, Messages};
use crate::work::Work;

/// For each shape, whether the work lets it through.
pub struct Passing(Vec<bool>);

impl Passing {
    pub fn of(messages: &Messages, work: &Work) -> Self {
        Self((0..messages.shapes.len() as u64).map(|n| (work.expect)(messages.json(n)).is_some()).collect())
    }

    /// How many of the first `sent` messages should arrive.
    pub fn among(&self, sent: u64) -> u64 {
        self.0.iter().cycle().take(sent as usize).filter(|&&passes| passes).count() as u64
    }
}

/// Compares bodies as JSON values, and gives their message numbers.
pub fn contents(messages: &Messages, work: &Work, bodies: &[Bytes]) -> Result<Vec<u64>> {
    ensure!(!bodies.is_empty(), "nothing arrived that could be checked");
    let check = |body: &Bytes| {
        let excerpt = || body[..body.len().min(300)].escape_ascii().to_string();
        let found: Value = serde_json::from_slice(body).with_context(|| format!("not JSON: {}", excerpt()))?;
        let n = number_of(&found).with_context(|| format!("no id in {}", excerpt()))?;
        ensure!((work.expect)(messages.json(n)) == Some(found), "message {n} arrived wrong: {}", excerpt());
        Ok(n)
    };
    bodies.iter().map(check).collect()
}

/// Repeats are allowed, so only the first copy of each message counts.
pub fn key_order(messages: &Messages, numbers: &[u64]) -> Result<()> {
    let (mut seen, mut latest) = (HashSet::new(), HashMap::new());
    for &n in numbers.iter().filter(|&&n| seen.insert(n)) {
        let before = latest.insert(messages.key(n), n).unwrap_or(0);
        ensure!(before <= n, "message {n} arrived after message {before} of the same key");
    }
    Ok(())
}

fn number_of(message: &Value) -> Option<u64> {
    let in_text = || message["text"].as_str()?.split(' ').nth(1)?.parse().ok();
    message["id"].as_u64().or_else(in_text)?.checked_sub(FIRST_ID)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::work::{FILTER, PASS, TEMPLATE};

    #[test]
    fn a_body_that_was_not_reshaped_is_wrong() {
        let messages = Messages::of_size(200);
        let unchanged = [messages.body(7).into()];
        assert_eq!(contents(&messages, &PASS, &unchanged).unwrap(), [7]);
        assert!(contents(&messages, &TEMPLATE, &unchanged).is_err());
        assert!(contents(&messages, &PASS, &[]).is_err());
    }

    #[test]
    fn only_first_copies_of_one_key_must_be_in_order() {
        let messages = Messages::of_size(200);
        assert!(key_order(&messages, &[2, 1, 1001, 1]).is_ok());
        assert!(key_order(&messages, &[1001, 1]).is_err());
    }

    #[test]
    fn skipped_messages_are_not_expected() {
        let messages = Messages::of_size(200);
        let passing = (0..2500).filter(|&n| messages.json(n)["total"].as_f64() > Some(10.0)).count() as u64;
        assert!(passing < 2500);
        assert_eq!(Passing::of(&messages, &FILTER).among(2500), passing);
    }
}
