//! One file of a spool: numbered records in a redb database.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use bytes::Bytes;
use pipe_api::{Error, Room};
use redb::{CompactionMode, Database, ReadableDatabase, ReadableTable, ReadableTableMetadata, Table, TableDefinition};

const VERSION: u64 = 1;
const RECORDS: TableDefinition<u64, &[u8]> = TableDefinition::new("records");
/// Holds `version`, and `bytes`: the size of the records, so that a start need not read them.
const FACTS: TableDefinition<&str, u64> = TableDefinition::new("facts");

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

#[derive(Default)]
struct Contents {
    /// The records in the file, settled or not.
    stored: Room,
    /// The rows that have settled and are still in the file, with their sizes.
    settled: BTreeMap<u64, usize>,
    settled_bytes: usize,
    next_row: u64,
    /// About how far the file has grown, which removing records does not undo.
    extent: usize,
}

impl Segment {
    /// The file gets its name only once it is whole.
    pub fn create(path: PathBuf) -> Result<Self, Error> {
        let draft = path.with_file_name("draft");
        let create = || {
            fs::write(&draft, [])?;
            let database = builder().create(&draft)?;
            let transaction = database.begin_write()?;
            transaction.open_table(RECORDS)?;
            transaction.open_table(FACTS)?.insert("version", VERSION)?;
            transaction.commit()?;
            fs::rename(&draft, &path)?;
            Ok::<_, redb::Error>(database)
        };
        let database = Some(create().map_err(|error| describe(&path, error))?);
        Ok(Self { path, database, is_trusted: true, last_used: Instant::now(), contents: Contents::default() })
    }

    /// Counts the records, and leaves the file closed.
    pub fn open(path: PathBuf) -> Result<Self, Error> {
        let extent = fs::metadata(&path).map_err(|error| describe(&path, error))?.len() as usize;
        let contents = Contents { extent, ..Contents::default() };
        let mut segment = Self { path, database: None, is_trusted: false, last_used: Instant::now(), contents };
        segment.connect(false)?;
        Ok(segment)
    }

    pub fn unsettled(&self) -> Room {
        self.contents.stored.less(Room { count: self.contents.settled.len(), bytes: self.contents.settled_bytes })
    }

    pub fn extent(&self) -> usize {
        self.contents.extent
    }

    pub fn has_settled(&self) -> bool {
        !self.contents.settled.is_empty()
    }

    pub fn is_open(&self) -> bool {
        self.database.is_some()
    }

    pub fn append(&mut self, records: &[Vec<u8>]) -> Result<(), Error> {
        let bytes: usize = records.iter().map(Vec::len).sum();
        self.with_database(|database, contents| {
            contents.stored = commit(database, |table| {
                for (row, record) in (contents.next_row..).zip(records) {
                    table.insert(row, record.as_slice())?;
                }
                Ok(contents.stored.bytes + bytes)
            })?;
            contents.next_row += records.len() as u64;
            contents.extent += bytes;
            Ok(())
        })
    }

    /// The unsettled records from `first_row` on that fit `room`, each through `decode`.
    pub fn read<T>(
        &mut self,
        first_row: u64,
        mut room: Room,
        decode: impl Fn(u64, Bytes) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        if first_row >= self.contents.next_row {
            return Ok(Vec::new());
        }
        self.with_database(|database, contents| {
            let mut found = Vec::new();
            for entry in database.begin_read()?.open_table(RECORDS)?.range(first_row..)? {
                let (row, record) = entry?;
                let (row, record) = (row.value(), record.value());
                if !contents.settled.contains_key(&row) {
                    let decoded = decode(row, Bytes::copy_from_slice(record));
                    found.push(decoded.ok_or_else(|| redb::Error::Corrupted(format!("record {row} is cut short")))?);
                    room = room.after(record.len());
                    if room.is_empty() {
                        break;
                    }
                }
            }
            Ok(found)
        })
    }

    pub fn settle(&mut self, row: u64, size: usize) {
        if self.contents.settled.insert(row, size).is_none() {
            self.contents.settled_bytes += size;
        }
    }

    pub fn remove_settled(&mut self) -> Result<(), Error> {
        let mut rows = self.contents.settled.keys().copied();
        let Some(rows) = rows.next().map(|first| first..=rows.next_back().unwrap_or(first)) else {
            return Ok(());
        };
        self.with_database(|database, contents| {
            contents.stored = commit(database, |table| {
                let mut bytes = contents.stored.bytes;
                table.retain_in(rows, |row, record| {
                    let is_settled = contents.settled.contains_key(&row);
                    bytes = bytes.saturating_sub(if is_settled { record.len() } else { 0 });
                    !is_settled
                })?;
                Ok(bytes)
            })?;
            (contents.settled, contents.settled_bytes) = Default::default();
            Ok(())
        })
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
    pub fn close_if_idle(&mut self) {
        let contents = &mut self.contents;
        if let Some(mut database) = self.database.take_if(|_| self.last_used.elapsed() >= IDLE)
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
        let version = fact(&database, "version").map_err(|error| describe(&self.path, error))?;
        if version != VERSION {
            return Err(Error::permanent(format!(
                "{} has format version {version}, and this pipe reads {VERSION}; run the release that wrote it",
                self.path.display()
            )));
        }
        self.contents.recount(&database).map_err(|error| describe(&self.path, error))?;
        Ok(database)
    }
}

impl Contents {
    /// A commit that failed may have taken effect or not.
    fn recount(&mut self, database: &Database) -> Result<(), redb::Error> {
        let transaction = database.begin_read()?;
        let table = transaction.open_table(RECORDS)?;
        let mut settled = BTreeMap::new();
        for (&row, &size) in &self.settled {
            settled.extend(table.get(row)?.map(|_| (row, size)));
        }
        self.next_row = self.next_row.max(table.last()?.map_or(0, |(row, _)| row.value() + 1));
        self.stored = Room { count: table.len()? as usize, bytes: fact(database, "bytes")? as usize };
        (self.settled_bytes, self.settled) = (settled.values().sum(), settled);
        Ok(())
    }
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

fn fact(database: &Database, name: &str) -> Result<u64, redb::Error> {
    Ok(database.begin_read()?.open_table(FACTS)?.get(name)?.map_or(0, |fact| fact.value()))
}

/// Syncs a change of the records. `change` returns their new size in bytes.
fn commit(
    database: &Database,
    change: impl FnOnce(&mut Table<'_, u64, &'static [u8]>) -> Result<usize, redb::Error>,
) -> Result<Room, redb::Error> {
    let transaction = database.begin_write()?;
    let mut table = transaction.open_table(RECORDS)?;
    let stored = Room { bytes: change(&mut table)?, count: table.len()? as usize };
    drop(table);
    transaction.open_table(FACTS)?.insert("bytes", stored.bytes as u64)?;
    transaction.commit()?;
    Ok(stored)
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
