//! What is finished in one partition, shard or file.
//!
//! Positions rise in the order read, and may have gaps. Below the *anchor*, where the next reader
//! starts, all is finished. From there to the last position read, only unfinished positions are
//! listed. Beyond that lies what an earlier reader stored, until reading has caught up with it.

mod runs;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use smallvec::SmallVec;

pub use self::runs::Runs;

/// Finished entries and spare capacity are let be while they are this few.
const SLACK: usize = 1024;

/// How far an input's pipes have got with a message that some of them have finished.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Progress {
    /// A hash of the input's pipes. The record counts only while they are unchanged.
    pub pipes: u64,
    /// What is left to do, as rising numbers that only the engine reads.
    pub unfinished: SmallVec<[u32; 2]>,
}

/// What an earlier reader did with a position.
#[derive(Debug, PartialEq, Eq)]
pub enum Seen {
    /// The message is passed over.
    Finished,
    Unfinished(Option<Arc<Progress>>),
}

/// Finished, untouched, or an index into a [`Palette`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct State(u32);

impl State {
    const FINISHED: Self = Self(u32::MAX);
    const UNTOUCHED: Self = Self(u32::MAX - 1);
}

/// The different values of [`Progress`] in use, all of the same pipes.
#[derive(Debug, Default)]
struct Palette {
    values: Vec<Arc<Progress>>,
    states: HashMap<Arc<Progress>, State>,
}

impl Palette {
    fn get(&self, state: State) -> Option<&Arc<Progress>> {
        self.values.get(state.0 as usize)
    }

    fn state_of(&mut self, progress: &Progress) -> State {
        self.states.get(progress).copied().unwrap_or_else(|| {
            let (state, progress) = (State(self.values.len() as u32), Arc::new(progress.clone()));
            self.values.push(progress.clone());
            self.states.insert(progress, state);
            state
        })
    }
}

/// The positions from the end of the run before it up to `end`.
#[derive(Clone, Copy, Debug)]
struct Run {
    end: u64,
    state: State,
}

#[derive(Debug)]
struct Entry<Mark> {
    position: u64,
    state: State,
    mark: Mark,
}

/// Turns out-of-order completion into a place to resume at, and a record of what is finished beyond it.
///
/// A `Mark` is what the provider needs in order to resume at a position and to know it again. An
/// unfinished position takes 12 bytes and its mark.
///
/// Make a new one for each assignment and keep it with that assignment's receipts: late results then
/// land in the old one.
#[derive(Debug)]
pub struct Watermark<Mark> {
    /// Rising. A finished entry stays until it is at the front, or until enough of them are swept at once.
    entries: VecDeque<Entry<Mark>>,
    finished_entries: usize,
    last_read: Option<(u64, Mark)>,
    /// The first position that has not been read.
    next: u64,
    /// What an earlier reader stored about the positions from `next` on.
    inherited: VecDeque<Run>,
    palette: Palette,
    revision: u64,
}

impl<Mark> Default for Watermark<Mark> {
    fn default() -> Self {
        Self {
            entries: VecDeque::new(),
            finished_entries: 0,
            last_read: None,
            next: 0,
            inherited: VecDeque::new(),
            palette: Palette::default(),
            revision: 0,
        }
    }
}

impl<Mark: Clone> Watermark<Mark> {
    /// Goes on from an earlier reader's `runs`, whose anchor is the position `anchor` here. The caller
    /// has made sure that they are about the messages that it is going to read.
    pub fn resume(anchor: u64, runs: Runs) -> Self {
        let shift = |run: Run| Some(Run { end: run.end.checked_add(anchor)?, ..run });
        let inherited = runs.runs.into_iter().map_while(shift).collect();
        Self { next: anchor, inherited, palette: runs.palette, ..Self::default() }
    }

    /// Notes a position as read. If it is not past all earlier ones, the source has lost those from it
    /// on, and they are forgotten: their results must not be passed here any more.
    pub fn start(&mut self, position: u64, mark: Mark) -> Seen {
        if position < self.next {
            self.rewind(position);
        }
        self.skip_to(position);
        let state = self.inherited.front().map_or(State::UNTOUCHED, |run| run.state);
        self.skip_to(position.saturating_add(1));
        self.last_read = Some((position, mark.clone()));
        if state == State::FINISHED {
            return Seen::Finished;
        }
        if self.entries.len() == self.entries.capacity() {
            // Doubling would waste too much with millions of entries.
            self.entries.reserve_exact(self.entries.len() / 4 + 16);
        }
        self.entries.push_back(Entry { position, state, mark });
        Seen::Unfinished(self.palette.get(state).cloned())
    }

