use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A number of messages and of bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub count: usize,
    pub bytes: usize,
}

impl Room {
    pub fn is_empty(self) -> bool {
        self.count == 0 || self.bytes == 0
    }

    pub fn plus(self, other: Self) -> Self {
        Self { count: self.count + other.count, bytes: self.bytes + other.bytes }
    }

    /// What is left of this room once `used` is taken from it.
    pub fn less(self, used: Self) -> Self {
        Self { count: self.count.saturating_sub(used.count), bytes: self.bytes.saturating_sub(used.bytes) }
    }

    /// What is left after one message of `size` bytes.
    pub fn after(self, size: usize) -> Self {
        self.less(Self { count: 1, bytes: size })
    }
}

/// The bound on what a listener's callers hold together.
#[derive(Debug)]
pub struct Window {
    limit: Room,
    count: AtomicUsize,
    bytes: AtomicUsize,
}

impl Window {
    pub fn new(limit: Room) -> Arc<Self> {
        Arc::new(Self { limit, count: AtomicUsize::new(0), bytes: AtomicUsize::new(0) })
    }

    pub fn reserve(self: &Arc<Self>) -> Reservation {
        Reservation { window: self.clone(), held: Room::default() }
    }

    pub fn limit(&self) -> Room {
        self.limit
    }

    pub fn used(&self) -> Room {
        Room { count: self.count.load(Relaxed), bytes: self.bytes.load(Relaxed) }
    }
}

/// One caller's share of a [`Window`], given back on drop.
#[derive(Debug)]
pub struct Reservation {
    window: Arc<Window>,
    held: Room,
}

impl Reservation {
    /// Counts bytes that have arrived; `false` when the window has no room for them.
    pub fn grow(&mut self, bytes: usize) -> bool {
        take(&self.window.bytes, self.window.limit.bytes, &mut self.held.bytes, bytes)
    }

    /// Counts the message itself. That waits until it is whole, so that stalled uploads take no place.
    pub fn complete(&mut self) -> bool {
        take(&self.window.count, self.window.limit.count, &mut self.held.count, 1)
    }

    pub fn window(&self) -> &Window {
        &self.window
    }
}

fn take(used: &AtomicUsize, limit: usize, held: &mut usize, amount: usize) -> bool {
    let fits = used.fetch_update(Relaxed, Relaxed, |used| used.checked_add(amount).filter(|&sum| sum <= limit)).is_ok();
    if fits {
        *held += amount;
    }
    fits
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.window.count.fetch_sub(self.held.count, Relaxed);
        self.window.bytes.fetch_sub(self.held.bytes, Relaxed);
    }
}
