//! The window of an input that the engine reads from, as a state machine with no I/O.

use std::collections::{BTreeMap, BTreeSet};

use pipe_api::{Lane, Receipt, Room};
use slab::Slab;
use tokio::time::Instant;

/// A lane with a held message pauses once it takes up this fraction of the window.
const STUCK_LANE_DIVISOR: usize = 32;

pub struct Entry {
    pub receipt: Receipt,
    pub size: usize,
    pub serial: u64,
    /// When it was read, or its lease last extended.
    pub leased_at: Instant,
}

pub struct Ledger {
    limit: Room,
    has_lanes: bool,
    entries: Slab<Entry>,
    used: Room,
    /// What lanes with held messages take up.
    stuck: Room,
}

impl Ledger {
    pub fn new(limit: Room, has_lanes: bool) -> Self {
        Self { limit, has_lanes, entries: Slab::new(), used: Room::default(), stuck: Room::default() }
    }

    pub fn used(&self) -> Room {
        self.used
    }

    /// An input with lanes works in half of what is not stuck. One lane can then fill that half
    /// with messages behind a held one, and the others still have room.
    pub fn room(&self) -> Room {
        let working = |limit: usize, stuck: usize, used: usize| match self.has_lanes {
            true => limit - limit.saturating_sub(stuck.min(used)) / 2,
            false => limit,
        };
        let count = working(self.limit.count, self.stuck.count, self.used.count);
        Room { count, bytes: working(self.limit.bytes, self.stuck.bytes, self.used.bytes) }.less(self.used)
    }

    pub fn add(&mut self, entry: Entry) -> usize {
        self.used.count += 1;
        self.used.bytes += entry.size;
        self.entries.insert(entry)
    }

    pub fn receipt(&self, slot: usize) -> Receipt {
        self.entries[slot].receipt.clone()
    }

    pub fn remove(&mut self, slot: usize) {
        self.used = self.used.after(self.entries.remove(slot).size);
    }

    pub fn slots(&self) -> impl Iterator<Item = usize> {
        self.entries.iter().map(|(slot, _)| slot)
    }

    pub fn oldest_serial(&self) -> Option<u64> {
        self.entries.iter().map(|(_, entry)| entry.serial).min()
    }

    /// The receipts leased before `cutoff`, which count as leased at `now` from here on.
    pub fn renew_leases(&mut self, cutoff: Instant, now: Instant) -> Vec<Receipt> {
        let due = self.entries.iter_mut().map(|(_, entry)| entry).filter(|entry| entry.leased_at <= cutoff);
        due.map(|entry| {
            entry.leased_at = now;
            entry.receipt.clone()
        })
        .collect()
    }

    /// Notes which lanes have held messages, and returns those that must pause.
    pub fn lanes_to_pause(&mut self, held: &BTreeSet<Lane>) -> Vec<Lane> {
        self.stuck = Room::default();
        let mut lanes = BTreeMap::<Lane, Room>::new();
        for (_, entry) in self.entries.iter().take_while(|_| !held.is_empty()) {
            if let Some(lane) = entry.receipt.lane().filter(|lane| held.contains(lane)) {
                for used in [lanes.entry(lane).or_default(), &mut self.stuck] {
                    used.count += 1;
                    used.bytes += entry.size;
                }
            }
        }
        let share = Room { count: self.limit.count / STUCK_LANE_DIVISOR, bytes: self.limit.bytes / STUCK_LANE_DIVISOR };
        lanes.into_iter().filter(|(_, used)| share.less(*used).is_empty()).map(|(lane, _)| lane).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    struct InLane(u64);

    impl pipe_api::Origin for InLane {
        fn id(&self) -> String {
            String::new()
        }

        fn lane(&self) -> Option<Lane> {
            Some(Lane(self.0))
        }
    }

    #[test]
    fn stays_within_its_limit_and_leaves_room_beside_stuck_lanes() {
        const LIMIT: Room = Room { count: 512, bytes: 1 << 20 };
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut ledger = Ledger::new(LIMIT, true);
            let held = BTreeSet::from([Lane(0), Lane(1), Lane(2)]);
            let (mut paused, mut moving, mut settled) = (Vec::new(), Vec::new(), 0);
            for _ in 0..200 {
                let lane = random.u64(..6);
                for _ in 0..ledger.room().count * usize::from(!paused.contains(&Lane(lane))) {
                    let entry = Entry {
                        receipt: Arc::new(InLane(lane)),
                        size: random.usize(..1000),
                        serial: 0,
                        leased_at: Instant::now(),
                    };
                    let slot = ledger.add(entry);
                    moving.extend((!held.contains(&Lane(lane))).then_some(slot));
                }
                assert!(ledger.used().count <= LIMIT.count && ledger.used().bytes <= LIMIT.bytes, "seed {seed}");
                settled += moving.len();
                moving.drain(..).for_each(|slot| ledger.remove(slot));
                paused = ledger.lanes_to_pause(&held);
                assert!(!ledger.room().is_empty(), "seed {seed}");
            }
            assert_eq!(paused, Vec::from_iter(held), "seed {seed}");
            assert!(settled > LIMIT.count, "seed {seed}");
        }
    }
}
