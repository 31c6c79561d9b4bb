use std::cell::Cell;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;

use super::{Block, Destination, Seat, Source};
use crate::message::Message;
use crate::schedule::{Fault, Strike};

/// A log that is rotated as logrotate does it.
pub struct Log {
    folder: PathBuf,
    rotations: Cell<usize>,
}

impl Log {
    pub fn create(folder: PathBuf) -> Result<Self> {
        fs::create_dir(&folder)?;
        let log = Self { folder, rotations: Cell::new(0) };
        File::create(log.path(0))?;
        Ok(log)
    }

    fn path(&self, age: usize) -> PathBuf {
        self.folder.join(if age == 0 { "app.log".into() } else { format!("app.log.{age}") })
    }
}

#[async_trait(?Send)]
impl Source for Log {
    fn input(&self, _: Seat<'_>) -> Block {
        Block::new("file", &[("path", &self.path(0).to_string_lossy())])
    }

    async fn send(&self, round: &[Message]) -> Result<()> {
        let lines = Vec::from_iter(round.iter().flat_map(|message| [&message.body[..], b"\n"]));
        Ok(File::options().append(true).open(self.path(0))?.write_all(&lines.concat())?)
    }

    fn faults(&self) -> &'static [Fault] {
        &[Fault::Rotation]
    }

    async fn suffer(&self, _: Strike) -> Result<()> {
        let oldest = self.rotations.replace(self.rotations.get() + 1);
        (0..=oldest).rev().try_for_each(|age| fs::rename(self.path(age), self.path(age + 1)))?;
        File::create(self.path(0))?;
        Ok(())
    }
}

/// Follows what a gateway writes. An unfinished line is left, since the gateway may cut it off.
pub struct Tail {
    path: PathBuf,
    is_stdout: bool,
    offset: Cell<u64>,
}

impl Tail {
    pub fn of_file(path: PathBuf) -> Self {
        Self { path, is_stdout: false, offset: Cell::new(0) }
    }

    pub fn of_stdout(path: PathBuf) -> Self {
        Self { is_stdout: true, ..Self::of_file(path) }
    }
}

#[async_trait(?Send)]
impl Destination for Tail {
    fn output(&self, _: Seat<'_>) -> Block {
        match self.is_stdout {
            true => Block::new("stdout", &[]),
            false => Block::new("file", &[("path", &self.path.to_string_lossy())]),
        }
    }

    async fn receive(&self) -> Result<Vec<Bytes>> {
        let (file, offset) = (File::open(&self.path)?, self.offset.get());
        let mut text = vec![0; file.metadata()?.len().saturating_sub(offset).try_into()?];
        let length = file.read_at(&mut text, offset)?;
        let Some(end) = text[..length].iter().rposition(|&byte| byte == b'\n') else { return Ok(Vec::new()) };
        self.offset.set(offset + end as u64 + 1);
        Ok(text[..end].split(|&byte| byte == b'\n').map(Bytes::copy_from_slice).collect())
    }
}
