use std::time::Instant;

use parking_lot::Mutex;

/// When a lease runs out. Once it has, somebody else may hold the lease, so it stays that way.
pub struct Expiry(Mutex<Instant>);

impl Expiry {
    pub fn at(deadline: Instant) -> Self {
        Self(Mutex::new(deadline))
    }

    pub fn has_passed(&self) -> bool {
        let deadline = self.0.lock();
        *deadline <= Instant::now()
    }

    /// Moves the deadline; `false` when it is too late for that.
    pub fn move_to(&self, moved: Instant) -> bool {
        let mut deadline = self.0.lock();
        let is_in_time = Instant::now() < *deadline;
        if is_in_time {
            *deadline = moved;
        }
        is_in_time
    }

    pub fn end(&self) {
        self.move_to(Instant::now());
    }
}
