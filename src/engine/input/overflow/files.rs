//! Numbered records in a few unnamed files. A file is closed, and so deleted, when its last record
//! is freed. Every call may block.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bytes::Bytes;
use serde::Serialize;
use slab::Slab;

use super::RecordId;

const BUFFER_BYTES: usize = 1 << 20;
/// The bound is spread over about this many files.
const FILES: usize = 32;

pub struct Files {
    folder: Option<PathBuf>,
    file_bytes: usize,
    /// The last one takes the appends.
    files: BTreeMap<u32, Segment>,
    next_file: u32,
    records: Slab<Extent>,
    /// The records that have yet to be written, whose offsets are within the buffer until then.
    buffer: Vec<u8>,
    buffered: Vec<usize>,
}

struct Segment {
    file: File,
    length: usize,
    live: usize,
}

#[derive(Clone, Copy)]
struct Extent {
    file: u32,
    offset: u32,
    length: u32,
}

impl Files {
    pub fn new(folder: Option<PathBuf>, max_bytes: usize) -> Self {
        let (file_bytes, files, records) = ((max_bytes / FILES).clamp(1 << 10, 1 << 30), BTreeMap::new(), Slab::new());
        Self { folder, file_bytes, files, next_file: 0, records, buffer: Vec::new(), buffered: Vec::new() }
    }

    pub fn size(&self) -> usize {
        self.files.values().map(|segment| segment.length).sum()
    }

    /// The record is `head` and then `rest`. It counts only if the next [`Self::flush`] succeeds.
    pub fn append(&mut self, head: &impl Serialize, rest: &[u8]) -> RecordId {
        let offset = self.buffer.len();
        postcard::to_io(head, &mut self.buffer).expect("plain data can be written to memory");
        self.buffer.extend_from_slice(rest);
        let index =
            self.records.insert(Extent { file: 0, offset: offset as u32, length: (self.buffer.len() - offset) as u32 });
        self.buffered.push(index);
        RecordId::MIN.saturating_add(index as u32)
    }

    pub fn should_flush(&self) -> bool {
        self.buffer.len() >= BUFFER_BYTES.min(self.file_bytes)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let buffer = std::mem::take(&mut self.buffer);
        let written = if buffer.is_empty() { Ok((0, 0)) } else { self.write(&buffer) };
        for index in self.buffered.drain(..) {
            match (&written, &mut self.records[index]) {
                (Ok((file, offset)), extent) => (extent.file, extent.offset) = (*file, extent.offset + offset),
                (Err(_), _) => drop(self.records.remove(index)),
            }
        }
        written.map(drop)
    }

    /// Returns the file and the offset.
    fn write(&mut self, bytes: &[u8]) -> io::Result<(u32, u32)> {
        let mut head = match self.files.last_entry().filter(|head| head.get().length < self.file_bytes) {
            Some(head) => head,
            None => {
                let in_folder =
                    |folder| std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder)).ok();
                let file = self.folder.as_ref().and_then(in_folder).map_or_else(tempfile::tempfile, Ok)?;
                self.next_file += 1;
                self.files.entry(self.next_file).insert_entry(Segment { file, length: 0, live: 0 })
            }
        };
        let (number, segment) = (*head.key(), head.get_mut());
        let offset = segment.length;
        segment.file.write_all_at(bytes, offset as u64).inspect_err(|_| drop(segment.file.set_len(offset as u64)))?;
        segment.length += bytes.len();
        segment.live += bytes.len();
        Ok((number, offset as u32))
    }

    pub fn read(&self, id: RecordId) -> io::Result<Bytes> {
        self.read_extent(self.records[id.get() as usize - 1])
    }

    fn read_extent(&self, extent: Extent) -> io::Result<Bytes> {
        let mut record = vec![0; extent.length as usize];
        self.files[&extent.file].file.read_exact_at(&mut record, extent.offset.into())?;
        Ok(record.into())
    }

    pub fn free(&mut self, ids: Vec<RecordId>) {
        for id in ids {
            let extent = self.records.remove(id.get() as usize - 1);
            self.files.entry(extent.file).and_modify(|segment| segment.live -= extent.length as usize);
        }
        self.files.retain(|_, segment| segment.live > 0);
        if self.records.is_empty() {
            self.records.shrink_to_fit();
        }
        // What cannot be moved now stays where it is.
        while self.compact().is_ok_and(|has_compacted| has_compacted) {}
    }

    /// Empties the sparsest file, if a few long-lived records keep much disk in use.
    fn compact(&mut self) -> io::Result<bool> {
        let live: usize = self.files.values().map(|segment| segment.live).sum();
        let sealed = self.files.iter().rev().skip(1).filter(|(_, segment)| segment.live < segment.length / 2);
        let sparsest = sealed.min_by_key(|(_, segment)| segment.live).map(|(number, _)| *number);
        let Some(number) = sparsest.filter(|_| self.size() - live > (live / 2).max(2 * self.file_bytes)) else {
            return Ok(false);
        };
        let moving: Vec<usize> =
            self.records.iter().filter(|(_, extent)| extent.file == number).map(|(index, _)| index).collect();
        for index in moving {
            let extent = self.records[index];
            let (file, offset) = self.write(&self.read_extent(extent)?)?;
            self.records[index] = Extent { file, offset, ..extent };
            self.files.entry(number).and_modify(|segment| segment.live -= extent.length as usize);
        }
        self.files.remove(&number);
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_read_back_and_a_few_survivors_keep_little_disk() {
        for seed in 0..10 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut files, mut kept) = (Files::new(None, 64 << 10), Vec::new());
            for round in 0..100_u8 {
                let records = (0..20).map(|_| vec![round; random.usize(1..300)]);
                let mut ids: Vec<_> = records.map(|record| (files.append(&(), &record), record)).collect();
                files.flush().unwrap();
                kept.push(ids.swap_remove(random.usize(..ids.len())));
                files.free(ids.into_iter().map(|(id, _)| id).collect());
            }
            assert!(kept.iter().all(|(id, record)| files.read(*id).unwrap() == record), "seed {seed}");
            assert!(files.size() < 48 << 10, "seed {seed}: {} bytes", files.size());
            files.free(kept.into_iter().map(|(id, _)| id).collect());
            assert_eq!(files.size(), 0, "seed {seed}");
        }
    }
}
