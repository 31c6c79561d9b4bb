//! Which messages of one shard are finished, and whether an earlier holder's word on that still holds.
//!
//! Sequence numbers are too long to store many of, so runs count messages from their checkpoint. The
//! count is right only if no message has expired unread. Messages expire oldest first, so it is enough
//! that the first message is the checkpoint's own, and that each later page overlaps the one before.

use pipe_api::{Progress, Runs, Seen, Watermark};

use super::checkpoint::{Checkpoint, Position};

pub struct Delivery {
    /// Where this holding began.
    start: Checkpoint,
    watermark: Watermark<Position>,
    /// A new iterator has yet to bring a message that was read before.
    awaits_overlap: bool,
    /// The last checkpoint made, with the revision and the limit that it was made for.
    made: Option<((u64, usize), Checkpoint)>,
}

impl Delivery {
    pub fn new(start: Checkpoint) -> Self {
        Self { start, watermark: Watermark::default(), awaits_overlap: false, made: None }
    }

    /// Notes a message as read, and gives its number; `None` when it was read before.
    pub fn start(&mut self, position: &Position) -> Option<(u64, Seen)> {
        match (self.watermark.last_read(), &self.start) {
            (Some(last), _) | (None, Checkpoint::After(last)) if position <= last => {
                self.awaits_overlap = false;
                return None;
            }
            (None, Checkpoint::At(first, _)) if position < first => return None,
            (None, Checkpoint::At(first, Some(runs))) if position == first => {
                if let Some((runs, [])) = Runs::decode(&**runs) {
                    self.watermark = Watermark::resume(0, runs);
                }
            }
            _ if self.awaits_overlap => self.watermark.disinherit(),
            _ => {}
        }
        let number = self.watermark.next();
        Some((number, self.watermark.start(number, position.clone())))
    }

    pub fn finish(&mut self, number: u64) {
        self.watermark.finish(number);
    }

    pub fn record(&mut self, number: u64, progress: &Progress) {
        self.watermark.record(number, progress);
    }

    pub fn is_settled(&self) -> bool {
        self.watermark.is_settled()
    }

    pub fn is_catching_up(&self) -> bool {
        self.watermark.is_catching_up()
    }

    /// Where a new iterator starts.
    pub fn next_to_read(&mut self) -> Checkpoint {
        self.awaits_overlap = self.is_catching_up();
        match self.watermark.last_read().cloned() {
            Some(last) if self.awaits_overlap => Checkpoint::At(last, None),
            Some(last) => Checkpoint::After(last),
            None => self.start.clone(),
        }
    }

    /// Where the next holder starts, with at most `limit` bytes of runs.
    pub fn checkpoint(&mut self, limit: usize) -> Checkpoint {
        let (watermark, wanted) = (&self.watermark, (self.watermark.revision(), limit));
        self.made.take_if(|(made_for, _)| *made_for != wanted);
        let make = || match (watermark.anchor(), watermark.last_read()) {
            (Some((_, first)), _) => Checkpoint::At(first.clone(), watermark.encode(&[], limit).map(Into::into)),
            (None, Some(last)) => Checkpoint::After(last.clone()),
            (None, None) => self.start.clone(),
        };
        self.made.get_or_insert_with(|| (wanted, make())).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROGRESS: fn() -> Progress = || Progress { pipes: 7, unfinished: [1].into_iter().collect() };

    /// The messages among `positions` that are to be delivered, each with its progress.
    fn read(delivery: &mut Delivery, positions: &[&'static str]) -> Vec<(&'static str, Option<Progress>)> {
        let admit = |position: &&'static str| match delivery.start(&position.parse().unwrap())? {
            (_, Seen::Unfinished(progress)) => Some((*position, progress.as_deref().cloned())),
            (_, Seen::Finished) => None,
        };
        positions.iter().filter_map(admit).collect()
    }

    fn hand_over(mut delivery: Delivery) -> Delivery {
        Delivery::new(String::from(delivery.checkpoint(1000)).try_into().unwrap())
    }

    const SHARD: [&str; 7] = ["10", "20.0", "20.1", "20.2", "30", "40", "50"];

    /// Of `SHARD`, an earlier holder left `20.1` untouched and `40` partly finished.
    fn resumed() -> Delivery {
        let mut delivery = Delivery::new(Checkpoint::Oldest);
        read(&mut delivery, &SHARD);
        [0, 1, 3, 4, 6].into_iter().for_each(|number| delivery.finish(number));
        delivery.record(5, &PROGRESS());
        hand_over(delivery)
    }

    #[test]
    fn holders_that_read_nothing_or_little_pass_on_what_is_finished() {
        let mut delivery = hand_over(resumed());
        assert_eq!(read(&mut delivery, &SHARD[1..4]), [("20.1", None)]);
        delivery.finish(0);
        assert_eq!(read(&mut hand_over(delivery), &SHARD[1..]), [("40", Some(PROGRESS()))]);
    }

    #[test]
    fn nothing_is_passed_over_once_a_message_has_expired_unread() {
        assert_eq!(read(&mut resumed(), &SHARD[4..]), [("30", None), ("40", None), ("50", None)]);

        for (next_page, expected) in [(1, vec![("40", Some(PROGRESS()))]), (5, vec![("40", None), ("50", None)])] {
            let mut delivery = resumed();
            read(&mut delivery, &SHARD[1..4]);
            assert_eq!(String::from(delivery.next_to_read()), "at:20.2");
            assert_eq!(read(&mut delivery, &SHARD[next_page..]), expected);
        }
    }
}
