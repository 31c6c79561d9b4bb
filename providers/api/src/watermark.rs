use std::collections::BTreeMap;

use smallvec::SmallVec;

/// How far an input's pipes have got with a message that some of them have finished.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Progress {
    /// A hash of the input's pipes. The record counts only while they are unchanged.
    pub pipes: u64,
    /// The pipes that have yet to finish it, by their index, rising.
    pub unfinished: SmallVec<[u32; 2]>,
}

/// Turns out-of-order completion in one partition, shard or file into a safe commit point.
///
/// Only unfinished positions take memory, and positions may have gaps. Make a new one for each
/// assignment and keep it with that assignment's receipts: late results then land in the old one.
#[derive(Debug)]
pub struct Watermark<P> {
    /// Each unfinished position, with the one that was read just before it.
    unfinished: BTreeMap<P, Option<P>>,
    last_read: Option<P>,
}

impl<P> Default for Watermark<P> {
    fn default() -> Self {
        Self { unfinished: BTreeMap::new(), last_read: None }
    }
}

impl<P: Ord + Clone> Watermark<P> {
    /// Notes a position as read. One that does not lie past all earlier ones is ignored.
    pub fn start(&mut self, position: P) {
        if self.last_read.as_ref().is_none_or(|last| *last < position) {
            let previous = self.last_read.replace(position.clone());
            self.unfinished.insert(position, previous);
        }
    }

    pub fn finish(&mut self, position: &P) {
        self.unfinished.remove(position);
    }

    /// Notes a position that needs no delivery, such as a blank line.
    pub fn skip(&mut self, position: P) {
        self.last_read = self.last_read.take().max(Some(position));
    }

    /// The highest position read with nothing unfinished at or below it.
    pub fn safe(&self) -> Option<&P> {
        self.unfinished.first_key_value().map_or(self.last_read.as_ref(), |(_, previous)| previous.as_ref())
    }

    pub fn is_settled(&self) -> bool {
        self.unfinished.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_safe_point_is_the_end_of_the_finished_prefix() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut watermark = Watermark::default();
            let mut model: Vec<(u64, bool)> = Vec::new();
            for _ in 0..200 {
                let next = model.last().map_or(0, |last| last.0) + random.u64(1..5);
                match random.u8(..5) {
                    0 | 1 => {
                        watermark.start(next);
                        model.push((next, false));
                    }
                    2 => {
                        watermark.skip(next);
                        model.push((next, true));
                    }
                    _ => {
                        if let Some(entry) =
                            random.choice(model.iter_mut().filter(|entry| !entry.1).collect::<Vec<_>>())
                        {
                            watermark.finish(&entry.0);
                            entry.1 = true;
                        }
                    }
                }
                let expected = model.iter().take_while(|entry| entry.1).last().map(|entry| entry.0);
                assert_eq!(watermark.safe().copied(), expected, "seed {seed}");
            }
        }
    }
}
