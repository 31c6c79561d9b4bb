//! One file of a spool: a redb database, which is opened when it is needed and closed when it is not.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use pipe_api::{Error, Progress, Room};
use redb::{CompactionMode, Database, ReadableDatabase};

use crate::contents::{self, Contents, Decode, VERSION};

const CACHE_BYTES: usize = 4 << 20;
const IDLE: Duration = Duration::from_secs(1);

pub struct Segment {
    path: PathBuf,
    /// Opened on demand. After an I/O error redb refuses all work until it is opened again.
    database: Option<Database>,
    /// Its checksums have been verified, or this run wrote it. That waits for its first use, to keep a start quick.
    is_trusted: bool,
    last_used: Instant,
    contents: Contents,
}

impl Segment {
    /// The file gets its name only once it is whole.
    pub fn create(path: PathBuf) -> Result<Self, Error> {
        let draft = path.with_file_name("draft");
        let create = || {
            fs::write(&draft, [])?;
            let database = builder().create(&draft)?;
            contents::create_tables(&database)?;
            fs::rename(&draft, &path)?;
            Ok::<_, redb::Error>(database)
        };
        let database = Some(create().map_err(|error| describe(&path, error))?);
        Ok(Self { path, database, is_trusted: true, last_used: Instant::now(), contents: Contents::default() })
    }

    /// Counts the records, and leaves the file closed.
    pub fn open(path: PathBuf) -> Result<Self, Error> {
        let extent = fs::metadata(&path).map_err(|error| describe(&path, error))?.len() as usize;
        let mut contents = Contents::default();
        contents.extent = extent;
        let mut segment = Self { path, database: None, is_trusted: false, last_used: Instant::now(), contents };
        segment.connect(false)?;
        Ok(segment)
    }

    pub fn unsettled(&self) -> Room {
        self.contents.unsettled()
    }

    pub fn extent(&self) -> usize {
        self.contents.extent
    }

    pub fn has_changes(&self) -> bool {
        self.contents.has_changes()
    }

    pub fn last_use_if_open(&self) -> Option<Instant> {
        self.database.as_ref().map(|_| self.last_used)
    }

    pub fn is_idle(&self) -> bool {
        self.last_use_if_open().is_some_and(|used| used.elapsed() >= IDLE)
    }

    pub fn append(&mut self, records: &[Vec<u8>]) -> Result<(), Error> {
        self.with_database(|database, contents| contents.append(database, records))
    }

    /// The unsettled records from `first_row` on that fit `room`.
    pub fn read<T>(&mut self, first_row: u64, room: Room, decode: Decode<'_, T>) -> Result<Vec<T>, Error> {
        if first_row >= self.contents.next_row {
            return Ok(Vec::new());
        }
        self.with_database(|database, contents| contents.read(&database.begin_read()?, first_row, room, decode))
    }

    /// The records at `rows`, with `None` for each that has settled. A closed file stays closed.
    pub fn fetch<T>(&mut self, rows: &[u64], decode: Decode<'_, T>) -> Result<Vec<Option<T>>, Error> {
        // Opening for writing costs syncs, and is needed only where the file has to be repaired.
        if self.database.is_none()
            && self.is_trusted
            && let Ok(database) = builder().open_read_only(&self.path)
        {
            let fetch = || self.contents.fetch(&database.begin_read()?, rows, decode);
            return fetch().map_err(|error| describe(&self.path, error));
        }
        self.with_database(|database, contents| contents.fetch(&database.begin_read()?, rows, decode))
    }

    pub fn settle(&mut self, row: u64, size: usize) {
        self.contents.settle(row, size);
    }

    pub fn record(&mut self, row: u64, progress: Progress) {
        self.contents.record(row, progress);
    }

    pub fn write_changes(&mut self) -> Result<(), Error> {
        if !self.has_changes() {
            return Ok(());
        }
        self.with_database(|database, contents| contents.write_changes(database))
    }

    /// Works on a full disk too, where settled records could not be removed one by one.
    pub fn delete_if_empty(&mut self) -> bool {
        // After a failed write only the file knows what it holds, and opening it counts again.
        let is_empty = |segment: &Self| segment.unsettled().count == 0;
        is_empty(self)
            && self.with_database(|_, _| Ok(())).is_ok()
            && is_empty(self)
            && fs::remove_file(&self.path).is_ok()
    }

    /// A file that a few held messages keep alive is shrunk to fit them.
    pub fn close(&mut self) {
        let contents = &mut self.contents;
        if let Some(mut database) = self.database.take()
            && contents.stored.bytes < contents.extent / 4
            && database.compact(CompactionMode::Balanced).is_ok()
        {
            contents.extent = contents.stored.bytes;
        }
    }

    fn with_database<T>(
        &mut self,
        work: impl FnOnce(&Database, &mut Contents) -> Result<T, redb::Error>,
    ) -> Result<T, Error> {
        let database = self.database.take().map_or_else(|| self.connect(!self.is_trusted), Ok)?;
        self.is_trusted = true;
        let done = work(&database, &mut self.contents).map_err(|error| describe(&self.path, error))?;
        (self.database, self.last_used) = (Some(database), Instant::now());
        Ok(done)
    }

    fn connect(&mut self, verifies: bool) -> Result<Database, Error> {
        let database = builder().set_check_integrity_on_open(verifies).open(&self.path);
        let database = database.map_err(|error| describe(&self.path, error))?;
        let version = contents::version(&database).map_err(|error| describe(&self.path, error))?;
        if !(1..=VERSION).contains(&version) {
            return Err(Error::permanent(format!(
                "{} has format version {version}, and this pipe reads 1 to {VERSION}; run the release that wrote it",
                self.path.display()
            )));
        }
        self.contents.recount(&database).map_err(|error| describe(&self.path, error))?;
        Ok(database)
    }
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

pub fn describe(path: &Path, error: impl Into<redb::Error>) -> Error {
    let path = path.display();
    match error.into() {
        redb::Error::Io(error)
            if !matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof) =>
        {
            Error::transient(format!("cannot use the spool at {path}: {error}"))
        }
        error @ (redb::Error::PreviousIo | redb::Error::DatabaseAlreadyOpen) => {
            Error::transient(format!("cannot use the spool at {path}: {error}"))
        }
        error => Error::permanent(format!("{path} is damaged ({error}); move it away to go on without its messages")),
    }
}
