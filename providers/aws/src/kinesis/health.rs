use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use pipe_api::{Error, Monitor};

/// Shows an input as connected while none of its parts is failing.
pub struct Health {
    monitor: Arc<dyn Monitor>,
    failing: Mutex<BTreeSet<String>>,
}

impl Health {
    pub fn new(monitor: Arc<dyn Monitor>) -> Self {
        Self { monitor, failing: Mutex::default() }
    }

    pub fn note<T>(&self, part: &str, result: &Result<T, Error>) {
        match result {
            Ok(_) => self.clear(part),
            Err(error) => {
                let mut failing = self.failing.lock();
                failing.insert(part.to_owned());
                self.monitor.disconnected(&error.to_string());
            }
        }
    }

    pub fn clear(&self, part: &str) {
        let mut failing = self.failing.lock();
        if failing.remove(part) && failing.is_empty() {
            self.monitor.connected();
        }
    }
}