    /// Notes that nothing between the last position read and `next` needs delivery.
    pub fn skip_to(&mut self, next: u64) {
        if next > self.next {
            self.next = next;
            self.revision += 1;
            while self.inherited.pop_front_if(|run| run.end <= next).is_some() {
                if self.inherited.is_empty() {
                    self.inherited.shrink_to_fit();
                }
            }
        }
    }

    pub fn finish(&mut self, position: u64) {
        let Some(index) = self.find(position) else { return };
        self.entries[index].state = State::FINISHED;
        self.finished_entries += 1;
        self.revision += 1;
        while self.entries.pop_front_if(|entry| entry.state == State::FINISHED).is_some() {
            self.finished_entries -= 1;
        }
        if self.finished_entries > SLACK + self.entries.len() / 5 {
            self.sweep();
        }
        if self.entries.capacity() > 16 * SLACK + 2 * self.entries.len() {
            self.entries.shrink_to(self.entries.len() + self.entries.len() / 4);
        }
        if !self.palette.values.is_empty() && self.is_settled() && !self.is_catching_up() {
            self.palette = Palette::default();
        }
    }

    /// Notes what is left to do for a position. All that is known of other pipes becomes void.
    pub fn record(&mut self, position: u64, progress: &Progress) {
        let is_void = self.palette.values.first().is_some_and(|known| known.pipes != progress.pipes);
        // Each half-finished `split` has a value of its own, which is soon out of use.
        if is_void || self.palette.values.len() > SLACK + 2 * (self.entries.len() + self.inherited.len()) {
            let old = std::mem::take(&mut self.palette);
            let states = self.entries.iter_mut().map(|entry| &mut entry.state);
            for state in states.chain(self.inherited.iter_mut().map(|run| &mut run.state)) {
                if let Some(known) = old.get(*state) {
                    *state = if is_void { State::UNTOUCHED } else { self.palette.state_of(known) };
                }
            }
            self.revision += u64::from(is_void);
        }
        if let Some(index) = self.find(position) {
            let state = self.palette.state_of(progress);
            self.revision += u64::from(std::mem::replace(&mut self.entries[index].state, state) != state);
        }
    }

    /// Drops what an earlier reader stored about the positions that have not been read yet.
    pub fn disinherit(&mut self) {
        self.revision += u64::from(self.is_catching_up());
        self.inherited = VecDeque::new();
    }

    /// Whether an earlier reader stored something about positions that have not been read yet.
    pub fn is_catching_up(&self) -> bool {
        !self.inherited.is_empty()
    }

    pub fn is_settled(&self) -> bool {
        self.entries.is_empty()
    }

    /// The first position that has not been read.
    pub fn next(&self) -> u64 {
        self.next
    }

    pub fn last_read(&self) -> Option<&Mark> {
        self.last_read.as_ref().map(|(_, mark)| mark)
    }

    /// Where the next reader starts; `None` if that is after all that has been read.
    ///
    /// It is the first unfinished position. Failing that it is, while catching up, the last one read,
    /// so that runs always begin with a message that their reader can check.
    pub fn anchor(&self) -> Option<(u64, &Mark)> {
        let last_read = self.last_read.as_ref().filter(|_| self.is_catching_up());
        let first = self.entries.front().map(|entry| (entry.position, &entry.mark));
        first.or(last_read.map(|(position, mark)| (*position, mark)))
    }

    /// Differs from its earlier values whenever there may be something new to store.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// What is finished from the anchor on, as text for [`Runs::decode`]; `None` if nothing is.
    /// The highest positions are left out as far as `limit` bytes require.
    pub fn encode(&self, notes: &[u64], limit: usize) -> Option<String> {
        let (anchor, _) = self.anchor()?;
        let read = self.entries.iter().flat_map(|&Entry { position, state, .. }| {
            [Run { end: position, state: State::FINISHED }, Run { end: position.saturating_add(1), state }]
        });
        let unread = self.inherited.iter().copied();
        let runs = read.chain([Run { end: self.next, state: State::FINISHED }]).chain(unread);
        runs::encode(anchor, runs, &self.palette, notes, limit)
    }

    /// The index of an unfinished position.
    fn find(&self, position: u64) -> Option<usize> {
        // Most of the time there are no gaps.
        let guess = usize::try_from(position.checked_sub(self.entries.front()?.position)?).ok();
        let index = guess
            .filter(|&guess| self.entries.get(guess).is_some_and(|entry| entry.position == position))
            .or_else(|| self.entries.binary_search_by_key(&position, |entry| entry.position).ok())?;
        (self.entries[index].state != State::FINISHED).then_some(index)
    }

    fn sweep(&mut self) {
        self.entries.retain(|entry| entry.state != State::FINISHED);
        self.finished_entries = 0;
    }

    fn rewind(&mut self, position: u64) {
        self.entries.truncate(self.entries.partition_point(|entry| entry.position < position));
        self.sweep();
        self.disinherit();
        self.next = position;
    }
}
