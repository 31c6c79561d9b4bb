//! Keeps one tail for each file, takes turns among them, and stores their positions.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pipe_api::{Context, Error, Lane, Message, Monitor, Room, StateFile};

use super::FileInputSpec;
use super::checkpoint::{State, VERSION};
use super::discovery::{self, Newcomers};
use super::tail::{Condition, Tail};

const SAVE_INTERVAL: Duration = Duration::from_millis(500);
/// What each byte of stored runs adds to that, so that saving them takes a bounded share of the disk.
const SAVE_DELAY_PER_BYTE: Duration = Duration::from_micros(1);
/// How often a file that cannot be read is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub struct Tracker {
    spec: FileInputSpec,
    monitor: Arc<dyn Monitor>,
    /// Each file's rotations come before it, the oldest first.
    tails: Vec<Tail>,
    /// The tail whose turn it is.
    turn: usize,
    state_file: StateFile,
    saved: State,
    saved_at: Instant,
    /// The trouble that was last reported.
    trouble: Option<String>,
    save_error: Option<String>,
    is_closed: bool,
}

impl Tracker {
    pub fn open(spec: FileInputSpec, context: &Context) -> Result<Self, Error> {
        let state_file = StateFile::new(context, "file", VERSION)?;
        let saved: Option<State> = state_file.load()?;
        let newcomers = match &saved {
            None if spec.starts_at_latest => Newcomers::AtTheirEnd,
            Some(saved) if saved.glob == spec.glob.as_str() => Newcomers::Whole,
            _ => Newcomers::WholeUnlessRotated,
        };
        let saved = saved.unwrap_or_default();
        let mut tails = saved.files.iter().cloned().map(Tail::resume).collect();
        discovery::scan(&mut tails, &spec.glob, newcomers);
        if tails.iter().all(|tail| tail.condition == Condition::Gone) {
            let cause = "`path` matches no file (folders and compressed files do not count)";
            if !spec.follow {
                return Err(Error::permanent(format!("{cause}; a relative path counts from the configuration file")));
            }
            tracing::warn!(input = context.name, "{cause}; waiting for one");
        }
        for tail in tails.iter_mut().filter(|_| !spec.follow) {
            tail.end = Some(tail.length);
        }
        let mut tracker = Self {
            spec,
            monitor: context.monitor.clone(),
            tails,
            turn: 0,
            state_file,
            saved,
            saved_at: Instant::now(),
            trouble: None,
            save_error: None,
            is_closed: false,
        };
        tracker.save()?;
        Ok(tracker)
    }

    /// Looks at the files. Returns whether a read is worth trying, and when to look again.
    pub fn poll(&mut self) -> (bool, Duration) {
        let newcomers = if self.spec.follow { Newcomers::Whole } else { Newcomers::Ignored };
        let has_new_files = discovery::scan(&mut self.tails, &self.spec.glob, newcomers);
        // A new file's id is stored before its first line is read, so that a repeat has the same `ID`.
        if has_new_files || self.saved_at.elapsed() >= self.save_interval() {
            self.save_error = self.save().err().map(|error| error.to_string());
        }
        self.report_trouble();
        // Looking at many files less often keeps an idle gateway idle.
        let pause = Duration::from_millis((100 + 2 * self.tails.len() as u64).min(5000));
        (!self.spec.follow || self.tails.iter().any(Tail::has_more), pause)
    }

    /// No messages when there are none just now; `None` when the input has ended.
    pub fn read(&mut self, room: Room, paused: &[Lane]) -> Result<Option<Vec<Message>>, Error> {
        let mut waiting: HashSet<Lane> = paused.iter().copied().collect();
        // A file that cannot be read just now keeps the newer ones of its name waiting.
        let is_stuck = |tail: &&Tail| self.spec.follow && tail.has_more() && !is_readable(tail);
        waiting.extend(self.tails.iter().filter(is_stuck).map(Tail::lane));
        while let Some(index) = self.next_tail(&waiting) {
            let tail = &mut self.tails[index];
            tail.problem = None;
            match tail.read(room) {
                Ok(messages) if !messages.is_empty() => {
                    self.turn = if tail.is_buffering() { index } else { self.after_lane_of(index) };
                    return Ok(Some(messages));
                }
                Ok(_) if tail.condition != Condition::Truncated => {}
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    tail.problem =
                        Some((format!("cannot read {}: {error}", tail.location.path.display()), Instant::now()));
                    waiting.extend(self.spec.follow.then(|| tail.lane()));
                }
                // The next look finds where it went. Until then its newer lines wait.
                _ => drop(waiting.insert(tail.lane())),
            }
        }
        self.report_trouble();
        if self.spec.follow || self.tails.iter().any(is_readable) {
            return Ok(Some(Vec::new()));
        }
        self.problem().map_or(Ok(None), |problem| Err(Error::permanent(problem)))
    }

    /// The oldest file with something to read, of the lane whose turn it is.
    fn next_tail(&self, waiting: &HashSet<Lane>) -> Option<usize> {
        let turn = self.turn.min(self.tails.len());
        let is_ready =
            |index: &usize| is_readable(&self.tails[*index]) && !waiting.contains(&self.tails[*index].lane());
        let index = (turn..self.tails.len()).chain(0..turn).find(is_ready)?;
        let name = &self.tails[index].location.name;
        (0..=index).rev().take_while(|&older| self.tails[older].location.name == *name).filter(is_ready).last()
    }

    fn after_lane_of(&self, index: usize) -> usize {
        let name = &self.tails[index].location.name;
        index + self.tails[index..].iter().take_while(|tail| tail.location.name == *name).count()
    }

    pub fn close(&mut self) -> Result<(), Error> {
        self.save()?;
        self.is_closed = true;
        Ok(())
    }

    fn save_interval(&self) -> Duration {
        let bytes: usize = self.saved.files.iter().flat_map(|file| &file.finished).map(String::len).sum();
        SAVE_INTERVAL + SAVE_DELAY_PER_BYTE * u32::try_from(bytes).unwrap_or(u32::MAX)
    }

    fn save(&mut self) -> Result<(), Error> {
        self.saved_at = Instant::now();
        let tails = self.tails.iter_mut().filter(|tail| tail.condition != Condition::Gone);
        let state = State { glob: self.spec.glob.as_str().into(), files: tails.map(Tail::checkpoint).collect() };
        // A look that was under way at the close must not write over the next input's state.
        if state != self.saved && !self.is_closed {
            self.state_file.save(&state)?;
            self.saved = state;
        }
        Ok(())
    }

    fn problem(&self) -> Option<&String> {
        self.tails.iter().find_map(|tail| tail.problem.as_ref()).map(|(problem, _)| problem)
    }

    fn report_trouble(&mut self) {
        let trouble = self.problem().or(self.save_error.as_ref()).cloned();
        if trouble != self.trouble {
            match &trouble {
                Some(trouble) => self.monitor.disconnected(trouble),
                None => self.monitor.connected(),
            }
            self.trouble = trouble;
        }
    }
}

fn is_readable(tail: &Tail) -> bool {
    tail.has_more() && tail.problem.as_ref().is_none_or(|(_, since)| since.elapsed() >= RETRY_INTERVAL)
}
