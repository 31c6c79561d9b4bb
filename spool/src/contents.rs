//! The tables of one segment, and the changes that have yet to be written to them.

use std::collections::BTreeMap;

use pipe_api::{Progress, Room};
use redb::{
    Database, ReadOnlyTable, ReadTransaction, ReadableDatabase, ReadableTable, ReadableTableMetadata, Table,
    TableDefinition, TableError, WriteTransaction,
};

use crate::record;

/// A segment has version 1 until it gets the table `progress`.
pub const VERSION: u64 = 2;
const RECORDS: TableDefinition<u64, &[u8]> = TableDefinition::new("records");
/// By row, for the records that some pipes have finished.
const PROGRESS: TableDefinition<u64, &[u8]> = TableDefinition::new("progress");
/// Holds `version`, and `bytes`: the size of the records, so that a start need not read them.
const FACTS: TableDefinition<&str, u64> = TableDefinition::new("facts");

/// From this length on, a run of settled rows is removed as a range.
const LONG_RUN: usize = 16;

type Rows<'a> = Table<'a, u64, &'static [u8]>;

/// Makes something of a row, its record and its progress; `None` if the record is damaged.
pub type Decode<'a, T> = &'a dyn Fn(u64, &[u8], Option<Progress>) -> Option<T>;

#[derive(Default)]
pub struct Contents {
    /// The records in the file, settled or not.
    pub stored: Room,
    pub next_row: u64,
    /// About how far the file has grown, which removing records does not undo.
    pub extent: usize,
    /// The rows that have settled and are still in the file, with their sizes.
    settled: BTreeMap<u64, usize>,
    settled_bytes: usize,
    /// Progress that is not in the file yet.
    recorded: BTreeMap<u64, Progress>,
    has_progress_table: bool,
}

pub fn create_tables(database: &Database) -> Result<(), redb::Error> {
    let transaction = database.begin_write()?;
    transaction.open_table(RECORDS)?;
    transaction.open_table(FACTS)?.insert("version", 1)?;
    Ok(transaction.commit()?)
}

pub fn version(database: &Database) -> Result<u64, redb::Error> {
    fact(database, "version")
}

impl Contents {
    pub fn unsettled(&self) -> Room {
        self.stored.less(Room { count: self.settled.len(), bytes: self.settled_bytes })
    }

    pub fn has_changes(&self) -> bool {
        !self.settled.is_empty() || !self.recorded.is_empty()
    }

    pub fn settle(&mut self, row: u64, size: usize) {
        self.recorded.remove(&row);
        if self.settled.insert(row, size).is_none() {
            self.settled_bytes += size;
        }
    }

    pub fn record(&mut self, row: u64, progress: Progress) {
        if !self.settled.contains_key(&row) {
            self.recorded.insert(row, progress);
        }
    }

    pub fn append(&mut self, database: &Database, records: &[Vec<u8>]) -> Result<(), redb::Error> {
        let bytes: usize = records.iter().map(Vec::len).sum();
        self.stored = commit(database, |_, table| {
            for (row, record) in (self.next_row..).zip(records) {
                table.insert(row, record.as_slice())?;
            }
            Ok(self.stored.bytes + bytes)
        })?;
        self.next_row += records.len() as u64;
        self.extent += bytes;
        Ok(())
    }

    /// The unsettled records from `first_row` on that fit `room`.
    pub fn read<T>(
        &self,
        transaction: &ReadTransaction,
        first_row: u64,
        mut room: Room,
        decode: Decode<'_, T>,
    ) -> Result<Vec<T>, redb::Error> {
        let (progress, mut found) = (progress_table(transaction)?, Vec::new());
        for entry in transaction.open_table(RECORDS)?.range(first_row..)? {
            let (row, record) = entry?;
            if !self.settled.contains_key(&row.value()) {
                found.push(self.decode(row.value(), record.value(), progress.as_ref(), decode)?);
                room = room.after(record.value().len());
                if room.is_empty() {
                    break;
                }
            }
        }
        Ok(found)
    }

    /// The records at `rows`, with `None` for each that has settled.
    pub fn fetch<T>(
        &self,
        transaction: &ReadTransaction,
        rows: &[u64],
        decode: Decode<'_, T>,
    ) -> Result<Vec<Option<T>>, redb::Error> {
        let (records, progress) = (transaction.open_table(RECORDS)?, progress_table(transaction)?);
        let fetch = |&row: &u64| {
            let record = records.get(row)?.filter(|_| !self.settled.contains_key(&row));
            record.map(|record| self.decode(row, record.value(), progress.as_ref(), decode)).transpose()
        };
        rows.iter().map(fetch).collect()
    }

