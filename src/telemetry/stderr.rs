//! Standard error behind a bounded queue, so that a reader that has stalled freezes nothing.
//!
//! | The queue | A new entry |
//! |---|---|
//! | Has room | Is queued |
//! | Is full, and the reader has taken something within [`STALL`] | Waits for room |
//! | Is full, and the reader has not | Is dropped and counted |

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::logs::UNTHROTTLED;
use super::metrics::Counter;

const CAPACITY: usize = 1 << 20;
const STALL: Duration = Duration::from_secs(3);

static QUEUE: OnceLock<Queue> = OnceLock::new();

struct Queue {
    state: Mutex<State>,
    queued: Condvar,
    written: Condvar,
    writer: ThreadId,
    dropped: Counter,
}

struct State {
    entries: VecDeque<String>,
    /// With the entry that is being written.
    bytes: usize,
    /// When the reader last took something, or last had nothing to take.
    moved: Instant,
    /// Dropped lines that the log does not tell of yet.
    unreported: u64,
}

/// Until this is called, [`write`] writes directly.
pub fn start(dropped: Counter) -> io::Result<()> {
    if QUEUE.get().is_none() {
        let writer = thread::Builder::new().name("stderr".into()).spawn(|| QUEUE.wait().write_for_ever())?;
        let state = Mutex::new(State { entries: VecDeque::new(), bytes: 0, moved: Instant::now(), unreported: 0 });
        let (queued, written) = (Condvar::new(), Condvar::new());
        let _ = QUEUE.set(Queue { state, queued, written, writer: writer.thread().id(), dropped });
    }
    Ok(())
}

/// `lines` stay together, and are written or dropped as one.
pub fn write(lines: String) {
    match QUEUE.get() {
        _ if lines.is_empty() => {}
        Some(queue) => queue.push(lines),
        None => drop(io::stderr().write_all(lines.as_bytes())),
    }
}

/// Returns when all is written, or when the reader has stalled.
pub fn flush() {
    if let Some(queue) = QUEUE.get() {
        queue.wait_until_below(&mut queue.state.lock(), 1);
    }
}

impl Queue {
    fn push(&self, lines: String) {
        let mut state = self.state.lock();
        // The writer logs what was dropped, and cannot wait for itself.
        if thread::current().id() != self.writer && !self.wait_until_below(&mut state, CAPACITY) {
            return self.count_dropped(&mut state, &lines);
        }
        if state.bytes == 0 {
            state.moved = Instant::now();
        }
        state.bytes += lines.len();
        state.entries.push_back(lines);
        self.queued.notify_one();
    }

    /// False when the reader has stalled.
    fn wait_until_below(&self, state: &mut MutexGuard<'_, State>, bytes: usize) -> bool {
        while state.bytes >= bytes {
            let deadline = state.moved + STALL;
            if Instant::now() >= deadline {
                return false;
            }
            self.written.wait_until(state, deadline);
        }
        true
    }

    fn count_dropped(&self, state: &mut State, lines: &str) {
        let count = lines.lines().count() as u64;
        state.unreported += count;
        self.dropped.add(count);
    }

    fn write_for_ever(&self) {
        let mut state = self.state.lock();
        loop {
            let Some(lines) = state.entries.pop_front() else {
                self.queued.wait(&mut state);
                continue;
            };
            if MutexGuard::unlocked(&mut state, || self.write_out(&lines)).is_err() {
                self.count_dropped(&mut state, &lines);
            } else if let dropped @ 1.. = std::mem::take(&mut state.unreported) {
                MutexGuard::unlocked(&mut state, || report(dropped));
            }
            state.bytes -= lines.len();
            self.written.notify_all();
        }
    }

    /// In pieces, so that a slow reader of a long entry is not taken for a stalled one.
    fn write_out(&self, lines: &str) -> io::Result<()> {
        lines.as_bytes().chunks(libc::PIPE_BUF).try_for_each(|piece| {
            let written = io::stderr().write_all(piece);
            self.state.lock().moved = Instant::now();
            written
        })
    }
}

fn report(dropped: u64) {
    tracing::error!(
        target: UNTHROTTLED,
        dropped,
        "dropped {dropped} log lines that standard error did not take; check what reads or stores the log"
    );
}
