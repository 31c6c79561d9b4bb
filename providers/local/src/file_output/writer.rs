//! Spreads a batch over its files, and rotates them.

use std::collections::hash_map::{Entry, HashMap};
use std::iter::repeat_n;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use pipe_api::{Error, ErrorKind, Request, Written};

use super::FileOutputSpec;
use super::appender::Appender;
use crate::line_writer::Lines;

const MAX_OPEN_FILES: usize = 256;
/// A deleted file takes up disk for as long as it is open.
const MAX_IDLE: Duration = Duration::from_secs(60);

pub struct Writer {
    spec: FileOutputSpec,
    /// Each open file by its rendered path, with the time of its last use.
    open: HashMap<String, (Appender, Instant)>,
    /// A sync failed during this batch, so that none of it can be trusted to be on disk.
    failed_sync: Option<Error>,
}

impl Writer {
    pub fn new(spec: FileOutputSpec) -> Self {
        Self { spec, open: HashMap::new(), failed_sync: None }
    }

    pub fn write(&mut self, batch: &[Arc<Request>]) -> Vec<Written> {
        let mut results = self.append_in_order(batch);
        let unsynced = self.open.iter().filter(|(_, (file, _))| !file.is_synced()).map(|(name, _)| name.clone());
        for name in unsynced.collect::<Vec<_>>() {
            self.sync(&name);
        }
        self.open.retain(|_, (_, last_use)| last_use.elapsed() < MAX_IDLE);
        if let Some(error) = self.failed_sync.take() {
            results.iter_mut().filter(|result| result.is_ok()).for_each(|result| *result = Err(error.clone()));
        }
        results
    }

    pub fn close_all(&mut self) {
        self.open.clear();
    }

    /// Neighbours that go to one file share a write. Nothing is written after a failure.
    fn append_in_order(&mut self, batch: &[Arc<Request>]) -> Vec<Written> {
        let path = self.spec.path.clone();
        let mut results = Vec::with_capacity(batch.len());
        for run in batch.chunk_by(|left, right| left.field(&path) == right.field(&path)) {
            let name = run[0].field(&path);
            let (lines, mut count) = (self.spec.format.lines(run), 0);
            let appended = self.append(name, &lines, &mut count);
            results.extend(repeat_n(Ok(None), count));
            if let Err(error) = appended {
                results.extend(repeat_n(Err(self.describe(name, &error)), run.len() - count));
                break;
            }
        }
        results
    }

    /// `count` follows the number of messages written.
    fn append(&mut self, name: &str, lines: &Lines, count: &mut usize) -> io::Result<()> {
        let rotate = self.spec.rotate;
        while lines.length_of(*count) < lines.text.len() {
            let file = self.file(name)?;
            let limit = rotate.filter(|_| file.is_regular()).map_or(u64::MAX, |rotate| rotate.size);
            let room = usize::try_from(limit.saturating_sub(file.length())).unwrap_or(usize::MAX);
            let fitting = lines.count_within(lines.length_of(*count).saturating_add(room));
            if fitting == *count && file.length() > 0 {
                self.close(name);
                shift(&self.spec.folder.join(name), rotate.and_then(|rotate| rotate.keep))?;
            } else {
                // A message larger than the limit gets a file to itself.
                file.append(lines, count, fitting.max(*count + 1))?;
            }
        }
        Ok(())
    }

    /// A batch's first use of a file checks that nothing has rotated or deleted it.
    fn file(&mut self, name: &str) -> io::Result<&mut Appender> {
        if self.open.get_mut(name).is_some_and(|(file, _)| file.is_synced() && !file.refresh()) {
            self.close(name);
        }
        if self.open.len() >= MAX_OPEN_FILES
            && !self.open.contains_key(name)
            && let Some((oldest, _)) = self.open.iter().min_by_key(|(_, (_, last_use))| *last_use)
        {
            self.close(&oldest.clone());
        }
        let (file, last_use) = match self.open.entry(name.into()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert((Appender::open(self.spec.folder.join(name))?, Instant::now())),
        };
        *last_use = Instant::now();
        Ok(file)
    }

    fn sync(&mut self, name: &str) {
        if let Some(Err(error)) = self.open.get_mut(name).map(|(file, _)| file.sync()) {
            self.failed_sync = Some(self.describe(name, &error).with_kind(ErrorKind::Outage));
            self.open.remove(name);
        }
    }

    fn close(&mut self, name: &str) {
        self.sync(name);
        self.open.remove(name);
    }

    fn describe(&self, name: &str, error: &io::Error) -> Error {
        use io::ErrorKind as Io;
        let kind = match error.kind() {
            Io::InvalidFilename | Io::InvalidInput | Io::IsADirectory | Io::NotADirectory => ErrorKind::Permanent,
            Io::StorageFull | Io::QuotaExceeded | Io::FileTooLarge | Io::ReadOnlyFilesystem => ErrorKind::Outage,
            Io::NotFound => ErrorKind::Missing,
            _ => ErrorKind::Transient,
        };
        Error::new(kind, format!("cannot write to {}: {error}", self.spec.folder.join(name).display()))
    }
}

/// Renames `path` to `path.1`, after moving older files up into the first free number, or over the last one kept.
fn shift(path: &Path, keep: Option<u32>) -> io::Result<()> {
    let numbered = |number: u32| -> PathBuf {
        if number == 0 { path.into() } else { path.with_added_extension(number.to_string()) }
    };
    let keep = keep.unwrap_or(u32::MAX);
    let last = (1..keep).find(|&number| !numbered(number).exists()).unwrap_or(keep);
    (0..last).rev().try_for_each(|number| fs::rename(numbered(number), numbered(number + 1)))
}