    fn decode<T>(
        &self,
        row: u64,
        record: &[u8],
        table: Option<&ReadOnlyTable<u64, &[u8]>>,
        decode: Decode<'_, T>,
    ) -> Result<T, redb::Error> {
        let progress = match (self.recorded.get(&row), table) {
            (None, Some(table)) => table.get(row)?.and_then(|stored| record::decode_progress(stored.value())),
            (recorded, _) => recorded.cloned(),
        };
        decode(row, record, progress).ok_or_else(|| redb::Error::Corrupted(format!("record {row} is cut short")))
    }

    /// Removes what has settled and stores progress, with one sync.
    pub fn write_changes(&mut self, database: &Database) -> Result<(), redb::Error> {
        let settled = Vec::from_iter(self.settled.keys().copied());
        let has_progress_table = self.has_progress_table || !self.recorded.is_empty();
        self.stored = commit(database, |transaction, records| {
            let freed = remove(records, &settled)?;
            if has_progress_table {
                let mut table = transaction.open_table(PROGRESS)?;
                remove(&mut table, &settled)?;
                for (&row, progress) in &self.recorded {
                    // Progress without a record would pass to the next record that gets its row.
                    if records.get(row)?.is_some() {
                        table.insert(row, record::encode_progress(progress).as_slice())?;
                    }
                }
                transaction.open_table(FACTS)?.insert("version", VERSION)?;
            }
            Ok(self.stored.bytes.saturating_sub(freed))
        })?;
        (self.settled, self.settled_bytes, self.recorded) = Default::default();
        self.has_progress_table = has_progress_table;
        Ok(())
    }

    /// A commit that failed may have taken effect or not.
    pub fn recount(&mut self, database: &Database) -> Result<(), redb::Error> {
        let transaction = database.begin_read()?;
        let table = transaction.open_table(RECORDS)?;
        let mut settled = BTreeMap::new();
        for (&row, &size) in &self.settled {
            settled.extend(table.get(row)?.map(|_| (row, size)));
        }
        self.next_row = self.next_row.max(table.last()?.map_or(0, |(row, _)| row.value() + 1));
        self.stored = Room { count: table.len()? as usize, bytes: fact(database, "bytes")? as usize };
        self.has_progress_table = progress_table(&transaction)?.is_some();
        (self.settled_bytes, self.settled) = (settled.values().sum(), settled);
        Ok(())
    }
}

/// Removes `rows`, which rise, without visiting those between them. Returns the bytes that they held.
fn remove(table: &mut Rows<'_>, rows: &[u64]) -> Result<usize, redb::Error> {
    let mut bytes = 0;
    for run in rows.chunk_by(|row, next| row + 1 == *next) {
        if run.len() >= LONG_RUN {
            table.retain_in(run[0]..=run[run.len() - 1], |_, value| {
                bytes += value.len();
                false
            })?;
        } else {
            for row in run {
                bytes += table.remove(row)?.map_or(0, |value| value.value().len());
            }
        }
    }
    Ok(bytes)
}

fn progress_table(transaction: &ReadTransaction) -> Result<Option<ReadOnlyTable<u64, &'static [u8]>>, TableError> {
    match transaction.open_table(PROGRESS) {
        Err(TableError::TableDoesNotExist(_)) => Ok(None),
        table => table.map(Some),
    }
}

fn fact(database: &Database, name: &str) -> Result<u64, redb::Error> {
    Ok(database.begin_read()?.open_table(FACTS)?.get(name)?.map_or(0, |fact| fact.value()))
}

/// Syncs a change of the records. `change` returns their new size in bytes.
fn commit(
    database: &Database,
    change: impl FnOnce(&WriteTransaction, &mut Rows<'_>) -> Result<usize, redb::Error>,
) -> Result<Room, redb::Error> {
    let transaction = database.begin_write()?;
    let mut table = transaction.open_table(RECORDS)?;
    let stored = Room { bytes: change(&transaction, &mut table)?, count: table.len()? as usize };
    drop(table);
    transaction.open_table(FACTS)?.insert("bytes", stored.bytes as u64)?;
    transaction.commit()?;
    Ok(stored)
}
