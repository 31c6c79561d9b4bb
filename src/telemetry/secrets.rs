//! Masks configured secrets in text that leaves the process, such as a reply that echoes a token.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use arc_swap::ArcSwap;
use parking_lot::Mutex;

/// Shorter values, such as a header's `1` or `true`, would mask ordinary words and numbers.
const SHORTEST: usize = 5;

/// How many earlier sets of secrets stay masked, since calls that carry them may still be answered.
const EARLIER_SETS: usize = 16;

/// The secrets of each load, oldest first, and no set twice.
static SETS: Mutex<Vec<Arc<BTreeSet<String>>>> = Mutex::new(Vec::new());
static MASK: LazyLock<ArcSwap<Mask>> = LazyLock::new(|| ArcSwap::from_pointee(Mask::new([""; 0], 0)));

/// Keeps a configuration's secrets masked, however many others are loaded and refused.
pub struct Remembered {
    _set: Arc<BTreeSet<String>>,
}

pub fn remember(secrets: impl IntoIterator<Item = String>) -> Remembered {
    let spellings = |secret: String| {
        let quoted = serde_json::Value::from(secret.as_str()).to_string();
        [quoted[1..quoted.len() - 1].to_owned(), secret]
    };
    let new = BTreeSet::from_iter(secrets.into_iter().filter(|secret| secret.len() >= SHORTEST).flat_map(spellings));
    let mut sets = SETS.lock();
    let known = sets.iter().position(|set| **set == new);
    let set = known.map_or_else(|| Arc::new(new), |index| sets.remove(index));
    let old = sets.len().saturating_sub(EARLIER_SETS);
    sets.extract_if(..old, |set| Arc::strong_count(set) == 1).for_each(drop);
    sets.push(set.clone());
    if known.is_none() {
        MASK.store(Arc::new(Mask::new(BTreeSet::from_iter(sets.iter().flat_map(|set| set.iter())), 0)));
    }
    Remembered { _set: set }
}

pub fn mask(text: &str) -> Cow<'_, str> {
    MASK.load().apply(text)
}

/// Masked, and fit for a log line or a header.
pub fn mask_as_line(text: &str) -> String {
    mask(text).split(char::is_control).map(str::trim).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Hides any number of strings in one pass over a text.
pub struct Mask {
    /// `None` when they are too many to search for, and so all text is hidden.
    searcher: Option<AhoCorasick>,
    /// How many bytes stay at each end of a match.
    margin: usize,
}

impl Mask {
    /// Hides the values only where they are quoted whole, so that short ones may be among them.
    pub fn quoted(values: &[String]) -> Self {
        let values = values.iter().filter(|value| !value.is_empty());
        Self::new(values.flat_map(|value| [format!("`{value}`"), format!("\"{value}\"")]), 1)
    }

    fn new(patterns: impl IntoIterator<Item: AsRef<[u8]>>, margin: usize) -> Self {
        // The default for a few patterns is a DFA, which takes megabytes for one private key.
        let searcher = AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(patterns);
        Self { searcher: searcher.ok(), margin }
    }

    pub fn apply<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let Some(searcher) = &self.searcher else { return "***".into() };
        // Matches come in the order of their ends. Those that overlap are joined, so that no part of either shows.
        let mut hidden: Vec<Range<usize>> = Vec::new();
        for found in searcher.find_overlapping_iter(text) {
            let mut range = found.start() + self.margin..found.end() - self.margin;
            while let Some(earlier) = hidden.pop_if(|earlier| earlier.end > range.start) {
                range.start = range.start.min(earlier.start);
            }
            hidden.push(range);
        }
        if hidden.is_empty() {
            return text.into();
        }
        let (mut masked, mut shown) = (String::new(), 0);
        for range in hidden {
            masked.extend([&text[shown..range.start], "***"]);
            shown = range.end;
        }
        (masked + &text[shown..]).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_that_overlap_or_hold_each_other_are_hidden_whole() {
        let mask = Mask::new(["abcde", "cdefghijk", "efghi", "größe"], 0);
        assert_eq!(mask.apply("<abcdefghijk> größe, efghi"), "<***> ***, ***");
    }

    #[test]
    fn a_quoted_value_keeps_its_quotes() {
        let mask = Mask::quoted(&["1".into(), String::new()]);
        assert_eq!(mask.apply("`1`, \"1\", 1, `12` and ``"), "`***`, \"***\", 1, `12` and ``");
    }

    #[test]
    fn old_secrets_are_forgotten_unless_their_configuration_is_in_use() {
        let _running = remember(["running-secret".to_owned()]);
        (0..=2 * EARLIER_SETS).for_each(|load| drop(remember([format!("rotated-{load}-secret")])));
        let text = format!("running-secret rotated-0-secret rotated-{}-secret", 2 * EARLIER_SETS - 1);
        assert_eq!(mask(&text), "*** rotated-0-secret ***");
    }
}
