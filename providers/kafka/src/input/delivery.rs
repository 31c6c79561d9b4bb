//! Which records of one partition are finished, and whether an earlier member's word on that still holds.
//!
//! Runs travel as the metadata of a commit. Passing a record over wrongly would lose it, so they count
//! only if the first record read has the offset and fingerprint that they begin with, and only up to the
//! first record that is newer than any their writer read: that one replaces a part of the log that was lost.

use pipe_api::{Progress, Runs, Seen, Watermark};

/// The default of the broker's `offset.metadata.max.bytes`.
const MAX_METADATA: usize = 4096;

/// What tells a record from another that had its offset.
#[derive(Clone, Copy)]
pub struct Identity {
    pub fingerprint: u32,
    pub age: Age,
}

/// When a record was written. A part that is not known is 0.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Age {
    pub leader_epoch: u64,
    pub millis: u64,
}

impl Age {
    fn newest(self, other: Self) -> Self {
        Self { leader_epoch: self.leader_epoch.max(other.leader_epoch), millis: self.millis.max(other.millis) }
    }
}

/// A record's place in reading order. Offsets fall when a log is truncated or its topic made anew.
#[derive(Clone, Copy)]
pub struct Position {
    rewinds: u32,
    pub offset: u64,
}

#[derive(Clone, PartialEq)]
pub struct Commit {
    pub offset: u64,
    pub metadata: Option<String>,
}

#[derive(Default)]
pub struct Delivery {
    /// Holds offsets and fingerprints.
    watermark: Watermark<u32>,
    /// The metadata that was committed, until the first record shows whether it holds.
    unchecked: Option<Vec<u8>>,
    newest: Age,
    /// The offset that reading fell back to, for each time that it did.
    rewinds: Vec<u64>,
}

impl Delivery {
    pub fn new(metadata: Option<Vec<u8>>) -> Self {
        Self { unchecked: metadata, ..Self::default() }
    }

    pub fn start(&mut self, offset: u64, Identity { fingerprint, age }: Identity) -> (Position, Seen) {
        if let Some((runs, [first, its_fingerprint, leader_epoch, millis])) =
            self.unchecked.take().and_then(Runs::decode)
            && (first, its_fingerprint) == (offset, fingerprint.into())
        {
            (self.watermark, self.newest) = (Watermark::resume(offset, runs), Age { leader_epoch, millis });
        }
        if self.newest.newest(age) != self.newest {
            self.newest = self.newest.newest(age);
            self.watermark.disinherit();
        }
        if offset < self.watermark.next() {
            self.rewinds.push(offset);
        }
        (Position { rewinds: self.rewinds.len() as u32, offset }, self.watermark.start(offset, fingerprint))
    }

    pub fn finish(&mut self, position: Position) {
        if self.is_in_the_log(position) {
            self.watermark.finish(position.offset);
        }
    }

    pub fn record(&mut self, position: Position, progress: &Progress) {
        if self.is_in_the_log(position) {
            self.watermark.record(position.offset, progress);
        }
    }

    fn is_in_the_log(&self, position: Position) -> bool {
        self.rewinds.iter().skip(position.rewinds as usize).all(|&rewind| position.offset < rewind)
    }

    /// Notes that only transaction markers and aborted records lie between the last record and `next`.
    /// Before the first record this does nothing, since `next` might stem from an earlier assignment.
    pub fn skip_to(&mut self, next: u64) {
        if self.watermark.last_read().is_some() {
            self.watermark.skip_to(next);
        }
    }

    /// Lets the commit reach `end`, which other members wait for, whatever was stored about later records.
    pub fn end_at(&mut self, end: u64) {
        self.skip_to(end);
        self.watermark.disinherit();
    }

    pub fn revision(&self) -> u64 {
        self.watermark.revision()
    }

    /// `None` before the first record, when what is committed cannot be bettered.
    pub fn commit(&self, with_metadata: bool) -> Option<Commit> {
        self.watermark.last_read()?;
        let Some((offset, &fingerprint)) = self.watermark.anchor() else {
            return Some(Commit { offset: self.watermark.next(), metadata: None });
        };
        let notes = [offset, fingerprint.into(), self.newest.leader_epoch, self.newest.millis];
        Some(Commit { offset, metadata: with_metadata.then(|| self.watermark.encode(&notes, MAX_METADATA)).flatten() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: Identity = Identity { fingerprint: 1, age: Age { leader_epoch: 3, millis: 1000 } };

    /// The offsets that are delivered from `log`, after a member that finished all of `5..10` but the first.
    fn delivered(log: impl IntoIterator<Item = (u64, Identity)>) -> Vec<u64> {
        let mut earlier = Delivery::default();
        let positions: Vec<_> = (5..10).map(|offset| earlier.start(offset, OLD).0).collect();
        positions[1..].iter().for_each(|&position| earlier.finish(position));
        let mut delivery = Delivery::new(earlier.commit(true).unwrap().metadata.map(Into::into));
        let unfinished = log.into_iter().filter(|&(offset, it)| delivery.start(offset, it).1 != Seen::Finished);
        unfinished.map(|(offset, _)| offset).collect()
    }

    #[test]
    fn metadata_holds_only_for_the_records_that_it_was_made_from() {
        let old = |offsets: std::ops::Range<u64>| offsets.map(|offset| (offset, OLD));
        assert_eq!(delivered(old(5..11)), [5, 10]);
        assert_eq!(delivered(old(5..7).chain(old(9..11))), [5, 10], "compacted");
        assert_eq!(delivered(old(4..8)), [4, 5, 6, 7], "reset to an earlier offset");
        assert_eq!(delivered(old(6..8)), [6, 7], "reset to a later offset");
        assert_eq!(delivered([(5, Identity { fingerprint: 2, ..OLD }), (6, OLD)]), [5, 6], "made anew");
        assert_eq!(delivered(old(5..8).chain(old(7..9))), [5, 7, 8], "truncated while it is read");
        for age in [Age { leader_epoch: 4, ..OLD.age }, Age { millis: 1001, ..OLD.age }] {
            assert_eq!(delivered(old(5..7).chain([(7, Identity { age, ..OLD }), (8, OLD)])), [5, 7, 8], "truncated");
        }
    }

    #[test]
    fn the_result_of_a_lost_record_does_not_finish_the_one_in_its_place() {
        let mut delivery = Delivery::default();
        let [kept, lost, new] = [5, 6, 6].map(|offset| delivery.start(offset, OLD).0);
        let mut commit_after = |position| {
            delivery.finish(position);
            delivery.commit(true).unwrap().offset
        };
        assert_eq!([lost, kept, new].map(&mut commit_after), [5, 6, 7]);
    }
}
