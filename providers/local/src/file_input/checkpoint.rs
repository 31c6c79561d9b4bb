//! The stored positions, and how a file is known by its contents. `docs/providers/file.md` gives the format.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

pub const VERSION: u32 = 2;
const SAMPLE: u64 = 1024;

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub glob: String,
    pub files: Vec<Checkpoint>,
}

/// Everything in a file before `fingerprint.offset` has been delivered.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Random, and part of each line's `ID`.
    pub id: u64,
    pub path: String,
    /// The path before any rotation.
    pub name: String,
    pub device: u64,
    pub inode: u64,
    /// The lines before the offset; 0 where they have not been counted.
    pub line: u64,
    #[serde(flatten)]
    pub fingerprint: Fingerprint,
    /// What is finished after the offset. Version 1 did not have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished: Option<String>,
}

/// Hashes of the first and the last bytes before an offset.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub offset: u64,
    head: u64,
    tail: u64,
}

impl Fingerprint {
    pub fn at_start() -> Self {
        Self { offset: 0, head: xxh3_64(&[]), tail: xxh3_64(&[]) }
    }

    /// Fails with `UnexpectedEof` when the file is shorter than `offset`.
    pub fn of(file: &File, offset: u64) -> io::Result<Self> {
        let length = offset.min(SAMPLE);
        Ok(Self { offset, head: hash(file, 0, length)?, tail: hash(file, offset - length, length)? })
    }

    pub fn is_in(&self, file: &File) -> io::Result<bool> {
        match Self::of(file, self.offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            found => Ok(found? == *self),
        }
    }

    pub fn has_the_head_of(&self, file: &File) -> bool {
        hash(file, 0, self.offset.min(SAMPLE)).is_ok_and(|head| head == self.head)
    }
}

fn hash(file: &File, offset: u64, length: u64) -> io::Result<u64> {
    let sample = &mut [0; SAMPLE as usize][..length as usize];
    file.read_exact_at(sample, offset)?;
    Ok(xxh3_64(sample))
}
