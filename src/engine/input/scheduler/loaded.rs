//! The jobs that are in memory, and what they take there beside their messages.

use std::sync::Arc;

use pipe_api::Room;
use slab::Slab;

use super::JobId;
use crate::engine::job::{Batchable, Footprint, Job};

/// At most this many jobs wait for a lookup at once, since the next replies may be far larger than the last.
const MOST_LOOKUPS: usize = 1024;
const LEAST_ESTIMATE: usize = 64 << 10;
/// So many may start before the size of any reply is known.
const FIRST_LOOKUPS: usize = 64;

pub struct Resident {
    pub id: JobId,
    pub job: Arc<Job>,
    pub batchable: Option<Batchable>,
    pub bytes: usize,
    growth: Growth,
    is_revived: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Growth {
    Rendered,
    /// It will grow once it runs, by its `enrich` replies and then its requests.
    Expected,
    /// It runs, and memory is set aside for it.
    Reserved,
    Grown,
}

pub struct Loaded {
    residents: Slab<Resident>,
    /// For new jobs. Those that come back from waiting have a quarter as much again.
    limit: Room,
    pub bytes: usize,
    revived: Room,
    reserved: usize,
    grown: usize,
    /// How large a job grows, by the latest ones.
    estimate: usize,
    least_estimate: usize,
}

impl Loaded {
    /// Callers cannot give way, so their number of lookups is left to the window.
    pub fn new(window: Room, has_callers: bool) -> Self {
        let limit = Room { count: window.count.saturating_mul(2), bytes: window.bytes.div_ceil(2) };
        let least_estimate = if has_callers { 0 } else { (limit.bytes / MOST_LOOKUPS).min(LEAST_ESTIMATE) };
        let estimate = (limit.bytes / FIRST_LOOKUPS).min(1 << 20);
        Self {
            residents: Slab::new(),
            limit,
            bytes: 0,
            revived: Room::default(),
            reserved: 0,
            grown: 0,
            estimate,
            least_estimate,
        }
    }

    pub fn len(&self) -> usize {
        self.residents.len()
    }

    pub fn get(&self, index: u32) -> &Resident {
        &self.residents[index as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &Resident> {
        self.residents.iter().map(|(_, resident)| resident)
    }

    pub fn room_for_new(&self) -> Room {
        self.limit.less(Room { count: self.len(), bytes: self.bytes }.less(self.revived))
    }

    pub fn room_for_revived(&self) -> Room {
        Room { count: self.limit.count.div_ceil(4), bytes: self.limit.bytes.div_ceil(4) }.less(self.revived)
    }

    pub fn add(&mut self, id: JobId, job: Arc<Job>, is_revived: bool) -> u32 {
        let Footprint { bytes, is_rendered, batchable } = job.footprint();
        self.bytes += bytes;
        if is_revived {
            self.revived = self.revived.plus(Room { count: 1, bytes });
        }
        let growth = if is_rendered { Growth::Rendered } else { Growth::Expected };
        self.residents.insert(Resident { id, job, batchable, bytes, growth, is_revived }) as u32
    }

    pub fn remove(&mut self, index: u32) -> Arc<Job> {
        self.release(index);
        let Resident { job, bytes, growth, is_revived, .. } = self.residents.remove(index as usize);
        self.grown -= usize::from(growth == Growth::Grown);
        self.bytes -= bytes;
        if is_revived {
            self.revived = self.revived.after(bytes);
        }
        job
    }

    /// Sets memory aside for a job that is about to run; `false` when it must wait for some.
    pub fn reserve(&mut self, index: u32) -> bool {
        // One must always be under way, whatever the jobs that wait for their turn take.
        let has_room =
            self.reserved + self.grown == 0 || self.bytes + (self.reserved + 1) * self.estimate <= self.limit.bytes;
        let growth = &mut self.residents[index as usize].growth;
        if *growth == Growth::Expected && has_room {
            (*growth, self.reserved) = (Growth::Reserved, self.reserved + 1);
        }
        *growth != Growth::Expected
    }

    pub fn needs_reserving(&self, index: u32) -> bool {
        self.get(index).growth == Growth::Expected
    }

    pub fn release(&mut self, index: u32) {
        let growth = &mut self.residents[index as usize].growth;
        if *growth == Growth::Reserved {
            (*growth, self.reserved, self.grown) = (Growth::Grown, self.reserved - 1, self.grown + 1);
        }
    }

    /// Looks at the job again, after it has run.
    pub fn update(&mut self, index: u32) {
        let resident = &mut self.residents[index as usize];
        let Footprint { bytes, is_rendered, batchable } = resident.job.footprint();
        let grown = bytes - std::mem::replace(&mut resident.bytes, bytes);
        resident.batchable = batchable;
        self.bytes += grown;
        self.revived.bytes += if resident.is_revived { grown } else { 0 };
        if is_rendered && resident.growth == Growth::Reserved {
            self.estimate = (self.estimate - self.estimate / 8).max(bytes).max(self.least_estimate);
            self.release(index);
        }
    }
}
